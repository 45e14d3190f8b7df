//! The bytes to and from Redis: over TCP, TLS or a Unix socket.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use redis::ConnectionAddr;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};

use crate::client::{Interrupt, Interrupted};
use crate::net::is_timeout;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
/// How soon a wait notices an interrupt.
const POLL: Duration = Duration::from_millis(50);

pub(super) struct Socket {
    plain: Plain,
    tls: Option<ClientConnection>,
}

struct Plain {
    socket: socket2::Socket,
    interrupt: Interrupt,
    /// For each read or write.
    timeout: Duration,
}

impl Socket {
    pub fn open(
        address: &ConnectionAddr,
        tls: Option<Arc<ClientConfig>>,
        interrupt: &Interrupt,
    ) -> io::Result<Self> {
        let tls = match (address, tls) {
            (ConnectionAddr::TcpTls { host, .. }, Some(tls)) => {
                let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
                Some(ClientConnection::new(tls, name).map_err(io::Error::other)?)
            }
            _ => None,
        };
        // Looking up a name cannot be interrupted, so its thread may be left behind.
        let (address, (done, outcome)) = (address.clone(), mpsc::channel());
        thread::Builder::new().name("redis".into()).spawn(move || done.send(connect(&address)))?;
        let socket = loop {
            match outcome.recv_timeout(POLL) {
                Ok(socket) => break socket?,
                Err(_) => interrupt.check().map_err(io::Error::other)?,
            }
        };
        socket.set_read_timeout(Some(POLL))?;
        socket.set_write_timeout(Some(POLL))?;
        let plain = Plain { socket, interrupt: interrupt.clone(), timeout: ANSWER_TIMEOUT };
        Ok(Self { plain, tls })
    }

    pub fn set_timeout(&mut self, timeout: Duration) {
        self.plain.timeout = timeout;
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(tls) = &mut self.tls else { return self.plain.write_all(bytes) };
        let mut stream = rustls::Stream::new(tls, &mut self.plain);
        stream.write_all(bytes)?;
        stream.flush()
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.plain).read(buffer),
            None => self.plain.read(buffer),
        }
    }
}

fn connect(address: &ConnectionAddr) -> io::Result<socket2::Socket> {
    let (host, port) = match address {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => (host, port),
        ConnectionAddr::Unix(path) => return Ok(UnixStream::connect(path)?.into()),
        _ => return Err(io::ErrorKind::Unsupported.into()),
    };
    let mut tcp = Err(io::Error::other("its name has no address"));
    for address in (&host[..], *port).to_socket_addrs()? {
        tcp = tcp.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    let tcp = tcp?;
    tcp.set_nodelay(true)?;
    Ok(tcp.into())
}

impl Plain {
    fn retry<T>(
        &self,
        mut attempt: impl FnMut(&socket2::Socket) -> io::Result<T>,
    ) -> io::Result<T> {
        let started = Instant::now();
        loop {
            match attempt(&self.socket) {
                Err(error) if is_timeout(&error) || error.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome,
            }
            self.interrupt.check().map_err(io::Error::other::<Interrupted>)?;
            if started.elapsed() > self.timeout {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "it does not answer"));
            }
        }
    }
}

impl Read for Plain {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry(|mut socket| socket.read(buffer))
    }
}

impl Write for Plain {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry(|mut socket| socket.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
