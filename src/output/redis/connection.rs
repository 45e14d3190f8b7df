//! A connection to Redis, and commands in its wire format.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use redis::{
    Client, ClientTlsConfig, ConnectionInfo, RedisError, RedisResult, TlsCertificates, Value,
};

use crate::client::Interrupt;
use crate::output::Failure;
use crate::{config, disk};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
/// How soon a wait notices an interrupt.
const POLL: Duration = Duration::from_millis(50);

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

type Job = Box<dyn FnOnce(&mut RedisResult<redis::Connection>) + Send>;

/// The crate's connection cannot be closed from outside, so it has a thread of its own, which an
/// interrupt leaves behind to time out.
pub(crate) struct Connection {
    jobs: Sender<Job>,
    interrupt: Interrupt,
    pub address: String,
}

impl Connection {
    pub fn open(config: &config::RedisOutput, interrupt: &Interrupt) -> Result<Self, Failure> {
        let (client, (jobs, queue)) = (client(config)?, mpsc::channel::<Job>());
        let serve = move || {
            let mut connection = client.get_connection_with_timeout(CONNECT_TIMEOUT);
            queue.into_iter().for_each(|job| job(&mut connection));
        };
        let spawned = thread::Builder::new().name("redis".into()).spawn(serve);
        spawned.map_err(|error| Failure::transient(error.to_string()))?;
        let mut this = Self { jobs, interrupt: interrupt.clone(), address: config.address.clone() };
        this.call(|connection| connection.set_write_timeout(Some(ANSWER_TIMEOUT)))?;
        Ok(this)
    }

    fn call<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut redis::Connection) -> RedisResult<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let (done, outcome) = mpsc::channel();
        let address = self.address.clone();
        drop(self.jobs.send(Box::new(move |connection| {
            let connection = connection.as_mut().map_err(|error| failure(&address, error));
            drop(done.send(
                connection.and_then(|it| work(it).map_err(|error| failure(&address, &error))),
            ));
        })));
        loop {
            match outcome.recv_timeout(POLL) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Timeout) if self.interrupt.check().is_ok() => {}
                Err(_) => {
                    return Err(Failure::transient(format!(
                        "gave up on Redis at {}",
                        self.address
                    )));
                }
            }
        }
    }

    pub fn query<T: redis::FromRedisValue>(&mut self, words: &[&[u8]]) -> Result<T, Failure> {
        let mut command = Commands::default();
        command.push(words);
        let answer = self.exchange(command)?.pop().unwrap_or(Value::Nil);
        self.convert(answer)
    }

    /// Sends the commands, and returns an answer for each.
    pub fn exchange(&mut self, mut commands: Commands) -> Result<Vec<Value>, Failure> {
        let count = self.send(&mut commands)?;
        self.answers(count, ANSWER_TIMEOUT)
    }

    /// Returns how many answers are due.
    pub fn send(&mut self, commands: &mut Commands) -> Result<usize, Failure> {
        let Commands { bytes, count } = std::mem::take(commands);
        commands.bytes =
            self.call(|connection| connection.send_packed_command(&bytes).map(|()| bytes))?;
        commands.bytes.clear();
        Ok(count)
    }

    /// An error within an array is left there.
    pub fn answers(&mut self, count: usize, timeout: Duration) -> Result<Vec<Value>, Failure> {
        self.call(move |connection| {
            connection.set_read_timeout(Some(timeout))?;
            let answer = |_| match connection.recv_response()? {
                Value::ServerError(error) => Err(error.into()),
                answer => Ok(answer),
            };
            (0..count).map(answer).collect()
        })
    }

    pub fn convert<T: redis::FromRedisValue>(&self, answer: Value) -> Result<T, Failure> {
        redis::from_redis_value(answer).map_err(|error| failure(&self.address, &error.into()))
    }
}

pub(crate) fn client(config: &config::RedisOutput) -> Result<Client, Failure> {
    let unusable =
        |error: RedisError| Failure::fatal(format!("cannot use the Redis settings: {error}"));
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
        std::fs::read(path).map_err(disk::explain_open).map_err(|error| {
            let failure = if disk::is_out_of_descriptors(&error) {
                Failure::transient
            } else {
                Failure::fatal
            };
            failure(format!("cannot read {}: {error}", path.display()))
        })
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
        _ if is_login => "fix the user or the password",
        Some("NOAUTH" | "WRONGPASS") => {
            "give the password in `url`, `password_file` or `password_env`"
        }
        Some("NOPERM") => "allow the user that command and that key",
        Some("MOVED" | "ASK" | "CROSSSLOT") => "Redis Cluster is not supported; use a single Redis",
        Some("ERR" | "WRONGTYPE") if !error.to_string().contains("max number of clients") => {
            "fix that, and start the pipeline"
        }
        _ => return Failure::transient(format!("Redis at {address}: {error}")),
    };
    Failure::fatal(format!("Redis at {address} refused ({error}); {fix}"))
}
