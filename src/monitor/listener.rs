//! Bounds what HTTP clients can hold, since they share file descriptors with replication.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, Sleep};

/// While every place is taken, a connection with no request under way keeps its place this long.
const IDLE_WHEN_FULL: Duration = Duration::from_millis(250);
/// And one that has begun a request, or is slow to read the answer, this long.
const BUSY_WHEN_FULL: Duration = Duration::from_secs(3);

pub(super) struct Listener {
    socket: TcpListener,
    places: Arc<Semaphore>,
    timeout: Duration,
}

pub(super) struct Connection {
    stream: TcpStream,
    timeout: Duration,
    /// When it was accepted, or last sent anything.
    since: Instant,
    is_busy: bool,
    next_look: Pin<Box<Sleep>>,
    place: Option<OwnedSemaphorePermit>,
}

impl Listener {
    /// A connection is closed when it has been sent nothing for `timeout`, or sooner to make room.
    pub fn new(socket: TcpListener, max_connections: usize, timeout: Duration) -> Self {
        Self { socket, places: Arc::new(Semaphore::new(max_connections)), timeout }
    }
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        let place = self.places.clone().acquire_owned().await.ok();
        let (stream, address) = axum::serve::Listener::accept(&mut self.socket).await;
        let connection = Connection {
            stream,
            timeout: self.timeout,
            since: Instant::now(),
            is_busy: false,
            next_look: Box::pin(tokio::time::sleep(IDLE_WHEN_FULL)),
            place,
        };
        (connection, address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

impl Connection {
    fn has_overstayed(&self) -> bool {
        let is_full = self.place.as_ref().is_some_and(|it| it.semaphore().available_permits() == 0);
        let when_full = if self.is_busy { BUSY_WHEN_FULL } else { IDLE_WHEN_FULL };
        let waited = self.since.elapsed();
        waited >= self.timeout || (is_full && waited >= when_full)
    }

    fn or_time_out<T>(&mut self, cx: &mut Context, io: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        while io.is_pending() && self.next_look.as_mut().poll(cx).is_ready() {
            if self.has_overstayed() {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            self.next_look.as_mut().reset(Instant::now() + IDLE_WHEN_FULL);
        }
        io
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        self.is_busy |= read.is_ready();
        self.or_time_out(cx, read)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.is_busy = written.is_pending();
        if written.is_ready() {
            self.since = Instant::now();
        }
        self.or_time_out(cx, written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// Sends `start` on the only connection that the listener takes, and then a request on another.
    async fn request_behind(start: &[u8], timeout: Duration) -> String {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap();
        let mut stuck = TcpStream::connect(address).await.unwrap();
        stuck.write_all(start).await.unwrap();
        let mut next = TcpStream::connect(address).await.unwrap();
        next.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();

        let routes = axum::Router::new().fallback("served");
        tokio::spawn(axum::serve(Listener::new(socket, 1, timeout), routes).into_future());
        let mut answer = String::new();
        let read = tokio::time::timeout(Duration::from_secs(120), next.read_to_string(&mut answer));
        read.await.unwrap().unwrap();
        answer
    }

    #[tokio::test]
    async fn client_that_never_finishes_its_request_loses_its_place_to_the_next() {
        let (start, timeout) = (Instant::now(), Duration::from_millis(200));
        let answer = request_behind(b"GET / HT", timeout).await;
        assert!(answer.ends_with("served") && start.elapsed() >= timeout, "{answer}");
    }

    #[tokio::test]
    async fn idle_client_gives_way_before_its_timeout_when_every_place_is_taken() {
        for start in [&b""[..], b"GET / HTTP/1.1\r\nHost: hub\r\n\r\n"] {
            let answer = request_behind(start, Duration::from_hours(1)).await;
            assert!(answer.ends_with("served"), "{answer}");
        }
    }
}
