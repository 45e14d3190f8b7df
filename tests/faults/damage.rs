//! Each kind of trouble with the disk, and the way out of it that docs/guarantees.md gives.

use std::fs;
use std::path::Path;

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::{
    BINRELAY, assert_replicated, binrelay, config, create_table, fixture, read_remotely, tree,
    wait_for_state,
};

fn flip_bit(path: &Path, offset: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[offset] ^= 4;
    fs::write(path, bytes).unwrap();
}

/// Writes past the limit come up short and then fail, as on a full disk, and it needs no privilege.
fn limit_file_size(hub: &Hub, bytes: Option<u64>) {
    let maximum = getrlimit(Resource::Fsize).maximum;
    let limit = Rlimit { current: bytes.or(maximum), maximum };
    prlimit(Pid::from_raw(hub.pid() as i32), Resource::Fsize, limit).unwrap();
}

#[test]
fn ingest_pauses_on_a_full_disk_and_a_damaged_last_segment_is_fetched_again() {
    let [source, replica] = Mysql::start_all([V8_4, V8_4]);
    let mut hub = Hub::with_config(BINRELAY, &config(source.port(), ""));
    limit_file_size(&hub, Some(250_000));
    create_table(&source);
    source.exec(&"INSERT INTO d.t (v) VALUES (REPEAT('x', 100000));".repeat(5));

    let status = wait_for_state(&hub, "Waiting for disk space");
    assert!(status["Last_IO_Error"].contains("the disk is full"));
    let that_fit = format!("{}:1-4", source.uuid());
    replica.replicate_from(hub.port(), "repl", "secret", "");
    replica.wait_for(&that_fit);
    assert_eq!(hub.gtid_executed(), that_fit);

    limit_file_size(&hub, None);
    assert_replicated(&source, &replica);
    assert_eq!(&wait_for_state(&hub, "Waiting for source")["Last_IO_Error"], "");
    let [segment] = &hub.segments("main")[..] else { panic!("retrying has started segments") };

    hub.kill();
    let size = segment.metadata().unwrap().len();
    flip_bit(segment, 150_000);
    source.exec("INSERT INTO d.t (v) VALUES ('later')");
    hub.restart();
    assert_replicated(&source, &replica);
    assert_eq!(
        read_remotely(&hub),
        ((1..=8).map(|n| format!("{}:{n}", source.uuid())).collect(), None)
    );
    let aside_name = format!("{}.damaged-", hub.segment_name("main", 0));
    let is_aside = |path: &_| Path::to_string_lossy(path).contains(&aside_name);
    let aside = tree(&hub.data_dir()).into_iter().find(|path| is_aside(path)).unwrap();
    assert!(aside.metadata().unwrap().len() > size - 150_000);
    assert!(hub.log().contains(&format!("it was moved to {}", aside.display())));
}

#[test]
fn a_flipped_bit_in_an_old_segment_is_never_served() {
    let mut hub = fixture::hub("");
    let (all, _) = read_remotely(&hub);
    let events = hub.query("SHOW BINLOG EVENTS IN 'binlog.000002'");
    let update = events.iter().find(|event| &event["Event_type"] == "Update_rows").unwrap();
    let (offset, segment) = (update.number("Pos"), hub.segments("main").remove(1));

    // Under the running hub, which has already read the place once.
    let file = fs::File::options().write(true).open(&segment).unwrap();
    let byte = fs::read(&segment).unwrap()[offset as usize + 50];
    std::os::unix::fs::FileExt::write_all_at(&file, &[byte ^ 4], offset + 50).unwrap();

    let place = format!("binlog.000002 is damaged at offset {offset}");
    for _ in ["as it runs", "after a restart"] {
        let (read, error) = read_remotely(&hub);
        assert_eq!(read, all[..4]);
        assert!(error.as_ref().unwrap().contains(&place), "{error:?}");
        hub.restart();
    }
    let (status, printed) = binrelay(&["inspect", "--check"], &hub.data_dir());
    assert!(status == 1 && printed.contains(&place), "{printed}");

    hub.stop();
    fs::copy(fixture::path("1/main/binlog.000002"), segment).unwrap();
    hub.restart();
    assert_eq!(read_remotely(&hub), (all, None));
}

#[test]
fn a_missing_segment_is_named_and_never_skipped() {
    let mut hub = fixture::hub("");
    let (all, _) = read_remotely(&hub);
    hub.stop();
    fs::remove_file(&hub.segments("main")[1]).unwrap();
    hub.restart();

    hub.wait_for_log("binlog.000002 is missing");
    let lost = format!("binlog.000002 is missing or unreadable, and with it {}-5", all[3]);
    let (read, error) = read_remotely(&hub);
    assert_eq!(read, all[..3]);
    assert!(error.as_ref().unwrap().contains(&lost), "{error:?}");
    let (status, printed) = binrelay(&["inspect"], &hub.data_dir());
    assert!(status == 1 && printed.contains(&lost), "{printed}");

    hub.exec("PURGE BINARY LOGS TO 'binlog.000003'");
    assert_eq!(read_remotely(&hub), (all[5..].into(), None));
}

#[test]
fn a_missing_or_damaged_index_is_rebuilt() {
    let mut hub = fixture::hub("");
    let all = read_remotely(&hub);
    hub.stop();
    let indexes = ["main/binlog.000001.idx", "main/binlog.000002.idx"];
    fs::remove_file(hub.data_dir().join(indexes[0])).unwrap();
    flip_bit(&hub.data_dir().join(indexes[1]), 14);
    let (status, printed) = binrelay(&["inspect", "--check"], &hub.data_dir());
    assert!(status == 0 && printed.matches("will rebuild it").count() == 2, "{printed}");
    hub.restart();

    assert_eq!((all.0.len(), read_remotely(&hub)), (9, all));
    for index in indexes {
        let rebuilt = fs::read(hub.data_dir().join(index)).unwrap();
        assert_eq!(rebuilt, fs::read(fixture::path("1").join(index)).unwrap());
    }
}
