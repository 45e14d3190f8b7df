//! Recovering to a point in time, by the steps in the how-to.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Mysql, run, scratch_dir, wait_until};

use crate::{create_table, hub_with, insert, wait_for_error};

#[test]
fn backup_is_rolled_forward_to_just_before_a_mistake() {
    let [source, restored] = Mysql::start_all([V8_4, V8_4]);
    create_table(&source);
    let hub = hub_with(&source.repl_url(), "segment_size = '4KiB'");
    insert(&source, 5, 1000);
    let scripts = scratch_dir();
    let restore = |script: String| {
        std::fs::write(scripts.path().join("script.sql"), script).unwrap();
        restored.run_script(&scripts.path().join("script.sql"));
    };
    restore(run(source.client("mysqldump").args([
        "--single-transaction",
        "--set-gtid-purged=ON",
        "--databases",
        "d",
    ])));
    insert(&source, 10, 1000);
    let (good, time) = (source.dump(), source.value("SELECT UTC_TIMESTAMP(6)"));
    source.exec("DELETE FROM d.t");
    hub.wait_for(&source.gtid_executed());

    let wanted = hub.value(&format!("SELECT GTID_SET_AT('{time}')"));
    assert_eq!(wanted, format!("{}:1-17", source.uuid()));
    let (include, exclude) = (
        format!("--include-gtids={wanted}"),
        format!("--exclude-gtids={}", restored.gtid_executed()),
    );
    restore(run(V8_4.command("mysqlbinlog").args([include, exclude]).args(hub.segments("main"))));

    assert_eq!(restored.gtid_executed(), wanted);
    assert_eq!(restored.dump().differences(&good), "");
}

#[test]
fn reset_stops_a_pipeline_whose_checkpoint_is_from_the_old_history() {
    let [source, target] = Mysql::start_all([V8_4, V8_4]);
    create_table(&source);
    let pipeline = format!(
        "[[pipeline]]\nname = 'p'\n[pipeline.output]\ntype = 'mysql'\nurl = '{}'",
        target.admin_url()
    );
    let mut hub = hub_with(&source.repl_url(), &pipeline);
    wait_until("it has caught up", || {
        hub.row("SHOW PIPELINES")["Applied_Gtid_Set"] == source.gtid_executed()
    });

    source.exec("RESET BINARY LOGS AND GTIDS");
    wait_for_error(&hub, "another history");
    hub.exec("RESET REPLICA ALL FOR CHANNEL 'main'");

    assert!(hub.row("SHOW PIPELINES")["Last_Error"].contains("from its old log"));
    hub.restart();
    assert_eq!(&hub.row("SHOW PIPELINES")["State"], "stopped");
}
