//! Starting and stopping `binrelay run`.

use std::process::{Command, Output};

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, Session, free_port, wait_until};

use crate::{BINRELAY, assert_replicated};

#[test]
fn flags_alone_relay_and_stop_cleanly() {
    let [source, replica] = Mysql::start_all([V8_4, V8_4]);
    let without_password = source.repl_url().replace(":secret", "");
    let mut hub = Hub::builder(BINRELAY)
        .flags(["--source", &without_password])
        .env("BINRELAY_SOURCE_PASSWORD", "secret")
        .start();

    hub.wait_for_log("START REPLICA;");
    let log = hub.log();
    let printed = log.lines().find(|line| line.contains("CHANGE REPLICATION SOURCE TO")).unwrap();
    replica.exec(
        &printed
            .replace("<password>", "secret")
            .replace("; START", ", SOURCE_CONNECT_RETRY=1; START"),
    );
    source.run_workload("ddl_and_names");
    assert_replicated(&source, &replica);
    assert_eq!(
        Session::try_connect(hub.port(), "repl", "").err().map(|refusal| refusal.code),
        Some(1045)
    );

    let second = binrelay(
        &["run", "--source", &source.repl_url(), "--listen", &format!("127.0.0.1:{}", free_port())],
        &hub,
    );
    assert_eq!(second.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&second.stderr).contains("in use by another binrelay"));

    let identity = hub.row("SELECT @@server_id, @@server_uuid");
    assert!(hub.stop().success());
    source.run_workload("row_images");
    hub.restart();
    assert_eq!(hub.row("SELECT @@server_id, @@server_uuid"), identity);
    assert_replicated(&source, &replica);
    assert!(!hub.log().contains("secret"));
}

fn binrelay(arguments: &[&str], beside: &Hub) -> Output {
    Command::new(BINRELAY)
        .args(arguments)
        .arg("--data-dir")
        .arg(beside.data_dir())
        .output()
        .unwrap()
}

#[test]
fn hashed_password_logs_in() {
    let hashing = format!("echo 'pa55 word' | '{BINRELAY}' hash-password");
    let hash = binrelay_sandbox::run(Command::new("sh").args(["-c", &hashing]));
    let (sha256, native) = hash.trim().split_at(64);
    let user = |name, hash: &str| {
        format!("[[user]]\nname = '{name}'\npassword_hash = '{}'\n", hash.trim())
    };
    let channel =
        format!("[[channel]]\nname = 'main'\nsource = 'mysql://a:b@127.0.0.1:{}'\n", free_port());
    let hub = Hub::with_config(
        BINRELAY,
        &[channel, user("both", &hash), user("sha256", sha256), user("native", native)].concat(),
    );

    for name in ["both", "sha256", "native"] {
        assert_eq!(hub.session_as(name, "pa55 word").value("SELECT 1"), "1");
    }
    assert_eq!(
        Session::try_connect(hub.port(), "both", hash.trim()).err().map(|refusal| refusal.code),
        Some(1045)
    );
}

#[test]
fn a_crowd_tails_a_source_that_takes_only_small_packets() {
    const CROWD: usize = 12;
    let source = Mysql::builder(V8_4).option("--max-allowed-packet=32K").start();
    let hub = Hub::relay(BINRELAY, &source.repl_url());
    let crowd: Vec<_> = (0..CROWD).map(|_| Hub::relay(BINRELAY, &hub.url())).collect();
    wait_until("all are reading", || hub.query("SHOW DOWNSTREAM STATUS").len() == CROWD);

    let load = source.load();
    load.wait_for_more(50);
    load.stop();
    let executed = source.gtid_executed();
    for reader in &crowd {
        reader.wait_for(&executed);
        assert_eq!(reader.gtid_executed(), executed);
    }
}
