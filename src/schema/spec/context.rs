//! The text of a statement, and the settings that decide what it defines.

use std::ops::Range;

use binrelay_protocol::event::StatusVariables;
use binrelay_protocol::{Charset, Collation};

use super::LoggedDdl;
use super::model::Reason;
use crate::client::{Feature, Features};
use crate::ddl::{Dialect, Expression, NameCase, Options};

/// How much of a text that is not understood goes into the reason.
const EXCERPT_BYTES: usize = 60;

pub(super) struct Context<'a> {
    pub text: &'a [u8],
    pub dialect: Dialect,
    /// What the client's strings are converted to first. `None` if they are taken as bytes.
    pub connection: Option<Charset>,
    pub server: Features,
    pub name_case: NameCase,
    /// The text is from SHOW CREATE TABLE, so the server has nothing to add to it.
    pub is_shown: bool,
    /// `explicit_defaults_for_timestamp`, which is logged only where it matters.
    pub explicit_timestamps: Option<bool>,
    pub foreign_key_checks: bool,
    utf8mb4_default: Option<u16>,
}

impl<'a> Context<'a> {
    pub fn shown(text: &'a [u8], server: Features) -> Self {
        Self {
            text,
            dialect: Dialect::default(),
            connection: Some(Charset::utf8mb4()),
            server,
            name_case: NameCase::AsWritten,
            is_shown: true,
            explicit_timestamps: Some(true),
            foreign_key_checks: true,
            utf8mb4_default: None,
        }
    }

    pub fn logged(ddl: &LoggedDdl<'a>, status: &StatusVariables<'_>) -> Self {
        let dialect = Dialect::logged(&ddl.query, status);
        let connection = match status.charsets {
            _ if ddl.query.starts_filling() => Some(dialect.charset),
            Some([Charset::BINARY_COLLATION, ..] | [_, Charset::BINARY_COLLATION, _]) => None,
            Some([_, connection, _]) => Charset::of_collation(connection),
            None => Some(dialect.charset),
        };
        Self {
            text: ddl.query.text,
            dialect,
            connection,
            server: ddl.server,
            name_case: ddl.name_case,
            is_shown: false,
            explicit_timestamps: status.explicit_defaults_for_timestamp,
            foreign_key_checks: status.foreign_key_checks(),
            utf8mb4_default: status.default_collation_for_utf8mb4,
        }
    }

    /// For a text that the server wrote.
    pub fn as_generated(&self) -> Self {
        let dialect = self.dialect.as_generated();
        Self { dialect, connection: Some(dialect.charset), ..*self }
    }

    pub fn is_5_7(&self) -> bool {
        !self.server.has(Feature::DataDictionary)
    }

    /// The one that CHARACTER SET and COLLATE name, if they do. 5.7 takes DEFAULT for `inherited`.
    pub fn collation(
        &self,
        options: &Options,
        inherited: Option<Collation>,
    ) -> Result<Option<Collation>, Reason> {
        // In 5.7, CHARACTER SET undoes a COLLATE before it.
        let is_undone = options.ends_in_charset && self.is_5_7();
        match (options.charset.as_deref(), options.collation.as_deref().filter(|_| !is_undone)) {
            (_, Some(name)) if name != "default" => collation_named(name).map(Some),
            (Some(name), _) if name != "default" => self.default_of(charset_named(name)?).map(Some),
            _ => Ok(inherited),
        }
    }

    pub fn default_of(&self, charset: Charset) -> Result<Collation, Reason> {
        let of_utf8mb4 =
            self.utf8mb4_default.or(self.is_5_7().then_some(Charset::UTF8MB4_COLLATION));
        let collation = match of_utf8mb4 {
            Some(id) if charset == Charset::utf8mb4() => Collation::with_id(id),
            _ => Collation::default_of(charset),
        };
        collation.ok_or_else(|| format!("the default collation of {charset} is not known"))
    }

    pub fn expression(&self, expression: &Expression) -> Result<String, Reason> {
        let text = expression.respelt(self.text, self.dialect);
        text.ok_or_else(|| self.not_understood(&expression.span))
    }

    pub fn not_understood(&self, span: &Range<usize>) -> Reason {
        let part = self.text.get(span.clone()).unwrap_or_default();
        let excerpt = String::from_utf8_lossy(&part[..part.len().min(EXCERPT_BYTES)]);
        format!("this binrelay does not understand \"{}\" in its DDL", excerpt.trim())
    }
}

pub(super) fn charset_named(name: &str) -> Result<Charset, Reason> {
    Charset::named(name)
        .ok_or_else(|| format!("this binrelay does not know the character set {name}"))
}

pub(super) fn collation_named(name: &str) -> Result<Collation, Reason> {
    Collation::named(name)
        .ok_or_else(|| format!("this binrelay does not know the collation {name}"))
}
