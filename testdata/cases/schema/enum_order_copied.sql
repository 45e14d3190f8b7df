-- A table is copied into one whose members are in another order. Expected: the same labels, from the copy and from the log.
-- into: mysql-copy
-- compare: SELECT id, state, FIND_IN_SET('r', rights) > 0 AS r, FIND_IN_SET('w', rights) > 0 AS w FROM w_a.t
CREATE DATABASE w_a;
CREATE TABLE w_a.t (id INT PRIMARY KEY, state ENUM('new', 'paid'), rights SET('r', 'w'));
INSERT INTO w_a.t VALUES (1, 'paid', 'r'), (2, 'new', '');
-- @target
CREATE DATABASE w_a;
CREATE TABLE w_a.t (id INT PRIMARY KEY, state ENUM('paid', 'cancelled', 'new'), rights SET('admin', 'w', 'r'));
-- @source
-- @start
INSERT INTO w_a.t VALUES (3, 'paid', 'w');
UPDATE w_a.t SET rights = 'r,w' WHERE id = 2;
