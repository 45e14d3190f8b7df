//! The connections to Redis, and a batch of commands that commits with its checkpoint.
//!
//! A batch is `WATCH checkpoint`, `GET checkpoint`, `MULTI`, its commands, `SET checkpoint`, `EXEC`.
//! So it takes effect whole, and only on top of the batch that this process stored last.

use std::time::Duration;

use redis::{
    Client, ClientTlsConfig, Connection, ConnectionInfo, RedisError, TlsCertificates, Value,
};

use crate::config;
use crate::pipeline::Failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
/// An `EXEC` may take so much longer for each command.
const TIME_PER_COMMAND: Duration = Duration::from_micros(100);
/// The commands of a batch are sent once they fill this much.
const SEND_SIZE: usize = 256 << 10;

/// Commands in Redis's wire format.
#[derive(Default)]
pub(super) struct Commands {
    bytes: Vec<u8>,
    count: usize,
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

/// A connection whose errors are a pipeline's.
pub(super) struct Server {
    connection: Connection,
    address: String,
}

impl Server {
    pub fn connect(config: &config::RedisOutput) -> Result<Self, Failure> {
        let connect = |client: Client| {
            let connection = client.get_connection_with_timeout(CONNECT_TIMEOUT)?;
            connection.set_read_timeout(Some(ANSWER_TIMEOUT))?;
            connection.set_write_timeout(Some(ANSWER_TIMEOUT))?;
            Ok(connection)
        };
        let connection =
            connect(client(config)?).map_err(|error| failure(&config.address, &error))?;
        Ok(Self { connection, address: config.address.clone() })
    }

    pub fn query<T: redis::FromRedisValue>(&mut self, words: &[&[u8]]) -> Result<T, Failure> {
        let mut command = Commands::default();
        command.push(words);
        self.send(&mut command)?;
        self.answer()
    }

    /// Returns how many answers are due.
    pub fn send(&mut self, commands: &mut Commands) -> Result<usize, Failure> {
        let sent = self.connection.send_packed_command(&commands.bytes);
        sent.map_err(|error| failure(&self.address, &error))?;
        commands.bytes.clear();
        commands.bytes.shrink_to(2 * SEND_SIZE);
        Ok(std::mem::take(&mut commands.count))
    }

    pub fn answer<T: redis::FromRedisValue>(&mut self) -> Result<T, Failure> {
        let value = self.raw_answer()?;
        redis::from_redis_value(value).map_err(|error| failure(&self.address, &error.into()))
    }

    /// Errors within an array are left there.
    fn raw_answer(&mut self) -> Result<Value, Failure> {
        match self.connection.recv_response() {
            Ok(Value::ServerError(error)) => Err(failure(&self.address, &error.into())),
            answer => answer.map_err(|error| failure(&self.address, &error)),
        }
    }

    fn set_patience(&mut self, timeout: Duration) -> Result<(), Failure> {
        self.connection
            .set_read_timeout(Some(timeout))
            .map_err(|error| failure(&self.address, &error))
    }
}

pub(in crate::pipeline::output) fn client(config: &config::RedisOutput) -> Result<Client, Failure> {
    let unusable =
        |error: RedisError| Failure::halt(format!("cannot use the Redis settings: {error}"));
    let mut info: ConnectionInfo = config.url.expose().parse().map_err(unusable)?;
    if let Some(password) = &config.password {
        let login = info.redis_settings().clone().set_password(password.expose());
        info = info.set_redis_settings(login);
    }
    let without_delay = info.tcp_settings().clone().set_nodelay(true);
    info = info.set_tcp_settings(without_delay);
    if config.ca.is_none() && config.identity.is_none() {
        return Client::open(info).map_err(unusable);
    }
    let read = |path: &std::path::Path| {
        std::fs::read(path)
            .map_err(|error| Failure::halt(format!("cannot read {}: {error}", path.display())))
    };
    let client_tls = match &config.identity {
        Some(pair) => {
            Some(ClientTlsConfig { client_cert: read(&pair.cert)?, client_key: read(&pair.key)? })
        }
        None => None,
    };
    let root_cert = config.ca.as_deref().map(read).transpose()?;
    Client::build_with_tls(info, TlsCertificates { client_tls, root_cert }).map_err(unusable)
}

fn failure(address: &str, error: &RedisError) -> Failure {
    let is_login = error.kind() == redis::ErrorKind::AuthenticationFailed;
    let fix = match error.code() {
        _ if is_login => "mend the user or the password",
        Some("NOAUTH" | "WRONGPASS") => {
            "give the password in `url`, `password_file` or `password_env`"
        }
        Some("NOPERM") => "allow the user that command and that key",
        Some("MOVED" | "ASK" | "CROSSSLOT") => "Redis Cluster is not supported; use a single Redis",
        Some("ERR" | "WRONGTYPE") if !error.to_string().contains("max number of clients") => {
            "mend that, and start the pipeline"
        }
        _ => return Failure::passing(format!("Redis at {address}: {error}")),
    };
    Failure::halt(format!("Redis at {address} refused ({error}); {fix}"))
}

pub(super) struct Link {
    server: Server,
    checkpoint_key: Vec<u8>,
    /// What that key holds, or will once the last commit is stored.
    checkpoint: Option<String>,
    /// The part of the open batch that has not been sent.
    pub batch: Commands,
    /// How many commands of the open batch have been sent, if its `MULTI` has.
    sent: Option<usize>,
    /// `QUEUED` answers that have not been read.
    unanswered: usize,
    /// How many commands the `EXEC` has whose answer has not been read.
    executing: Option<usize>,
}

impl Link {
    pub fn open(config: &config::RedisOutput, checkpoint_key: &str) -> Result<Self, Failure> {
        let mut server = Server::connect(config)?;
        let checkpoint = server.query(&[b"GET", checkpoint_key.as_bytes()])?;
        Ok(Self {
            server,
            checkpoint_key: checkpoint_key.into(),
            checkpoint,
            batch: Commands::default(),
            sent: None,
            unanswered: 0,
            executing: None,
        })
    }

    pub fn checkpoint(&self) -> Option<&str> {
        self.checkpoint.as_deref()
    }

    pub fn is_empty(&self) -> bool {
        self.batch.count == 0 && self.sent.is_none()
    }

    pub fn should_send(&self) -> bool {
        self.batch.bytes.len() >= SEND_SIZE
    }

    pub fn is_full(&self) -> bool {
        self.sent.is_some() || self.batch.bytes.len() >= SEND_SIZE / 2
    }

    /// Hands what there is of the open batch to Redis, which queues it.
    pub fn send(&mut self) -> Result<(), Failure> {
        self.settle()?;
        if self.sent.is_none() {
            let mut opening = Commands::default();
            opening.push(&[b"WATCH", &self.checkpoint_key]);
            opening.push(&[b"GET", &self.checkpoint_key]);
            opening.push(&[b"MULTI"]);
            self.server.send(&mut opening)?;
            self.server.answer::<()>()?;
            let stored = self.server.answer()?;
            self.expect(stored)?;
            self.server.answer::<()>()?;
        }
        self.unanswered = self.server.send(&mut self.batch)?;
        *self.sent.get_or_insert(0) += self.unanswered;
        Ok(())
    }

    /// Does not wait for the outcome.
    pub fn commit(&mut self, checkpoint: String) -> Result<(), Failure> {
        self.batch.push(&[b"SET", &self.checkpoint_key, checkpoint.as_bytes()]);
        self.batch.push(&[b"EXEC"]);
        self.send()?;
        self.unanswered -= 1;
        (self.executing, self.checkpoint) = (self.sent.take(), Some(checkpoint));
        Ok(())
    }

    /// Reads every answer that is due.
    pub fn settle(&mut self) -> Result<(), Failure> {
        let commands = self.executing.take();
        if let Some(commands) = commands {
            self.server.set_patience(ANSWER_TIMEOUT + TIME_PER_COMMAND.mul_f64(commands as f64))?;
        }
        for _ in 0..std::mem::take(&mut self.unanswered) {
            self.server.raw_answer()?;
        }
        if commands.is_none() {
            return Ok(());
        }
        let Value::Array(results) = self.server.raw_answer()? else { return Err(self.overtaken()) };
        for result in results {
            // Renaming a key that has expired or was never written leaves nothing to do.
            if let Value::ServerError(error) = result
                && error.details() != Some("no such key")
            {
                return Err(Failure::halt(format!(
                    "Redis at {} stored a batch without one of its commands ({error}), so a key of \
                     this pipeline lacks a change; keep other writers away from its keys",
                    self.server.address
                )));
            }
        }
        Ok(())
    }

    /// Notices a Redis that was emptied or restored. No batch may be open.
    pub fn check_checkpoint(&mut self) -> Result<(), Failure> {
        self.settle()?;
        let stored = self.server.query(&[b"GET", &self.checkpoint_key])?;
        self.expect(stored)
    }

    fn expect(&self, stored: Option<String>) -> Result<(), Failure> {
        if stored == self.checkpoint { Ok(()) } else { Err(self.overtaken()) }
    }

    fn overtaken(&self) -> Failure {
        Failure::passing(format!(
            "the checkpoint in Redis at {} was changed by somebody else, such as a second hub with \
             this pipeline",
            self.server.address
        ))
    }
}
