//! Every workload reaches stock replicas of every version unchanged.

use binrelay_sandbox::{Mysql, Version};

use crate::{assert_replicated, count, hub_with, verify_segments};

fn parallel_replica(version: Version) -> binrelay_sandbox::MysqlBuilder {
    match version {
        Version::V5_7 => Mysql::builder(version)
            .options(["--slave-parallel-workers=4", "--slave-parallel-type=LOGICAL_CLOCK"]),
        _ => Mysql::builder(version).option("--replica-parallel-workers=4"),
    }
}

fn relay_workloads(version: Version) {
    let [source, by_gtid, by_position] = Mysql::start_all([
        Mysql::builder(version),
        parallel_replica(version),
        parallel_replica(version),
    ]);
    let hub = hub_with(&source.repl_url(), "segment_size = '1MiB'");
    by_gtid.replicate_from(hub.port(), "repl", "secret", "");
    by_position.exec(&version.spell(&format!(
        "CHANGE REPLICATION SOURCE TO SOURCE_HOST='127.0.0.1', SOURCE_PORT={}, SOURCE_USER='repl', \
         SOURCE_PASSWORD='secret', SOURCE_LOG_FILE='binlog.000001', SOURCE_LOG_POS=4, SOURCE_AUTO_POSITION=0",
        hub.port()
    )));
    by_position.start_replica();

    source.run_all_workloads();

    assert_replicated(&source, &by_gtid);
    assert_replicated(&source, &by_position);
    assert_eq!(hub.gtid_executed(), source.gtid_executed());
    assert_eq!(verify_segments(&hub, version).len(), count(&source.gtid_executed()));
    assert!(
        hub.segments("main").len() > source.query("SHOW BINARY LOGS").len(),
        "the hub made cuts of its own"
    );
}

#[test]
fn workloads_reach_5_7_replicas() {
    relay_workloads(Version::V5_7);
}

#[test]
fn workloads_reach_8_0_replicas() {
    relay_workloads(Version::V8_0);
}

#[test]
fn workloads_reach_8_4_replicas() {
    relay_workloads(Version::V8_4);
}

#[test]
fn workloads_reach_9_6_replicas() {
    relay_workloads(Version::V9_6);
}
