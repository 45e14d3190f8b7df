//! A large last transaction vouches for the source's history without being fetched again.

use binrelay_sandbox::{Hub, Mysql, Proxy, Version};

use crate::{BINRELAY, config, create_table, wait_for_state};

const LARGE: u64 = 48_000_000;

fn write_large(source: &Mysql, letter: char, rows: u64) {
    let row = format!("(REPEAT('{letter}', {}))", LARGE / rows);
    source.exec(&format!("INSERT INTO d.t (v) VALUES {}", vec![row; rows as usize].join(",")));
}

/// Gives a new hub of the server on `port` all that `source` has, and makes it dial again.
fn redial_without_fetching_it(source: &Mysql, port: u16) -> (Hub, Proxy) {
    let link = Proxy::narrow_to(port);
    let hub = Hub::with_config(BINRELAY, &config(link.port(), ""));
    hub.wait_for(&source.gtid_executed());

    hub.exec("STOP REPLICA");
    // Slow enough that little is on its way when the hub has seen enough.
    link.set_rate(Some(4_000_000));
    let before = link.bytes_to_client();
    source.exec("INSERT INTO d.t (v) VALUES ('small')");
    hub.exec("START REPLICA");
    hub.wait_for(&source.gtid_executed());
    let fetched = link.bytes_to_client() - before;
    assert!(fetched < LARGE / 2, "the redial fetched {fetched} bytes");
    link.set_rate(None);
    (hub, link)
}

fn redial_after_a_large_transaction(version: Version, reset: &str, rows: u64) {
    let source = Mysql::start(version);
    create_table(&source);
    source.exec(reset);
    write_large(&source, 'a', rows);
    let (hub, _link) = redial_without_fetching_it(&source, source.port());

    write_large(&source, 'a', rows);
    hub.wait_for(&source.gtid_executed());
    hub.exec("STOP REPLICA");
    source.exec(&format!("{reset}; SET GLOBAL gtid_purged = '{}:1-2'", source.uuid()));
    write_large(&source, 'b', rows);
    hub.exec("START REPLICA");
    assert!(wait_for_state(&hub, "Halted")["Last_IO_Error"].contains(":3 is not the one"));
}

#[test]
fn a_redial_to_8_4_compares_only_the_start_of_a_large_transaction() {
    redial_after_a_large_transaction(Version::V8_4, "RESET BINARY LOGS AND GTIDS", 6000);
}

#[test]
fn a_redial_to_5_7_compares_only_the_start_of_a_large_transaction() {
    redial_after_a_large_transaction(Version::V5_7, "RESET MASTER", 4);
}

#[test]
fn a_redial_to_a_hub_compares_only_the_start_of_a_large_transaction() {
    let source = Mysql::start(Version::V8_4);
    create_table(&source);
    write_large(&source, 'a', 4);
    let near = Hub::with_config(BINRELAY, &config(source.port(), ""));
    redial_without_fetching_it(&source, near.port());
}
