//! Errors, with the numbers and SQL states by which clients know them.

use binrelay_protocol::wire::reply::ServerError;

use crate::schema::history::HistoryError;
use crate::status::Refusal;

pub(super) type Result<T> = std::result::Result<T, ServerError>;

/// One of MySQL's errors.
#[derive(Clone, Copy)]
pub(crate) struct Code(u16, &'static [u8; 5]);

const GENERAL: &[u8; 5] = b"HY000";
const SYNTAX_OR_ACCESS: &[u8; 5] = b"42000";

impl Code {
    pub const NO_DATABASE_SELECTED: Self = Self(1046, b"3D000");
    pub const UNKNOWN_COMMAND: Self = Self(1047, b"08S01");
    pub const UNKNOWN_DATABASE: Self = Self(1049, SYNTAX_OR_ACCESS);
    pub const UNKNOWN_COLUMN: Self = Self(1054, b"42S22");
    pub const SYNTAX: Self = Self(1064, SYNTAX_OR_ACCESS);
    pub const EMPTY_QUERY: Self = Self(1065, SYNTAX_OR_ACCESS);
    pub const UNKNOWN_CONNECTION: Self = Self(1094, GENERAL);
    pub const BAD_DATABASE_NAME: Self = Self(1102, SYNTAX_OR_ACCESS);
    pub const UNKNOWN_TABLE: Self = Self(1146, b"42S02");
    pub const UNKNOWN_VARIABLE: Self = Self(1193, GENERAL);
    pub const BAD_ARGUMENT: Self = Self(1210, GENERAL);
    pub const COMMAND_FAILED: Self = Self(1220, GENERAL);
    pub const OVER_LIMIT: Self = Self(1226, SYNTAX_OR_ACCESS);
    pub const DENIED: Self = Self(1227, SYNTAX_OR_ACCESS);
    pub const BAD_VARIABLE_VALUE: Self = Self(1231, SYNTAX_OR_ACCESS);
    pub const UNSUPPORTED: Self = Self(1235, SYNTAX_OR_ACCESS);
    pub const READ_ONLY_VARIABLE: Self = Self(1238, GENERAL);
    pub const UNKNOWN_PREPARED_STATEMENT: Self = Self(1243, GENERAL);
    pub const BAD_TIME: Self = Self(1292, b"22007");
    pub const BAD_CHARACTERS: Self = Self(1300, GENERAL);
    pub const UNKNOWN_FUNCTION: Self = Self(1305, SYNTAX_OR_ACCESS);
    pub const INTERRUPTED: Self = Self(1317, b"70100");
    pub const DEFINITION_CHANGED: Self = Self(1412, GENERAL);
    pub const ARGUMENT_COUNT: Self = Self(1582, SYNTAX_OR_ACCESS);
    pub const OUT_OF_RANGE: Self = Self(1690, b"22003");
    pub const BAD_GTID_SET: Self = Self(1772, GENERAL);
    pub const BAD_GTID: Self = Self(1774, GENERAL);
    pub const MALFORMED_PACKET: Self = Self(1835, GENERAL);
    pub const UNKNOWN_CHANNEL: Self = Self(3074, GENERAL);
    pub const WHICH_CHANNEL: Self = Self(3079, GENERAL);

    pub fn error(self, message: impl Into<String>) -> ServerError {
        ServerError::new(self.0, message).with_state(self.1)
    }
}

impl From<HistoryError> for ServerError {
    fn from(error: HistoryError) -> Self {
        Code::COMMAND_FAILED.error(error.to_string())
    }
}

impl From<Refusal> for ServerError {
    fn from(refusal: Refusal) -> Self {
        let state = if refusal.code == Code::DENIED.0 { SYNTAX_OR_ACCESS } else { GENERAL };
        Code(refusal.code, state).error(crate::status::sensitive::hide(&refusal.message))
    }
}
