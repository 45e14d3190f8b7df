//! Table_map events, with their optional metadata.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use binrelay_protocol::Malformed;
use binrelay_protocol::event::TableMap;
use binrelay_protocol::read::{self, Parsed};
use nom::Parser;
use nom::combinator::all_consuming;
use nom::multi::many0;

use super::column::Width;
use super::image::bit;
use super::{Column, ColumnType, Error};

const MALFORMED: Malformed = Malformed("Table_map event");

/// A table as it was when some rows were logged.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Table {
    pub id: u64,
    pub database: String,
    pub name: String,
    pub columns: Vec<Column>,
    /// Empty if there is none, or unless `has_names`.
    pub primary_key: Vec<KeyPart>,
    /// The source had `binlog_row_metadata=FULL`.
    pub has_names: bool,
    /// The Table_map event's body.
    pub body: Vec<u8>,
    pub(super) widths: Vec<Width>,
    /// Why the columns could not be read. It troubles only those who want this table's rows.
    pub(super) problem: Option<Error>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct KeyPart {
    pub column: usize,
    /// How many characters of the value are in the key, or 0 for all.
    pub prefix: u32,
}

/// The fields of the optional metadata.
mod field {
    pub const SIGNEDNESS: u8 = 1;
    pub const DEFAULT_CHARSET: u8 = 2;
    pub const COLUMN_CHARSET: u8 = 3;
    pub const COLUMN_NAME: u8 = 4;
    pub const SET_MEMBERS: u8 = 5;
    pub const ENUM_MEMBERS: u8 = 6;
    pub const SIMPLE_PRIMARY_KEY: u8 = 8;
    pub const PRIMARY_KEY_WITH_PREFIX: u8 = 9;
    pub const ENUM_AND_SET_DEFAULT_CHARSET: u8 = 10;
    pub const ENUM_AND_SET_COLUMN_CHARSET: u8 = 11;
}

type Class = fn(ColumnType) -> bool;

const NUMBERS: Class = |kind| {
    use ColumnType::{Decimal, Double, Float, Int, Year};
    matches!(kind, Int { .. } | Float | Double | Decimal { .. } | Year)
};
const STRINGS: Class = |kind| {
    use ColumnType::{Blob, Char, VarChar, Vector};
    matches!(kind, Char { .. } | VarChar { .. } | Blob { .. } | Vector)
};
const ENUMS: Class = |kind| matches!(kind, ColumnType::Enum { .. });
const SETS: Class = |kind| matches!(kind, ColumnType::Set { .. });
const ENUMS_AND_SETS: Class = |kind| ENUMS(kind) || SETS(kind);

impl Table {
    pub fn parse(body: &[u8]) -> Result<Self, Malformed> {
        let map = TableMap::parse(body)?;
        let mut table = Self {
            id: map.table_id,
            database: String::from_utf8_lossy(map.database).into_owned(),
            name: String::from_utf8_lossy(map.table).into_owned(),
            columns: Vec::new(),
            primary_key: Vec::new(),
            has_names: false,
            body: body.to_vec(),
            widths: Vec::new(),
            problem: None,
        };
        table.problem = table.read_columns(map.columns).err();
        Ok(table)
    }

    fn read_columns(&mut self, input: &[u8]) -> Result<(), Error> {
        let (rest, (types, mut metadata)) =
            (read::lenenc_bytes, read::lenenc_bytes).parse(input).map_err(|_| MALFORMED)?;
        let (nullable, optional) =
            rest.split_at_checked(types.len().div_ceil(8)).ok_or(MALFORMED)?;
        for (index, &type_code) in types.iter().enumerate() {
            let kind = ColumnType::parse(type_code, &mut metadata)?;
            self.widths.push(kind.width());
            self.columns.push(Column {
                kind,
                nullable: bit(nullable, index),
                name: String::new(),
                unsigned: None,
                collation: None,
                members: Vec::new(),
            });
        }
        for (field, value) in list(optional, (read::array::<1>, read::lenenc_bytes))? {
            self.read_field(field[0], value)?;
        }
        Ok(())
    }

    fn read_field(&mut self, field: u8, value: &[u8]) -> Result<(), Malformed> {
        match field {
            field::SIGNEDNESS => {
                // Unlike every other bitmap, this one starts at the high bit.
                for (index, column) in self.columns_of(NUMBERS).enumerate() {
                    let byte = value.get(index / 8).ok_or(MALFORMED)?;
                    column.unsigned = Some(byte & (0x80 >> (index % 8)) != 0);
                }
            }
            field::DEFAULT_CHARSET => self.read_default_collation(STRINGS, value)?,
            field::ENUM_AND_SET_DEFAULT_CHARSET => {
                self.read_default_collation(ENUMS_AND_SETS, value)?;
            }
            field::COLUMN_CHARSET => self.set_collations(STRINGS, list(value, read::lenenc)?)?,
            field::ENUM_AND_SET_COLUMN_CHARSET => {
                self.set_collations(ENUMS_AND_SETS, list(value, read::lenenc)?)?;
            }
            field::COLUMN_NAME => {
                let names = list(value, read::lenenc_bytes)?;
                self.assign(
                    |_| true,
                    names,
                    |column, name| {
                        column.name = String::from_utf8_lossy(name).into_owned();
                    },
                )?;
                self.has_names = true;
            }
            field::SET_MEMBERS | field::ENUM_MEMBERS => {
                let class = if field == field::SET_MEMBERS { SETS } else { ENUMS };
                self.assign(class, list(value, members)?, |column, all| column.members = all)?;
            }
            field::SIMPLE_PRIMARY_KEY => {
                self.set_key(list(value, read::lenenc.map(|at| (at, 0)))?)?
            }
            field::PRIMARY_KEY_WITH_PREFIX => {
                self.set_key(list(value, (read::lenenc, read::lenenc))?)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn columns_of(&mut self, class: Class) -> impl Iterator<Item = &mut Column> {
        self.columns.iter_mut().filter(move |column| class(column.kind))
    }

    /// Hands one of `values` to each column of a class.
    fn assign<T>(
        &mut self,
        class: Class,
        values: Vec<T>,
        set: impl Fn(&mut Column, T),
    ) -> Result<(), Malformed> {
        if self.columns_of(class).count() != values.len() {
            return Err(MALFORMED);
        }
        self.columns_of(class).zip(values).for_each(|(column, value)| set(column, value));
        Ok(())
    }

    fn set_collations(&mut self, class: Class, ids: Vec<u64>) -> Result<(), Malformed> {
        self.assign(class, ids, |column, id| column.collation = id.try_into().ok())
    }

    /// One collation, then the exceptions to it.
    fn read_default_collation(&mut self, class: Class, value: &[u8]) -> Result<(), Malformed> {
        let (exceptions, default) = read::lenenc(value).map_err(|_| MALFORMED)?;
        let mut ids = vec![default; self.columns_of(class).count()];
        for (index, id) in list(exceptions, (read::lenenc, read::lenenc))? {
            *ids.get_mut(index as usize).ok_or(MALFORMED)? = id;
        }
        self.set_collations(class, ids)
    }

    fn set_key(&mut self, parts: Vec<(u64, u64)>) -> Result<(), Malformed> {
        if parts.iter().any(|(column, _)| *column >= self.columns.len() as u64) {
            return Err(MALFORMED);
        }
        let part = |(column, prefix)| KeyPart { column: column as usize, prefix: prefix as u32 };
        self.primary_key = parts.into_iter().map(part).collect();
        Ok(())
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.name)
    }
}

fn list<'a, T>(
    input: &'a [u8],
    item: impl Parser<&'a [u8], Output = T, Error = nom::error::Error<&'a [u8]>>,
) -> Result<Vec<T>, Malformed> {
    read::parse(MALFORMED.0, input, all_consuming(many0(item)))
}

fn members(input: &[u8]) -> Parsed<'_, Vec<Vec<u8>>> {
    let (mut input, count) = read::lenenc(input)?;
    let mut members = Vec::new();
    for _ in 0..count {
        let (rest, member) = read::lenenc_bytes(input)?;
        members.push(member.to_vec());
        input = rest;
    }
    Ok((input, members))
}

/// The tables that ids stand for. Every statement maps its tables again, nearly always with the
/// same bytes, so each is parsed once.
#[derive(Default)]
pub(super) struct Tables {
    recent: HashMap<u64, Arc<Table>>,
    /// A source takes a new id whenever it opens a table anew, so old ids must be forgotten.
    older: HashMap<u64, Arc<Table>>,
}

impl Tables {
    /// Far more than one statement can change.
    const GENERATION: usize = 2048;

    pub fn map(&mut self, body: &[u8]) -> Result<(), Malformed> {
        let id = TableMap::parse(body)?.table_id;
        if self.recent.get(&id).is_some_and(|table| table.body == body) {
            return Ok(());
        }
        let table = match self.older.remove(&id) {
            Some(table) if table.body == body => table,
            _ => Arc::new(Table::parse(body)?),
        };
        if self.recent.len() >= Self::GENERATION {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(id, table);
        Ok(())
    }

    pub fn get(&self, id: u64) -> Result<&Arc<Table>, Error> {
        self.recent.get(&id).or_else(|| self.older.get(&id)).ok_or(Error::UnmappedTable(id))
    }
}
