//! A definition as a server would give it: SHOW CREATE TABLE, and a [`Table`].

use binrelay_protocol::{Charset, Collation, quote};

use super::model::{ColumnDefault, ColumnSpec, ForeignKeySpec, Key, Member, Part, Spec};
use crate::ddl::{Action, DataType, IndexKind, quoted_string};
use crate::schema::declared::stores_rows;
use crate::schema::{Column, Definition, Table, TableName};

impl Spec {
    pub fn create_statement(&self, table: &str) -> String {
        let columns = self.columns.iter().map(ColumnSpec::sql);
        let keys = self.keys.iter().map(Key::sql);
        let foreign_keys = self.foreign_keys.iter().map(ForeignKeySpec::sql);
        let elements: Vec<_> = columns.chain(keys).chain(foreign_keys).collect();
        let mut sql =
            format!("CREATE TABLE {} (\n  {}\n)", quote::name(table), elements.join(",\n  "));
        if let Some(engine) = &self.engine {
            sql += " ENGINE=";
            sql += &match engine.as_str() {
                "innodb" => "InnoDB".into(),
                "myisam" => "MyISAM".into(),
                "mrg_myisam" => "MRG_MyISAM".into(),
                word if word.bytes().all(|byte| byte.is_ascii_alphabetic()) => word.to_uppercase(),
                other => quote::name(other),
            };
        }
        match self.collation {
            Some(it) if it.charset().is_binary() => sql += " DEFAULT CHARSET=binary",
            Some(it) => sql += &format!(" DEFAULT CHARSET={} COLLATE={it}", it.charset()),
            None => {}
        }
        sql
    }

    pub fn table(&self, name: &TableName) -> Table {
        let text = self.create_statement(&name.table).into_bytes();
        let table = Table {
            name: name.clone(),
            columns: self.columns.iter().map(ColumnSpec::column).collect(),
            has_names: true,
            definition: Definition::parse(text).unwrap_or_default(),
            charset: self.collation.map(Collation::charset),
            is_transactional: self.is_innodb(),
            stores_rows: self.engine.as_deref().is_none_or(stores_rows),
            ..Table::default()
        };
        table.with_declared_keys()
    }
}

impl ColumnSpec {
    pub fn column(&self) -> Column {
        let data_type = DataType {
            name: self.type_name,
            arguments: self.arguments.clone(),
            members: self.members.iter().map(|member| member.bytes().into()).collect(),
            unsigned: self.unsigned,
            zerofill: self.zerofill,
            ..DataType::default()
        };
        let charset = self.charset();
        let max_bytes =
            self.length().unwrap_or(0).saturating_mul(charset.map_or(1, Charset::max_bytes));
        let max_bytes = max_bytes.try_into().unwrap_or(u16::MAX);
        let mut column = Column {
            nullable: !self.not_null,
            collation: charset
                .map(|_| self.collation.map_or(Charset::BINARY_COLLATION, Collation::id)),
            charset,
            collation_name: self.collation.map_or("", Collation::name).into(),
            max_chars: self.max_chars(),
            generated: self.generated.is_some(),
            stamps_updates: self.on_update_now,
            members_as_shown: self.doubtful_members,
            ..Column::declared(&self.name, data_type, &self.column_type(), max_bytes)
        };
        if self.members.iter().any(|member| matches!(member, Member::Bytes(_))) {
            column.members_charset = charset;
        }
        column
    }

    /// As information_schema's `CHARACTER_MAXIMUM_LENGTH`.
    fn max_chars(&self) -> u64 {
        let is_binary = self.charset().is_some_and(Charset::is_binary);
        let lengths = self.members.iter().map(|member| match member {
            Member::Text(text) if !is_binary => text.chars().count() as u64,
            _ => member.bytes().len() as u64,
        });
        match (self.type_name, self.capacity()) {
            ("enum", _) => lengths.max().unwrap_or(0),
            ("set", _) => lengths.map(|length| length + 1).sum::<u64>().saturating_sub(1),
            ("vector", _) => self.arguments.first().map_or(0, |floats| floats.saturating_mul(4)),
            (_, Some(bytes)) => bytes / self.charset().map_or(1, Charset::min_bytes),
            _ => self.length().unwrap_or(0),
        }
    }

    /// As information_schema's `COLUMN_TYPE`.
    fn column_type(&self) -> String {
        let members = self.members.iter().map(|member| match member {
            Member::Text(text) => quoted_string(text),
            Member::Bytes(bytes) => quote::bytes(bytes),
        });
        let listed: Vec<_> = self.arguments.iter().map(u64::to_string).chain(members).collect();
        let mut sql = self.type_name.to_owned();
        if !listed.is_empty() {
            sql += &format!("({})", listed.join(","));
        }
        if self.unsigned {
            sql += " unsigned";
        }
        if self.zerofill {
            sql += " zerofill";
        }
        sql
    }

    fn sql(&self) -> String {
        // Every version takes the long name.
        let sql_type = if self.type_name == "geomcollection" {
            "geometrycollection".into()
        } else {
            self.column_type()
        };
        let mut sql = format!("{} {sql_type}", quote::name(&self.name));
        match self.collation {
            Some(it) if it.charset().is_binary() => sql += " CHARACTER SET binary",
            Some(it) => sql += &format!(" CHARACTER SET {} COLLATE {it}", it.charset()),
            None => {}
        }
        if let Some(expression) = &self.generated {
            let kind = if self.stored { "STORED" } else { "VIRTUAL" };
            sql += &format!(" GENERATED ALWAYS AS ({expression}) {kind}");
        }
        if self.not_null {
            sql += " NOT NULL";
        } else if self.type_name == "timestamp" {
            sql += " NULL";
        }
        if let Some(srid) = self.srid {
            sql += &format!(" /*!80003 SRID {srid} */");
        }
        let now = match self.arguments.first() {
            Some(digits) => format!("CURRENT_TIMESTAMP({digits})"),
            None => "CURRENT_TIMESTAMP".into(),
        };
        let shows_null = !self.not_null
            && !self.auto_increment
            && self.generated.is_none()
            && self.capacity().is_none();
        match &self.default {
            Some(ColumnDefault::Now) => sql += &format!(" DEFAULT {now}"),
            Some(ColumnDefault::Text(text)) => sql += &format!(" DEFAULT {}", quoted_string(text)),
            Some(ColumnDefault::Literal(literal)) => sql += &format!(" DEFAULT {literal}"),
            Some(ColumnDefault::Expression(it)) => sql += &format!(" DEFAULT ({it})"),
            None if shows_null => sql += " DEFAULT NULL",
            None => {}
        }
        if self.on_update_now {
            sql += &format!(" ON UPDATE {now}");
        }
        if self.auto_increment {
            sql += if self.not_null { " AUTO_INCREMENT" } else { " AUTO_INCREMENT NULL" };
        }
        if self.invisible {
            sql += " /*!80023 INVISIBLE */";
        }
        if !self.comment.is_empty() {
            sql += &format!(" COMMENT {}", quoted_string(&self.comment));
        }
        sql
    }
}

impl Key {
    fn sql(&self) -> String {
        let name = quote::name(&self.name);
        let head = match self.kind {
            IndexKind::Primary => "PRIMARY KEY".into(),
            IndexKind::Unique => format!("UNIQUE KEY {name}"),
            IndexKind::Plain => format!("KEY {name}"),
            IndexKind::Fulltext => format!("FULLTEXT KEY {name}"),
            IndexKind::Spatial => format!("SPATIAL KEY {name}"),
        };
        let mut sql =
            format!("{head} ({})", Vec::from_iter(self.parts.iter().map(Part::sql)).join(","));
        if let Some(algorithm @ ("btree" | "hash")) = self.algorithm.as_deref() {
            sql += &format!(" USING {}", algorithm.to_uppercase());
        }
        if self.invisible {
            sql += " /*!80000 INVISIBLE */";
        }
        sql
    }
}

impl Part {
    fn sql(&self) -> String {
        let sql = match (&self.expression, self.prefix) {
            (Some(expression), _) => format!("({expression})"),
            (None, Some(prefix)) => format!("{}({prefix})", quote::name(&self.column)),
            (None, None) => quote::name(&self.column),
        };
        if self.descending { sql + " DESC" } else { sql }
    }
}

impl ForeignKeySpec {
    fn sql(&self) -> String {
        let database = self.parent_database.as_ref().map(|name| quote::name(name) + ".");
        let mut sql = format!(
            "CONSTRAINT {} FOREIGN KEY ({}) REFERENCES {}{} ({})",
            quote::name(&self.name),
            quote::names(self.columns.iter().map(String::as_str)),
            database.unwrap_or_default(),
            quote::name(&self.parent_table),
            quote::names(self.parent_columns.iter().map(String::as_str)),
        );
        for (event, action) in [("DELETE", self.on_delete), ("UPDATE", self.on_update)] {
            match action {
                Action::Restrict => {}
                Action::Cascade => sql += &format!(" ON {event} CASCADE"),
                Action::SetNull => sql += &format!(" ON {event} SET NULL"),
            }
        }
        sql
    }
}
