//! A TLS 1.3 KeyUpdate is a record with no data in it, and may come at any time on any link.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, scratch_dir, wait_until};
use rcgen::CertifiedKey;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustls::pki_types::PrivateKeyDer;
use rustls::version::TLS13;
use rustls::{ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection};

use crate::raw::read_packet;
use crate::{BINRELAY, assert_replicated, config, create_table};

type Identity = CertifiedKey<rcgen::KeyPair>;

/// A proxy that ends TLS on both sides, since MySQL has no way to ask for new keys.
struct Rekeyer {
    port: u16,
    /// For each connection, a way to ask for new keys and to hear when the requests have gone out.
    links: Receiver<Sender<Sender<()>>>,
    known: Vec<Sender<Sender<()>>>,
}

impl Rekeyer {
    fn to(target_port: u16, identity: &Identity) -> Self {
        let certificate = identity.cert.der().clone();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificate.clone()).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let server = ServerConfig::builder_with_provider(provider.clone());
        let server = server.with_protocol_versions(&[&TLS13]).unwrap().with_no_client_auth();
        let server = Arc::new(server.with_single_cert(vec![certificate], key).unwrap());
        let client = ClientConfig::builder_with_provider(provider);
        let client = client.with_protocol_versions(&[&TLS13]).unwrap();
        let client = Arc::new(client.with_root_certificates(roots).with_no_client_auth());

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let (announce, links) = mpsc::channel();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(("127.0.0.1", target_port)) else { return };
                let name = "localhost".try_into().unwrap();
                let sides = [
                    (near, ServerConnection::new(server.clone()).unwrap().into()),
                    (far, ClientConnection::new(client.clone(), name).unwrap().into()),
                ];
                let (ask, asked) = mpsc::channel();
                drop(announce.send(ask));
                thread::spawn(move || relay(sides, &asked));
            }
        });
        Self { port, links, known: Vec::new() }
    }

    /// Sends a KeyUpdate each way on every connection, and returns how many of those are open.
    fn update_keys(&mut self) -> usize {
        self.known.extend(self.links.try_iter());
        self.known.retain(|link| {
            let (done, sent) = mpsc::channel();
            link.send(done).is_ok() && sent.recv().is_ok()
        });
        self.known.len()
    }
}

fn relay(mut sides: [(TcpStream, Connection); 2], asked: &Receiver<Sender<()>>) -> io::Result<()> {
    // The greeting and the request for TLS are in plain text.
    for (from, to) in [(1, 0), (0, 1)] {
        let packet = read_packet(&sides[from].0)?;
        sides[to].0.write_all(&packet)?;
    }
    for (tcp, tls) in &mut sides {
        tls.complete_io(tcp)?;
    }
    loop {
        let request = asked.try_recv().ok();
        for from in [0, 1] {
            let mut plain = Vec::new();
            // It fails once there is no more for now.
            drop(sides[from].1.reader().read_to_end(&mut plain));
            let (tcp, tls) = &mut sides[1 - from];
            tls.writer().write_all(&plain)?;
            if request.is_some() {
                tls.refresh_traffic_keys().unwrap();
            }
            while tls.wants_write() {
                tls.write_tls(tcp)?;
            }
        }
        request.map(|done| done.send(()));

        let mut polled = sides.each_ref().map(|(tcp, _)| PollFd::new(tcp, PollFlags::IN));
        poll(&mut polled, Some(&Timespec { tv_sec: 0, tv_nsec: 50_000_000 }))?;
        let readable = polled.map(|it| !it.revents().is_empty());
        for ((tcp, tls), _) in
            sides.iter_mut().zip(readable).filter(|(_, is_readable)| *is_readable)
        {
            if tls.read_tls(tcp)? == 0 {
                return Ok(());
            }
            tls.process_new_packets().map_err(io::Error::other)?;
        }
    }
}

#[test]
fn new_keys_stall_neither_a_readers_dump_nor_the_link_upstream() {
    let (dir, identity) =
        (scratch_dir(), rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let (cert, key) = (dir.path().join("cert.pem"), dir.path().join("key.pem"));
    fs::write(&cert, identity.cert.pem()).unwrap();
    fs::write(&key, identity.signing_key.serialize_pem()).unwrap();
    let options =
        [format!("--ssl-cert={}", cert.display()), format!("--ssl-key={}", key.display())];
    let (source, replica) = (Mysql::builder(V8_4).options(options).start(), Mysql::start(V8_4));
    let mut upstream = Rekeyer::to(source.port(), &identity);
    let tls = format!("[tls]\ncert = {cert:?}\nkey = {key:?}\n");
    let hub = Hub::with_config(BINRELAY, &(config(upstream.port, "ssl_mode = 'required'") + &tls));
    let mut downstream = Rekeyer::to(hub.port(), &identity);
    let options = "SOURCE_SSL=1, SOURCE_HEARTBEAT_PERIOD=0.6";
    replica.replicate_from(downstream.port, "repl", "secret", options);
    create_table(&source);
    assert_replicated(&source, &replica);
    let heartbeats = || {
        let count = "SELECT COUNT_RECEIVED_HEARTBEATS FROM performance_schema.replication_connection_status";
        replica.value(count).parse::<u64>().unwrap()
    };

    for _ in 0..2 {
        assert_eq!(downstream.update_keys(), 1);
        assert!(upstream.update_keys() >= 1);
        // An idle dump looks at its input between two heartbeats.
        let before = heartbeats();
        wait_until("the dump goes on beating", || heartbeats() >= before + 2);
        source.exec("INSERT INTO d.t (v) VALUES ('x')");
        assert_replicated(&source, &replica);
        assert_eq!(hub.log().matches("serving the reader").count(), 1, "{}", hub.log());
    }
    assert_eq!(&hub.row("SHOW STATUS LIKE 'Binrelay_source_connects'")["Value"], "1");
}
