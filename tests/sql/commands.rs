//! `binrelay check` and `binrelay inspect`.

use std::fs;
use std::path::Path;
use std::process::Command;

use binrelay_sandbox::{Mysql, Version, scratch_dir};
use serde_json::Value;

use crate::{BINRELAY, absent_source, assert_contains, config, hub_of};

/// The exit status, and all that was printed.
fn binrelay(arguments: &[&str], path: &Path) -> (i32, String) {
    let output = Command::new(BINRELAY).args(arguments).arg(path).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), printed)
}

fn check(flags: &[&str], config: &str) -> (i32, String) {
    let dir = scratch_dir();
    let path = dir.path().join("binrelay.toml");
    fs::write(&path, config).unwrap();
    let outcome = binrelay(&[&["check"], flags, &["--config"]].concat(), &path);
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1, "check has written something");
    outcome
}

#[test]
fn check_offline_reads_only_the_file_and_those_it_names() {
    let good = config(&[("east", &absent_source())]);
    let (status, printed) = check(&["--offline"], &good);
    assert_eq!(status, 0, "{printed}");

    let (status, printed) = check(&["--offline"], &good.replace("source =", "sorce ="));
    assert_eq!(status, 1, "{printed}");
    assert_contains(&printed, "line 3");
    assert_eq!(binrelay(&["check", "--config"], &scratch_dir().path().join("absent.toml")).0, 2);

    let output =
        |kind, url| format!("[pipeline.output]\ntype = '{kind}'\nurl = '{url}://u@127.0.0.1:1'");
    let (mysql, redis) = (output("mysql", "mysql"), output("redis", "rediss"));
    let (pipeline, ca) =
        ("[[pipeline]]\nname = 'p'", "ssl_mode = 'verify_ca'\nssl_ca = 'lost.pem'");
    for lost_file in [
        "[tls]\ncert = 'lost.pem'\nkey = 'lost.key'".into(),
        "[consul]\naddress = 'https://127.0.0.1:1'\nssl_ca = 'lost.pem'".into(),
        format!("{pipeline}\n{mysql}\n{ca}"),
        format!("{pipeline}\n{redis}\nmode = 'hash'\nssl_ca = 'lost.pem'"),
        format!("{pipeline}\ncopy_from = 'mysql://u@127.0.0.1:2'\n[pipeline.copy]\n{ca}\n{mysql}"),
    ] {
        let (status, printed) = check(&["--offline"], &format!("{good}{lost_file}"));
        assert_eq!(status, 1, "{printed}");
        assert_contains(&printed, "lost.");
        assert!(!printed.contains(" line "), "{printed}");
    }
}

#[test]
fn check_gives_the_fix_for_each_source_and_target_that_cannot_be_used() {
    let source = Mysql::start(Version::V8_4);
    source.exec("CREATE USER powerless IDENTIFIED BY 'secret'");
    let url = source.repl_url();
    let good = config(&[("east", &url)]);
    let (status, printed) = check(&[], &good);
    assert_eq!(status, 0, "{printed}");

    let (absent, wrong) = (absent_source(), url.replace("secret", "hunter2"));
    let powerless = url.replace("repl", "powerless");
    let bad = config(&[("absent", &absent), ("wrong", &wrong), ("powerless", &powerless)]);
    let (status, printed) = check(&[], &bad);
    assert_eq!(status, 1, "{printed}");
    for wanted in ["error  channel absent", "error  channel wrong", "password", "GRANT "] {
        assert_contains(&printed, wanted);
    }
    assert!(!printed.contains("hunter2"), "{printed}");

    let (status, printed) = check(&[], &format!("server_id = {}\n{good}", source.port()));
    assert_eq!(status, 1, "{printed}");
    assert_contains(&printed, "server_id");

    let pipeline =
        "[[pipeline]]\nname = 'copy'\nchannel = 'east'\n[pipeline.output]\ntype = 'mysql'";
    let (status, printed) = check(&[], &format!("{good}{pipeline}\nurl = '{absent}'"));
    assert_eq!(status, 1, "{printed}");
    assert_contains(&printed, "error  pipeline copy");
}

#[test]
fn inspect_describes_a_running_hubs_log_and_finds_a_flipped_bit() {
    let source = Mysql::start(Version::V8_4);
    source.exec("CREATE DATABASE one; CREATE DATABASE two");
    let early = source.gtid_executed();
    let mut hub = hub_of(&source);
    hub.exec("FLUSH BINARY LOGS");
    source.exec("CREATE DATABASE three");
    hub.wait_for(&source.gtid_executed());

    let (status, printed) = binrelay(&["inspect", "--check", "--json"], &hub.data_dir());
    assert_eq!(status, 0, "{printed}");
    let east = &serde_json::from_str::<Value>(&printed).unwrap()["channels"][0];
    assert_eq!([&east["name"], &east["gtid_executed"]], ["east", &source.gtid_executed()]);
    assert_eq!(east["segments"][0]["gtids"], early);
    let last_commit = &east["segments"][0]["last_commit"];
    assert_eq!(hub.value(&format!("SELECT GTID_SET_AT({last_commit})")), early);
    let listed = hub.query("SHOW BINARY LOGS");
    let sizes = east["segments"].as_array().unwrap().iter().map(|it| it["bytes"].to_string());
    assert!(sizes.eq(listed.iter().map(|it| &it["File_size"])), "{printed}\n{listed:?}");

    hub.stop();
    let oldest = &hub.segments("east")[0];
    let mut bytes = fs::read(oldest).unwrap();
    let at = bytes.windows(12).position(|text| text == b"DATABASE two").unwrap();
    bytes[at] ^= 1;
    fs::write(oldest, bytes).unwrap();
    let (status, printed) = binrelay(&["inspect", "--check"], &hub.data_dir().join("east"));
    assert_eq!(status, 1, "{printed}");
    let damage = format!("{} is damaged at offset", hub.segment_name("east", 0));
    assert_contains(&printed, &damage);

    hub.restart();
    let refused = hub.try_query("SHOW BINLOG EVENTS").unwrap_err();
    assert_contains(&refused.message, &damage);

    let (status, printed) = binrelay(&["inspect"], scratch_dir().path());
    assert_eq!(status, 2, "{printed}");
    assert_contains(&printed, "holds no log");
}
