//! A session's prepared statements. Each is kept as text, and parsed again with its values.

use std::collections::HashMap;

use binrelay_protocol::Malformed;
use binrelay_protocol::wire::prepared::{self, Parameters};
use binrelay_protocol::wire::reply::ServerError;
use binrelay_protocol::wire::result::{Column, Kind};

use super::error::{Code, Result};
use super::syntax::{self, Statement};

/// Above the statement caches of common drivers.
const MAX_STATEMENTS: usize = 1024;
/// For their text and long data together.
const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct PreparedStatements {
    by_id: HashMap<u32, Kept>,
    last_id: u32,
}

struct Kept {
    text: Vec<u8>,
    parameters: Parameters,
}

/// What a client is told of a statement that it has prepared.
pub(crate) struct Prepared {
    pub id: u32,
    pub parameters: usize,
    /// Empty for all but a `SELECT` list. Clients take the columns from each execution.
    pub columns: Vec<Column>,
}

impl PreparedStatements {
    pub fn prepare(&mut self, text: &[u8]) -> Result<Prepared> {
        let (statement, parameters) = syntax::parse_unbound(text)?;
        let has_room = self.by_id.len() < MAX_STATEMENTS && text.len() <= self.room();
        let Some(id) = self.last_id.checked_add(1).filter(|_| has_room) else {
            return Err(Code::OVER_LIMIT.error(
                "a connection holds at most 1024 prepared statements and 4 MiB in them; close some",
            ));
        };
        self.last_id = id;
        // The limit on tokens keeps the count within 16 bits.
        let kept = Kept { text: text.to_vec(), parameters: Parameters::new(parameters as u16) };
        self.by_id.insert(id, kept);
        let items = if let Statement::Select(select) = statement { select.items } else { vec![] };
        let columns = items.into_iter().map(|item| Column::new(item.name, Kind::Text)).collect();
        Ok(Prepared { id, parameters, columns })
    }

    /// The statement that the body of a COM_STMT_EXECUTE asks for.
    pub fn bind(&mut self, body: &[u8]) -> Result<Vec<Statement>> {
        let (Kept { text, parameters }, values) = self.find(body)?;
        syntax::parse(text, parameters.bind(values).map_err(malformed)?)
    }

    /// The command has no answer: a failure shows when the statement is executed.
    pub fn add_long_data(&mut self, body: &[u8]) {
        let room = self.room();
        if let Ok((kept, data)) = self.find(body) {
            kept.parameters.add_long_data(data, room);
        }
    }

    pub fn reset(&mut self, body: &[u8]) -> Result<()> {
        self.find(body).map(|(kept, _)| kept.parameters.reset())
    }

    pub fn close(&mut self, body: &[u8]) {
        if let Ok((id, _)) = prepared::statement_id(body) {
            self.by_id.remove(&id);
        }
    }

    pub(super) fn close_all(&mut self) {
        self.by_id.clear();
    }

    fn find<'b>(&mut self, body: &'b [u8]) -> Result<(&mut Kept, &'b [u8])> {
        let (id, rest) = prepared::statement_id(body).map_err(malformed)?;
        let unknown =
            || Code::UNKNOWN_PREPARED_STATEMENT.error(format!("Unknown prepared statement {id}"));
        Ok((self.by_id.get_mut(&id).ok_or_else(unknown)?, rest))
    }

    fn room(&self) -> usize {
        let held = self.by_id.values().map(|kept| kept.text.len() + kept.parameters.held());
        MAX_BYTES.saturating_sub(held.sum())
    }
}

fn malformed(error: Malformed) -> ServerError {
    Code::MALFORMED_PACKET.error(error.to_string())
}
