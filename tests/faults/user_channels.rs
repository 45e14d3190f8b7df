//! Only its own `channel` key moves a user to another channel.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, free_port};

use crate::{BINRELAY, assert_replicated, binrelay, config, create_table, fixture};

fn channel(name: &str, source_port: u16) -> String {
    format!(
        "[[channel]]\nname = '{name}'\nsource = 'mysql://repl:secret@127.0.0.1:{source_port}'\n"
    )
}

#[test]
fn a_new_channel_above_the_old_one_leaves_a_replica_where_it_was() {
    let [source, other, replica] = Mysql::start_all([V8_4; 3]);
    create_table(&source);
    create_table(&other);
    other.exec("DROP TABLE d.t");
    let mut hub = Hub::with_config(BINRELAY, &config(source.port(), ""));
    replica.replicate_from(hub.port(), "repl", "secret", "");
    assert_replicated(&source, &replica);

    let new_user = "[[user]]\nname = 'new'\npassword = 'secret'\n";
    hub.reload_and_wait(&(channel("other", other.port()) + &config(source.port(), "") + new_user));
    assert_eq!(hub.gtid_executed(), source.gtid_executed());
    let wait = format!("SELECT WAIT_FOR_EXECUTED_GTID_SET('{}', 100)", other.gtid_executed());
    assert_eq!(hub.session_as("new", "secret").value(&wait), "0", "a new user reads the first");

    hub.restart();
    source.exec("INSERT INTO d.t (v) VALUES ('x')");
    assert_replicated(&source, &replica);
}

#[test]
fn a_channel_that_is_added_along_with_the_upgrade_moves_no_user() {
    let edited = channel("other", free_port()) + &config(free_port(), "");
    let mut hub = fixture::hub_on("1", &edited);
    assert_eq!(hub.gtid_executed(), fixture::EXECUTED);
    hub.restart();
    assert_eq!(hub.gtid_executed(), fixture::EXECUTED);
}

#[test]
fn a_user_stays_on_the_channel_that_it_last_named() {
    let both = channel("other", free_port()) + &config(free_port(), "");
    let mut hub = fixture::hub("");
    hub.reload_and_wait(&format!("{both}channel = 'other'"));
    assert_eq!(hub.gtid_executed(), "");
    hub.reload_and_wait(&format!("{both}channel = 'main'"));
    hub.reload_and_wait(&both);
    assert_eq!(hub.gtid_executed(), fixture::EXECUTED);

    hub.reload_and_wait(&both.replace("name = 'repl'", "name = 'another'"));
    hub.reload_and_wait(&both);
    assert_eq!(hub.gtid_executed(), fixture::EXECUTED, "even after a time away");
}

#[test]
fn removing_the_channel_that_a_user_reads_is_refused_until_it_names_another() {
    const REFUSAL: &str = "user 'repl' has no `channel` and has been reading channel 'main'";
    let renamed = config(free_port(), "").replace("'main'", "'other'");
    let mut hub = fixture::hub("");
    hub.reload_and_wait(&renamed);
    assert!(hub.log().contains(REFUSAL), "{}", hub.log());
    assert_eq!(hub.gtid_executed(), fixture::EXECUTED);

    let check = |hub: &Hub| binrelay(&["check", "--offline", "--config"], &hub.config_path());
    assert!(matches!(check(&hub), (1, text) if text.contains(REFUSAL)));
    hub.stop();
    std::fs::remove_file(hub.data_dir().join("users.json")).unwrap();
    assert!(matches!(check(&hub), (1, text) if text.contains(REFUSAL)), "as at an upgrade");

    hub.set_config(&format!("{renamed}channel = 'other'"));
    hub.restart();
    assert_eq!(hub.gtid_executed(), "");
}
