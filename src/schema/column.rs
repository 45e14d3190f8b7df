//! A column of a table.

use std::borrow::Cow;
use std::collections::BTreeSet;

use binrelay_protocol::event::{ColumnType, MappedColumn};
use binrelay_protocol::{Charset, quote};

/// How MySQL names the column behind a functional index.
const HIDDEN_PREFIX: &str = "!hidden!";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Column {
    /// Empty if the log has no names.
    pub name: String,
    pub kind: ColumnType,
    pub nullable: bool,
    /// `None` in a log that does not say, as are the next two.
    pub unsigned: Option<bool>,
    pub collation: Option<u16>,
    pub charset: Option<Charset>,
    /// Of an ENUM or SET.
    pub members: Vec<Vec<u8>>,
    /// That of `members`: the column's own in the log, and UTF-8 from a server.
    pub members_charset: Option<Charset>,
    /// `members` are what a server shows, with '?' for what utf8mb3 lacks.
    pub members_as_shown: bool,

    // Only a server fills the rest.
    /// As in CREATE TABLE, in one spelling for all versions.
    pub sql_type: String,
    /// Empty unless it holds text.
    pub collation_name: String,
    /// For strings.
    pub max_chars: u64,
    pub zerofill: bool,
    pub generated: bool,
    /// It has ON UPDATE CURRENT_TIMESTAMP.
    pub stamps_updates: bool,
}

impl From<MappedColumn> for Column {
    fn from(mapped: MappedColumn) -> Self {
        let MappedColumn { kind, nullable, name, unsigned, collation, members } = mapped;
        let charset = collation.and_then(Charset::of_collation);
        Self {
            name,
            kind,
            nullable,
            unsigned,
            collation,
            charset,
            members,
            members_charset: charset,
            members_as_shown: false,
            sql_type: String::new(),
            collation_name: String::new(),
            max_chars: 0,
            zerofill: false,
            generated: false,
            stamps_updates: false,
        }
    }
}

impl Column {
    pub fn quoted(&self) -> String {
        quote::name(&self.name)
    }

    pub fn is_named(&self, name: &str) -> bool {
        if name.is_ascii() && self.name.is_ascii() {
            return self.name.eq_ignore_ascii_case(name);
        }
        self.name.to_lowercase() == name.to_lowercase()
    }

    /// It stands behind a functional index, and no SELECT can name it.
    pub fn is_hidden(&self) -> bool {
        self.kind == ColumnType::TypedArray || self.name.starts_with(HIDDEN_PREFIX)
    }

    /// Makes it one that a target need not have.
    pub fn hide(&mut self) {
        self.name = HIDDEN_PREFIX.into();
    }

    pub fn is_binary(&self) -> bool {
        self.collation == Some(Charset::BINARY_COLLATION)
    }

    /// CHAR, VARCHAR or TEXT.
    pub fn is_text(&self) -> bool {
        self.kind.is_string() && !self.is_binary()
    }

    /// A member as UTF-8, if it has such a form.
    pub fn member_text<'a>(&self, member: &'a [u8]) -> Option<Cow<'a, str>> {
        self.members_charset?.decode(member)
    }

    /// A member in the form in which tables are compared: as UTF-8, or else as it is stored.
    pub fn label<'a>(&self, member: &'a [u8]) -> Cow<'a, [u8]> {
        match self.member_text(member) {
            Some(Cow::Owned(text)) => text.into_bytes().into(),
            Some(Cow::Borrowed(text)) => text.as_bytes().into(),
            None => member.into(),
        }
    }

    /// Whether it is a column of text with a member that is none, as CONVERT TO can leave.
    pub fn has_garbled_members(&self) -> bool {
        !self.is_binary() && self.members.iter().any(|member| self.member_text(member).is_none())
    }

    /// A logged string as SELECT gives it: the log leaves out the zeros that end a BINARY.
    pub fn whole_string<'a>(&self, raw: &'a [u8]) -> Cow<'a, [u8]> {
        let mut whole = Cow::from(raw);
        if let ColumnType::Char { max_bytes } = self.kind
            && self.is_binary()
            && raw.len() < max_bytes.into()
        {
            whole.to_mut().resize(max_bytes.into(), 0);
        }
        whole
    }

    /// Whether the server may have shown '?' for a character in `text`, a part of the column's
    /// definition. It keeps those in utf8mb3.
    pub fn may_be_garbled(&self, text: &[u8]) -> bool {
        self.charset.is_some_and(Charset::is_wide) && text.contains(&b'?')
    }

    /// Whether one of its members may stand for another.
    pub fn is_doubtful(&self, member: &[u8]) -> bool {
        self.members_as_shown && self.may_be_garbled(member)
    }

    pub fn has_doubtful_members(&self) -> bool {
        self.members.iter().any(|member| self.is_doubtful(member))
    }

    /// Whether two members are shown alike, so that their order cannot be seen.
    pub fn has_ambiguous_members(&self) -> bool {
        let mut seen = BTreeSet::new();
        let mut doubtful = self.members.iter().filter(|member| member.contains(&b'?'));
        self.members_as_shown && doubtful.any(|member| !seen.insert(member))
    }
}
