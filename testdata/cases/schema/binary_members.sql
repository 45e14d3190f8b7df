-- The target has the binary members of an ENUM in another order. Expected: FE, or a stop.
-- into: mysql?
-- compare: SELECT HEX(CONCAT(e)) FROM w_a.t
-- never: SELECT 1 FROM w_a.t WHERE HEX(CONCAT(e)) <> 'FE'
CREATE DATABASE w_a;
CREATE TABLE w_a.t (id INT PRIMARY KEY, e ENUM(0xFE, 0xFF) CHARSET binary);
-- @target
ALTER TABLE w_a.t MODIFY e ENUM(0xFF, 0xFE) CHARSET binary;
-- @source
INSERT INTO w_a.t VALUES (1, 1);
