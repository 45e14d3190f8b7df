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

pub(super) struct Listener {
    socket: TcpListener,
    places: Arc<Semaphore>,
    patience: Duration,
}

pub(super) struct Connection {
    stream: TcpStream,
    patience: Duration,
    deadline: Pin<Box<Sleep>>,
    _place: Option<OwnedSemaphorePermit>,
}

impl Listener {
    /// A connection is closed when it has been sent nothing for as long as `patience`.
    pub fn new(socket: TcpListener, max_connections: usize, patience: Duration) -> Self {
        Self { socket, places: Arc::new(Semaphore::new(max_connections)), patience }
    }
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        let place = self.places.clone().acquire_owned().await.ok();
        let (stream, address) = axum::serve::Listener::accept(&mut self.socket).await;
        let deadline = Box::pin(tokio::time::sleep(self.patience));
        (Connection { stream, patience: self.patience, deadline, _place: place }, address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

impl Connection {
    fn or_time_out<T>(&mut self, cx: &mut Context, io: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if io.is_pending() && self.deadline.as_mut().poll(cx).is_ready() {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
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
        if written.is_ready() {
            let deadline = Instant::now() + self.patience;
            self.deadline.as_mut().reset(deadline);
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

    #[tokio::test]
    async fn client_that_never_finishes_its_request_loses_its_place_to_the_next() {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, patience) = (socket.local_addr().unwrap(), Duration::from_millis(200));
        let (mut stuck, start) = (TcpStream::connect(address).await.unwrap(), Instant::now());
        stuck.write_all(b"GET / HT").await.unwrap();
        let mut next = TcpStream::connect(address).await.unwrap();
        next.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();

        let routes = axum::Router::new().fallback("served");
        tokio::spawn(axum::serve(Listener::new(socket, 1, patience), routes).into_future());
        let mut answer = String::new();
        let read = tokio::time::timeout(Duration::from_secs(120), next.read_to_string(&mut answer));
        read.await.unwrap().unwrap();
        assert!(answer.ends_with("served") && start.elapsed() >= patience, "{answer}");
    }
}
