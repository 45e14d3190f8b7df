//! The client's side: log in, and run text queries.

mod gtid_owned;
mod rsa;

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use binrelay_protocol::Malformed;
use binrelay_protocol::wire::auth::{self, Plugin};
use binrelay_protocol::wire::command;
use binrelay_protocol::wire::handshake::{AuthSwitch, Greeting, Login, capability};
use binrelay_protocol::wire::reply::{self, ServerError};
use mysql_common::scramble::{scramble_native, scramble_sha256};
use rustls::pki_types::ServerName;

pub(crate) use gtid_owned::parse_gtid_owned;

use crate::config::{Address, ClientTls, Compression, Endpoint, SslMode};
use crate::net::{Connection, is_timeout, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_LOGIN_PACKET: usize = 64 << 10;
/// MySQL's own ceiling on a packet.
const MAX_ANSWER: usize = 1 << 30;
/// MySQL's default.
const ZSTD_LEVEL: u8 = 3;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ClientError {
    #[error("cannot connect: {0}")]
    Connect(io::Error),
    #[error("{}", describe(.0))]
    Io(#[from] io::Error),
    #[error("it does not speak MySQL's protocol")]
    NotMysql,
    #[error("TLS failed: {0}")]
    Tls(String),
    /// The server, or a file, cannot do what the settings ask. The text has the fix.
    #[error("{0}")]
    Unsupported(String),
    #[error(transparent)]
    Server(#[from] ServerError),
    #[error("it sent a {0}")]
    Malformed(#[from] Malformed),
}

fn describe(error: &io::Error) -> String {
    if is_timeout(error) { "it did not answer in time".into() } else { error.to_string() }
}

type Result<T> = std::result::Result<T, ClientError>;

/// A row of a text result.
#[derive(Debug, Clone)]
pub(crate) struct Row {
    columns: Arc<[String]>,
    values: Vec<Option<String>>,
}

impl Row {
    /// `None` for NULL, and for a column that is not there.
    pub fn at(&self, index: usize) -> Option<&str> {
        self.values.get(index)?.as_deref()
    }

    pub fn get(&self, column: &str) -> Option<&str> {
        self.at(self.columns.iter().position(|name| name.eq_ignore_ascii_case(column))?)
    }
}

pub(crate) struct Client {
    pub connection: Connection,
    /// From the greeting.
    pub version: String,
    /// Where the settings asked for more than the server could do, and allowed going without.
    pub warnings: Vec<String>,
    timeout: Duration,
}

impl Client {
    pub fn connect(endpoint: &Endpoint, tls: &ClientTls, compression: Compression) -> Result<Self> {
        match Self::log_in(endpoint, tls, compression) {
            Err(ClientError::Tls(problem)) if tls.mode == SslMode::Preferred => {
                let mut client = Self::log_in(
                    endpoint,
                    &ClientTls { mode: SslMode::Disabled, ..tls.clone() },
                    compression,
                )?;
                client.warnings.push(format!(
                    "TLS with {endpoint} failed ({problem}), so the link is in plain text. Old 5.7 builds have only \
                     TLS 1.0 and 1.1: upgrade the server, or set ssl_mode = \"disabled\" to accept that"
                ));
                Ok(client)
            }
            result => result,
        }
    }

    fn log_in(endpoint: &Endpoint, tls: &ClientTls, compression: Compression) -> Result<Self> {
        let mut connection =
            Connection::new(dial(&endpoint.address).map_err(ClientError::Connect)?)?;
        connection.set_timeout(Some(LOGIN_TIMEOUT))?;
        connection.set_deadline(Some(Instant::now() + LOGIN_TIMEOUT));
        let greeting = read_greeting(&mut connection)?;
        let mut client = Self {
            connection,
            version: greeting.version.clone(),
            warnings: Vec::new(),
            timeout: QUERY_TIMEOUT,
        };

        let mut capabilities = capability::BASE & greeting.capabilities;
        let compression = match compression {
            Compression::Zstd if greeting.capabilities & capability::ZSTD != 0 => {
                capabilities |= capability::ZSTD;
                Compression::Zstd
            }
            Compression::Zlib if greeting.capabilities & capability::ZLIB != 0 => {
                capabilities |= capability::ZLIB;
                Compression::Zlib
            }
            Compression::None => Compression::None,
            wanted => {
                client.warnings.push(format!(
                    "{endpoint} does not offer {wanted} compression, so the link is uncompressed; choose another `compression`"
                ));
                Compression::None
            }
        };
        if tls.mode > SslMode::Disabled && greeting.capabilities & capability::SSL != 0 {
            capabilities |= capability::SSL;
            client.start_tls(capabilities, &endpoint.address, tls)?;
        } else if tls.mode > SslMode::Preferred {
            let mode = tls.mode;
            return Err(ClientError::Unsupported(format!(
                "it offers no TLS, which ssl_mode \"{mode}\" demands; give the server a certificate, or lower ssl_mode"
            )));
        }

        let password = endpoint.password.expose().as_bytes();
        let plugin = Plugin::from_name(&greeting.plugin).unwrap_or(Plugin::Native);
        let login = Login {
            capabilities,
            user: endpoint.user.as_bytes(),
            scramble: &scramble(plugin, &greeting.nonce, password),
            database: None,
            plugin: Some(plugin.name()),
            attributes: vec![
                (b"program_name", b"binrelay"),
                (b"_client_version", env!("CARGO_PKG_VERSION").as_bytes()),
            ],
            zstd_level: (compression == Compression::Zstd).then_some(ZSTD_LEVEL),
        };
        client.connection.send(&login.encode())?;
        client.authenticate(greeting.nonce.to_vec(), password)?;
        client.connection.start_compression(compression, ZSTD_LEVEL)?;
        Ok(client)
    }

    fn start_tls(&mut self, capabilities: u32, address: &Address, tls: &ClientTls) -> Result<()> {
        let config = tls::client_config(tls)
            .map_err(|error| ClientError::Unsupported(format!("{error:#}")))?;
        let failed = |error: &dyn std::fmt::Display| ClientError::Tls(error.to_string());
        let name = ServerName::try_from(address.host.clone()).map_err(|error| failed(&error))?;
        let session =
            rustls::ClientConnection::new(config, name).map_err(|error| failed(&error))?;
        self.connection.send(&Login::tls_request(capabilities))?;
        self.connection.start_tls(session).map_err(|error| match is_timeout(&error) {
            true => error.into(),
            false => failed(&error),
        })
    }

    fn authenticate(&mut self, mut nonce: Vec<u8>, password: &[u8]) -> Result<()> {
        loop {
            let answer = self.read_answer(MAX_LOGIN_PACKET)?;
            if let Some(switch) = AuthSwitch::parse(&answer) {
                let plugin = Plugin::from_name(switch.plugin).ok_or_else(|| {
                    ClientError::Unsupported(format!(
                        "the account logs in with {}; alter it to be IDENTIFIED WITH caching_sha2_password or \
                         mysql_native_password",
                        String::from_utf8_lossy(switch.plugin)
                    ))
                })?;
                nonce = switch.nonce.to_vec();
                self.connection.send(&scramble(plugin, &nonce, password))?;
                continue;
            }
            match answer[..] {
                [0, ..] => return Ok(()),
                [auth::MORE_DATA, auth::FAST_AUTH_OK] => {}
                [auth::MORE_DATA, auth::FULL_AUTH] if self.connection.tls_version().is_some() => {
                    self.connection.send(&[password, b"\0"].concat())?;
                }
                [auth::MORE_DATA, auth::FULL_AUTH] => {
                    self.connection.send(&[auth::REQUEST_PUBLIC_KEY])?;
                    let key = self.read_answer(MAX_LOGIN_PACKET)?;
                    let sealed =
                        rsa::seal_password(password, &nonce, key.get(1..).unwrap_or_default());
                    self.connection.send(&sealed.map_err(|problem| {
                        ClientError::Unsupported(format!(
                            "{problem}; use TLS, with ssl_mode = \"required\""
                        ))
                    })?)?;
                }
                _ => return Err(Malformed("answer to the login").into()),
            }
        }
    }

    /// How long each later command may take; 10 s until this is called.
    pub fn set_timeout(&mut self, timeout: Duration) -> Result<()> {
        self.timeout = timeout;
        Ok(self.connection.set_timeout(Some(timeout))?)
    }

    /// Reads a packet, and turns an ERR into an error.
    pub fn read_answer(&mut self, limit: usize) -> Result<Vec<u8>> {
        let payload = self.connection.read_packet(limit)?;
        ServerError::parse(&payload).map_or(Ok(payload), |error| Err(error.into()))
    }

    /// Sends a command, and returns the first packet of the answer.
    pub fn command(&mut self, payload: &[u8]) -> Result<Vec<u8>> {
        self.connection.set_deadline(Some(Instant::now() + self.timeout));
        self.connection.send_command(payload)?;
        self.read_answer(MAX_ANSWER)
    }

    /// Runs one statement. One that returns no result gives no rows.
    pub fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        if reply::is_ok(&self.command(&[&[command::QUERY], sql.as_bytes()].concat())?) {
            return Ok(Vec::new());
        }
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let columns: Arc<[_]> =
            self.read_until_eof(|packet| Ok(text(reply::column_name(packet)?)))?.into();
        self.read_until_eof(|packet| {
            let values =
                reply::text_row(packet)?.into_iter().map(|value| value.map(text)).collect();
            Ok(Row { columns: columns.clone(), values })
        })
    }

    /// Runs a statement that must give a row.
    pub fn row(&mut self, sql: &str) -> Result<Row> {
        Ok(self.query(sql)?.pop().ok_or(Malformed("result: it has no row"))?)
    }

    fn read_until_eof<T>(&mut self, parse: impl Fn(&[u8]) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        loop {
            match self.read_answer(MAX_ANSWER)? {
                packet if reply::is_eof(&packet) => return Ok(items),
                packet => items.push(parse(&packet)?),
            }
        }
    }
}

/// Saying goodbye keeps "Aborted connection" out of the server's log.
impl Drop for Client {
    fn drop(&mut self) {
        drop(self.connection.send_command(&[command::QUIT]));
    }
}

fn dial(address: &Address) -> io::Result<TcpStream> {
    let mut failure = io::Error::new(io::ErrorKind::NotFound, "the host has no address");
    for candidate in (address.host.as_str(), address.port).to_socket_addrs()? {
        match TcpStream::connect_timeout(&candidate, CONNECT_TIMEOUT) {
            Ok(tcp) => return Ok(tcp),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn read_greeting(connection: &mut Connection) -> Result<Greeting> {
    let payload = connection.read_packet(MAX_LOGIN_PACKET).map_err(|error| match error.kind() {
        io::ErrorKind::FileTooLarge => ClientError::NotMysql,
        _ => ClientError::Connect(io::Error::other(format!(
            "no MySQL greeting came ({}), so it may not be MySQL at all",
            describe(&error)
        ))),
    })?;
    if let Some(refusal) = ServerError::parse(&payload) {
        return Err(refusal.into());
    }
    let greeting = Greeting::parse(&payload).ok();
    greeting
        .filter(|greeting| greeting.capabilities & capability::PROTOCOL_41 != 0)
        .ok_or(ClientError::NotMysql)
}

fn scramble(plugin: Plugin, nonce: &[u8], password: &[u8]) -> Vec<u8> {
    match plugin {
        Plugin::CachingSha2 => scramble_sha256(nonce, password).map(Vec::from),
        Plugin::Native => scramble_native(nonce, password).map(Vec::from),
    }
    .unwrap_or_default()
}
