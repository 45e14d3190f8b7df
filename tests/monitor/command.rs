//! What a shell, a log collector and systemd need of the command.

use std::os::unix::net::UnixDatagram;
use std::process::Command;

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{DEADLINE, Hub, Mysql, Process, free_port, run, scratch_dir, wait_until};
use serde_json::Value;

use crate::{BINRELAY, config, no_source, web};

fn binrelay(arguments: &[&str]) -> String {
    run(Command::new(BINRELAY).args(arguments))
}

#[test]
fn command_describes_itself() {
    assert_eq!(binrelay(&["--version"]), format!("binrelay {}\n", env!("CARGO_PKG_VERSION")));
    assert!(binrelay(&["--help"]).contains("binrelay run --source mysql://"));
    for shell in ["zsh", "fish"] {
        assert!(binrelay(&["completions", shell]).contains("data-dir"), "{shell}");
    }
    let press_tab = r#"source <("$0" completions bash)
        COMP_WORDS=(binrelay run --sou) COMP_CWORD=2
        _binrelay binrelay --sou run
        echo "${COMPREPLY[@]}""#;
    assert_eq!(run(Command::new("bash").args(["-c", press_tab, BINRELAY])), "--source\n");
}

#[test]
fn logs_can_be_json() {
    let flags = ["--source", &no_source(), "--log-format", "json"];
    let mut hub = Hub::builder(BINRELAY).flags(flags).start();
    hub.wait_for_log("cannot connect");
    assert!(hub.stop().success());
    for line in hub.log().lines() {
        let entry: Value = serde_json::from_str(line).expect(line);
        assert!(entry["timestamp"].is_string() && entry["level"].is_string(), "{line}");
    }
}

#[test]
fn systemd_is_told_of_start_reload_and_stop() {
    let dir = scratch_dir();
    let path = dir.path().join("notify");
    let socket = UnixDatagram::bind(&path).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    let next = || {
        let mut message = [0; 1024];
        let length = socket.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).into_owned()
    };

    // The source is down: a hub is ready for systemd once it listens.
    let source = no_source();
    let mut hub = crate::hub(&source, "").env("NOTIFY_SOCKET", path).start();
    assert!(next().contains("READY=1"));
    assert_eq!(web::get(hub.http_port(), "/healthz").0, 200);

    let new_user = config(&source, "[[user]]\nname = 'new'\npassword = 'secret'");
    for file in [new_user.as_str(), "a file that is refused"] {
        hub.reload(file);
        let reloading = next();
        assert!(reloading.contains("RELOADING=1") && reloading.contains("MONOTONIC_USEC="));
        assert!(next().contains("READY=1"));
        hub.session_as("new", "secret");
    }

    assert!(hub.stop().success());
    assert!(next().contains("STOPPING=1"));
}

/// packaging.sh points this at the binaries that it installs.
#[test]
fn binary_relays_by_itself() {
    let installed = std::env::var("BINRELAY_INSTALLED").unwrap_or(BINRELAY.into());
    let (source, dir) = (Mysql::start(V8_4), scratch_dir());
    let (sql, http) = (free_port(), free_port());
    let mut command = Command::new(installed);
    command.env_clear().current_dir(&dir).args(["run", "--source", &source.repl_url()]);
    command.args([format!("--listen=127.0.0.1:{sql}"), format!("--http=127.0.0.1:{http}")]);
    let mut hub = Process::spawn("the hub", command);
    hub.wait_for_port(http);

    source.exec("CREATE DATABASE relayed");
    web::Metrics::once(http, r#"binrelay_channel_transactions_total{channel="main"}"#, 1.0);
    wait_until("mysqlbinlog reads it from the hub", || {
        let mut mysqlbinlog = V8_4.client("mysqlbinlog", sql, "repl", "secret");
        mysqlbinlog.args(["--read-from-remote-server", "--to-last-log", "binlog.000001"]);
        run(&mut mysqlbinlog).contains("CREATE DATABASE relayed")
    });
    assert!(web::get(http, "/").1.contains("<title>binrelay</title>"));
}
