//! A MySQL connection in either direction: packets over TCP, TLS and compression. Also the HTTP client.
//!
//! Everything here blocks. Each connection has its own thread, so a stalled peer, a slow disk or a
//! page fault holds up that connection alone.

pub(crate) mod certificates;
pub(crate) mod compact;
mod compress;
mod connection;
pub(crate) mod descriptors;
mod frame_cache;
pub(crate) mod http;
mod stream;
pub(crate) mod tls;

pub(crate) use connection::Connection;
pub(crate) use frame_cache::SharedFrames;
pub(crate) use stream::{Closer, is_timeout};
