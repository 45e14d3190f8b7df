//! A source's position that the hub cannot be sure of is refused, with the way on.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, wait_for_some, wait_until};

use crate::clients::mysqlbinlog;
use crate::positions::{Place, create_table, end_of, gtids_at, insert, point_at};
use crate::{BINRELAY, assert_replicated, config, gtids_in, hub_with};

/// The GTIDs that `mysqlbinlog` gets from there on, and what it says at their end.
pub fn read_from(hub: &Hub, (file, offset): &Place) -> (Vec<String>, String) {
    let arguments = ["--to-last-log", &format!("--start-position={offset}"), file];
    let output = mysqlbinlog(V8_4, hub.port(), &arguments).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    let errors = said.lines().filter(|line| line.starts_with("ERROR")).collect();
    (gtids_in(&String::from_utf8_lossy(&output.stdout)), errors)
}

#[track_caller]
fn assert_refused(hub: &Hub, place: &Place, cause: &str) {
    let (read, said) = read_from(hub, place);
    assert!(read.is_empty() && said.contains(cause), "{place:?} gives {read:?}, {said:?}");
}

fn refusal_of(replica: &Mysql) -> String {
    wait_for_some("the replica is refused", || {
        let error = replica.replica_status()["Last_IO_Error"].to_owned();
        error.contains("1236").then_some(error)
    })
}

fn repoint(hub: &Hub, source: &Mysql) {
    hub.exec(&format!("CHANGE REPLICATION SOURCE TO SOURCE_PORT = {}", source.port()));
}

#[test]
fn positions_end_where_the_channel_changes_server() {
    let [old, new, replica] = Mysql::start_all([V8_4; 3]);
    create_table(&old);
    new.follow(&old);
    let mut near = hub_with(&old.repl_url(), "");
    let far = hub_with(&near.url(), "");
    point_at(&replica, far.port(), &("binlog.000001".into(), 4));
    let (in_both, early) = insert(&old);
    old.exec("FLUSH BINARY LOGS");
    let (only_old, _) = insert(&old);
    let (_, all_old) = insert(&old);
    new.wait_for(&all_old);
    replica.wait_for(&all_old);
    new.exec("STOP REPLICA; RESET REPLICA ALL");

    repoint(&near, &new);
    let (of_new, with_new) = insert(&new);
    let said = refusal_of(&replica);
    assert!(said.contains(&format!("The GTID set to go on from is '{all_old}'")), "{said}");
    assert_eq!(replica.gtid_executed(), all_old);
    let way_on = said.split("own position ").nth(1).unwrap().split(". ").next().unwrap();
    let (file, offset) = way_on.split_once(':').unwrap();
    point_at(&replica, far.port(), &(file.into(), offset.parse().unwrap()));
    assert_replicated(&new, &replica);

    near.restart();
    for hub in [&near, &far] {
        let (read, said) = read_from(hub, &only_old);
        assert!(read.len() == 1 && said.contains(&all_old), "{read:?} {said}");
        assert_refused(hub, &(only_old.0.clone(), 99_999), "Use auto-position");
        for (place, server, executed) in [(&in_both, &old, &early), (&of_new, &new, &with_new)] {
            assert_refused(hub, place, "have each used that name");
            let ask = format!("SELECT GTID_SET_AT_POSITION('{}', {}", place.0, place.1);
            assert!(hub.try_query(&format!("{ask})")).unwrap_err().message.contains("UUID"));
            let answer = hub.value(&format!("{ask}, '{}')", server.uuid()));
            assert_eq!(&answer.replace('\n', ""), executed);
        }
    }

    // The old server's names stay in doubt when its files are purged, and later names are free.
    new.exec("FLUSH BINARY LOGS");
    let (in_doubt, _) = insert(&new);
    near.wait_for(&new.gtid_executed());
    let newest = near.column("SHOW BINARY LOGS").pop().unwrap();
    far.wait_for(&new.gtid_executed());
    near.exec(&format!("PURGE BINARY LOGS TO '{newest}'"));
    new.exec("FLUSH BINARY LOGS; FLUSH BINARY LOGS");
    let (only_new, _) = insert(&new);
    insert(&new);
    far.wait_for(&new.gtid_executed());
    for hub in [&near, &far] {
        assert_refused(hub, &in_doubt, "have each used that name");
        assert_eq!(read_from(hub, &only_new), (vec![format!("{}:4", new.uuid())], String::new()));
    }
}

#[test]
fn a_file_that_the_hub_took_in_another_order_is_not_served_across_the_gap() {
    let [old, new] =
        Mysql::start_all([Mysql::builder(V8_4), Mysql::builder(V8_4).option("--log-bin=standby")]);
    old.exec("CREATE DATABASE first");
    let hub = hub_with(&old.repl_url(), "");
    hub.wait_for(&old.gtid_executed());
    create_table(&new);
    let (before, _) = insert(&new);
    new.follow(&old);
    new.wait_for(&old.gtid_executed());
    new.exec("STOP REPLICA; RESET REPLICA ALL");
    let (after, executed) = insert(&new);
    insert(&new);
    repoint(&hub, &new);
    hub.wait_for(&new.gtid_executed());

    assert_refused(&hub, &before, "does not follow the source's files beyond");
    let ask = format!("SELECT GTID_SET_AT_POSITION('{}', {})", before.0, before.1);
    assert!(hub.try_query(&ask).unwrap_err().message.contains("in another order"));
    assert_eq!(gtids_at(&hub, &after), executed);
    assert_eq!(read_from(&hub, &after), (vec![format!("{}:5", new.uuid())], String::new()));
}

#[test]
fn a_name_that_one_server_has_used_twice_is_refused() {
    let source = Mysql::start(V8_4);
    create_table(&source);
    source.exec("FLUSH BINARY LOGS");
    let hub = hub_with(&source.repl_url(), "");
    let (_, executed) = insert(&source);
    hub.wait_for(&executed);
    hub.exec("STOP REPLICA");
    // Files of one name are told apart by the second in which they began.
    let now = || source.value("SELECT UNIX_TIMESTAMP()");
    let earlier = now();
    wait_until("the second has passed", || now() != earlier);
    source.exec(&format!("RESET BINARY LOGS AND GTIDS; SET GLOBAL gtid_purged = '{executed}'"));
    let top = end_of(&source);
    insert(&source);
    hub.exec("START REPLICA");
    hub.wait_for(&source.gtid_executed());

    assert_refused(&hub, &top, "has used that name twice");
}

#[test]
fn the_file_after_the_old_servers_last_is_not_taken_for_the_next_servers() {
    let [old, new] = Mysql::start_all([V8_4; 2]);
    create_table(&old);
    new.follow(&old);
    let hub = hub_with(&old.repl_url(), "");
    hub.wait_for(&old.gtid_executed());
    hub.exec("STOP REPLICA");
    old.exec("FLUSH BINARY LOGS");
    let unseen = end_of(&old);
    new.wait_for(&insert(&old).1);
    new.exec("STOP REPLICA; RESET REPLICA ALL; FLUSH BINARY LOGS");
    assert_eq!(end_of(&new), unseen);
    repoint(&hub, &new);
    hub.exec("START REPLICA");
    hub.wait_for(&insert(&new).1);

    assert_refused(&hub, &unseen, "have each used that name");
}

#[test]
fn a_file_that_a_replica_waited_for_is_not_taken_for_the_next_servers() {
    let [old, new, replica] = Mysql::start_all([V8_4; 3]);
    create_table(&old);
    new.follow(&old);
    replica.follow(&old);
    let mut hub = hub_with(&old.repl_url(), "");
    let (_, applied) = insert(&old);
    hub.wait_for(&applied);
    replica.wait_for(&applied);
    hub.exec("STOP REPLICA");
    old.exec("FLUSH BINARY LOGS; FLUSH BINARY LOGS");
    let awaited = end_of(&old);
    point_at(&replica, hub.port(), &awaited);
    wait_until("it has asked", || {
        replica.replica_status()["Replica_IO_State"].contains("to send event")
            && hub.query("SHOW DOWNSTREAM STATUS").len() == 1
    });

    // The new server has the same position, after a row that the replica lacks.
    new.wait_for(&insert(&old).1);
    new.exec("STOP REPLICA; RESET REPLICA ALL; FLUSH BINARY LOGS; FLUSH BINARY LOGS");
    assert_eq!(end_of(&new), awaited);
    repoint(&hub, &new);
    hub.exec("START REPLICA");
    hub.wait_for(&insert(&new).1);
    wait_until("the replica is refused or served", || {
        !replica.replica_status()["Last_IO_Error"].is_empty() || replica.gtid_executed() != applied
    });
    assert_eq!(replica.gtid_executed(), applied);
    assert!(refusal_of(&replica).contains("Use auto-position"));

    hub.kill();
    hub.restart();
    assert_refused(&hub, &awaited, "have each used that name");
}

#[test]
fn a_return_to_an_idle_source_is_not_taken_for_a_reset() {
    let [source, standby] =
        Mysql::start_all([Mysql::builder(V8_4), Mysql::builder(V8_4).option("--log-bin=standby")]);
    create_table(&source);
    standby.follow(&source);
    standby.wait_for(&source.gtid_executed());
    let near = hub_with(&source.repl_url(), "");
    let far = hub_with(&near.url(), "");
    // The next dump begins in the file before, where the last transaction is.
    source.exec("FLUSH BINARY LOGS");
    let top = end_of(&source);
    for server in [&source, &standby] {
        repoint(&near, server);
        let (file, offset) = end_of(server);
        let ask = format!("SELECT GTID_SET_AT_POSITION('{file}', {offset})");
        wait_until("the far hub knows its place", || far.try_query(&ask).is_ok());
    }

    repoint(&near, &source);
    far.wait_for(&insert(&source).1);
    for hub in [&near, &far] {
        assert_eq!(read_from(hub, &top), (vec![format!("{}:3", source.uuid())], String::new()));
    }
}

#[test]
fn a_position_that_the_source_lacks_is_not_waited_for() {
    let [source, replica] = Mysql::start_all([V8_4, V8_4]);
    create_table(&source);
    let hub = hub_with(&source.repl_url(), "");
    let (file, end) = end_of(&source);
    point_at(&replica, hub.port(), &(file, end + 1000));

    assert_refused(&hub, &("binlog.000009".into(), 4), "Could not find first log file name");
    assert!(refusal_of(&replica).contains("position > file size"));
}

#[test]
fn a_hub_with_a_filtered_log_has_no_positions_to_give() {
    let source = Mysql::start(V8_4);
    create_table(&source);
    let user = "[[user]]\nname = 'part'\npassword = 'secret'\nexclude_tables = ['d.t']\n";
    let near = Hub::with_config(BINRELAY, &(config(&source.repl_url(), "") + user));
    let far = hub_with(&format!("mysql://part:secret@127.0.0.1:{}", near.port()), "");
    far.wait_for(&insert(&source).1);

    assert_refused(&far, &("binlog.000001".into(), 4), "its log is filtered");
}

#[test]
fn a_hub_that_is_behind_does_not_take_the_new_servers_file_for_the_old_ones() {
    let [old, new] = Mysql::start_all([V8_4; 2]);
    create_table(&old);
    new.follow(&old);
    let hub = hub_with(&old.repl_url(), "");
    old.exec("FLUSH BINARY LOGS");
    let (_, executed) = insert(&old);
    hub.wait_for(&executed);
    new.wait_for(&executed);
    new.exec("STOP REPLICA; RESET REPLICA ALL");
    repoint(&hub, &new);
    hub.wait_for(&insert(&new).1);
    hub.exec("STOP REPLICA");
    new.exec("FLUSH BINARY LOGS");
    let (file, _) = end_of(&new);

    assert_refused(&hub, &(file.clone(), 4), "have each used that name");
    assert!(hub.try_query(&format!("SELECT GTID_SET_AT_POSITION('{file}', 4)")).is_err());
}
