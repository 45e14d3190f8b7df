//! A connection to the target on which sending statements and reading their answers are apart.

use std::time::Duration;

use binrelay_protocol::wire::reply::ServerError;
use binrelay_protocol::wire::{command, reply};
use binrelay_protocol::{Malformed, ServerVersion, read};

use crate::client::{Client, ClientError};
use crate::config::{self, Compression};
use crate::net::{Closer, is_timeout};
use crate::pipeline::Failure;

/// How long the target may be silent before a second connection asks whether the first still lives.
const PATIENCE: Duration = Duration::from_secs(10);
/// MySQL's ceiling.
const MAX_PACKET: usize = 1 << 30;
const MORE_RESULTS: u64 = 8;

/// Too many connections, a refused login, shutdown, a full disk, network errors, a lock timeout, a
/// deadlock, a read-only server, a killed query, a table under DDL, and a rollback by group
/// replication.
const PASSING: [u16; 25] = [
    1021, 1040, 1041, 1043, 1045, 1053, 1114, 1129, 1130, 1152, 1158, 1159, 1160, 1161, 1203, 1205,
    1213, 1226, 1290, 1317, 1684, 1836, 3100, 3101, 4031,
];

/// What one statement gave.
#[derive(Debug, Default)]
pub(super) struct Answer {
    pub affected: u64,
    pub columns: Vec<String>,
    pub rows: Vec<Record>,
    /// The answer to another statement follows.
    more: bool,
}

#[derive(Debug)]
pub(super) struct Record(pub Vec<Option<Vec<u8>>>);

impl Record {
    /// Empty for NULL.
    pub fn bytes(&self, index: usize) -> &[u8] {
        self.0.get(index).and_then(Option::as_deref).unwrap_or_default()
    }

    /// Empty for NULL.
    pub fn text(&self, index: usize) -> &str {
        std::str::from_utf8(self.bytes(index)).unwrap_or_default()
    }

    /// 0 for NULL.
    pub fn number(&self, index: usize) -> u64 {
        self.text(index).parse().unwrap_or_default()
    }
}

pub(super) struct Server {
    client: Client,
    config: config::MysqlOutput,
    pub version: ServerVersion,
    /// A query that gives 1 for as long as the target knows this connection.
    pub proof_of_life: Option<String>,
    /// The account has SESSION_VARIABLES_ADMIN, which only unusual DDL needs.
    pub may_set_restricted: bool,
}

impl Server {
    pub fn connect(config: &config::MysqlOutput) -> Result<Self, Failure> {
        let open = || {
            let mut client = Client::connect(&config.target, &config.tls, Compression::None)?;
            let multi_statements_on = [command::SET_OPTION, 0, 0];
            client.command(&multi_statements_on)?;
            client.connection.set_deadline(None);
            client.connection.set_timeout(Some(PATIENCE))?;
            let version = ServerVersion::parse(&client.version).ok_or(ClientError::NotMysql)?;
            Ok(Self {
                client,
                config: config.clone(),
                version,
                proof_of_life: None,
                may_set_restricted: false,
            })
        };
        open().map_err(|error: ClientError| {
            Failure::passing(format!("cannot log in to {}: {error}", config.target))
        })
    }

    pub fn closer(&self) -> Closer {
        self.client.connection.closer()
    }

    pub fn is_at_least(&self, major: u16, minor: u16, patch: u16) -> bool {
        self.version >= ServerVersion(major, minor, patch)
    }

    /// Sends statements with semicolons between them. The first that fails ends the rest.
    pub fn send(&mut self, sql: &[u8]) -> Result<(), ClientError> {
        Ok(self.client.connection.send_command(&[&[command::QUERY], sql].concat())?)
    }

    /// Reads the answer to the next statement.
    pub fn receive(&mut self) -> Result<Answer, ClientError> {
        let first = self.packet()?;
        if reply::is_ok(&first) {
            let fields = (read::uint::<1>, read::lenenc, read::lenenc, read::uint::<2>);
            let (_, affected, _, status) = read::parse("OK packet", &first, fields)?;
            return Ok(Answer { affected, more: status & MORE_RESULTS != 0, ..Answer::default() });
        }
        let (columns, _) = self.until_eof(|packet| {
            Ok(String::from_utf8_lossy(reply::column_name(packet)?).into_owned())
        })?;
        let (rows, more) = self.until_eof(|packet| {
            let values = reply::text_row(packet)?;
            Ok(Record(values.into_iter().map(|value| value.map(Vec::from)).collect()))
        })?;
        Ok(Answer { affected: 0, columns, rows, more })
    }

    fn until_eof<T>(
        &mut self,
        parse: impl Fn(&[u8]) -> Result<T, Malformed>,
    ) -> Result<(Vec<T>, bool), ClientError> {
        let mut items = Vec::new();
        loop {
            let packet = self.packet()?;
            if reply::is_eof(&packet) {
                let status = packet.get(3).copied().unwrap_or_default();
                return Ok((items, u64::from(status) & MORE_RESULTS != 0));
            }
            items.push(parse(&packet)?);
        }
    }

    /// An ALTER may take hours, so silence alone proves nothing.
    fn packet(&mut self) -> Result<Vec<u8>, ClientError> {
        loop {
            match self.client.read_answer(MAX_PACKET) {
                Err(ClientError::Io(error)) if is_timeout(&error) && self.is_alive() => {}
                answer => return answer,
            }
        }
    }

    fn is_alive(&self) -> bool {
        let Some(proof) = &self.proof_of_life else { return false };
        let second = Client::connect(&self.config.target, &self.config.tls, Compression::None);
        match second.and_then(|mut second| second.row(proof)) {
            Ok(row) => row.at(0) == Some("1"),
            // It is there, and only has no room for one more connection.
            Err(error) => matches!(error, ClientError::Server(_)),
        }
    }

    /// Runs statements, and returns the answer to the last.
    pub fn try_run(&mut self, sql: impl AsRef<[u8]>) -> Result<Answer, ClientError> {
        self.send(sql.as_ref())?;
        loop {
            match self.receive()? {
                Answer { more: true, .. } => {}
                last => return Ok(last),
            }
        }
    }

    pub fn run(&mut self, sql: impl AsRef<[u8]>) -> Result<Answer, Failure> {
        self.try_run(sql).map_err(|error| self.failure(&error))
    }

    /// Queries information_schema. For a session that holds locks, 5.7 does not wait for DDL: it
    /// leaves the table out, with a warning.
    pub fn look_up(&mut self, sql: impl AsRef<[u8]>) -> Result<Answer, Failure> {
        let answer = self.run(sql)?;
        if self.is_at_least(8, 0, 0) {
            return Ok(answer);
        }
        const SKIPPED_FOR_DDL: u16 = 1684;
        let warnings = self.run("SHOW WARNINGS")?.rows;
        match warnings.iter().find(|warning| warning.number(1) == u64::from(SKIPPED_FOR_DDL)) {
            Some(warning) => {
                Err(self.failure(&ServerError::new(SKIPPED_FOR_DDL, warning.text(2)).into()))
            }
            None => Ok(answer),
        }
    }

    /// Runs statements, and says whether the account's privileges allowed that.
    pub fn permits(&mut self, sql: &str) -> Result<bool, Failure> {
        match self.try_run(sql) {
            Err(error) if code(&error) == Some(1227) => Ok(false),
            outcome => outcome.map(|_| true).map_err(|error| self.failure(&error)),
        }
    }

    /// Runs a query that gives one row.
    pub fn record(&mut self, sql: &str) -> Result<Record, Failure> {
        let record = self.run(sql)?.rows.pop();
        record.ok_or_else(|| self.failure(&Malformed("result: it has no row").into()))
    }

    pub fn failure(&self, error: &ClientError) -> Failure {
        let target = &self.config.target;
        match error {
            ClientError::Server(refusal) if !PASSING.contains(&refusal.code) => {
                Failure::halt(format!("{target} says: {refusal}; {}", self.fix(refusal.code)))
            }
            ClientError::Server(refusal) => Failure::passing(format!("{target} says: {refusal}")),
            _ => Failure::passing(format!("lost the connection to {target}: {error}")),
        }
    }

    fn fix(&self, code: u16) -> String {
        match code {
            1044 | 1142 | 1143 | 1227 | 1370 | 1419 => {
                format!("grant that to {} at the target", self.config.target.user)
            }
            1298 => "load the time zone tables at the target, with mysql_tzinfo_to_sql".into(),
            1781 => "set gtid_mode = ON at the target".into(),
            _ => "mend that at the target".into(),
        }
    }
}

/// The number of a server's error.
pub(super) fn code(error: &ClientError) -> Option<u16> {
    match error {
        ClientError::Server(refusal) => Some(refusal.code),
        _ => None,
    }
}
