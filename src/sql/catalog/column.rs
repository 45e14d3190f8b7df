//! A column as `SHOW COLUMNS` and information_schema describe it.

use binrelay_protocol::Charset;
use binrelay_protocol::event::ColumnType;
use binrelay_protocol::wire::result::Value;

use crate::ddl::{ColumnDefinition, DefaultValue, Dialect, IndexKind, IndexPart, Literal};
use crate::schema::spec::TableSpec;
use crate::schema::{Column, Table, TableName};
use crate::sql::rows::{Field, number, text};

pub(super) const COLUMNS: &[Field<Described>] = &[
    text("Field", |it| it.column.name.as_str().into()),
    text("Type", |it| it.column_type().into()),
    text("Null", |it| it.is_nullable().into()),
    text("Key", |it| it.key.into()),
    text("Default", |it| it.default.as_ref().into()),
    text("Extra", |it| it.extra.as_str().into()),
];

pub(super) const FULL_COLUMNS: &[Field<Described>] = &[
    text("Field", |it| it.column.name.as_str().into()),
    text("Type", |it| it.column_type().into()),
    text("Collation", |it| it.collation().into()),
    text("Null", |it| it.is_nullable().into()),
    text("Key", |it| it.key.into()),
    text("Default", |it| it.default.as_ref().into()),
    text("Extra", |it| it.extra.as_str().into()),
    text("Privileges", |_| "references".into()),
    text("Comment", |it| it.comment()),
];

pub(super) const INFORMATION_SCHEMA: &[Field<Described>] = &[
    text("TABLE_CATALOG", |_| "def".into()),
    text("TABLE_SCHEMA", |it| it.table.database.as_str().into()),
    text("TABLE_NAME", |it| it.table.table.as_str().into()),
    text("COLUMN_NAME", |it| it.column.name.as_str().into()),
    number("ORDINAL_POSITION", |it| it.position.into()),
    text("COLUMN_DEFAULT", |it| it.default.as_ref().into()),
    text("IS_NULLABLE", |it| it.is_nullable().into()),
    text("DATA_TYPE", |it| it.definition.data_type.name.into()),
    number("CHARACTER_MAXIMUM_LENGTH", |it| it.max_bytes().map(|_| it.column.max_chars).into()),
    number("CHARACTER_OCTET_LENGTH", |it| it.max_bytes().into()),
    number("NUMERIC_PRECISION", |it| it.precision_and_scale().0.into()),
    number("NUMERIC_SCALE", |it| it.precision_and_scale().1.into()),
    number("DATETIME_PRECISION", |it| fraction_digits(&it.column).map(u64::from).into()),
    text("CHARACTER_SET_NAME", |it| it.collation().map(charset_of).into()),
    text("COLLATION_NAME", |it| it.collation().into()),
    text("COLUMN_TYPE", |it| it.column_type().into()),
    text("COLUMN_KEY", |it| it.key.into()),
    text("EXTRA", |it| it.extra.as_str().into()),
    text("PRIVILEGES", |_| "references".into()),
    text("COLUMN_COMMENT", |it| it.comment()),
];

pub(super) struct Described {
    table: TableName,
    /// From 1.
    position: usize,
    column: Column,
    definition: ColumnDefinition,
    key: &'static str,
    default: Option<String>,
    extra: String,
}

pub(super) fn describe(name: &TableName, spec: &TableSpec, is_5_7: bool) -> Vec<Described> {
    let table = spec.table(name);
    let columns = table.columns.iter().zip(table.definition.parsed.columns());
    let describe = |(at, (column, definition)): (usize, (&Column, &ColumnDefinition))| Described {
        table: name.clone(),
        position: at + 1,
        key: key(&table, at),
        default: default(&table, column, definition),
        extra: extra(column, definition, is_5_7),
        column: column.clone(),
        definition: definition.clone(),
    };
    columns.enumerate().map(describe).collect()
}

pub(super) fn charset_of(collation: &str) -> &str {
    collation.split('_').next().unwrap_or(collation)
}

impl Described {
    fn is_nullable(&self) -> &'static str {
        if self.column.nullable { "YES" } else { "NO" }
    }

    fn comment(&self) -> Value {
        String::from_utf8_lossy(&self.definition.comment).as_ref().into()
    }

    fn collation(&self) -> Option<&str> {
        Some(self.column.collation_name.as_str()).filter(|name| !name.is_empty())
    }

    /// With any display width, since clients take `tinyint(1)` for a boolean.
    fn column_type(&self) -> String {
        let (data_type, sql_type) = (&self.definition.data_type, &self.column.sql_type);
        match (self.column.kind, &data_type.arguments[..]) {
            (ColumnType::Int { .. } | ColumnType::Year, [width]) => {
                sql_type.replacen(data_type.name, &format!("{}({width})", data_type.name), 1)
            }
            _ => sql_type.clone(),
        }
    }

    fn max_bytes(&self) -> Option<u64> {
        match self.column.kind {
            ColumnType::Char { max_bytes } | ColumnType::VarChar { max_bytes } => {
                Some(max_bytes.into())
            }
            ColumnType::Blob { length_bytes } => Some((1 << (8 * length_bytes)) - 1),
            ColumnType::Enum { .. } | ColumnType::Set { .. } => {
                Some(self.column.max_chars * self.column.charset.map_or(1, Charset::max_bytes))
            }
            _ => None,
        }
    }

    fn precision_and_scale(&self) -> (Option<u64>, Option<u64>) {
        let arguments = &self.definition.data_type.arguments;
        let real = |precision| match arguments[..] {
            [precision, scale] => (Some(precision), Some(scale)),
            _ => (Some(precision), None),
        };
        match self.column.kind {
            ColumnType::Int { bytes: 8 } if self.column.unsigned == Some(true) => {
                (Some(20), Some(0))
            }
            ColumnType::Int { bytes } => (
                Some((1u64 << (8 * bytes - 1)).ilog10().into()).map(|digits: u64| digits + 1),
                Some(0),
            ),
            ColumnType::Decimal { precision, scale } => {
                (Some(precision.into()), Some(scale.into()))
            }
            ColumnType::Bit { bits } => (Some(bits.into()), None),
            ColumnType::Float => real(12),
            ColumnType::Double => real(22),
            _ => (None, None),
        }
    }
}

fn fraction_digits(column: &Column) -> Option<u8> {
    match column.kind {
        ColumnType::Time { digits }
        | ColumnType::DateTime { digits }
        | ColumnType::Timestamp { digits } => Some(digits),
        _ => None,
    }
}

fn current_timestamp(column: &Column) -> String {
    match fraction_digits(column) {
        Some(digits @ 1..) => format!("CURRENT_TIMESTAMP({digits})"),
        _ => "CURRENT_TIMESTAMP".into(),
    }
}

fn key(table: &Table, at: usize) -> &'static str {
    let begins_with_it = |part: &IndexPart| matches!(part, IndexPart::Column { name, .. } if table.columns[at].is_named(name));
    let indexes = || {
        table
            .definition
            .parsed
            .indexes()
            .filter(|index| index.parts.first().is_some_and(begins_with_it))
    };
    if table.primary_key.iter().any(|part| part.column == at) {
        "PRI"
    } else if indexes().any(|index| index.kind == IndexKind::Unique && index.parts.len() == 1) {
        "UNI"
    } else if indexes().next().is_some() {
        "MUL"
    } else {
        ""
    }
}

fn default(table: &Table, column: &Column, definition: &ColumnDefinition) -> Option<String> {
    let written = |span| String::from_utf8_lossy(table.definition.part(span)).into_owned();
    match definition.default.as_ref()? {
        DefaultValue::Null => None,
        DefaultValue::Now => Some(current_timestamp(column)),
        DefaultValue::Expression(expression) => Some(written(&expression.span)),
        DefaultValue::Literal(span) => {
            match Literal::parse(table.definition.part(span), Dialect::default()) {
                Some(Literal::String(text, _)) => Some(String::from_utf8_lossy(&text).into()),
                _ => Some(written(span)),
            }
        }
    }
}

fn extra(column: &Column, definition: &ColumnDefinition, is_5_7: bool) -> String {
    let is_computed =
        matches!(definition.default, Some(DefaultValue::Now | DefaultValue::Expression(_)));
    let is_stored = definition.generated.as_ref().map(|generated| generated.is_stored);
    let on_update = format!("on update {}", current_timestamp(column));
    let words = [
        ("auto_increment", definition.auto_increment),
        ("DEFAULT_GENERATED", is_computed && !is_5_7),
        (&on_update, definition.stamps_updates),
        ("VIRTUAL GENERATED", is_stored == Some(false)),
        ("STORED GENERATED", is_stored == Some(true)),
        ("INVISIBLE", definition.invisible),
    ];
    Vec::from_iter(words.into_iter().filter(|(_, applies)| *applies).map(|(word, _)| word))
        .join(" ")
}
