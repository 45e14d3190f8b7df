//! A client for working on tables.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Once};
use std::time::Duration;

use binrelay_protocol::gtid::{GtidSet, Uuid};
use binrelay_protocol::wire::command;
use binrelay_protocol::wire::reply::{self, ServerError};
use binrelay_protocol::{Malformed, code};

use super::{Client, ClientError, Feature, Features, Interrupt, Row, SqlError, parse_gtid_owned};
use crate::config::{ClientTls, Compression, Endpoint};
use crate::status::{BytesSent, SourcePosition};

type Result<T> = std::result::Result<T, SqlError>;

/// A server, and what to call it in errors.
#[derive(Debug, Clone)]
pub(crate) struct Server {
    pub role: &'static str,
    pub endpoint: Endpoint,
    tls: ClientTls,
    /// The warnings of a login are logged once, however many connections there are.
    warned: Arc<Once>,
    sent: BytesSent,
}

impl Server {
    pub fn new(role: &'static str, endpoint: &Endpoint, tls: &ClientTls) -> Self {
        let (warned, sent) = (Arc::new(Once::new()), BytesSent::default());
        Self { role, endpoint: endpoint.clone(), tls: tls.clone(), warned, sent }
    }

    /// The same, with its sessions counting in `sent`.
    pub fn counted_in(&self, sent: &BytesSent) -> Self {
        Self { sent: sent.clone(), ..self.clone() }
    }

    /// Its statements may take any time, until `interrupt` fires.
    pub fn connect(&self, interrupt: &Interrupt) -> Result<Session> {
        let log_in = || {
            let mut client = self.client(interrupt)?;
            client.sent = self.sent.clone();
            let multi_statements_on = [command::SET_OPTION, 0, 0];
            client.command(&multi_statements_on)?;
            client.set_silence_limit(None).map(|()| client)
        };
        let client =
            log_in().map_err(|cause| SqlError { is_at_login: true, ..self.error(cause) })?;
        if let Some(warning) = client.warnings.first() {
            self.warned.call_once(|| tracing::warn!("{warning}"));
        }
        Ok(Session { client, server: self.clone(), interrupt: interrupt.clone(), collations: None })
    }

    pub fn client(&self, interrupt: &Interrupt) -> super::Result<Client> {
        Client::connect_until(interrupt, &self.endpoint, &self.tls, Compression::None)
    }

    fn error(&self, cause: impl Into<ClientError>) -> SqlError {
        let (address, user) = (self.endpoint.to_string(), self.endpoint.user.clone());
        SqlError { role: self.role, address, user, is_at_login: false, cause: cause.into() }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} {}", self.role, self.endpoint)
    }
}

pub(crate) struct Session {
    client: Client,
    pub server: Server,
    interrupt: Interrupt,
    collations: Option<Collations>,
}

/// The names of a server's collations, by id.
pub(crate) type Collations = Arc<HashMap<u16, String>>;

impl Session {
    fn named<T>(&mut self, work: impl FnOnce(&mut Client) -> super::Result<T>) -> Result<T> {
        work(&mut self.client).map_err(|cause| self.server.error(cause))
    }

    /// A new connection to the same server, which the same interrupt ends.
    pub fn another(&self) -> Result<Self> {
        self.server.connect(&self.interrupt)
    }

    pub fn features(&self) -> Features {
        self.client.features
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.client.features.has(feature)
    }

    pub fn is_hub(&self) -> bool {
        self.client.version.contains("binrelay")
    }

    pub fn is_closed(&self) -> bool {
        self.client.connection.closer().is_closed()
    }

    pub fn set_silence_limit(&mut self, limit: Option<Duration>) -> Result<()> {
        self.named(|client| client.set_silence_limit(limit))
    }

    /// An ALTER may take hours, so silence alone proves nothing. At the silence limit a second
    /// connection runs `proof`, and the wait goes on if that gives 1.
    pub fn prove_life_by(&mut self, proof: String) {
        let (server, interrupt) = (self.server.clone(), self.interrupt.clone());
        self.client.is_alive = Some(Box::new(move || {
            match server.client(&interrupt).and_then(|mut second| second.row(&proof)) {
                Ok(row) => row.at(0) == Some("1"),
                // It is there, and only has no room for one more connection.
                Err(error) => matches!(error, ClientError::Server(_)),
            }
        }));
    }

    /// Sends statements with semicolons between them. The first that fails ends the rest.
    pub fn send(&mut self, sql: impl AsRef<[u8]>) -> Result<()> {
        self.named(|client| client.send(sql.as_ref()))
    }

    /// The rows of the next statement that was sent.
    pub fn receive(&mut self) -> Result<Vec<Row>> {
        self.named(Client::receive_rows)
    }

    /// Runs statements, and returns the rows of the last.
    pub fn rows(&mut self, sql: impl AsRef<[u8]>) -> Result<Vec<Row>> {
        self.named(|client| client.query(sql.as_ref()))
    }

    /// No rows if the server refuses the query with an error that `means_none`.
    pub fn rows_unless(&mut self, means_none: fn(u16) -> bool, sql: &str) -> Result<Vec<Row>> {
        match self.rows(sql) {
            Err(error) if error.code().is_some_and(means_none) => Ok(Vec::new()),
            rows => rows,
        }
    }

    pub fn run(&mut self, sql: impl AsRef<[u8]>) -> Result<()> {
        self.rows(sql).map(drop)
    }

    /// Runs statements of which the first is a `LOAD DATA LOCAL`, whose file is `contents`.
    pub fn run_with_file<'a>(
        &mut self,
        sql: &[u8],
        contents: impl Iterator<Item = &'a [u8]>,
    ) -> Result<()> {
        self.named(|client| client.query_with_file(sql, contents))
    }

    pub fn row(&mut self, sql: impl AsRef<str>) -> Result<Row> {
        self.named(|client| client.row(sql.as_ref()))
    }

    /// Hands over each row as it arrives, and no faster than it is dealt with.
    ///
    /// It fails if the server gave NULL for a value that was too long for it, which would pass
    /// unseen in a copy or a checksum.
    pub fn each_row(
        &mut self,
        sql: &str,
        mut take: impl FnMut(Row) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.send(sql)?;
        self.named(Client::receive)?;
        while let Some(row) = self.named(Client::next_row)? {
            take(row)?;
        }
        self.fail_on_overflow()
    }

    /// As [`Self::each_row`], but quicker for millions of rows, since it only lends the values.
    pub fn each_row_in_place(
        &mut self,
        sql: &str,
        mut take: impl FnMut(&[Option<&[u8]>]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.send(sql)?;
        self.named(Client::receive)?;
        let (width, mut packet) = (self.client.columns.as_ref().map(|all| all.len()), Vec::new());
        while self.named(|client| client.next_packet_in_bulk(&mut packet))? {
            let values = reply::text_row(&packet).ok().filter(|all| Some(all.len()) == width);
            take(&values.ok_or_else(|| self.server.error(Malformed("row")))?)?;
        }
        self.fail_on_overflow()
    }

    fn fail_on_overflow(&mut self) -> anyhow::Result<()> {
        match self.warning(code::WARN_ALLOWED_PACKET_OVERFLOWED)? {
            Some(text) => {
                anyhow::bail!("{} says: {text}; raise max_allowed_packet there", self.server)
            }
            None => Ok(()),
        }
    }

    /// By the last statement.
    pub fn affected_rows(&self) -> u64 {
        self.client.outcome.affected_rows
    }

    /// Of the last statement: the rows that it matched or was given, and those that it changed.
    pub fn row_counts(&self) -> [u64; 2] {
        self.client.outcome.counts
    }

    /// An error as the server would give it.
    pub fn refusal(&self, code: u16, message: &str) -> SqlError {
        self.server.error(ServerError::new(code, message))
    }

    /// A global variable, if the server has it.
    pub fn variable(&mut self, name: &str) -> Result<Option<String>> {
        Ok(self
            .rows(format!("SHOW GLOBAL VARIABLES LIKE '{name}'"))?
            .pop()
            .map(|it| it.text(1).into()))
    }

    /// Whether it compares the names of tables without regard to case.
    pub fn ignores_case(&mut self) -> Result<bool> {
        Ok(self.row("SELECT @@lower_case_table_names")?.text(0) != "0")
    }

    /// MariaDB has none.
    pub fn uuid(&mut self) -> Result<Option<Uuid>> {
        if self.features().is_mariadb() {
            return Ok(None);
        }
        Ok(self.row("SELECT @@server_uuid")?.text(0).parse().ok())
    }

    /// How many the last statement gave.
    pub fn warnings(&self) -> u16 {
        self.client.outcome.warnings
    }

    fn warning(&mut self, code: u16) -> Result<Option<String>> {
        let all = if self.warnings() > 0 { self.rows("SHOW WARNINGS")? } else { Vec::new() };
        Ok(all.iter().find(|row| row.number::<u16>(1) == code).map(|row| row.text(2).into()))
    }

    /// Queries information_schema. For a session that holds locks, 5.7 does not wait for DDL: it
    /// leaves the table out, with a warning.
    pub fn look_up(&mut self, sql: impl AsRef<[u8]>) -> Result<Vec<Row>> {
        let rows = self.rows(sql)?;
        match self.warning(code::WARN_I_S_SKIPPED_TABLE)? {
            Some(text) => {
                Err(self.server.error(ServerError::new(code::WARN_I_S_SKIPPED_TABLE, text)))
            }
            None => Ok(rows),
        }
    }

    /// Runs statements, and says whether the account's privileges allowed that.
    pub fn permits(&mut self, sql: &str) -> Result<bool> {
        match self.run(sql) {
            Err(error) if error.code() == Some(code::SPECIFIC_ACCESS_DENIED_ERROR) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    pub fn gtid_executed(&mut self) -> Result<GtidSet> {
        if self.features().is_mariadb() {
            return Ok(GtidSet::new());
        }
        let set = self.row("SELECT @@global.gtid_executed")?.text(0).parse();
        set.map_err(|_| self.server.error(Malformed("gtid_executed")))
    }

    pub fn gtid_owned(&mut self) -> Result<GtidSet> {
        if self.features().is_mariadb() {
            return Ok(GtidSet::new());
        }
        let set = parse_gtid_owned(self.row("SELECT @@global.gtid_owned")?.text(0));
        set.map_err(|_| self.server.error(Malformed("gtid_owned")))
    }

    /// Where its binary log ends, and whether a commit before that may still be invisible.
    pub fn binlog_state(&mut self) -> Result<(SourcePosition, bool)> {
        let status = self.features().log_status();
        self.send(format!(
            "{status}; SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'; SELECT @@global.gtid_owned"
        ))?;
        let (end, ongoing, owned) = (self.receive()?, self.receive()?, self.receive()?);
        let end = end
            .first()
            .ok_or_else(|| self.server.error(Malformed("binary log status: it is off")))?;
        let is_committing = ongoing.iter().any(|row| row.text(1) != "0")
            || owned.iter().any(|row| !row.text(0).is_empty());
        Ok((end.position(), is_committing))
    }

    pub fn collations(&mut self) -> Result<Collations> {
        if let Some(known) = &self.collations {
            return Ok(known.clone());
        }
        let mut rows = self.rows("SELECT id, collation_name FROM information_schema.collations")?;
        // From 10.10 on, MariaDB lists some there without a character set or an id.
        if rows.iter().any(|row| row.at(0).is_none()) {
            rows = self.rows(
                "SELECT id, full_collation_name \
                 FROM information_schema.collation_character_set_applicability",
            )?;
        }
        let all = rows.iter().map(|row| (row.number(0), row.text(1).into())).collect();
        Ok(self.collations.insert(Arc::new(all)).clone())
    }

    /// Whether its binlog has the rows that a foreign key changes.
    pub fn logs_cascades(&mut self) -> Result<bool> {
        let native = self.variable("innodb_native_foreign_keys")?;
        Ok(self.has(Feature::LoggedCascades) && native.is_none_or(|it| it == "OFF"))
    }
}
