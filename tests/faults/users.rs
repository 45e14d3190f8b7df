//! Who may log in, from where, and what one user can do to another.

use std::net::Ipv4Addr;

use binrelay_protocol::gtid::GtidSet;
use binrelay_protocol::wire::command::Dump;
use binrelay_protocol::wire::reply::ServerError;
use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, free_port, wait_until};

use crate::raw::{Raw, read_packet};
use crate::{BINRELAY, assert_replicated, config, create_table, fixture};

pub const HERE: Ipv4Addr = Ipv4Addr::LOCALHOST;
pub const ELSEWHERE: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

/// Asks for the whole log, as the replica with this UUID and server id.
pub fn request_dump(raw: &Raw, uuid: &str, server_id: u32) {
    raw.exec(&format!("SET @master_binlog_checksum = 'CRC32', @slave_uuid = '{uuid}'")).unwrap();
    raw.send(0, &Dump::after(server_id, GtidSet::new()).encode());
}

#[track_caller]
fn expect_event(raw: &Raw) {
    assert_eq!(ServerError::parse(&raw.read()), None);
}

#[test]
fn with_flags_alone_the_replicas_password_is_an_admins_only_on_the_hubs_machine() {
    let source = Mysql::start(V8_4);
    let hub = Hub::relay(BINRELAY, &source.repl_url());
    let remote = Raw::log_in_from(&hub, ELSEWHERE, "repl", "secret").unwrap();
    for sql in
        ["STOP REPLICA", "PURGE BINARY LOGS BEFORE NOW()", "RESET REPLICA ALL FOR CHANNEL 'main'"]
    {
        let refusal = remote.exec(sql).unwrap_err();
        assert!(refusal.code == 1227 && refusal.message.contains("its own machine"), "{refusal}");
    }
    request_dump(&remote, "", 7);
    expect_event(&remote);
    hub.exec("STOP REPLICA");
}

#[test]
fn a_user_cannot_evict_the_replica_of_another() {
    let [source, replica] = Mysql::start_all([V8_4, V8_4]);
    let other_user = "[[user]]\nname = 'other'\npassword = 'secret'\n";
    let hub = Hub::with_config(BINRELAY, &(config(source.port(), "") + other_user));
    replica.replicate_from(hub.port(), "repl", "secret", "");
    create_table(&source);
    assert_replicated(&source, &replica);
    let uuid = replica.value("SELECT @@server_uuid");
    let claim = |user| {
        let raw = Raw::log_in_from(&hub, HERE, user, "secret").unwrap();
        request_dump(&raw, &uuid, 4711);
        expect_event(&raw);
        raw
    };

    let _other = claim("other");
    // An evicted reader is still sent one block, so this takes two.
    for _ in 0..2 {
        source.exec("INSERT INTO d.t (v) VALUES ('x')");
        assert_replicated(&source, &replica);
    }
    assert_eq!(&replica.replica_status()["Last_IO_Errno"], "0");

    let _same = claim("repl");
    wait_until("its own user evicts it", || {
        replica.replica_status()["Last_IO_Error"].contains("the same server_uuid")
    });
}

#[test]
fn a_user_with_hosts_logs_in_only_from_them() {
    let with_hosts = |hosts| format!("{}hosts = {hosts}", config(free_port(), ""));
    let mut hub = fixture::hub_on("1", &with_hosts("['127.0.0.1', '127.0.1.0/24']"));
    let log_in = |hub: &Hub, client| Raw::log_in_from(hub, client, "repl", "secret");
    let here = log_in(&hub, HERE).unwrap();
    let in_network = log_in(&hub, Ipv4Addr::new(127, 0, 1, 9)).unwrap();
    let refusal = log_in(&hub, ELSEWHERE).unwrap_err();
    assert_eq!(refusal.message, "Access denied for user 'repl'@'127.0.0.2' (using password: YES)");
    assert!(hub.log().contains("127.0.0.2 is not in its `hosts`"));

    hub.reload_and_wait(&with_hosts("'127.0.0.0/24'"));
    assert!(read_packet(&in_network.0).is_err(), "it is no longer among the hosts");
    here.exec("SET @still = 'here'").unwrap();
    log_in(&hub, ELSEWHERE).unwrap();
}

#[test]
fn a_second_password_lets_replicas_move_to_a_new_one() {
    let (mut hub, replica) = (fixture::hub(""), Mysql::start(V8_4));
    let with = |keys| config(free_port(), "").replace("password = 'secret'", keys);
    let works = |hub: &Hub, password| Raw::log_in_from(hub, HERE, "repl", password).is_ok();
    hub.reload_and_wait(&with("password = 'new'\nsecond_password = 'secret'"));
    assert!(works(&hub, "new") && !works(&hub, "wrong"));
    assert!(!hub.log().contains("uses its second password"));
    replica.replicate_from(hub.port(), "repl", "secret", "");
    replica.wait_for(fixture::EXECUTED);
    assert!(hub.log().contains("uses its second password"));

    hub.reload_and_wait(&with("password = 'new'"));
    assert!(works(&hub, "new") && !works(&hub, "secret"));
}
