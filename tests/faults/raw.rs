//! A client that sends what no real one would.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use binrelay_protocol::wire::command;
use binrelay_protocol::wire::handshake::{Greeting, Login, capability};
use binrelay_protocol::wire::packet::{self, Framer};
use binrelay_protocol::wire::reply::{self, ServerError};
use binrelay_sandbox::{DEADLINE, Hub};
use socket2::{Domain, Socket, Type};

/// One packet, with its header.
pub fn read_packet(mut from: &TcpStream) -> io::Result<Vec<u8>> {
    let mut packet = vec![0; packet::HEADER_LEN];
    from.read_exact(&mut packet)?;
    let len = u32::from_le_bytes([packet[0], packet[1], packet[2], 0]);
    packet.resize(packet::HEADER_LEN + len as usize, 0);
    from.read_exact(&mut packet[packet::HEADER_LEN..]).map(|()| packet)
}

#[derive(Debug)]
pub struct Raw(pub TcpStream);

impl Raw {
    pub fn connect(hub: &Hub) -> Self {
        Self::connect_from(hub, Ipv4Addr::LOCALHOST)
    }

    /// Another loopback address than 127.0.0.1 stands in for another machine.
    pub fn connect_from(hub: &Hub, client: Ipv4Addr) -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from((client, 0)).into()).unwrap();
        socket.connect(&SocketAddr::from((Ipv4Addr::LOCALHOST, hub.port())).into()).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        Self(socket.into())
    }

    pub fn greeted(hub: &Hub) -> (Self, Greeting) {
        let raw = Self::connect(hub);
        let greeting = Greeting::parse(&raw.read()).unwrap();
        (raw, greeting)
    }

    /// Has sent a login, with these capabilities besides the usual.
    pub fn logging_in(hub: &Hub, user: &str, password: &str, capabilities: u32) -> Self {
        let (raw, greeting) = Self::greeted(hub);
        raw.send_login(&greeting, user, password, capabilities);
        raw
    }

    pub fn log_in_from(
        hub: &Hub,
        client: Ipv4Addr,
        user: &str,
        password: &str,
    ) -> Result<Self, ServerError> {
        let raw = Self::connect_from(hub, client);
        let first = raw.read();
        match ServerError::parse(&first) {
            Some(refusal) => Err(refusal),
            None => raw.finish_login(&Greeting::parse(&first).unwrap(), user, password),
        }
    }

    pub fn finish_login(
        self,
        greeting: &Greeting,
        user: &str,
        password: &str,
    ) -> Result<Self, ServerError> {
        self.send_login(greeting, user, password, 0);
        // That the password was right, then OK.
        self.answer().and_then(|()| self.answer()).map(|()| self)
    }

    /// Runs a statement that returns no rows.
    pub fn exec(&self, sql: &str) -> Result<(), ServerError> {
        self.send(0, &[&[command::QUERY], sql.as_bytes()].concat());
        self.answer()
    }

    fn answer(&self) -> Result<(), ServerError> {
        ServerError::parse(&self.read()).map_or(Ok(()), Err)
    }

    fn send_login(&self, greeting: &Greeting, user: &str, password: &str, capabilities: u32) {
        let scramble =
            mysql_common::scramble::scramble_sha256(&greeting.nonce, password.as_bytes());
        let login = Login {
            capabilities: capability::BASE | capabilities,
            user: user.as_bytes(),
            scramble: &scramble.unwrap(),
            plugin: Some(&greeting.plugin),
            ..Login::default()
        };
        self.send(1, &login.encode());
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
