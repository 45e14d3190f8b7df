//! Starting from archives that an earlier version wrote, or that are of a source without GTIDs.

use binrelay_sandbox::Version::V5_7;
use binrelay_sandbox::{Mysql, run, wait_for_some, wait_until};
use serde_json::json;

use crate::*;

/// A hub that has started from an archive in `testdata`, and serves all of it.
fn restored_from(name: &str) -> (Hub, Archive) {
    let archive = Archive::in_folder();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata").join(name);
    run(Command::new("cp").arg("-r").arg(stored).arg(archive.path("archive")));
    let executed = archive.checked()["gtid_executed"].as_str().unwrap().to_owned();
    let hub = archive.restored();
    assert_serves_all(&hub, &executed);
    (hub, archive)
}

#[test]
fn an_archive_in_the_first_format_is_still_served() {
    let (hub, _archive) = restored_from("archive-1");
    assert_eq!(rows(&hub, "d.old"), [json!({"id": 1, "a": 1}), json!({"id": 2, "b": 2})]);
}

#[test]
fn an_archive_that_went_from_the_first_format_to_the_second_is_served() {
    let (hub, _archive) = restored_from("archive-2");
    // Each format has a transaction with a part.
    let text = |id| match id {
        11 => "y".repeat(5 << 20),
        21 => "z".repeat(9 << 20),
        _ => "x".repeat(id),
    };
    let wanted = (1..=30).map(|id| json!({"id": id, "b": text(id)}));
    assert!(rows(&hub, "d.t").into_iter().eq(wanted));
}

#[test]
fn a_source_without_gtids_or_checksums_is_followed_on_from_the_bucket() {
    let options = ["--gtid-mode=OFF", "--binlog-checksum=NONE"];
    let (source, archive) = (Mysql::builder(V5_7).options(options).start(), Archive::in_folder());
    let wait_for_count = |hub: &Hub, count| {
        wait_for_some(&format!("{count} transactions are archived"), || {
            let status = hub.row("SHOW REPLICA LAG");
            assert_ne!(&status["State"], "halted", "{:?}", hub.row("SHOW REPLICA STATUS"));
            Some(set(&status["Archived_Gtid_Set"])).filter(|archived| archived.count() == count)
        })
    };
    create_table(&source);
    insert(&source, 40);
    let first = wait_for_count(&archive.hub(&source.repl_url(), BRIEF), 42);

    insert(&source, 8);
    let hub = archive.hub(&source.repl_url(), BRIEF);
    assert!(first.is_subset(&wait_for_count(&hub, 50)), "it has numbered them anew");
    wait_until("only the open segment is on disk", || hub.segments("main").len() == 1);
    let plain = common::hub_with(&source.repl_url(), "");
    plain.wait_for(&hub.row("SHOW REPLICA LAG")["Archived_Gtid_Set"]);
    assert!(
        copy_files(hub.port()) == copy_files(plain.port()),
        "the archive changes what is served"
    );
}
