//! SIGHUP changes what the file changes, and drops no other link.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, Proxy, Session, wait_until};

use crate::{BINRELAY, assert_replicated, config, create_table, insert};

#[test]
fn reload_adds_and_removes_channels_and_users() {
    let [east, west, replica] = Mysql::start_all([V8_4, V8_4, V8_4]);
    create_table(&east);
    west.exec("CREATE DATABASE west");
    let base = config(&east.repl_url(), "");
    let more = format!(
        "[[channel]]\nname = 'west'\nsource = '{}'\n[[user]]\nname = 'w'\npassword = 'other'\nchannel = 'west'\n",
        west.repl_url()
    );
    let mut hub = Hub::with_config(BINRELAY, &base);
    replica.replicate_from(hub.port(), "repl", "secret", "");
    assert_replicated(&east, &replica);
    let channels = |hub: &Hub| {
        hub.query("SHOW REPLICA STATUS")
            .iter()
            .map(|row| row["Channel_Name"].to_owned())
            .collect::<Vec<_>>()
    };

    hub.reload(&format!("{base}{more}"));
    hub.wait_for_log("reloaded the configuration");
    let mut reader = hub.session_as("w", "other");
    assert_eq!(
        reader.value(&format!("SELECT WAIT_FOR_EXECUTED_GTID_SET('{}', 60)", west.gtid_executed())),
        "0"
    );
    assert_eq!(reader.value("SELECT @@gtid_executed"), west.gtid_executed());
    assert_eq!(hub.gtid_executed(), east.gtid_executed());

    hub.reload(&base.replace("role", "rolle"));
    hub.wait_for_log("nothing has changed");
    assert!(hub.log().contains("unknown key `rolle`; the nearest here is `role`"));
    assert_eq!(channels(&hub), ["main", "west"]);

    hub.reload(&base);
    wait_until("the channel is gone", || channels(&hub) == ["main"]);
    wait_until("its user is gone", || reader.try_exec("SELECT 1").is_err());
    assert!(Session::try_connect(hub.port(), "w", "other").is_err());
    assert_eq!(hub.segments("west").len(), 1);

    insert(&east, 1, 10);
    assert_replicated(&east, &replica);
    assert_eq!(hub.log().matches("serving the reader").count(), 1);
    assert_eq!(hub.log().matches(&format!("following 127.0.0.1:{}", east.port())).count(), 1);
}

#[test]
fn two_channels_on_one_source_do_not_evict_each_other() {
    let source = Mysql::start(V8_4);
    create_table(&source);
    let second = format!("[[channel]]\nname = 'second'\nsource = '{}'\n", source.repl_url());
    // They connect in the order opposite to the file's.
    let slow = Proxy::to(source.port());
    slow.refuse();
    let first = config(&slow.url_for(&source.repl_url()), "");
    let hub = Hub::with_config(BINRELAY, &(first + &second));
    hub.wait_for_log(&format!("following 127.0.0.1:{}", source.port()));
    slow.resume();

    wait_until("each has a dump of its own", || {
        let dumps = source.query("SHOW PROCESSLIST");
        let lasting = dumps
            .iter()
            .filter(|dump| &dump["Command"] == "Binlog Dump GTID" && dump.number("Time") >= 3);
        lasting.count() == 2
    });
    assert!(
        hub.query("SHOW REPLICA STATUS")
            .iter()
            .all(|status| &status["Replica_IO_Running"] == "Yes")
    );
    assert!(!hub.log().contains("the same server_uuid"), "{}", hub.log());
}
