//! Selected rows in the form of logged ones, so that an output writes both with the same code.
//!
//! Where an output gives a value as the text that SELECT does, the column is mapped as text.

use std::sync::Arc;

use anyhow::{Context, Result};
use binrelay_protocol::event::{Rows, RowsKind};

use crate::change::{self, Charset, RowChanges};
use crate::pipeline::copy::defined::Defined;
use crate::tables::column::{Column, Kind, float_in_point, quote_name};
use crate::tables::key::Key;
use crate::tables::session::Row;

const BINARY: u16 = 63;
const UTF8MB4: u16 = 45;
const HIGHEST_COLLATION: u16 = 330;

/// The optional fields of a Table_map.
const SIGNEDNESS: u8 = 1;
const COLUMN_CHARSET: u8 = 3;
const COLUMN_NAME: u8 = 4;
const SIMPLE_PRIMARY_KEY: u8 = 8;

#[derive(Clone, Copy)]
enum Form {
    Integer { unsigned: bool },
    Float,
    Double,
    Timestamp { digits: u8 },
    String { collation: u16 },
    Geometry,
    Vector,
}

pub(super) struct Events {
    map: Arc<change::Table>,
    forms: Vec<Form>,
    data: Vec<u8>,
}

impl Events {
    pub fn new(source: &Defined) -> Result<Self> {
        let forms: Vec<_> = source.table.columns.iter().map(Form::of).collect::<Result<_>>()?;
        let map = Arc::new(change::Table::parse(&table_map(source, &forms))?);
        Ok(Self { map, forms, data: Vec::new() })
    }

    /// The insert of a row whose values [`Column::read`] selected.
    pub fn insert(&mut self, row: &Row) -> Result<(&Arc<change::Table>, RowChanges<'_>)> {
        let (data, width) = (&mut self.data, self.forms.len().div_ceil(8));
        data.clear();
        write_length(data, self.forms.len());
        data.resize(data.len() + width, 0xff);
        let nulls = data.len();
        data.resize(nulls + width, 0);
        for (at, (form, value)) in self.forms.iter().zip(&row.0).enumerate() {
            match value {
                None => data[nulls + at / 8] |= 1 << (at % 8),
                Some(value) => form.write(data, value).with_context(|| {
                    format!("column {} has a value of no known form", self.map.columns[at].name)
                })?,
            }
        }
        let rows = Rows { kind: RowsKind::Insert, table_id: self.map.id, flags: 0, data };
        Ok((&self.map, RowChanges::new(&self.map, &rows)?))
    }
}

impl Form {
    fn of(column: &Column) -> Result<Self> {
        let is = |name: &str| column.sql_type.starts_with(name);
        Ok(match column.kind {
            Kind::Number { .. } if !is("decimal") => {
                Self::Integer { unsigned: column.sql_type.contains("unsigned") }
            }
            Kind::Bit => Self::Integer { unsigned: true },
            Kind::Float if is("float") => Self::Float,
            Kind::Float => Self::Double,
            Kind::DateTime { precision } if is("timestamp") => {
                Self::Timestamp { digits: precision }
            }
            Kind::Bytes if is("vector") => Self::Vector,
            Kind::Bytes if ["binary", "blob"].iter().any(|word| column.sql_type.contains(word)) => {
                Self::String { collation: BINARY }
            }
            Kind::Bytes => Self::Geometry,
            kind if kind.is_text() => {
                let is_its = |id: &u16| {
                    Charset::of_collation(*id).is_some_and(|known| known.name() == column.charset)
                };
                let collation = (1..=HIGHEST_COLLATION).find(is_its);
                let unknown = || format!("the character set '{}' is not known", column.charset);
                Self::String { collation: collation.with_context(unknown)? }
            }
            _ => Self::String { collation: UTF8MB4 },
        })
    }

    /// The type's code and metadata in a Table_map.
    fn describe(self) -> (u8, Option<u8>) {
        match self {
            Self::Integer { .. } => (8, None),
            Self::Float => (4, Some(4)),
            Self::Double => (5, Some(8)),
            Self::Timestamp { digits } => (17, Some(digits)),
            Self::String { .. } => (252, Some(4)),
            Self::Geometry => (255, Some(4)),
            Self::Vector => (242, Some(4)),
        }
    }

    fn write(self, out: &mut Vec<u8>, value: &[u8]) -> Option<()> {
        match self {
            Self::Integer { .. } => {
                let number: i128 = str::from_utf8(value).ok()?.parse().ok()?;
                out.extend((number as u64).to_le_bytes());
            }
            Self::Float => out.extend((float_in_point(value)? as f32).to_le_bytes()),
            Self::Double => out.extend(float_in_point(value)?.to_le_bytes()),
            Self::Timestamp { digits } => {
                let instant = match value.starts_with(b"0000") {
                    true => jiff::Timestamp::UNIX_EPOCH,
                    false => format!("{}Z", str::from_utf8(value).ok()?).parse().ok()?,
                };
                let bytes = u32::from(digits.div_ceil(2));
                let fraction = instant.subsec_microsecond() as u32 / 100_u32.pow(3 - bytes);
                out.extend((instant.as_second() as u32).to_be_bytes());
                out.extend(&fraction.to_be_bytes()[4 - bytes as usize..]);
            }
            Self::String { .. } | Self::Geometry | Self::Vector => {
                out.extend(u32::try_from(value.len()).ok()?.to_le_bytes());
                out.extend_from_slice(value);
            }
        }
        Some(())
    }
}

fn table_map(source: &Defined, forms: &[Form]) -> Vec<u8> {
    let table = &source.table;
    // The table's id and flags.
    let mut body = vec![0; 8];
    for name in [&table.name.database, &table.name.table] {
        write_counted(&mut body, name.as_bytes());
        body.push(0);
    }
    write_counted(&mut body, &Vec::from_iter(forms.iter().map(|form| form.describe().0)));
    write_counted(&mut body, &Vec::from_iter(forms.iter().filter_map(|form| form.describe().1)));
    body.resize(body.len() + forms.len().div_ceil(8), 0xff);

    let (mut unsigned, mut collations, mut names, mut key) = (vec![], vec![], vec![], vec![]);
    for (form, column) in forms.iter().zip(&table.columns) {
        match *form {
            Form::Integer { unsigned: is_unsigned } => unsigned.push(is_unsigned),
            Form::Float | Form::Double => unsigned.push(false),
            Form::String { collation } => write_length(&mut collations, collation.into()),
            Form::Vector => write_length(&mut collations, BINARY.into()),
            Form::Timestamp { .. } | Form::Geometry => {}
        }
        write_counted(&mut names, column.name.as_bytes());
    }
    let pack = |bits: &[bool]| (0..8).zip(bits).map(|(at, bit)| u8::from(*bit) << (7 - at)).sum();
    let signs: Vec<u8> = unsigned.chunks(8).map(pack).collect();
    let parts = primary_key(source).into_iter().flat_map(Key::columns);
    parts.filter_map(|part| table.position(&part.name)).for_each(|at| write_length(&mut key, at));
    for (field, value) in [
        (SIGNEDNESS, signs),
        (COLUMN_CHARSET, collations),
        (COLUMN_NAME, names),
        (SIMPLE_PRIMARY_KEY, key),
    ] {
        body.push(field);
        write_counted(&mut body, &value);
    }
    body
}

/// The key that the log names: the primary one, or the first defined that could stand in for it.
fn primary_key(source: &Defined) -> Option<&Key> {
    let definition = String::from_utf8_lossy(&source.definition);
    let could = |key: &&Key| {
        key.index == "PRIMARY"
            || key.parts.iter().all(|part| !part.column.nullable && part.prefix.is_none())
    };
    let place = |key: &&Key| definition.find(&format!("UNIQUE KEY {} ", quote_name(&key.index)));
    source.table.unique.iter().filter(could).min_by_key(place)
}

/// Every length here is below 2^24.
fn write_length(out: &mut Vec<u8>, length: usize) {
    match length {
        ..251 => out.push(length as u8),
        _ => out.extend([253].iter().chain(&length.to_le_bytes()[..3])),
    }
}

fn write_counted(out: &mut Vec<u8>, bytes: &[u8]) {
    write_length(out, bytes.len());
    out.extend_from_slice(bytes);
}
