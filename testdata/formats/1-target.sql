-- The MySQL target of the pipelines in 1-consumers, as mysqldump gave it.
SET @MYSQLDUMP_TEMP_LOG_BIN = @@SESSION.SQL_LOG_BIN;
SET @@SESSION.SQL_LOG_BIN= 0;
SET @@GLOBAL.GTID_PURGED=/*!80000 '+'*/ '62726c79-0d6e-8407-81e3-408f1dff906d:1-10,
62726c79-0d6e-8407-8ca2-9365c8e8c666:1-6,
62726c79-0d6e-8407-8e6f-717fc5b44f82:1-2';

CREATE DATABASE /*!32312 IF NOT EXISTS*/ `binrelay` /*!40100 DEFAULT CHARACTER SET utf8mb3 */ /*!80016 DEFAULT ENCRYPTION='N' */;

USE `binrelay`;
CREATE TABLE `checkpoint` (
  `pipeline` varchar(64) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
  `format` int unsigned NOT NULL,
  `link_uuid` char(36) COLLATE utf8mb4_bin NOT NULL COMMENT 'The pipeline commits under GTIDs of this UUID',
  `sequence` bigint unsigned NOT NULL COMMENT 'The number of the GTID that wrote this row',
  `busy_sequence` bigint unsigned NOT NULL COMMENT 'The last such number that applied something',
  `applied_gtid_set` longtext COLLATE utf8mb4_bin NOT NULL,
  `details` longtext COLLATE utf8mb4_bin NOT NULL,
  `running` varchar(100) COLLATE utf8mb4_bin DEFAULT NULL COMMENT 'A source transaction that is being applied under the next GTIDs',
  `conflicts` bigint unsigned NOT NULL,
  PRIMARY KEY (`pipeline`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `checkpoint` VALUES ('apply',1,'62726c79-0d6e-8407-81e3-408f1dff906d',10,10,'00227854-0088-11f2-b01d-02fc00000001:1-7','{\"undecided\":\"X\'78\',X\'\',1=00227854-0088-11f2-b01d-02fc00000001:7\"}',NULL,0),('move',1,'62726c79-0d6e-8407-8e6f-717fc5b44f82',2,0,'','{\"copy\":{\"claims\":[{\"database\":\"old\",\"table\":\"t\",\"created_as\":2916181640}],\"link\":\"62726c79-0d6e-8407-8ca2-9365c8e8c666\",\"reached\":null}}',NULL,0);

CREATE DATABASE /*!32312 IF NOT EXISTS*/ `shop` /*!40100 DEFAULT CHARACTER SET utf8mb3 */ /*!80016 DEFAULT ENCRYPTION='N' */;

USE `shop`;
CREATE TABLE `t` (
  `id` int NOT NULL,
  `note` varchar(9) DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb3;
INSERT INTO `t` VALUES (1,'first');

CREATE DATABASE /*!32312 IF NOT EXISTS*/ `old` /*!40100 DEFAULT CHARACTER SET utf8mb3 */ /*!80016 DEFAULT ENCRYPTION='N' */;

USE `old`;
CREATE TABLE `t` (
  `id` int NOT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb3;
INSERT INTO `t` VALUES (1),(2),(3),(4);
SET @@SESSION.SQL_LOG_BIN = @MYSQLDUMP_TEMP_LOG_BIN;
