//! A connection whose settings cannot change what a value looks like.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, QueryResult, TextProtocol};

use super::column::Value;
use super::{connect, describe};
use crate::config::{ClientTls, Endpoint};

/// The most that GROUP_CONCAT gathers before it cuts its result short, with a warning.
pub(crate) const GROUP_CONCAT_LIMIT: u64 = 32 << 20;
/// How long a session may be idle, as one is while another scans a large table.
pub(crate) const IDLE_SECONDS: u64 = 7 * 86_400;
const PACKET_OVERFLOWED: &str = "1301";

/// A server, and what to call it in errors.
#[derive(Debug, Clone)]
pub(crate) struct Server {
    pub role: &'static str,
    pub endpoint: Endpoint,
    pub tls: ClientTls,
}

pub(crate) struct Session {
    conn: Conn,
    name: String,
}

pub(crate) struct RowStream<'a> {
    result: QueryResult<'a, 'static, TextProtocol>,
    server: &'a str,
}

/// The text of a row's values, each in its column's own character set.
#[derive(Debug)]
pub(crate) struct Row(pub Vec<Value>);

/// A statement that the server refused. The connection is still good.
#[derive(Debug, thiserror::Error)]
#[error("{server} says: {message} (error {code})")]
pub(crate) struct Refusal {
    server: String,
    message: String,
    code: u16,
}

/// A connection that cannot be used any more.
#[derive(Debug, thiserror::Error)]
#[error("lost the connection to {server}: {cause}")]
pub(crate) struct Disconnected {
    server: String,
    cause: String,
}

impl Refusal {
    /// The server's error number, if that is what `error` is.
    pub fn code(error: &anyhow::Error) -> Option<u16> {
        error.downcast_ref::<Self>().map(|refusal| refusal.code)
    }

    /// Whether `error` is for want of a privilege.
    pub fn is_denial(error: &anyhow::Error) -> bool {
        matches!(Self::code(error), Some(1044 | 1142 | 1143 | 1227))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} {}", self.role, self.endpoint)
    }
}

impl Session {
    pub async fn open(server: &Server) -> Result<Self> {
        let conn = connect(&server.endpoint, &server.tls, |options| options)
            .await
            .map_err(|error| anyhow!("cannot log in to {server}: {}", describe(&error)))?;
        let mut session = Self { conn, name: server.to_string() };
        // The SQL mode is the one under which whatever a table can hold can be written again.
        let settings = format!(
            "SET NAMES utf8mb4 COLLATE utf8mb4_general_ci;
             SET character_set_results = binary, time_zone = '+00:00', autocommit = 1,
               sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES', sql_auto_is_null = 0,
               sql_safe_updates = 0, sql_big_selects = 1, sql_select_limit = 18446744073709551615,
               max_execution_time = 0, range_optimizer_max_mem_size = 0, innodb_lock_wait_timeout = 1,
               wait_timeout = {IDLE_SECONDS}, group_concat_max_len = {GROUP_CONCAT_LIMIT}
               /*!80030 , show_gipk_in_create_table_and_information_schema = ON */;
             SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        );
        session.run(&settings).await.context("it must be MySQL 5.7 or later")?;
        Ok(session)
    }

    pub fn major_version(&self) -> u16 {
        self.conn.server_version().0
    }

    pub fn version(&self) -> (u16, u16, u16) {
        self.conn.server_version()
    }

    /// Whether the last statement gave warnings.
    pub fn warned(&self) -> bool {
        self.warnings() > 0
    }

    pub fn warnings(&self) -> u16 {
        self.conn.get_warnings()
    }

    /// Fails if the last statement gave NULL for a value that was too long for the server. That would
    /// pass unseen in a copy or a checksum.
    pub async fn check_none_too_long(&mut self) -> Result<()> {
        if self.warned() {
            let warnings = self.rows("SHOW WARNINGS").await?;
            if let Some(warning) = warnings.iter().find(|row| row.text(1) == PACKET_OVERFLOWED) {
                bail!("{} says: {}; raise max_allowed_packet there", self.name, warning.text(2));
            }
        }
        Ok(())
    }

    pub async fn run(&mut self, sql: &str) -> Result<()> {
        self.run_bytes(sql.as_bytes()).await
    }

    pub async fn run_bytes(&mut self, sql: &[u8]) -> Result<()> {
        self.conn.query_drop(sql).await.map_err(|error| explain(&self.name, error))
    }

    /// For rows that are taken no faster than they can be dealt with.
    pub async fn stream<'a>(&'a mut self, sql: &'a str) -> Result<RowStream<'a>> {
        let result = self.conn.query_iter(sql).await.map_err(|error| explain(&self.name, error))?;
        Ok(RowStream { result, server: &self.name })
    }

    /// Hands over each row as it arrives.
    pub async fn each_row(&mut self, sql: &str, mut take: impl FnMut(Row)) -> Result<()> {
        let read = async {
            self.conn.query_iter(sql).await?.for_each_and_drop(|row| take(Row::from(row))).await
        };
        read.await.map_err(|error| explain(&self.name, error))
    }

    pub async fn rows(&mut self, sql: &str) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.each_row(sql, |row| rows.push(row)).await?;
        Ok(rows)
    }

    pub async fn row(&mut self, sql: &str) -> Result<Row> {
        self.rows(sql).await?.pop().with_context(|| format!("{} sent no row", self.name))
    }

    /// Says goodbye, so that the server does not log an aborted connection.
    pub async fn close(self) {
        let _ = self.conn.disconnect().await;
    }
}

impl RowStream<'_> {
    pub async fn next(&mut self) -> Result<Option<Row>> {
        let row = self.result.next().await.map_err(|error| explain(self.server, error))?;
        Ok(row.map(Row::from))
    }
}

fn explain(server: &str, error: mysql_async::Error) -> anyhow::Error {
    let server = server.to_owned();
    match error {
        mysql_async::Error::Server(error) => {
            Refusal { server, message: error.message, code: error.code }.into()
        }
        error => Disconnected { server, cause: describe(&error) }.into(),
    }
}

impl From<mysql_async::Row> for Row {
    fn from(row: mysql_async::Row) -> Self {
        let values = row.unwrap_raw().into_iter().map(|value| match value {
            Some(mysql_async::Value::Bytes(bytes)) => Some(bytes),
            _ => None,
        });
        Self(values.collect())
    }
}

impl Row {
    /// Empty for NULL.
    pub fn text(&self, index: usize) -> String {
        let bytes = self.0.get(index).and_then(Option::as_deref);
        String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned()
    }

    /// Zero for NULL.
    pub fn number<T: FromStr + Default>(&self, index: usize) -> T {
        self.text(index).parse().unwrap_or_default()
    }
}
