//! Clients cannot use up the hub's connections or descriptors, and running out does no lasting harm.

use std::io::{Read, Write};
use std::net::TcpStream;

use binrelay_protocol::wire::handshake::Greeting;
use binrelay_protocol::wire::reply::ServerError;
use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{DEADLINE, Hub, Mysql, free_port, wait_until};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};

use crate::raw::{Raw, read_packet};
use crate::users::{ELSEWHERE, HERE, request_dump};
use crate::{BINRELAY, assert_replicated, config, create_table, fixture};

const READER: &str = "[[user]]\nname = 'reader'\npassword = 'secret'\n";

fn with_limit(max_connections: usize) -> String {
    format!("max_connections = {max_connections}\n{}{READER}", config(free_port(), ""))
}

fn log_in(hub: &Hub, user: &str) -> Result<Raw, ServerError> {
    Raw::log_in_from(hub, HERE, user, "secret")
}

/// Enough to fill several segments of 4 KiB.
fn insert_rows(source: &Mysql) {
    source.exec(&"INSERT INTO d.t (v) VALUES (REPEAT('x', 3000));".repeat(10));
}

#[test]
fn logins_over_the_limit_are_refused_but_for_one_admin() {
    let mut hub = fixture::hub_on("1", &with_limit(3));
    let open = [(); 3].map(|()| log_in(&hub, "reader").unwrap());
    let refusal = log_in(&hub, "reader").unwrap_err();
    assert!(refusal.code == 1040 && refusal.message.contains("the hub takes 3"), "{refusal}");
    let admin = log_in(&hub, "repl").unwrap();
    assert_eq!(log_in(&hub, "repl").unwrap_err().code, 1040);

    drop(admin);
    hub.reload_and_wait(&with_limit(1));
    wait_until("an admin gets in under a lowered limit", || log_in(&hub, "repl").is_ok());
    drop(open);
    wait_until("there is a place again", || log_in(&hub, "reader").is_ok());
}

#[test]
fn unfinished_logins_keep_nobody_out() {
    let hub = fixture::hub_on("1", &with_limit(3));
    let slow = Raw::connect_from(&hub, ELSEWHERE);
    let greeting = Greeting::parse(&slow.read()).unwrap();
    let _unfinished: Vec<_> = (0..100).map(|_| Raw::greeted(&hub)).collect();

    // The oldest of all, but the only one from its machine.
    let _slow = slow.finish_login(&greeting, "reader", "secret").unwrap();
    let _reader = log_in(&hub, "reader").unwrap();
    log_in(&hub, "repl").unwrap().exec("STOP REPLICA").unwrap();
    assert!(hub.query("SHOW PROCESSLIST").len() <= 3 + 32);
}

#[test]
fn with_512_descriptors_idle_connections_stop_neither_the_channel_nor_a_reader() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let [source, replica] = Mysql::start_all([V8_4, V8_4]);
    let hub = Hub::builder(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/faults/with_512_files.sh"))
        .env("BINRELAY", BINRELAY)
        .config(config(source.port(), "segment_size = '4KiB'") + READER)
        .http()
        .start();
    replica.replicate_from(hub.port(), "reader", "secret", "");
    create_table(&source);
    assert_replicated(&source, &replica);

    let http = || TcpStream::connect(("127.0.0.1", hub.http_port())).unwrap();
    let _idle_http: Vec<_> = (0..200).map(|_| http()).collect();
    let idle_sql: Vec<_> = std::iter::from_fn(|| log_in(&hub, "reader").ok()).collect();
    let _unfinished: Vec<_> = (0..100).map(|_| Raw::connect(&hub)).collect();
    assert!(idle_sql.len() > 300, "{}", idle_sql.len());

    insert_rows(&source);
    assert_replicated(&source, &replica);
    assert_eq!(&hub.row("SHOW REPLICA STATUS")["Last_IO_Error"], "");
    let (mut probe, mut answer) = (http(), String::new());
    probe.set_read_timeout(Some(DEADLINE)).unwrap();
    probe.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").unwrap();
    probe.read_to_string(&mut answer).unwrap();
    assert!(answer.ends_with("ready\n"), "{answer}");
    assert!(!hub.log().contains("Too many open files"), "{}", hub.log());
}

#[test]
fn the_channel_and_its_readers_go_on_after_the_descriptors_have_run_out() {
    let [source, replica] = Mysql::start_all([V8_4, V8_4]);
    let hub = Hub::with_config(BINRELAY, &config(source.port(), "segment_size = '4KiB'"));
    replica.replicate_from(hub.port(), "repl", "secret", "");
    create_table(&source);
    insert_rows(&source);
    assert_replicated(&source, &replica);
    let (mut admin, reader) = (hub.session(), log_in(&hub, "repl").unwrap());
    let limit_files = |current| {
        let limit = Rlimit { current, maximum: getrlimit(Resource::Nofile).maximum };
        prlimit(Pid::from_raw(hub.pid() as i32), Resource::Nofile, limit).unwrap().current
    };

    let usual = limit_files(Some(3));
    request_dump(&reader, "", 7);
    let first = read_packet(&reader.0).map(|packet| ServerError::parse(&packet[4..]));
    assert!(first.is_err(), "it should be left to reconnect, but got {first:?}");
    insert_rows(&source);
    wait_until("the link says why it is down", || {
        admin.row("SHOW REPLICA STATUS")["Last_IO_Error"].contains("raise ulimit -n")
    });

    limit_files(usual);
    assert_replicated(&source, &replica);
    assert_eq!(&admin.row("SHOW STATUS LIKE 'Binrelay_log_warnings'")["Value"], "0");
}
