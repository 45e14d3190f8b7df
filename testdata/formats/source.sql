-- What the source of each data directory here ran: MySQL 8.4 with binlog_row_metadata=FULL.
-- A new format adds a folder, without self-signed.pem; the folders that are here never change.
CREATE DATABASE shop CHARACTER SET utf8mb4;
USE shop;
CREATE TABLE kinds (
  id INT PRIMARY KEY, big BIGINT UNSIGNED, price DECIMAL(20,6), ratio DOUBLE, flags BIT(10), born YEAR,
  day DATE, span TIME(3), moment DATETIME(6), stamp TIMESTAMP(2) NULL, size ENUM('s','m'), marks SET('a','b'),
  code CHAR(4) CHARACTER SET latin1, name VARCHAR(300), raw BLOB, place POINT
);
CREATE TABLE notes (id INT PRIMARY KEY, doc JSON);
FLUSH BINARY LOGS;
INSERT INTO kinds VALUES (1, 18446744073709551615, -12345.678, 0.1, b'101', 2024, '2024-02-29', '-100:02:03.5',
  '2024-02-29 12:00:00.000001', FROM_UNIXTIME(1700000000.25), 'm', 'a,b', 'été', '值😀', x'00ff', POINT(1, 2));
BEGIN;
UPDATE kinds SET name = 'changed', ratio = NULL;
SAVEPOINT a;
INSERT INTO notes VALUES (1, JSON_OBJECT('list', JSON_ARRAY(1, 1e300, NULL, 'text'), 'sum', 12.50, 'on', DATE '2024-02-29'));
COMMIT;
FLUSH BINARY LOGS;
SET gtid_next = 'AUTOMATIC:batch', binlog_row_value_options = 'PARTIAL_JSON';
UPDATE notes SET doc = JSON_REPLACE(doc, '$.list[0]', 2);
SET gtid_next = 'AUTOMATIC';
XA START 'x';
INSERT INTO notes VALUES (2, 'true');
XA END 'x';
XA PREPARE 'x';
XA COMMIT 'x';
SET binlog_transaction_compression = ON;
INSERT INTO notes VALUES (3, JSON_ARRAY(REPEAT('long ', 100)));
