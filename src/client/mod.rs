//! The one MySQL client. It blocks, as every connection does.
//!
//! A [`Client`] logs in, sends commands and reads their answers. A [`Session`] is a client for
//! working on tables: its errors name the server, and it runs several statements at a time.

mod error;
mod features;
mod grants;
mod gtid_owned;
mod interrupt;
mod login;
mod row;
mod rsa;
mod session;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use binrelay_protocol::Malformed;
use binrelay_protocol::wire::command;
use binrelay_protocol::wire::reply::{self, Outcome, ServerError};

use crate::net::{Closer, Connection, is_timeout};
use crate::status::BytesSent;

pub(crate) use error::{ClientError, SqlError};
pub(crate) use features::{Feature, Features};
pub(crate) use grants::{Grants, Reach};
pub(crate) use gtid_owned::parse_gtid_owned;
pub(crate) use interrupt::{Interrupt, Interrupted};
pub(crate) use row::{Datum, Row};
pub(crate) use session::{Collations, Server, Session};

const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
/// MySQL's own ceiling on a packet.
const MAX_PACKET: usize = 1 << 30;

type Result<T> = std::result::Result<T, ClientError>;

pub(crate) struct Client {
    pub connection: Connection,
    /// From the greeting.
    pub version: String,
    pub features: Features,
    /// Where the settings asked for more than the server could do, and allowed going without.
    pub warnings: Vec<String>,
    /// For each command with its whole answer.
    time_limit: Option<Duration>,
    /// The columns of the result whose rows are being read.
    columns: Option<Arc<[String]>>,
    /// Of the last statement.
    outcome: Outcome,
    /// Asked when the server has been silent for the connection's timeout: whether to wait on.
    is_alive: Option<Box<dyn Fn() -> bool + Send>>,
    sent: BytesSent,
    _watched: Arc<Closer>,
}

impl Client {
    fn new(connection: Connection, version: String, watched: Arc<Closer>) -> Self {
        Self {
            connection,
            features: Features::of(&version),
            version,
            warnings: Vec::new(),
            time_limit: Some(QUERY_TIMEOUT),
            columns: None,
            outcome: Outcome::default(),
            is_alive: None,
            sent: BytesSent::default(),
            _watched: watched,
        }
    }

    /// How long each later command may take; 10 s until this is called.
    pub fn set_timeout(&mut self, timeout: Duration) -> Result<()> {
        self.time_limit = Some(timeout);
        Ok(self.connection.set_timeout(Some(timeout))?)
    }

    /// Lets a command take any time, as long as the server is never silent for longer than this.
    pub fn set_silence_limit(&mut self, limit: Option<Duration>) -> Result<()> {
        self.time_limit = None;
        Ok(self.connection.set_timeout(limit)?)
    }

    /// Reads a packet, and turns an ERR into an error.
    pub fn read_answer(&mut self, limit: usize) -> Result<Vec<u8>> {
        let payload = self.wait_for(|connection| connection.read_packet(limit))?;
        self.fail_on_error(&payload).map(|()| payload)
    }

    fn wait_for<T>(&mut self, read: impl Fn(&mut Connection) -> io::Result<T>) -> io::Result<T> {
        loop {
            match read(&mut self.connection) {
                Err(error)
                    if is_timeout(&error) && self.is_alive.as_ref().is_some_and(|it| it()) => {}
                read => return read,
            }
        }
    }

    fn fail_on_error(&mut self, payload: &[u8]) -> Result<()> {
        let Some(error) = ServerError::parse(payload) else { return Ok(()) };
        self.columns = None;
        self.outcome = Outcome::default();
        Err(error.into())
    }

    /// Sends a command, and returns the first packet of the answer.
    pub fn command(&mut self, payload: &[u8]) -> Result<Vec<u8>> {
        self.send_command(payload)?;
        self.read_answer(MAX_PACKET)
    }

    fn send_command(&mut self, payload: &[u8]) -> Result<()> {
        self.connection.set_deadline(self.time_limit.map(|limit| Instant::now() + limit));
        self.sent.add(payload);
        Ok(self.connection.send_command(payload)?)
    }

    /// Sends SQL, and does not wait for it to run. Rows that were left unread are dropped first.
    pub fn send(&mut self, sql: &[u8]) -> Result<()> {
        while self.next_packet()?.is_some() {}
        self.send_command(&[&[command::QUERY], sql].concat())
    }

    /// Waits for the next statement's answer. Its rows, if it has any, are then to be read.
    pub fn receive(&mut self) -> Result<()> {
        let first = self.read_answer(MAX_PACKET)?;
        if reply::is_ok(&first) {
            self.outcome = Outcome::parse(&first)?;
            return Ok(());
        }
        let mut columns = Vec::new();
        loop {
            match self.read_answer(MAX_PACKET)? {
                packet if reply::is_eof(&packet) => break,
                packet => {
                    columns.push(String::from_utf8_lossy(reply::column_name(&packet)?).into())
                }
            }
        }
        self.columns = Some(columns.into());
        Ok(())
    }

    /// The next row as it was sent, for [`reply::text_row`].
    pub fn next_packet(&mut self) -> Result<Option<Vec<u8>>> {
        if self.columns.is_none() {
            return Ok(None);
        }
        // A hub's JSON for one change can be larger than the row that it is made of.
        let packet = self.read_answer(usize::MAX)?;
        Ok(self.is_row(&packet)?.then_some(packet))
    }

    /// The same for a long result, with a large buffer. Says whether it has put a row in `packet`.
    fn next_packet_in_bulk(&mut self, packet: &mut Vec<u8>) -> Result<bool> {
        packet.clear();
        while self.columns.is_some() {
            let Some(piece) = self.connection.next_piece() else {
                self.wait_for(Connection::fill_in_bulk)?;
                continue;
            };
            packet.extend_from_slice(piece.bytes);
            if piece.ends {
                self.fail_on_error(packet)?;
                return self.is_row(packet);
            }
        }
        Ok(false)
    }

    /// Any other packet ends the result.
    fn is_row(&mut self, packet: &[u8]) -> Result<bool> {
        if !reply::is_eof(packet) {
            return Ok(true);
        }
        self.columns = None;
        self.outcome = Outcome::parse(packet)?;
        Ok(false)
    }

    pub fn next_row(&mut self) -> Result<Option<Row>> {
        let Some((packet, columns)) = self.next_packet()?.zip(self.columns.clone()) else {
            return Ok(None);
        };
        let values = reply::text_row(&packet)?.into_iter().map(|value| value.map(Vec::from));
        Ok(Some(Row { columns, values: values.collect() }))
    }

    /// The next statement's answer, with all its rows.
    pub fn receive_rows(&mut self) -> Result<Vec<Row>> {
        self.receive()?;
        std::iter::from_fn(|| self.next_row().transpose()).collect()
    }

    /// Runs SQL, and returns the rows of its last statement.
    pub fn query(&mut self, sql: &(impl AsRef<[u8]> + ?Sized)) -> Result<Vec<Row>> {
        self.send(sql.as_ref())?;
        self.receive_all()
    }

    /// Whatever file the server names, it gets `contents`: the client never opens one.
    fn query_with_file<'a>(
        &mut self,
        sql: &[u8],
        contents: impl Iterator<Item = &'a [u8]>,
    ) -> Result<()> {
        const ASKS_FOR_FILE: u8 = 0xfb;
        self.send(sql)?;
        if self.read_answer(MAX_PACKET)?.first() != Some(&ASKS_FOR_FILE) {
            return Err(Malformed("answer to LOAD DATA").into());
        }
        for piece in contents.flat_map(|block| block.chunks(16 << 10)) {
            self.sent.add(piece);
            self.connection.write_packet(piece)?;
        }
        self.connection.send(&[])?;
        self.receive_all().map(drop)
    }

    fn receive_all(&mut self) -> Result<Vec<Row>> {
        loop {
            let rows = self.receive_rows()?;
            if !self.outcome.has_more {
                return Ok(rows);
            }
        }
    }

    /// Runs a statement that must give a row.
    pub fn row(&mut self, sql: &str) -> Result<Row> {
        Ok(self.query(sql)?.pop().ok_or(Malformed("result: it has no row"))?)
    }
}

/// Saying goodbye keeps "Aborted connection" out of the server's log.
impl Drop for Client {
    fn drop(&mut self) {
        drop(self.connection.send_command(&[command::QUIT]));
    }
}
