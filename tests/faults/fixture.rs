//! The data directories in `testdata/formats`, each written by the version that brought its format.

use std::fs;
use std::path::{Path, PathBuf};

use binrelay_sandbox::{Hub, Mysql, Version, free_port, wait_for_some};

use crate::{BINRELAY, binrelay, config, tree};

const EXECUTED: &str = "1df72ca2-0072-11f2-88b5-02fc00000001:1-8:batch:1";

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/formats").join(name)
}

/// A hub on a copy of format 1, with `top` before its tables and a source that never answers.
pub fn hub(top: &str) -> Hub {
    let mut hub = Hub::with_config(BINRELAY, &format!("{top}\n{}", config(free_port(), "")));
    hub.kill();
    fs::remove_dir_all(hub.data_dir()).unwrap();
    for from in tree(&path("1")) {
        let to = hub.data_dir().join(from.strip_prefix(path("1")).unwrap());
        if from.is_dir() { fs::create_dir(to) } else { fs::copy(from, to).map(drop) }.unwrap();
    }
    hub.restart();
    hub
}

#[test]
fn a_directory_in_format_1_is_served_to_a_replica() {
    let (hub, replica) = (hub(""), Mysql::start(Version::V8_4));
    assert_eq!(hub.value("SELECT @@server_uuid"), "59c7704e-0805-47fb-bd9d-2ed34f7b2649");
    replica.replicate_from(hub.port(), "repl", "secret", "");
    replica.wait_for(EXECUTED);

    assert_eq!(hub.gtid_executed(), EXECUTED);
    assert_eq!(&replica.row("SELECT price, name FROM shop.kinds")["name"], "changed");
    assert_eq!(replica.value("SELECT GROUP_CONCAT(id ORDER BY id) FROM shop.notes"), "1,2,3");
    assert_eq!(replica.value("SELECT doc->'$.list[0]' FROM shop.notes WHERE id = 1"), "2");
    assert!(!hub.log().contains("rebuilding"), "its indexes are still read");
    assert_eq!(binrelay(&["inspect", "--check"], &hub.data_dir()).0, 0);
}

#[test]
fn a_directory_from_a_newer_version_is_refused_untouched() {
    for record in ["hub.json", "main/channel.json"] {
        let mut hub = hub("");
        hub.stop();
        let (dir, record) = (hub.data_dir(), hub.data_dir().join(record));
        let text = fs::read_to_string(&record).unwrap();
        fs::write(&record, text.replace("\"format\": 1", "\"format\": 2")).unwrap();
        // This version would cut such an ending off.
        let last = dir.join("main/binlog.000003");
        fs::write(&last, [fs::read(&last).unwrap(), b"new".into()].concat()).unwrap();
        let state = |path: PathBuf| {
            (path.metadata().unwrap().modified().unwrap(), fs::read(&path).ok(), path)
        };
        let before: Vec<_> = tree(&dir).into_iter().map(state).collect();

        // It may be seen listening before it has read its channels.
        drop(hub.try_restart());
        let status = wait_for_some("the hub ends", || hub.exit_status());

        assert_eq!(status.code(), Some(2));
        assert!(hub.log().contains("has format 2, from a newer binrelay"));
        assert!(tree(&dir).into_iter().map(state).eq(before));
    }
}
