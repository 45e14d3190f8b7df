//! Values for those who know no MySQL: as JSON, and as plain text.

use binrelay_protocol::event::ColumnType;
use binrelay_protocol::read::little_endian;
use binrelay_protocol::{Charset, Malformed};

use super::json::{Edit, JsonDiffs};
use super::mapped::MappedTable;
use super::text::{write_base64, write_double, write_int, write_json_double, write_quoted};
use super::{Cell, Error, Json, Value};
use crate::schema::{Column, Table};

/// A table whose metadata is enough to write its rows.
pub(crate) struct TableFormat {
    pub table: Table,
    pub columns: Vec<ColumnFormat>,
}

pub(crate) struct ColumnFormat {
    /// No `SELECT` can name it, so it is not written.
    pub hidden: bool,
    /// Its name as a JSON key, colon included.
    pub(super) key: Vec<u8>,
    kind: ColumnType,
    unsigned: bool,
    charset: Charset,
    /// In UTF-8, or as they are stored if one of them has no such form.
    members: Vec<Vec<u8>>,
    members_are_text: bool,
    is_selected: bool,
}

impl TableFormat {
    /// For rows from the log.
    pub fn new(mapped: &MappedTable) -> Result<Self, Error> {
        if let Some(problem) = mapped.problem {
            return Err(problem.into());
        }
        if let Some(column) = mapped.doubtful_columns.first() {
            return Err(Error::DoubtfulMembers(format!("{}.{column}", mapped.name)));
        }
        let columns = mapped.columns.iter().map(ColumnFormat::new).collect::<Result<_, _>>()?;
        Ok(Self { table: mapped.table.clone(), columns })
    }

    /// For [`Selected`](super::Selected) rows.
    pub fn of_selected(table: &Table) -> Result<Self, Error> {
        let format = |column| Ok(ColumnFormat { is_selected: true, ..ColumnFormat::new(column)? });
        let columns = table.columns.iter().map(format).collect::<Result<_, Error>>()?;
        Ok(Self { table: table.clone(), columns })
    }
}

impl ColumnFormat {
    pub fn new(column: &Column) -> Result<Self, Error> {
        let collation = column.collation.unwrap_or(Charset::BINARY_COLLATION);
        let charset = column.charset.or_else(|| Charset::of_collation(collation));
        let charset = charset.ok_or(Error::UnknownCollation(collation))?;
        let as_text = |member: &Vec<u8>| Some(column.member_text(member)?.as_bytes().to_vec());
        let members: Option<Vec<_>> = column.members.iter().map(as_text).collect();
        let mut key = Vec::new();
        write_quoted(&mut key, column.name.as_bytes());
        key.push(b':');
        Ok(Self {
            hidden: column.is_hidden(),
            key,
            kind: column.kind,
            unsigned: column.unsigned == Some(true),
            charset,
            members_are_text: members.is_some(),
            members: members.unwrap_or_else(|| column.members.clone()),
            is_selected: false,
        })
    }

    #[inline]
    fn value<'a>(&self, raw: &'a [u8]) -> Result<Value<'a>, Malformed> {
        if self.is_selected {
            return Value::selected(self.kind, raw).ok_or(Malformed("selected value"));
        }
        Value::decode(self.kind, raw, self.unsigned)
    }

    fn holds_bytes(&self) -> bool {
        self.charset.is_binary() && !self.kind.has_members()
    }

    /// As `SELECT` gives it to a UTF-8 client in UTC, but for BIT, which is a number.
    ///
    /// Returns false if it is text that has no exact UTF-8 form, and so was written as stored.
    pub fn write_plain(&self, out: &mut Vec<u8>, raw: &[u8]) -> Result<bool, Malformed> {
        self.write_value(out, self.value(raw)?)
    }

    #[inline]
    fn write_value(&self, out: &mut Vec<u8>, value: Value<'_>) -> Result<bool, Malformed> {
        match value {
            Value::Int(number) => write_int(out, number),
            Value::UInt(number) | Value::Bit(number) => write_int(out, number),
            Value::Year(year) => write_int(out, year),
            Value::Float(number) => write_double(out, number),
            Value::Double(number) => write_double(out, number),
            Value::Decimal(number) => number.write(out),
            Value::Date(date) => date.write(out),
            Value::Time(time) => time.write(out),
            Value::DateTime(time) => time.write(out),
            Value::Timestamp(instant) => instant.utc().write(out),
            Value::Json(json) => {
                let start = out.len();
                json.write_text(out)?;
                return Ok(str::from_utf8(&out[start..]).is_ok());
            }
            Value::Geometry(bytes) | Value::Vector(bytes) | Value::Printed(bytes) => {
                out.extend_from_slice(bytes)
            }
            Value::Bytes(bytes) if self.holds_bytes() => {
                let start = out.len();
                out.extend_from_slice(bytes);
                if let ColumnType::Char { max_bytes } = self.kind {
                    out.resize(start + bytes.len().max(max_bytes.into()), 0);
                }
            }
            Value::Bytes(bytes) => {
                let text = self.charset.decode(bytes);
                out.extend_from_slice(text.as_ref().map_or(bytes, |text| text.as_bytes()));
                return Ok(text.is_some());
            }
            Value::Enum(0) => {}
            Value::Enum(number) => return self.write_members(out, [usize::from(number) - 1]),
            Value::Set(bits) => {
                return self.write_members(out, (0..64).filter(|at| bits >> at & 1 == 1));
            }
        }
        Ok(true)
    }

    fn write_members(
        &self,
        out: &mut Vec<u8>,
        chosen: impl IntoIterator<Item = usize>,
    ) -> Result<bool, Malformed> {
        for (count, at) in chosen.into_iter().enumerate() {
            if count > 0 {
                out.push(b',');
            }
            out.extend_from_slice(self.members.get(at).ok_or(Malformed(
                "ENUM or SET value, or one whose member was added by DDL that was not logged",
            ))?);
        }
        Ok(self.members_are_text)
    }

    /// `scratch` is room to work in.
    #[inline]
    pub fn write_json(
        &self,
        out: &mut Vec<u8>,
        raw: &[u8],
        scratch: &mut Vec<u8>,
    ) -> Result<(), Malformed> {
        scratch.clear();
        match self.value(raw)? {
            Value::Bytes(bytes) if !self.holds_bytes() => write_text(out, self.charset, bytes),
            value @ Value::Bytes(_) => {
                self.write_value(scratch, value)?;
                write_binary(out, scratch);
            }
            Value::Json(json) => {
                json.write_text(scratch)?;
                write_utf8(out, scratch);
            }
            value @ (Value::Enum(_) | Value::Set(_)) => {
                if self.write_value(scratch, value)? {
                    write_quoted(out, scratch)
                } else {
                    write_unconverted(out, self.charset, scratch)
                }
            }
            value @ (Value::Decimal(_) | Value::Date(_) | Value::Time(_) | Value::DateTime(_)) => {
                out.push(b'"');
                self.write_value(out, value)?;
                out.push(b'"');
            }
            Value::Printed(text) => write_utf8(out, text),
            Value::Timestamp(instant) => {
                let utc = instant.utc();
                out.push(b'"');
                utc.date.write(out);
                out.push(b'T');
                utc.time.write(out);
                out.extend_from_slice(b"Z\"");
            }
            Value::Geometry(bytes) => {
                // A NOT NULL column that was added to a filled table holds no bytes at all.
                let (srid, wkb) = bytes.split_at_checked(4).unwrap_or((&[], bytes));
                out.extend_from_slice(b"{\"srid\":");
                write_int(out, little_endian(srid));
                out.extend_from_slice(b",\"wkb\":");
                write_binary(out, wkb);
                out.push(b'}');
            }
            Value::Vector(bytes) => write_list(out, bytes.as_chunks().0, |out, element| {
                write_number(out, f32::from_le_bytes(*element));
                Ok(())
            })?,
            Value::Float(number) => write_number(out, number),
            Value::Double(number) if number.is_finite() => write_json_double(out, number),
            Value::Double(number) => write_number(out, number as f32),
            number => drop(self.write_value(out, number)?),
        }
        Ok(())
    }
}

/// JSON has no NaN or infinity, which a VECTOR that was set from bytes may hold.
fn write_number(out: &mut Vec<u8>, number: f32) {
    if number.is_finite() {
        write_json_double(out, number)
    } else {
        write_quoted(out, number.to_string().as_bytes())
    }
}

fn write_binary(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    write_base64(out, bytes);
    out.push(b'"');
}

#[inline]
pub(super) fn write_text(out: &mut Vec<u8>, charset: Charset, bytes: &[u8]) {
    match charset.decode(bytes) {
        Some(text) => write_quoted(out, text.as_bytes()),
        None => write_unconverted(out, charset, bytes),
    }
}

/// For text that should be UTF-8. MySQL stores JSON that is not, even in strict mode.
fn write_utf8(out: &mut Vec<u8>, bytes: &[u8]) {
    match str::from_utf8(bytes) {
        Ok(_) => write_quoted(out, bytes),
        Err(_) => write_unconverted(out, Charset::utf8mb4(), bytes),
    }
}

fn write_unconverted(out: &mut Vec<u8>, charset: Charset, bytes: &[u8]) {
    out.extend_from_slice(b"{\"charset\":");
    write_quoted(out, charset.name().as_bytes());
    out.extend_from_slice(b",\"base64\":");
    write_binary(out, bytes);
    out.push(b'}');
}

pub(super) fn write_list<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Vec<u8>, T) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    out.push(b'[');
    for (count, item) in items.into_iter().enumerate() {
        if count > 0 {
            out.push(b',');
        }
        write(out, item)?;
    }
    out.push(b']');
    Ok(())
}

/// The edited document, as a string, if `before` holds what was edited; otherwise the edits.
pub(super) fn write_diffs(
    out: &mut Vec<u8>,
    diffs: JsonDiffs<'_>,
    before: Cell<'_>,
    scratch: &mut Vec<u8>,
) -> Result<(), Malformed> {
    if let Cell::Value(document) = before {
        scratch.clear();
        diffs.write_applied(Json::document(document), scratch)?;
        write_utf8(out, scratch);
        return Ok(());
    }
    out.extend_from_slice(b"{\"json_diff\":");
    write_list(out, diffs.parse()?, |out, diff| {
        let (operation, value) = match diff.edit {
            Edit::Replace(value) => ("replace", Some(value)),
            Edit::Insert(value) => ("insert", Some(value)),
            Edit::Remove => ("remove", None),
        };
        out.extend_from_slice(b"{\"op\":");
        write_quoted(out, operation.as_bytes());
        out.extend_from_slice(b",\"path\":");
        write_utf8(out, diff.path);
        if let Some(value) = value {
            scratch.clear();
            value.write_text(scratch)?;
            out.extend_from_slice(b",\"value\":");
            write_utf8(out, scratch);
        }
        out.push(b'}');
        Ok(())
    })?;
    out.push(b'}');
    Ok(())
}
