//! A blocking SQL connection to MySQL or a hub.

use std::fmt;
use std::ops::Index;
use std::sync::Arc;
use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, Value};
use tokio::runtime::Runtime;

use crate::{DEADLINE, OrFail};

/// Long enough for a benchmark to fill a table in one statement.
const STATEMENT_DEADLINE: Duration = Duration::from_secs(900);

/// One connection. It sends nothing but what it is given.
pub struct Session {
    conn: Option<Conn>,
    runtime: Runtime,
}

/// Why a login or a statement failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SqlError {
    /// The server's error number, or 0 if the connection failed.
    pub code: u16,
    pub message: String,
}

/// A row of text. `row["Name"]` and `row[0]` give a value, with NULL as `"NULL"`.
#[derive(Clone, PartialEq, Eq)]
pub struct Row {
    pub(crate) columns: Arc<[String]>,
    values: Vec<Option<Vec<u8>>>,
}

impl Session {
    /// Logs in to the server on a loopback port.
    #[track_caller]
    pub fn connect(port: u16, user: &str, password: &str) -> Self {
        Self::try_connect(port, user, password)
            .or_fail(format_args!("log in to port {port} as {user}"))
    }

    pub fn try_connect(port: u16, user: &str, password: &str) -> Result<Self, SqlError> {
        // The driver asks the server for the last three unless it is given them.
        let options = OptsBuilder::default()
            .ip_or_hostname("127.0.0.1")
            .tcp_port(port)
            .user(Some(user))
            .pass(Some(password))
            .prefer_socket(false)
            .max_allowed_packet(Some(1 << 30))
            .wait_timeout(Some(28_800));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .or_fail("start a runtime");
        let conn = block_on(&runtime, DEADLINE, Conn::new(options))?;
        Ok(Self { conn: Some(conn), runtime })
    }

    /// Runs one statement, or several with semicolons between them.
    #[track_caller]
    pub fn exec(&mut self, sql: &str) {
        self.query(sql);
    }

    pub fn try_exec(&mut self, sql: &str) -> Result<(), SqlError> {
        self.try_query(sql).map(drop)
    }

    /// The rows of all the statements in `sql`.
    #[track_caller]
    pub fn query(&mut self, sql: &str) -> Vec<Row> {
        self.try_query(sql).or_fail(format_args!("run `{sql:.500}`"))
    }

    pub fn try_query(&mut self, sql: &str) -> Result<Vec<Row>, SqlError> {
        let conn = self.conn.as_mut().expect("a session is connected until it is dropped");
        block_on(&self.runtime, STATEMENT_DEADLINE, async {
            let mut result = conn.query_iter(sql).await?;
            let mut rows = Vec::new();
            while !result.is_empty() {
                let names =
                    result.columns_ref().iter().map(|column| column.name_str().into_owned());
                let columns: Arc<[String]> = names.collect();
                result.for_each(|row| rows.push(Row::new(columns.clone(), row))).await?;
            }
            // An error in a later statement is still pending.
            result.drop_result().await?;
            Ok(rows)
        })
    }

    /// The only row of a query.
    #[track_caller]
    pub fn row(&mut self, sql: &str) -> Row {
        let mut rows = self.query(sql);
        assert!(rows.len() == 1, "`{sql}` should give one row, but gave {rows:#?}");
        rows.remove(0)
    }

    /// The first value of the only row of a query, with NULL as `"NULL"`.
    #[track_caller]
    pub fn value(&mut self, sql: &str) -> String {
        self.row(sql)[0].to_owned()
    }

    /// The first value of each row.
    #[track_caller]
    pub fn column(&mut self, sql: &str) -> Vec<String> {
        self.query(sql).iter().map(|row| row[0].to_owned()).collect()
    }

    pub fn connection_id(&self) -> u32 {
        self.conn.as_ref().map_or(0, Conn::id)
    }

    /// Whether the server has executed `gtids`, or does within a second.
    #[track_caller]
    pub(crate) fn soon_has(&mut self, gtids: &str) -> bool {
        self.value(&format!("SELECT WAIT_FOR_EXECUTED_GTID_SET('{gtids}', 1)")) == "0"
    }

    #[track_caller]
    pub(crate) fn gtid_executed(&mut self) -> String {
        self.value("SELECT @@GLOBAL.gtid_executed").replace('\n', "")
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(conn) = self.conn.take() {
            // The server may be gone.
            let _ = block_on(&self.runtime, Duration::from_secs(1), conn.disconnect());
        }
    }
}

fn block_on<T>(
    runtime: &Runtime,
    deadline: Duration,
    work: impl Future<Output = mysql_async::Result<T>>,
) -> Result<T, SqlError> {
    match runtime.block_on(async { tokio::time::timeout(deadline, work).await }) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(mysql_async::Error::Server(error))) => {
            Err(SqlError { code: error.code, message: error.message })
        }
        Ok(Err(error)) => Err(SqlError { code: 0, message: error.to_string() }),
        Err(_) => Err(SqlError { code: 0, message: format!("no answer in {deadline:?}") }),
    }
}

impl fmt::Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error {}: {}", self.code, self.message)
    }
}

impl std::error::Error for SqlError {}

impl Row {
    fn new(columns: Arc<[String]>, row: mysql_async::Row) -> Self {
        // The text protocol has only bytes and NULL.
        let values = row.unwrap().into_iter().map(|value| match value {
            Value::Bytes(bytes) => Some(bytes),
            _ => None,
        });
        Self { columns, values: values.collect() }
    }

    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// The value of a column, or `None` if it is NULL.
    #[track_caller]
    pub fn get(&self, column: &str) -> Option<&str> {
        let index = self.position(column);
        self.values[index].is_some().then(|| &self[index])
    }

    /// The value of a column as a number.
    #[track_caller]
    pub fn number(&self, column: &str) -> u64 {
        self[column].parse().or_fail(format_args!("read {column} = {} as a number", &self[column]))
    }

    /// The value at `index` as it was sent, or `None` if it is NULL.
    pub fn bytes(&self, index: usize) -> Option<&[u8]> {
        self.values[index].as_deref()
    }

    #[track_caller]
    fn position(&self, column: &str) -> usize {
        let Some(index) = self.columns.iter().position(|name| name == column) else {
            panic!("no column {column} among {:?}", self.columns);
        };
        index
    }
}

impl Index<usize> for Row {
    type Output = str;

    #[track_caller]
    fn index(&self, index: usize) -> &str {
        str::from_utf8(self.bytes(index).unwrap_or(b"NULL"))
            .or_fail("read a value as text (use `bytes`)")
    }
}

impl Index<&str> for Row {
    type Output = str;

    #[track_caller]
    fn index(&self, column: &str) -> &str {
        &self[self.position(column)]
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values = self
            .values
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_deref().unwrap_or(b"NULL")));
        f.debug_map().entries(self.columns.iter().zip(values)).finish()
    }
}

/// Gives a server that has `session()` the statement methods, each on a connection of its own.
macro_rules! one_off_statements {
    () => {
        $crate::session::one_off_statements!(
            exec -> (),
            try_exec -> Result<(), $crate::SqlError>,
            query -> Vec<$crate::Row>,
            try_query -> Result<Vec<$crate::Row>, $crate::SqlError>,
            row -> $crate::Row,
            value -> String,
            column -> Vec<String>
        );
    };
    ($($name:ident -> $output:ty),+) => {$(
        #[doc = concat!("[`Session::", stringify!($name), "`] on a new connection.")]
        #[track_caller]
        pub fn $name(&self, sql: &str) -> $output {
            self.session().$name(sql)
        }
    )+};
}
pub(crate) use one_off_statements;
