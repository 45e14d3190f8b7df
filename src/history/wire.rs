//! What a hub sends to `binrelay undo`: one message in each row of `SHOW ROW EVENTS`.

use binrelay_protocol::event::{Rows, RowsKind, TableMap};
use binrelay_protocol::gtid::{Gtid, GtidSet};
use binrelay_protocol::{Charset, Malformed, read};
use bytes::BufMut;
use nom::number::complete::{le_u8, le_u16, le_u32};
use serde::{Deserialize, Serialize};

use crate::change::MappedTable;
use crate::ddl::TableName;
use crate::disk::record::as_text;

/// Both ends must have the same.
pub(crate) const FORMAT: u32 = 2;
/// Where an undo notes what it has done, and the place of the column that has the GTIDs.
pub(crate) const RECORD: (&str, &str) = ("binrelay", "undone");
pub(super) const RECORD_GTIDS: usize = 4;

const MALFORMED: Malformed = Malformed("message of SHOW ROW EVENTS");
/// No JSON begins with it.
const ROWS: u8 = 0;
const KINDS: [RowsKind; 4] =
    [RowsKind::Insert, RowsKind::Update, RowsKind::PartialUpdate, RowsKind::Delete];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Message {
    Start {
        format: u32,
        #[serde(with = "as_text")]
        gtids: GtidSet,
    },
    /// The Format_description event that the rows were logged under.
    Description(Vec<u8>),
    /// Tables are numbered from 0, in the order in which they are sent.
    Table(SentTable),
    /// The one that the next rows belong to.
    Transaction {
        #[serde(with = "as_text")]
        gtid: Gtid,
        commit_time: u64,
    },
    /// The images so far no longer tell what the table's rows are.
    Forget(TableName),
    /// A cascade whose rows cannot be told.
    Doubt(String),
    /// Such a cascade has reached this table.
    UnknownRows {
        #[serde(with = "as_text")]
        gtid: Gtid,
        table: TableName,
    },
    /// Something that cannot be undone.
    Obstacle(String),
    /// Something that is left as it is.
    Note(String),
}

/// What a rows event is to the undo.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    Logged,
    /// A foreign key did it, and the images have only the keys.
    Cascade,
    /// It is not undone, but may be the last image of a row that a cascade removes.
    Context,
    /// A logged update with whole images, less some values before it that it has not changed.
    Trimmed,
}

const PARTS: [Part; 4] = [Part::Logged, Part::Cascade, Part::Context, Part::Trimmed];

pub(crate) enum Received<'a> {
    Message(Message),
    /// Its `table_id` is the number of a table that was sent.
    Rows(Part, Rows<'a>),
}

impl Message {
    pub(super) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it has no maps")
    }
}

pub(crate) fn encode_rows(out: &mut Vec<u8>, part: Part, rows: &Rows<'_>) {
    let kind = KINDS.iter().position(|kind| *kind == rows.kind).unwrap_or_default();
    out.extend([ROWS, part as u8, kind as u8]);
    out.put_u32_le(rows.table_id as u32);
    out.put_u16_le(rows.flags);
    out.extend_from_slice(rows.data);
}

pub(crate) fn decode(bytes: &[u8]) -> Result<Received<'_>, Malformed> {
    let [ROWS, rows @ ..] = bytes else {
        return serde_json::from_slice(bytes).map(Received::Message).map_err(|_| MALFORMED);
    };
    let fields = (le_u8, le_u8, le_u32, le_u16, nom::combinator::rest);
    let (part, kind, table, flags, data) = read::parse(MALFORMED.0, rows, fields)?;
    let (part, kind) =
        PARTS.get(usize::from(part)).zip(KINDS.get(usize::from(kind))).ok_or(MALFORMED)?;
    Ok(Received::Rows(*part, Rows { kind: *kind, table_id: table.into(), flags, data }))
}

/// A table in the shape that it had then, under the names that it has now.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SentTable {
    pub logged_as: TableName,
    pub name: TableName,
    /// A cascade removes rows of it, which come back from their last images.
    pub keeps_images: bool,
    map: Vec<u8>,
    columns: Vec<SentColumn>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct SentColumn {
    /// `None` if it has been dropped.
    name: Option<String>,
    unsigned: Option<bool>,
    collation: Option<u16>,
    members: Vec<Vec<u8>>,
    members_charset: Option<String>,
    #[serde(default)]
    members_as_shown: bool,
    sql_type: String,
    generated: bool,
}

impl SentTable {
    pub(super) fn new(
        logged: &MappedTable,
        name: TableName,
        column_now: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, Malformed> {
        let columns = logged.columns.iter().map(|column| SentColumn {
            name: column_now(&column.name),
            unsigned: column.unsigned,
            collation: column.collation,
            members: column.members.clone(),
            members_charset: column.members_charset.map(|charset| charset.name().into()),
            members_as_shown: column.members_as_shown,
            sql_type: column.sql_type.clone(),
            generated: column.generated,
        });
        let (database, table) = (name.database.as_bytes(), name.table.as_bytes());
        let map =
            TableMap { table_id: 0, database, table, ..TableMap::parse(&logged.body)? }.encode();
        Ok(Self {
            logged_as: logged.name.clone(),
            name,
            keeps_images: false,
            map,
            columns: columns.collect(),
        })
    }

    pub fn into_mapped(self, table_id: u64) -> Result<MappedTable, Malformed> {
        let mut mapped =
            MappedTable::parse(&TableMap { table_id, ..TableMap::parse(&self.map)? }.encode())?;
        mapped.table.has_names = true;
        for (column, sent) in mapped.table.columns.iter_mut().zip(self.columns) {
            match sent.name {
                Some(name) => column.name = name,
                None => column.hide(),
            }
            column.unsigned = sent.unsigned;
            column.collation = sent.collation;
            column.charset = sent.collation.and_then(Charset::of_collation);
            column.members = sent.members;
            column.members_charset = sent.members_charset.as_deref().and_then(Charset::named);
            column.members_as_shown = sent.members_as_shown;
            column.sql_type = sent.sql_type;
            column.generated = sent.generated;
        }
        Ok(mapped)
    }
}
