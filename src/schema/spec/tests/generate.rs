//! Random DDL. It looks at the schema so that most of it is valid, and the server refuses the rest.

use binrelay_sandbox::Version;

use crate::ddl::TableName;
use crate::schema::spec::model::{ColumnSpec, Spec};
use crate::schema::spec::{Schema, TableState};

// In these lists, `|` divides the choices.
const DATABASES: &str = "one|one|one|Two";
const TABLES: &str = "t|u|v|Wide|a b|table|café|t_2|x`y";
/// 5.7.20 can crash after it renames a table that has foreign keys and another name than its file.
const PLAIN_TABLES: &str = "t|u|v|w|x|y|Wide|table|t_2";
const COLUMNS: &str = "a|b|c|d|e|f|g|h|id|Mixed|a_2|é|primary|key|first|two words|q\"r|functional_index|\
    a_name_that_is_so_long_that_the_names_of_its_keys_are_cut_short";
const KEYS: &str = "i|j|k|a|b|a_2|Key|t_ibfk_1|t_ibfk_7|u_ibfk_2|fk1|fk2|fk3";
const CHARSETS: &str = "latin1|latin1|utf8|utf8mb3|utf8mb4|utf8mb4|UTF8MB4|binary|ascii|ucs2|utf16|utf32|gbk|cp1251|ujis";
const COLLATIONS: &str = "latin1_bin|latin1_german1_ci|utf8_unicode_ci|utf8_bin|utf8mb4_bin|utf8mb4_general_ci|\
    utf8mb4_unicode_520_ci|utf8mb4_0900_as_cs|`binary`|ucs2_bin|'ascii_bin'";
const INTEGERS: &str = "INT|INT|INT|INT|INTEGER|int(5)|TINYINT|TINYINT(1)|SMALLINT|MEDIUMINT|MIDDLEINT|BIGINT|INT8|INT1|INT3(4)";
const FRACTIONS: &str = "DECIMAL|DEC(7)|NUMERIC(12,3)|FIXED(65,30)|DECIMAL(0)|FLOAT|FLOAT(10)|FLOAT(30)|FLOAT(7,2)|\
    FLOAT4|FLOAT8|DOUBLE|DOUBLE PRECISION(9,3)|REAL|REAL(8,2)";
const STRINGS: &str = "CHAR|CHAR(10)|CHAR(255)|CHARACTER(4)|VARCHAR(10)|VARCHAR(10)|VARCHAR(20)|VARCHAR(4)|VARCHAR(300)|\
    CHAR VARYING(64)|VARCHARACTER(8)|VARCHAR(1200)|VARCHAR(22000)|VARCHAR(70000)|CHAR(0)";
const TEXTS: &str = "TINYTEXT|TEXT|TEXT|MEDIUMTEXT|LONGTEXT|TEXT(60)|TEXT(100)|TEXT(255)|TEXT(20000)|TEXT(0)|TEXT(6000000)|LONG|LONG VARCHAR";
const BYTES: &str = "BINARY|BINARY(10)|VARBINARY(20)|VARBINARY(70000)|NCHAR(10)|NATIONAL VARCHAR(10)|NVARCHAR(12) BINARY|NCHAR VARYING(5)";
const OTHERS: &str = "TINYBLOB|BLOB|BLOB(255)|BLOB(256)|BLOB(70000)|MEDIUMBLOB|LONGBLOB|LONG VARBINARY|JSON|JSON|\
    GEOMETRY|POINT|MULTIPOLYGON|GEOMETRYCOLLECTION|BOOL|BOOLEAN|SERIAL";
const MEMBERS: &str = "'a'|'b'|'paid'|'Mixed'|'pad  '|' lead'|''|'it''s'|'back\\\\slash'|'n\\nl'|'1'|'?'|0x6869|b'1111010'|'x y'|'c'|'d'|'e'";
const SQL_MODES: &str = "|||STRICT_ALL_TABLES|STRICT_TRANS_TABLES,NO_ENGINE_SUBSTITUTION|ANSI_QUOTES|NO_BACKSLASH_ESCAPES|REAL_AS_FLOAT|ANSI";

pub struct Generator {
    random: fastrand::Rng,
    version: Version,
    folds_names: bool,
    /// The session's `sql_mode`.
    pub mode: &'static str,
    pub explicit_timestamps: bool,
    /// The default database.
    database: String,
}

impl Generator {
    pub fn new(seed: u64, version: Version, folds_names: bool) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self {
            random,
            version,
            folds_names,
            mode: "",
            explicit_timestamps: true,
            database: String::new(),
        }
    }

    /// Statements that start from empty databases.
    pub fn new_round(&mut self) -> Vec<String> {
        self.explicit_timestamps = self.random.bool();
        let mut all = vec![
            // The log does not always have this one, so tables must not outlive a change of it.
            format!("SET explicit_defaults_for_timestamp = {}", u8::from(self.explicit_timestamps)),
            "SET foreign_key_checks = 0".into(),
        ];
        for database in ["one", "Two"] {
            all.push(format!("DROP DATABASE IF EXISTS {database}"));
            all.push(format!("CREATE DATABASE {database}"));
        }
        all.extend(["SET foreign_key_checks = 1".into(), "USE one".into()]);
        self.database = "one".into();
        all
    }

    /// Now and then, other settings for the session.
    pub fn settings(&mut self) -> Option<String> {
        if !self.chance(8) {
            return None;
        }
        let mode = self.pick(SQL_MODES);
        self.mode = mode;
        let mut sql = format!(
            "SET NAMES {}, sql_mode = '{mode}', foreign_key_checks = {}, collation_server = {}",
            self.pick("utf8mb4|utf8mb4|utf8mb4|utf8mb4|latin1|utf8|gb18030"),
            // Whether 5.7 shows a foreign key that does not fit its parent depends on InnoDB's cache.
            if self.is_8() { self.pick("0|1") } else { "1" },
            self.pick("latin1_swedish_ci|utf8mb4_bin|utf8_general_ci"),
        );
        if self.is_8() {
            let collation = self.pick("utf8mb4_0900_ai_ci|utf8mb4_0900_ai_ci|utf8mb4_general_ci");
            let generates_keys = u8::from(self.chance(15));
            sql += &format!(
                ", default_collation_for_utf8mb4 = {collation}, sql_generate_invisible_primary_key = {generates_keys}"
            );
        }
        Some(sql)
    }

    pub fn statement(&mut self, schema: &Schema) -> String {
        let (name, spec) = self.old_table(schema);
        let table = self.table_name(&name);
        let is_crowded = known_tables(schema).len() > 7;
        let sql = match self.random.u32(..100) {
            _ if spec.columns.is_empty() && self.chance(80) => self.create(schema),
            0..14 if is_crowded => format!("DROP TABLE {table}"),
            0..14 => self.create(schema),
            14..17 => {
                let (condition, new) = (self.maybe(30, "IF NOT EXISTS"), self.new_table(schema));
                let like = self.pick("LIKE @|(LIKE @)|SELECT * FROM @|(extra CHAR DEFAULT 'é') CHARSET latin1 AS SELECT * FROM @");
                format!("CREATE TABLE {condition} {new} {}", like.replace('@', &table))
            }
            17..19 => {
                let other = self.any_table();
                let more = if self.chance(30) { format!(", {other}") } else { String::new() };
                format!("DROP TABLE {} {table}{more}", self.maybe(70, "IF EXISTS"))
            }
            19..23 => format!("RENAME TABLE {table} TO {}", self.new_table(schema)),
            23..25 => {
                let (other, _) = self.old_table(schema);
                let (other, spare) = (self.table_name(&other), self.new_table(schema));
                format!("RENAME TABLE {table} TO {spare}, {other} TO {table}, {spare} TO {other}")
            }
            25..28 => {
                let (kind, key) = (self.pick("||UNIQUE"), self.name(KEYS));
                let (parts, tail) = (self.parts(&spec), self.pick("||ALGORITHM = COPY|COMMENT 'x' LOCK SHARED"));
                format!("CREATE {kind} INDEX {key} ON {table} {parts} {tail}")
            }
            28..30 => format!("DROP INDEX {} ON {table}", self.old_key(&spec)),
            30..32 => {
                let start = self.pick("CREATE VIEW @ AS SELECT 1|CREATE OR REPLACE VIEW @ AS SELECT 2|DROP VIEW IF EXISTS @|DROP VIEW IF EXISTS @");
                start.replace('@', &self.any_table())
            }
            32..35 => self.on_database(),
            35 => self.pick("TRUNCATE @|OPTIMIZE TABLE @|ALTER TABLE @ PARTITION BY KEY () PARTITIONS 2|ALTER TABLE @ REMOVE PARTITIONING").replace('@', &table),
            _ => {
                let count = [1, 1, 1, 1, 2, 2, 3, 4][self.random.usize(..8)];
                let clauses = Vec::from_iter((0..count).map(|_| self.clause(schema, &spec)));
                format!("ALTER TABLE {table} {}", clauses.join(", "))
            }
        };
        match self.random.u32(..30) {
            0 => format!("/* DROP TABLE t */ {sql} -- , DROP a"),
            1 => format!("/*!50100 {sql} */"),
            2 => format!("{sql} /*!99999 , ADD never INT */"),
            _ => sql,
        }
    }

    fn on_database(&mut self) -> String {
        let options = if self.chance(75) { self.charset_option() } else { String::new() };
        match self.random.u32(..10) {
            0 => "DROP DATABASE IF EXISTS Two".into(),
            1..6 => format!("CREATE SCHEMA {} Two {options}", self.maybe(70, "IF NOT EXISTS")),
            6 => "ALTER DATABASE one ENCRYPTION 'N'".into(),
            _ => format!("ALTER DATABASE {} {options}", self.pick("one|Two|")),
        }
    }

    fn create(&mut self, schema: &Schema) -> String {
        let (mut spec, mut elements) = (Spec::default(), Vec::new());
        for _ in 0..self.random.u32(1..6) {
            let name = self.new_column(&spec);
            let (definition, type_name) = self.definition(&spec);
            elements.push(format!("{} {definition}", self.quoted(&name)));
            spec.columns.push(ColumnSpec { name, type_name, ..ColumnSpec::default() });
        }
        for _ in 0..self.random.u32(..3) {
            let (key, at) = (self.constraint(schema, &spec), self.random.usize(..=elements.len()));
            elements.insert(at, key);
        }
        let options = Vec::from_iter((0..self.random.u32(..3)).map(|_| self.option()));
        let name = if self.chance(85) { self.new_table(schema) } else { self.any_table() };
        let condition = self.maybe(25, "IF NOT EXISTS");
        format!("CREATE TABLE {condition} {name} ({}) {}", elements.join(", "), options.join(" "))
    }

    fn clause(&mut self, schema: &Schema, spec: &Spec) -> String {
        let (old, new) = (self.old_column(spec), self.new_column(spec));
        let (new, word) = (self.quoted(&new), self.maybe(50, "COLUMN"));
        let place = match self.random.u32(..6) {
            0 => "FIRST".into(),
            1 | 2 => format!("AFTER {}", self.old_column(spec)),
            _ => String::new(),
        };
        let (definition, other) = (self.definition(spec).0, self.old_column(spec));
        match self.random.u32(..100) {
            0..16 if spec.columns.len() > 9 => format!("DROP {old}"),
            0..14 => format!("ADD {word} {new} {definition} {place}"),
            14..16 => format!("ADD {word} ({new} {definition}, z INT, KEY ({old}))"),
            16..21 => format!("DROP {word} {old}"),
            21..31 => format!("MODIFY {word} {old} {definition} {place}"),
            31..36 => format!("CHANGE {word} {old} {new} {definition} {place}"),
            36..38 => format!("CHANGE {old} {new} INT {place}"),
            38..40 => {
                format!("CHANGE {old} {other} {definition} {place}, CHANGE {other} {old} INT")
            }
            40 => format!("DROP {old}, ADD {old} {definition} {place}"),
            41 => format!("CHANGE {old} {new} INT, ADD {old} {definition} AFTER {new}"),
            42 => format!("ADD {new} INT, ALTER {new} SET DEFAULT 4, MODIFY {old} INT AFTER {new}"),
            43..47 if self.is_8() => format!("RENAME COLUMN {old} TO {new}"),
            47 if self.is_8() => {
                format!("RENAME COLUMN {old} TO {other}, RENAME COLUMN {other} TO {old}")
            }
            48..50 if self.is_8() => {
                format!("ALTER {word} {old} SET {}", self.pick("VISIBLE|INVISIBLE"))
            }
            50..52 if self.is_8() => {
                format!("ALTER INDEX {} {}", self.old_key(spec), self.pick("VISIBLE|INVISIBLE"))
            }
            52..54 if self.is_8() => {
                let name =
                    if self.chance(50) { self.old_key(spec) } else { self.old_foreign_key(spec) };
                format!("DROP {} {name}", self.pick("CONSTRAINT|CONSTRAINT|CHECK"))
            }
            54..57 => format!(
                "ALTER {word} {old} SET DEFAULT {}",
                self.pick("1|'1'|NULL|'a'|'2020-01-02'")
            ),
            57..59 => format!("ALTER {word} {old} DROP DEFAULT"),
            59..62 => format!("DROP {} {}", self.pick("KEY|INDEX"), self.old_key(spec)),
            62 => "DROP PRIMARY KEY".into(),
            63 => format!("DROP PRIMARY KEY, ADD PRIMARY KEY {}", self.parts(spec)),
            64..67 if !spec.foreign_keys.is_empty() => {
                format!("DROP FOREIGN KEY {}", self.old_foreign_key(spec))
            }
            67..69 => format!("RENAME KEY {} TO {}", self.old_key(spec), self.name(KEYS)),
            // With foreign keys, 5.7 can leave them under the old name, and 8.0.33 can crash.
            69..72 if self.version > Version::V8_0 || spec.foreign_keys.is_empty() => {
                format!("RENAME {} {}", self.pick("TO|AS|"), self.new_table(schema))
            }
            72..75 => format!("CONVERT TO CHARACTER SET {}", self.pick(CHARSETS)),
            75 => {
                format!("CONVERT TO CHARSET {}", self.pick("utf8mb4 COLLATE utf8mb4_bin|latin1 COLLATE latin1_bin|utf8 COLLATE utf8_bin|DEFAULT"))
            }
            76..81 => self.option(),
            81..83 => self
                .pick("FORCE|ALGORITHM = COPY|ALGORITHM = INPLACE|LOCK = SHARED|DISABLE KEYS")
                .into(),
            83..89 => self.fitting_foreign_key(schema, &new),
            _ => format!("ADD {}", self.constraint(schema, spec)),
        }
    }

    /// With a new column of its parent's type, so that it passes the checks.
    fn fitting_foreign_key(&mut self, schema: &Schema, column: &str) -> String {
        let (parent, spec) = self.old_table(schema);
        let table = spec.table(&parent);
        let key = self.random.choice(&table.unique_keys).and_then(|key| key.parts.first());
        // 5.7.20 garbles the members of two equal ENUMs in UTF-16.
        let theirs = key.map(|part| &table.columns[part.column]).filter(|it| it.members.is_empty());
        let Some(theirs) = theirs else {
            return format!("ADD {column} INT UNIQUE");
        };
        let collation = if theirs.is_text() {
            format!("COLLATE {}", theirs.collation_name)
        } else {
            String::new()
        };
        let symbol = if self.chance(30) { self.name(KEYS) } else { String::new() };
        format!(
            "ADD {column} {} {collation}, ADD CONSTRAINT {symbol} FOREIGN KEY ({column}) REFERENCES {} ({})",
            theirs.sql_type,
            self.table_name(&parent),
            self.respelt(&theirs.name)
        )
    }

    /// All that follows a column's name, and a type of its family.
    fn definition(&mut self, spec: &Spec) -> (String, &'static str) {
        let (data_type, family, defaults) = self.data_type();
        let mut words = Vec::new();
        if family == "int" && self.chance(12) && !spec.columns.is_empty() {
            let expression = self.expression(spec);
            let (start, kind) = (self.maybe(50, "GENERATED ALWAYS"), self.pick("|VIRTUAL|STORED"));
            let tail = self.pick("||NOT NULL|UNIQUE|NOT NULL UNIQUE");
            return (format!("{data_type} {start} AS ({expression}) {kind} {tail}"), family);
        }
        words.push(self.pick("|||NULL|NOT NULL|NOT NULL").to_owned());
        if self.chance(40) {
            words.push(format!("DEFAULT {}", self.pick(defaults)));
        } else if self.is_8() && self.chance(5) {
            words.push(
                self.pick("DEFAULT (1 + 2)|DEFAULT (CONCAT('a', 'b'))|DEFAULT (NULL)").into(),
            );
        }
        if matches!(family, "int" | "varchar" | "date") && self.chance(15) {
            words.push(
                self.pick("UNIQUE|UNIQUE|UNIQUE KEY|PRIMARY KEY|KEY|UNIQUE PRIMARY KEY").into(),
            );
        }
        if family == "int" && self.chance(8) {
            words.push(
                self.pick("AUTO_INCREMENT UNIQUE|AUTO_INCREMENT PRIMARY KEY|SERIAL DEFAULT VALUE")
                    .into(),
            );
        }
        if matches!(&*data_type, "TIMESTAMP" | "DATETIME") && self.chance(30) {
            words.push(self.pick("ON UPDATE CURRENT_TIMESTAMP|ON UPDATE NOW()").into());
        }
        words.push(self.maybe(10, "COMMENT 'NOT NULL, é'|COMMENT 'it''s \\\\'|COLUMN_FORMAT FIXED|/*!80023 INVISIBLE */").into());
        self.random.shuffle(&mut words);
        if family == "int" {
            words.push(self.maybe(5, "REFERENCES t (a)|REFERENCES u|CHECK (1 > 0)").into());
        }
        words.retain(|word| !word.is_empty());
        (format!("{data_type} {}", words.join(" ")), family)
    }

    /// With a type of its family, and defaults that it may take.
    fn data_type(&mut self) -> (String, &'static str, &'static str) {
        const OF_NUMBERS: &str = "0|7|'12'|-1|+3|TRUE|false|NULL|1.0|0x10|b'11'|1e1|007";
        const OF_STRINGS: &str = "''|'a'|'é'|'a''b'|'a\\\\b'|'a' 'b'|NULL|5|1.50|0x4142|x'43'|_latin1'z'|N'n'|'sp '|_utf8mb4 0xC3A9";
        const OF_TIMES: &str = "CURRENT_TIMESTAMP|NOW()|LOCALTIME|'2020-01-02 03:04:05'|0|NULL|20200102|TIMESTAMP '2021-01-01 00:00:00'";
        let sign = self.maybe(30, " UNSIGNED| UNSIGNED| SIGNED| ZEROFILL| UNSIGNED ZEROFILL");
        let charset = match self.random.u32(..12) {
            0 | 1 => format!(" {} {}", self.pick("CHARACTER SET|CHARSET"), self.pick(CHARSETS)),
            2 => format!(" COLLATE {}", self.pick(COLLATIONS)),
            3 => self.pick(" BINARY| ASCII| UNICODE| BYTE| BINARY ASCII| CHARSET utf8mb4 BINARY| CHARSET latin1 COLLATE latin1_bin| BINARY COLLATE utf8mb4_unicode_ci").into(),
            _ => String::new(),
        };
        let (types, tail, family, defaults) = match self.random.u32(..100) {
            0..32 => (INTEGERS, sign, "int", OF_NUMBERS),
            32..39 => (FRACTIONS, sign, "decimal", "0|1.5|'2.25'|.5|1e2|2.5E-1|NULL"),
            39..56 => (STRINGS, &*charset, "varchar", OF_STRINGS),
            56..60 => (BYTES, "", "varchar", OF_STRINGS),
            60..67 => (TEXTS, &*charset, "text", "NULL|''"),
            67..73 => (OTHERS, "", "json", "NULL"),
            73 if self.version >= Version::V9_6 => ("VECTOR|VECTOR(3)", "", "json", "NULL"),
            73 if self.is_8() => ("POINT SRID 4326|GEOMETRY SRID 0", "", "json", "NULL"),
            73..76 => ("BIT|BIT(9)|BIT(64)", "", "date", "0|1|b'1'|0x01|NULL"),
            76..84 => ("TIMESTAMP|TIMESTAMP|DATETIME|TIMESTAMP(0)", "", "date", OF_TIMES),
            84..86 => ("TIMESTAMP(3)|DATETIME(3)", "", "date", "NOW(3)|'2020-01-02 03:04:05.678'"),
            86..90 => ("DATE|TIME|TIME(6)|YEAR|YEAR(4)", "", "date", "0|NULL|'2020'|'2020-01-02'"),
            _ => return (self.members() + &charset, "date", "'a'|'a'|NULL|1"),
        };
        (format!("{}{tail}", self.pick(types)), family, defaults)
    }

    fn members(&mut self) -> String {
        let mut members =
            Vec::from_iter((0..self.random.u32(1..4)).map(|_| self.pick(MEMBERS).to_owned()));
        members.push("'a'".into());
        match self.random.u32(..20) {
            0 | 1 => members.push(self.pick("'é'|'é'|'😀'|'表'|0xE9").into()),
            2 => members
                .extend((0..[8, 30, 260][self.random.usize(..3)]).map(|it| format!("'m{it}'"))),
            _ => {}
        }
        members.sort();
        members.dedup();
        self.random.shuffle(&mut members);
        format!("{}({})", self.pick("ENUM|ENUM|SET"), members.join(", "))
    }

    fn expression(&mut self, spec: &Spec) -> String {
        let column = self.random.choice(&spec.columns).map_or("a", |column| &column.name);
        let column = self.quoted(column);
        self.pick("LENGTH(@)|@ IS NULL|LENGTH(@) /* c */ + LENGTH('a, b)')|1 - -1 + LENGTH(@)")
            .replace('@', &column)
    }

    fn constraint(&mut self, schema: &Schema, spec: &Spec) -> String {
        let symbol = if self.chance(30) {
            format!("CONSTRAINT {}", self.name(KEYS))
        } else {
            self.maybe(10, "CONSTRAINT").into()
        };
        let name = if self.chance(30) { self.name(KEYS) } else { String::new() };
        let (parts, using) = (self.parts(spec), self.maybe(10, "USING BTREE|USING HASH"));
        let tail = self.maybe(10, "COMMENT 'k'|/*!80000 INVISIBLE */|USING BTREE");
        match self.random.u32(..100) {
            0..12 => format!("{symbol} PRIMARY KEY {using} {parts}"),
            12..38 => {
                format!("{symbol} UNIQUE {} {name} {using} {parts} {tail}", self.pick("|KEY|INDEX"))
            }
            38..62 => format!("{} {name} {using} {parts} {tail}", self.pick("KEY|INDEX")),
            // 5.7.20 can crash at an INSERT into such a table.
            62 if self.is_8() => {
                format!("FULLTEXT {name} ({})", self.column_of(spec, &["text", "varchar"]))
            }
            63 => format!(
                "{} KEY {name} ({})",
                self.pick("SPATIAL|"),
                self.column_of(spec, &["point", "geometry"])
            ),
            64..67 => format!("{symbol} CHECK (2 > 1)"),
            _ => {
                let (parent, theirs) = self.old_table(schema);
                let (mut own, mut referred) = (Vec::new(), Vec::new());
                let key = self.random.choice(&theirs.keys).map_or(&[][..], |key| &key.parts);
                for part in key.iter().take(self.random.usize(1..3)) {
                    let wanted = theirs.column(&part.column).map_or("int", |it| it.type_name);
                    own.push(self.column_of(spec, &[wanted]));
                    referred.push(self.quoted(&part.column));
                }
                let mut parent = self.table_name(&parent);
                // With the checks off, a parent need not exist.
                if own.is_empty() || self.chance(25) {
                    own = vec![self.column_of(spec, &["int", "bigint", "varchar"])];
                    referred = vec![self.name("a|id")];
                    parent = self.pick("missing|missing|t").into();
                }
                let rules = self.maybe(40, "ON DELETE CASCADE|ON UPDATE CASCADE ON DELETE SET NULL|ON DELETE NO ACTION|ON UPDATE RESTRICT");
                format!(
                    "{symbol} FOREIGN KEY {name} ({}) REFERENCES {parent} ({}) {rules}",
                    own.join(", "),
                    referred.join(", ")
                )
            }
        }
    }

    fn parts(&mut self, spec: &Spec) -> String {
        let mut columns = Vec::from_iter(spec.columns.iter().filter(|it| it.type_name != "json"));
        self.random.shuffle(&mut columns);
        columns.truncate([1, 1, 2, 3][self.random.usize(..4)]);
        let mut parts = Vec::new();
        for column in columns {
            let prefix = match column.type_name {
                "varchar" | "char" | "varbinary" | "binary" => self.maybe(40, "(2)|(4)|(10)"),
                _ if column.capacity().is_some() => {
                    if self.is_8() {
                        self.pick("(4)|(10)|(63)|(255)")
                    } else {
                        self.pick("(4)|(10)|(63)|(254)")
                    }
                }
                _ => "",
            };
            let part = if self.is_8() && self.chance(6) {
                format!("({})", self.expression(spec))
            } else {
                self.respelt(&column.name) + prefix
            };
            parts.push(part + self.maybe(15, " ASC| DESC"));
        }
        format!("({})", parts.join(", "))
    }

    fn option(&mut self) -> String {
        if self.chance(55) {
            return self.charset_option();
        }
        self.pick("ENGINE = InnoDB|ENGINE innodb|ENGINE = MyISAM|ENGINE = 'HEAP'|COMMENT 'CHARSET ascii'|AUTO_INCREMENT = 9|ROW_FORMAT = DYNAMIC|STATS_PERSISTENT 0").into()
    }

    fn charset_option(&mut self) -> String {
        let (start, equals) = (self.maybe(50, "DEFAULT"), self.maybe(50, "="));
        match self.random.u32(..10) {
            0..6 => format!("{start} {} {equals} {}", self.pick("CHARSET|CHARACTER SET"), self.pick(CHARSETS)),
            6..9 => format!("{start} COLLATE {equals} {}", self.pick(COLLATIONS)),
            _ => self.pick("CHARSET utf8mb4 COLLATE utf8mb4_bin|COLLATE latin1_bin CHARSET latin1|CHARSET DEFAULT").into(),
        }
    }

    /// One that exists, but for a few.
    fn old_table(&mut self, schema: &Schema) -> (TableName, Spec) {
        let name = self.random.choice(known_tables(schema)).filter(|_| !self.chance(2)).cloned();
        let name = name.unwrap_or_else(|| self.random_table());
        match schema.table(&name) {
            TableState::Known(spec) => (name, spec.unpack()),
            _ => (name, Spec::default()),
        }
    }

    fn new_table(&mut self, schema: &Schema) -> String {
        let names = [(); 4].map(|()| self.random_table());
        let is_free = |name: &&TableName| schema.table(name) == TableState::Absent;
        self.table_name(names.iter().find(is_free).unwrap_or(&names[0]))
    }

    fn any_table(&mut self) -> String {
        let name = self.random_table();
        self.table_name(&name)
    }

    fn random_table(&mut self) -> TableName {
        let tables = if self.is_8() { TABLES } else { PLAIN_TABLES };
        let name = TableName::new(self.pick(DATABASES), self.pick(tables));
        if self.folds_names { name.in_case(crate::ddl::NameCase::Lower) } else { name }
    }

    fn table_name(&mut self, name: &TableName) -> String {
        let table =
            if self.folds_names { self.respelt(&name.table) } else { self.quoted(&name.table) };
        if name.database == self.database && self.chance(70) {
            return table;
        }
        // After a dot, a reserved word needs no quotes.
        let table = if name.table == "table" { "table" } else { &table };
        format!("{}.{table}", self.quoted(&name.database))
    }

    fn old_column(&mut self, spec: &Spec) -> String {
        match self.random.choice(&spec.columns) {
            Some(column) if !self.chance(2) => self.respelt(&column.name),
            _ => self.name(COLUMNS),
        }
    }

    fn column_of(&mut self, spec: &Spec, types: &[&str]) -> String {
        let fitting =
            Vec::from_iter(spec.columns.iter().filter(|it| types.contains(&it.type_name)));
        match self.random.choice(fitting) {
            Some(column) => self.respelt(&column.name),
            None => self.old_column(spec),
        }
    }

    fn new_column(&mut self, spec: &Spec) -> String {
        let names = [(); 3].map(|()| self.pick(COLUMNS));
        names.into_iter().find(|name| spec.column(name).is_none()).unwrap_or(names[0]).into()
    }

    fn old_key(&mut self, spec: &Spec) -> String {
        match self.random.choice(&spec.keys) {
            // In 5.7.20, InnoDB then misses a rename.
            Some(key) if !self.is_8() => self.quoted(&key.name),
            Some(key) => self.respelt(&key.name),
            None => self.name(KEYS),
        }
    }

    fn old_foreign_key(&mut self, spec: &Spec) -> String {
        match self.random.choice(&spec.foreign_keys) {
            Some(key) => self.quoted(&key.name),
            None => self.name(KEYS),
        }
    }

    fn name(&mut self, names: &'static str) -> String {
        let name = self.pick(names);
        // 5.7 renames such a constraint when it copies a table, or does not.
        let name = if name.contains("_ibfk_") && !self.is_8() { "l" } else { name };
        self.quoted(name)
    }

    /// Sometimes in another letter case.
    fn respelt(&mut self, name: &str) -> String {
        if self.chance(10) { self.quoted(&name.to_uppercase()) } else { self.quoted(name) }
    }

    fn quoted(&mut self, name: &str) -> String {
        let is_reserved = ["table", "primary", "key"].contains(&&*name.to_lowercase());
        if !is_reserved
            && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
            && self.chance(60)
        {
            return name.into();
        }
        let quote = if self.mode.starts_with("ANSI") && self.chance(70) { "\"" } else { "`" };
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    fn is_8(&self) -> bool {
        self.version > Version::V5_7
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.random.u32(..100) < percent
    }

    fn pick(&mut self, choices: &'static str) -> &'static str {
        self.random.choice(Vec::from_iter(choices.split('|'))).unwrap()
    }

    fn maybe(&mut self, percent: u32, choices: &'static str) -> &'static str {
        if self.chance(percent) { self.pick(choices) } else { "" }
    }
}

fn known_tables(schema: &Schema) -> Vec<&TableName> {
    let known = schema.tables.iter().filter(|(_, state)| matches!(state, TableState::Known(_)));
    known.map(|(name, _)| name).collect()
}
