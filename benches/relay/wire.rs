//! Just enough of a MySQL client to ask for a dump: in the clear, over TLS or with zstd.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use binrelay_protocol::wire::auth::{FAST_AUTH_OK, MORE_DATA, Plugin};
use binrelay_protocol::wire::handshake::{Greeting, Login, capability};
use binrelay_protocol::wire::packet::{self, FrameHeader};
use binrelay_protocol::wire::reply::{self, ServerError};
use binrelay_sandbox::{DEADLINE, PASSWORD};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, SignatureScheme, StreamOwned};

/// MySQL's default.
const ZSTD_LEVEL: u8 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Plain,
    Tls,
    Zstd,
}

trait Duplex: Read + Write + Send {}
impl<T: Read + Write + Send> Duplex for T {}

pub struct Wire {
    /// For `poll`, which tells the truth only about [`Transport::Plain`].
    pub socket: TcpStream,
    stream: Box<dyn Duplex>,
}

impl Wire {
    pub fn log_in(port: u16, user: &str, transport: Transport) -> io::Result<Self> {
        let socket = TcpStream::connect(("127.0.0.1", port))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(DEADLINE))?;
        let mut wire = Self { stream: Box::new(socket.try_clone()?), socket };
        let greeting = Greeting::parse(&wire.receive()?).map_err(io::Error::other)?;
        let capabilities = capability::BASE
            | match transport {
                Transport::Plain => 0,
                Transport::Tls => capability::SSL,
                Transport::Zstd => capability::ZSTD,
            };
        if transport == Transport::Tls {
            wire.send(1, &Login::tls_request(capabilities))?;
            wire.stream = Box::new(StreamOwned::new(tls()?, Buffered::new(&wire.socket)?));
        }
        let scramble =
            mysql_common::scramble::scramble_sha256(&greeting.nonce, PASSWORD.as_bytes());
        let login = Login {
            capabilities,
            user: user.as_bytes(),
            scramble: &scramble.unwrap_or_default(),
            plugin: Some(Plugin::CachingSha2.name()),
            zstd_level: (transport == Transport::Zstd).then_some(ZSTD_LEVEL),
            ..Login::default()
        };
        wire.send(1 + u8::from(transport == Transport::Tls), &login.encode())?;
        wire.expect_ok()?;
        if transport == Transport::Zstd {
            wire.stream = Box::new(Frames {
                socket: Buffered::new(&wire.socket)?,
                zstd: zstd::bulk::Decompressor::new()?,
                stored: Vec::new(),
                plain: io::Cursor::default(),
            });
        }
        Ok(wire)
    }

    pub fn send(&mut self, sequence: u8, payload: &[u8]) -> io::Result<()> {
        self.stream.write_all(&[&packet::header(payload.len(), sequence), payload].concat())?;
        self.stream.flush()
    }

    pub fn expect_ok(&mut self) -> io::Result<()> {
        match &self.receive()?[..] {
            [MORE_DATA, FAST_AUTH_OK] => self.expect_ok(),
            answer if reply::is_ok(answer) => Ok(()),
            answer => {
                Err(io::Error::other(format!("{:?}: {answer:x?}", ServerError::parse(answer))))
            }
        }
    }

    fn receive(&mut self) -> io::Result<Vec<u8>> {
        let mut header = [0; packet::HEADER_LEN];
        self.stream.read_exact(&mut header)?;
        let mut payload = vec![0; u32::from_le_bytes(header) as usize & packet::MAX_LEN];
        self.stream.read_exact(&mut payload)?;
        Ok(payload)
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer)
    }
}

/// Spares the layers above it a system call for each record or frame.
struct Buffered(BufReader<TcpStream>);

impl Buffered {
    fn new(socket: &TcpStream) -> io::Result<Self> {
        Ok(Self(BufReader::with_capacity(256 << 10, socket.try_clone()?)))
    }
}

impl Read for Buffered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Buffered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Frames {
    socket: Buffered,
    zstd: zstd::bulk::Decompressor<'static>,
    stored: Vec<u8>,
    plain: io::Cursor<Vec<u8>>,
}

impl Read for Frames {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.plain.position() == self.plain.get_ref().len() as u64 {
            let mut header = [0; FrameHeader::LEN];
            self.socket.read_exact(&mut header)?;
            let FrameHeader { stored_len, plain_len, .. } = FrameHeader::decode(header);
            self.stored.resize(stored_len, 0);
            self.socket.read_exact(&mut self.stored)?;
            self.plain.set_position(0);
            let plain = self.plain.get_mut();
            if plain_len == 0 {
                plain.clone_from(&self.stored);
            } else {
                plain.clear();
                plain.reserve(plain_len);
                self.zstd.decompress_to_buffer(&self.stored, plain)?;
            }
        }
        self.plain.read(buffer)
    }
}

/// Each write is a whole command, which goes in a frame of its own, as it is.
impl Write for Frames {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let header = FrameHeader { stored_len: bytes.len(), sequence: 0, plain_len: 0 };
        self.socket.write_all(&[&header.encode(), bytes].concat())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn tls() -> io::Result<ClientConnection> {
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let schemes = provider.signature_verification_algorithms.supported_schemes();
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(OwnServer(schemes)))
        .with_no_client_auth();
    ClientConnection::new(Arc::new(config), std::net::Ipv4Addr::LOCALHOST.into())
        .map_err(io::Error::other)
}

/// Takes the self-signed certificate of a server that the benchmark has just started.
#[derive(Debug)]
struct OwnServer(Vec<SignatureScheme>);

type Signed = Result<HandshakeSignatureValid, rustls::Error>;

impl ServerCertVerifier for OwnServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Signed {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Signed {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.clone()
    }
}
