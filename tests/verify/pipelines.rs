//! Verifying behind pipelines, whose targets have GTIDs of their own.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, wait_until};

use crate::live::{churn, churn_workloads};
use crate::{BINRELAY, unlogged, verify};

fn channel(name: &str, source: &Mysql) -> String {
    format!("[[channel]]\nname = '{name}'\nsource = '{}'\n", source.repl_url())
}

fn pipeline(name: &str, channel: &str, filter: &str, target: &Mysql) -> String {
    format!(
        "[[pipeline]]\nname = '{name}'\nchannel = '{channel}'\n{filter}\n\
         [pipeline.output]\ntype = 'mysql'\nurl = '{}'\n",
        target.admin_url()
    )
}

fn own_gtids(server: &Mysql) -> String {
    let (executed, uuid) = (server.gtid_executed(), server.uuid());
    executed.split(',').find(|part| part.starts_with(&uuid)).unwrap().to_owned()
}

#[track_caller]
fn wait_until_applied(target: &Mysql, pipeline: &str, gtids: &str) {
    let sql = format!(
        "SELECT 1 FROM binrelay.checkpoint WHERE pipeline = '{pipeline}' AND GTID_SUBSET('{gtids}', applied_gtid_set)"
    );
    wait_until("the pipeline has caught up", || {
        target.try_query(&sql).is_ok_and(|rows| !rows.is_empty())
    });
}

#[test]
fn sites_joined_by_pipelines_are_verified_under_load_and_a_logged_repair_does_not_come_back() {
    let server = Mysql::builder(V8_4);
    let [east, west, archive] = Mysql::start_all([server.clone(), server.clone(), server]);
    let config = [
        "[[user]]\nname = 'repl'\npassword = 'secret'\nrole = 'admin'\n".into(),
        channel("east", &east),
        channel("west", &west),
        pipeline("out", "east", "skip_loop_tags = true\nexclude_tables = ['local.*']", &west),
        pipeline("back", "west", "skip_loop_tags = true", &east),
        pipeline("onward", "west", "", &archive),
    ];
    let hub = Hub::with_config(BINRELAY, &config.concat());
    for workload in ["row_identity", "numbers_times", "strings_spatial", "derived_columns"] {
        east.run_workload(workload);
    }
    east.exec(
        "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY); INSERT INTO d.t VALUES (1), (2)",
    );
    let loads = [churn(&east), churn_workloads(&east)];
    wait_until_applied(&west, "out", &own_gtids(&east));
    wait_until_applied(&east, "back", "");

    let patient = "--lock-time 60s --wait 120s";
    verify(&east, &west, &format!("--tables *.* {patient} --json"))
        .exits(0)
        .says("through pipeline out");
    for load in loads {
        load.stop();
    }

    hub.exec("STOP PIPELINE out");
    east.exec("INSERT INTO d.t VALUES (3)");
    verify(&east, &west, "--tables d.t --wait 100ms --repair").exits(1).says("unsettled  id = 3");
    hub.exec("START PIPELINE out");
    wait_until("the archive has the row", || {
        archive.try_query("SELECT * FROM d.t").is_ok_and(|rows| rows.len() == 3)
    });

    // Sent back, the insert would meet the row that east has, and stop the pipeline.
    for server in [&west, &archive] {
        unlogged(server, "DELETE FROM d.t WHERE id = 1");
    }
    let repaired =
        verify(&east, &west, &format!("--tables d.t {patient} --repair --binlog --json"))
            .exits(0)
            .json();
    let gtids = repaired["repair_gtids"].as_str().unwrap();
    wait_until_applied(&east, "back", gtids);
    wait_until_applied(&archive, "onward", gtids);
    assert_eq!(archive.column("SELECT id FROM d.t"), ["1", "2", "3"]);

    // West's last transaction is now an idle checkpoint, which the archive will never report.
    east.exec("CREATE DATABASE local");
    wait_until_applied(&west, "out", &own_gtids(&east));
    unlogged(&archive, "DELETE FROM d.t WHERE id = 2");
    verify(&west, &archive, &format!("--tables d.t {patient} --pipeline onward --repair"))
        .exits(0)
        .says("1 repaired");
}

#[test]
fn a_pipeline_that_was_replaced_is_not_waited_for_and_a_stopped_one_is_not_overtaken() {
    let [source, target] = Mysql::start_all([V8_4, V8_4]);
    let base = "[[user]]\nname = 'repl'\npassword = 'secret'\nrole = 'admin'\n".to_owned()
        + &channel("main", &source)
        + &pipeline("other", "main", "include_tables = ['b.*']", &target);
    let old = pipeline("old", "main", "include_tables = ['a.*']", &target);
    let mut hub = Hub::with_config(BINRELAY, &(base.clone() + &old));
    for name in ["a", "b"] {
        source.exec(&format!("CREATE DATABASE {name}; CREATE TABLE {name}.t (id INT PRIMARY KEY)"));
    }
    wait_until_applied(&target, "old", &source.gtid_executed());
    let keys = format!("include_tables = ['a.*']\nstart = '{}'", source.gtid_executed());
    hub.reload_and_wait(&(base + &pipeline("new", "main", &keys, &target)));
    source.exec("INSERT INTO a.t VALUES (1), (2)");
    for name in ["new", "other"] {
        wait_until_applied(&target, name, &source.gtid_executed());
    }

    // Any wait that ran its course would outlast the test.
    unlogged(&target, "DELETE FROM a.t WHERE id = 1");
    verify(&source, &target, "--tables a.* --wait 1h")
        .exits(1)
        .says("missing    id = 1")
        .says("pipeline old is not connected");
    hub.exec("STOP PIPELINE other");
    source.exec("INSERT INTO b.t VALUES (1)");
    verify(&source, &target, "--tables a.* --wait 1h --repair").exits(0).says("1 repaired");
    verify(&source, &target, "--tables b.* --wait 1h --repair").exits(1).says("unsettled  id = 1");
    assert_eq!(target.value("SELECT COUNT(*) FROM b.t"), "0");
}
