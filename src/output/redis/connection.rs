//! A connection to Redis, and its wire format.
//!
//! The `redis` crate's own connection reads each answer whole, and that to an `EXEC` is as long as
//! the transaction.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{ConnectionAddr, ConnectionInfo, FromRedisValue, Value};

use super::socket::{ANSWER_TIMEOUT, Socket};
use crate::client::Interrupt;
use crate::config::{self, ClientTls, SslMode};
use crate::output::Failure;
use crate::status::BytesSent;
use crate::status::sensitive;
use crate::{disk, net};

const READ_SIZE: usize = 64 << 10;
/// Redis may be set to close a connection that is silent for a second.
const IDLE: Duration = Duration::from_millis(500);
/// No answer to a command that is sent here nests deeper.
const MAX_DEPTH: usize = 4;

/// Commands in Redis's wire format.
#[derive(Default)]
pub(crate) struct Commands {
    pub bytes: Vec<u8>,
    pub count: usize,
}

impl Commands {
    /// Begins a command; [`Self::word`] must follow so many times.
    pub fn begin(&mut self, words: usize) {
        self.count += 1;
        self.length(b'*', words);
    }

    pub fn word(&mut self, word: &[u8]) {
        self.length(b'$', word.len());
        self.bytes.extend_from_slice(word);
        self.bytes.extend_from_slice(b"\r\n");
    }

    pub fn push(&mut self, words: &[&[u8]]) {
        self.begin(words.len());
        words.iter().for_each(|word| self.word(word));
    }

    fn length(&mut self, marker: u8, length: usize) {
        self.bytes.push(marker);
        self.bytes.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
        self.bytes.extend_from_slice(b"\r\n");
    }
}

/// What came of an `EXEC`.
pub(crate) enum Executed {
    /// With the first error of one of its commands that mattered.
    Done(Option<String>),
    /// A watched key had changed.
    Aborted,
}

pub(crate) struct Connection {
    socket: BufReader<Socket>,
    /// The line that was read last.
    line: Vec<u8>,
    last_used: Instant,
    config: config::RedisOutput,
    pub interrupt: Interrupt,
    pub sent: BytesSent,
}

impl Connection {
    pub fn open(config: &config::RedisOutput, interrupt: &Interrupt) -> Result<Self, Failure> {
        let info = settings(config)?;
        let socket = Socket::open(info.addr(), tls(config)?, interrupt);
        let socket = socket.map_err(|error| unreachable(&config.address, &error))?;
        let mut this = Self {
            socket: BufReader::with_capacity(READ_SIZE, socket),
            line: Vec::new(),
            last_used: Instant::now(),
            config: config.clone(),
            interrupt: interrupt.clone(),
            sent: BytesSent::default(),
        };
        let (login, mut commands) = (info.redis_settings(), Commands::default());
        if let Some(password) = config.password.as_ref().map(|it| it.expose()).or(login.password())
        {
            let words = [Some("AUTH"), login.username(), Some(password)];
            commands.push(&Vec::from_iter(words.into_iter().flatten().map(str::as_bytes)));
        }
        if login.db() != 0 {
            commands.push(&[b"SELECT", login.db().to_string().as_bytes()]);
        }
        this.exchange(commands)?;
        Ok(this)
    }

    pub fn address(&self) -> &str {
        &self.config.address
    }

    /// Connects again if Redis has closed it while it was idle. No answer may be due.
    pub fn revive(&mut self) -> Result<(), Failure> {
        if self.last_used.elapsed() > IDLE && self.query::<()>(&[b"PING"]).is_err() {
            *self = Self { sent: self.sent.clone(), ..Self::open(&self.config, &self.interrupt)? };
        }
        Ok(())
    }

    pub fn query<T: FromRedisValue>(&mut self, words: &[&[u8]]) -> Result<T, Failure> {
        let mut command = Commands::default();
        command.push(words);
        self.send(&mut command)?;
        self.answer()
    }

    /// Sends the commands, and returns an answer for each.
    pub fn exchange(&mut self, mut commands: Commands) -> Result<Vec<Value>, Failure> {
        (0..self.send(&mut commands)?).map(|_| self.value(0)).collect()
    }

    /// Returns how many answers are due.
    pub fn send(&mut self, commands: &mut Commands) -> Result<usize, Failure> {
        self.socket.get_mut().send(&commands.bytes).map_err(|error| self.lost(&error))?;
        self.last_used = Instant::now();
        self.sent.add(&commands.bytes);
        commands.bytes.clear();
        Ok(std::mem::take(&mut commands.count))
    }

    pub fn answer<T: FromRedisValue>(&mut self) -> Result<T, Failure> {
        let answer = self.value(0)?;
        self.convert(answer)
    }

    pub fn convert<T: FromRedisValue>(&self, answer: Value) -> Result<T, Failure> {
        redis::from_redis_value(answer).map_err(|_| self.garbled())
    }

    /// Reads the answers to `queued` commands within `MULTI`, and then to the `EXEC` if it was sent,
    /// without keeping them. Redis sends none while it runs the `EXEC`, which may take `extra` time.
    pub fn finish_batch(
        &mut self,
        queued: usize,
        extra: Option<Duration>,
        matters: impl Fn(&str) -> bool,
    ) -> Result<Executed, Failure> {
        self.socket.get_mut().set_timeout(ANSWER_TIMEOUT + extra.unwrap_or_default());
        for _ in 0..queued {
            self.read_accepted()?;
        }
        if extra.is_none() {
            return Ok(Executed::Done(None));
        }
        self.read_accepted()?;
        self.socket.get_mut().set_timeout(ANSWER_TIMEOUT);
        let Some(count) = self.length()? else { return Ok(Executed::Aborted) };
        let mut failed = None;
        for _ in 0..count {
            match self.read_line()? {
                b'-' if failed.is_none() && matters(&self.text()) => failed = Some(self.text()),
                b'$' => drop(self.read_string()?),
                b'*' => return Err(self.garbled()),
                _ => {}
            }
        }
        Ok(Executed::Done(failed))
    }

    fn value(&mut self, depth: usize) -> Result<Value, Failure> {
        Ok(match self.read_accepted()? {
            b'+' => Value::SimpleString(self.text()),
            b':' => Value::Int(self.number()?),
            b'$' => self.read_string()?.map_or(Value::Nil, Value::BulkString),
            b'*' if depth < MAX_DEPTH => match self.length()? {
                Some(count) => Value::Array(
                    (0..count).map(|_| self.value(depth + 1)).collect::<Result<_, _>>()?,
                ),
                None => Value::Nil,
            },
            _ => return Err(self.garbled()),
        })
    }

    /// As [`Self::read_line`], but an error from Redis is a failure.
    fn read_accepted(&mut self) -> Result<u8, Failure> {
        match self.read_line()? {
            b'-' => Err(refusal(self.address(), &self.text())),
            marker => Ok(marker),
        }
    }

    /// Returns its first byte, which tells the type.
    fn read_line(&mut self) -> Result<u8, Failure> {
        self.line.clear();
        let read = (&mut self.socket).take(READ_SIZE as u64).read_until(b'\n', &mut self.line);
        read.map_err(|error| self.lost(&error))?;
        match self.line[..] {
            [marker, .., b'\r', b'\n'] => Ok(marker),
            [] => Err(self.lost(&io::Error::other("it closed the connection"))),
            _ => Err(self.garbled()),
        }
    }

    /// The bytes that the last line announced.
    fn read_string(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        let Some(length) = self.length()? else { return Ok(None) };
        let mut bytes = Vec::with_capacity(length.min(READ_SIZE) + 2);
        let read = (&mut self.socket).take(length as u64 + 2).read_to_end(&mut bytes);
        if read.map_err(|error| self.lost(&error))? != length + 2 {
            return Err(self.garbled());
        }
        bytes.truncate(length);
        Ok(Some(bytes))
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.line[1..self.line.len() - 2]).into()
    }

    fn number(&self) -> Result<i64, Failure> {
        let digits = str::from_utf8(&self.line[1..self.line.len() - 2]).ok();
        digits.and_then(|digits| digits.parse().ok()).ok_or_else(|| self.garbled())
    }

    /// `None` stands for nil.
    fn length(&self) -> Result<Option<usize>, Failure> {
        Ok(self.number()?.try_into().ok())
    }

    fn lost(&self, error: &io::Error) -> Failure {
        unreachable(self.address(), error)
    }

    fn garbled(&self) -> Failure {
        self.lost(&io::Error::other("its answer is cut off, or not one that Redis gives"))
    }
}

fn settings(config: &config::RedisOutput) -> Result<ConnectionInfo, Failure> {
    let info = config.url.expose().parse();
    info.map_err(|error| Failure::fatal(format!("cannot use the Redis settings: {error}")))
}

/// Reads the certificates, unless the URL asks for no TLS.
pub(crate) fn tls(
    config: &config::RedisOutput,
) -> Result<Option<Arc<rustls::ClientConfig>>, Failure> {
    let &ConnectionAddr::TcpTls { insecure, .. } = settings(config)?.addr() else {
        return Ok(None);
    };
    let identity = config.identity.iter().flat_map(|pair| [&pair.cert, &pair.key]);
    for path in config.ca.iter().chain(identity).filter_map(config::Pem::file) {
        if let Err(error) = std::fs::File::open(path).map_err(disk::explain_open) {
            let problem = format!("cannot read {}: {error}", path.display());
            let may_pass = disk::is_out_of_descriptors(&error);
            return Err(if may_pass {
                Failure::transient(problem)
            } else {
                Failure::fatal(problem)
            });
        }
    }
    let mode = if insecure { SslMode::Required } else { SslMode::VerifyIdentity };
    let tls = ClientTls { mode, ca: config.ca.clone(), identity: config.identity.clone() };
    Ok(Some(net::tls::client_config(&tls)?))
}

fn unreachable(address: &str, error: &io::Error) -> Failure {
    Failure::transient(format!("Redis at {address}: {error}"))
}

fn refusal(address: &str, error: &str) -> Failure {
    // An unknown command is repeated with its arguments, which may be values or the password.
    let error = error.split(", with args").next().unwrap_or(error);
    // Any other refusal may name a key.
    let said =
        if error.ends_with("' command") { error.into() } else { sensitive::mark_literals(error) };
    let fix = match error.split(' ').next().unwrap_or_default() {
        "WRONGPASS" => "fix the user or the password",
        "NOAUTH" => "give the password in `url`, `password_file` or `password_env`",
        "NOPERM" => "allow the user that command and that key",
        "MOVED" | "ASK" | "CROSSSLOT" => "Redis Cluster is not supported; use a single Redis",
        "ERR" | "WRONGTYPE" if !error.contains("max number of clients") => {
            "fix that, and start the pipeline"
        }
        _ => return Failure::transient(format!("Redis at {address}: {said}")),
    };
    Failure::fatal(format!("Redis at {address} refused ({said}); {fix}"))
}
