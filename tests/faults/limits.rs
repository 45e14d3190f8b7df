//! Each limit in docs/guarantees.md is met with a refusal, and the hub goes on.

use std::io::Read;
use std::time::{Duration, Instant};

use binrelay_protocol::gtid::{GtidSet, Uuid};
use binrelay_protocol::wire::auth::PasswordHash;
use binrelay_protocol::wire::command::{self, Dump};
use binrelay_protocol::wire::handshake::capability;
use binrelay_protocol::wire::packet::{self, FrameHeader, MAX_LEN};
use binrelay_protocol::wire::reply;
use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, free_port};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::raw::Raw;
use crate::{BINRELAY, assert_replicated, config, create_table, fixture};

fn query(text: &str) -> Vec<u8> {
    [&[command::QUERY], text.as_bytes()].concat()
}

#[test]
fn a_packet_that_is_too_large_is_refused_on_its_header() {
    let hub = fixture::hub("");
    let (before_login, _) = Raw::greeted(&hub);
    before_login.write(&packet::header((128 << 10) + 1, 1));
    before_login.expect_error(1153, "before login, a packet is over 131072 bytes");

    let (not_mysql, _) = Raw::greeted(&hub);
    not_mysql.send(1, b"nonsense");
    not_mysql.expect_error(1043, "Bad handshake");

    let after_login = Raw::logged_in(&hub, 0);
    after_login.write(
        &[&packet::header(MAX_LEN, 0)[..], &vec![3; MAX_LEN], &packet::header(2, 1)].concat(),
    );
    after_login.expect_error(1153, "a packet is over 16777216 bytes");
}

#[test]
fn a_bad_command_is_refused_and_the_connection_goes_on() {
    let hub = fixture::hub("");
    let raw = Raw::logged_in(&hub, 0);
    let mut boastful_set = Dump::after(2, GtidSet::new()).encode();
    let count = boastful_set.len() - 8;
    boastful_set[count..][..6].fill(0xff);
    for (payload, code, words) in [
        (query(&format!("SELECT '{}'", "x".repeat(1 << 20))), 1226, "longer than 1 MiB"),
        (query(&format!("SELECT {}1", "(".repeat(8000))), 1064, "nests more than 16 deep"),
        (query(&format!("SELECT {}1", "1+".repeat(9000))), 1064, "more than 16384 words"),
        (boastful_set, 1835, "malformed GTID set"),
        (vec![command::REGISTER_REPLICA], 1835, "malformed"),
        (vec![0x99], 1047, ""),
        (vec![], 1047, ""),
    ] {
        raw.send(0, &payload);
        raw.expect_error(code, words);
    }
    raw.send(0, &[command::PING]);
    assert!(reply::is_ok(&raw.read()));
}

#[test]
fn a_dump_request_with_100_000_gaps_is_served() {
    let hub = fixture::hub("");
    let gaps = (1..=100_000).map(|n| (Uuid::from_u128(1).into(), 2 * n..2 * n + 1));
    let raw = Raw::logged_in(&hub, 0);
    raw.send(0, &query("SET @master_binlog_checksum = 'CRC32'"));
    assert!(reply::is_ok(&raw.read()));
    raw.send(0, &Dump::after(0, GtidSet::from_ranges(gaps)).encode());
    let events = std::iter::repeat_with(|| raw.read()).take_while(|packet| !reply::is_eof(packet));
    assert_eq!(events.filter(|packet| matches!(packet[5], 33 | 42)).count(), 9);
}

#[test]
fn a_frame_that_unpacks_to_more_than_it_states_ends_the_connection() {
    let hub = fixture::hub("");
    let raw = Raw::logged_in(&hub, capability::ZSTD);
    let pings = [&packet::header(1, 0)[..], &[command::PING]].concat().repeat(5 << 20);
    let bomb = zstd::bulk::compress(&pings, 1).unwrap();
    let header = FrameHeader { stored_len: bomb.len(), sequence: 0, plain_len: MAX_LEN };
    raw.write(&[&header.encode()[..], &bomb].concat());
    assert_eq!((&raw.0).read(&mut [0; 64]).unwrap(), 0);
    assert_eq!(hub.value("SELECT 1"), "1");
}

#[test]
fn an_unknown_user_looks_like_a_wrong_password_and_both_are_slow() {
    let hub = fixture::hub("");
    for (user, password) in [("repl", "wrong"), ("nobody", "secret")] {
        let started = Instant::now();
        let message = format!("Access denied for user '{user}'@'127.0.0.1' (using password: YES)");
        Raw::logging_in(&hub, user, password, 0).expect_error(1045, &message);
        assert!(started.elapsed() >= Duration::from_millis(500));
    }

    // With MySQL's native hash alone, a known user is asked to switch plugins.
    let hash = PasswordHash::of(b"secret").to_text();
    let native = format!("password_hash = '{}'", &hash[hash.find('*').unwrap()..]);
    let hub = Hub::with_config(
        BINRELAY,
        &config(free_port(), "").replace("password = 'secret'", &native),
    );
    for user in ["repl", "nobody"] {
        assert!(Raw::logging_in(&hub, user, "wrong", 0).read().starts_with(b"\xfemysql_native"));
    }
}

#[test]
fn a_replica_is_served_past_1000_idle_connections_and_slow_logins_time_out() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let [source, replica] = Mysql::start_all([V8_4, V8_4]);
    let hub = Hub::with_config(BINRELAY, &config(source.port(), ""));
    let idle: Vec<_> = (0..1000).map(|_| Raw::logged_in(&hub, 0)).collect();
    let half_logged_in: Vec<_> = (0..1000).map(|_| Raw::greeted(&hub).0).collect();
    half_logged_in.iter().step_by(2).for_each(|raw| raw.write(&[200, 0, 0, 1, 0]));

    replica.replicate_from(hub.port(), "repl", "secret", "");
    create_table(&source);
    source.exec(&"INSERT INTO d.t (v) VALUES ('x');".repeat(100));
    assert_replicated(&source, &replica);

    half_logged_in.iter().for_each(|raw| raw.expect_error(1159, "within 10 s"));
    for raw in idle {
        raw.send(0, &[command::PING]);
        assert!(reply::is_ok(&raw.read()));
    }
}
