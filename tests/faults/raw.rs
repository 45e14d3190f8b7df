//! A client that sends what no real one would.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use binrelay_protocol::wire::handshake::{Greeting, Login, capability};
use binrelay_protocol::wire::packet::{self, Framer};
use binrelay_protocol::wire::reply::{self, ServerError};
use binrelay_sandbox::{DEADLINE, Hub};

/// One packet, with its header.
pub fn read_packet(mut from: &TcpStream) -> io::Result<Vec<u8>> {
    let mut packet = vec![0; packet::HEADER_LEN];
    from.read_exact(&mut packet)?;
    let len = u32::from_le_bytes([packet[0], packet[1], packet[2], 0]);
    packet.resize(packet::HEADER_LEN + len as usize, 0);
    from.read_exact(&mut packet[packet::HEADER_LEN..]).map(|()| packet)
}

pub struct Raw(pub TcpStream);

impl Raw {
    pub fn connect(hub: &Hub) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", hub.port())).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        Self(socket)
    }

    pub fn greeted(hub: &Hub) -> (Self, Greeting) {
        let raw = Self::connect(hub);
        let greeting = Greeting::parse(&raw.read()).unwrap();
        (raw, greeting)
    }

    /// Has sent a login, with these capabilities besides the usual.
    pub fn logging_in(hub: &Hub, user: &str, password: &str, capabilities: u32) -> Self {
        let (raw, greeting) = Self::greeted(hub);
        let scramble =
            mysql_common::scramble::scramble_sha256(&greeting.nonce, password.as_bytes());
        let login = Login {
            capabilities: capability::BASE | capabilities,
            user: user.as_bytes(),
            scramble: &scramble.unwrap(),
            plugin: Some(&greeting.plugin),
            ..Login::default()
        };
        raw.send(1, &login.encode());
        raw
    }

    pub fn logged_in(hub: &Hub, capabilities: u32) -> Self {
        let raw = Self::logging_in(hub, "repl", "secret", capabilities);
        assert_eq!((raw.read(), raw.read()), (vec![1, 3], reply::OK.into()));
        raw
    }

    pub fn write(&self, bytes: &[u8]) {
        (&self.0).write_all(bytes).unwrap();
    }

    pub fn send(&self, mut sequence: u8, payload: &[u8]) {
        let mut framed = Vec::new();
        Framer::new(payload.len()).put(&mut framed, &mut sequence, payload);
        self.write(&framed);
    }

    pub fn read(&self) -> Vec<u8> {
        read_packet(&self.0).unwrap().split_off(packet::HEADER_LEN)
    }

    #[track_caller]
    pub fn expect_error(&self, code: u16, words: &str) {
        let error = ServerError::parse(&self.read()).expect("an error");
        assert!(error.code == code && error.message.contains(words), "{error}");
    }
}
