//! Pipelines that copy the tables first.

mod accounts;
mod computed;
mod interrupted;
mod into_redis;
mod members;
mod precreated;
mod purpose;
mod random;
mod refresh;
mod refusals;
mod routes;
mod snapshots;
mod workloads;

use binrelay_protocol::gtid::GtidSet;
use binrelay_sandbox::{Hub, Mysql, Row, wait_for_some};

const BINRELAY: &str = env!("CARGO_BIN_EXE_binrelay");
/// Slow enough that a test always gets to act in the middle.
const CRAWL: &str = "[pipeline.copy]\nrows_per_second = 100";

/// A hub whose pipeline `p` copies from `copy_from`, with more `keys` and this `output`.
fn config_from(source: &Mysql, copy_from: &str, keys: &str, output: &str) -> String {
    format!(
        "[[user]]\nname = 'repl'\npassword = 'secret'\nrole = 'admin'\n\
         [[channel]]\nname = 'main'\nsource = '{}'\n\
         [[pipeline]]\nname = 'p'\ncopy_from = '{copy_from}'\n{keys}\n[pipeline.output]\n{output}\n",
        source.repl_url(),
    )
}

fn config(source: &Mysql, target: &Mysql, keys: &str) -> String {
    config_from(source, &source.admin_url(), keys, &mysql_output(&target.admin_url()))
}

fn mysql_output(url: &str) -> String {
    format!("type = 'mysql'\nurl = '{url}'")
}

/// The pipeline's row, once `condition` holds of it. A halt fails the test at once.
#[track_caller]
fn status_when(hub: &Hub, what: &str, condition: impl Fn(&Row) -> bool) -> Row {
    let mut session = hub.session();
    wait_for_some(what, || {
        let status = session.query("SHOW PIPELINES").pop()?;
        let holds = condition(&status);
        assert!(holds || &status["State"] != "error", "{}", &status["Last_Error"]);
        holds.then_some(status)
    })
}

#[track_caller]
fn copied(hub: &Hub, rows: u64) -> Row {
    status_when(hub, &format!("{rows} rows are copied"), |status| {
        status.get("Rows_Copied").is_some() && status.number("Rows_Copied") >= rows
    })
}

#[track_caller]
fn catch_up(hub: &Hub, source: &Mysql) -> Row {
    let goal: GtidSet = source.gtid_executed().parse().unwrap();
    status_when(hub, "the pipeline has caught up", |status| {
        &status["State"] == "running"
            && goal.is_subset(&status["Applied_Gtid_Set"].parse().unwrap())
    })
}

#[track_caller]
fn halt(hub: &Hub, words: &str) {
    let status = status_when(hub, "the pipeline has halted", |status| &status["State"] == "error");
    assert!(status["Last_Error"].contains(words), "{}", &status["Last_Error"]);
}

/// A query for the numbers from 1 to `count`, which is at most 100,000, as `n`.
fn numbers(count: u32) -> String {
    let digits =
        (0..10).map(|digit| format!("SELECT {digit} d")).collect::<Vec<_>>().join(" UNION ");
    let tables = ["a", "b", "c", "d", "e"].map(|name| format!("({digits}) {name}")).join(", ");
    let n = "1 + a.d + 10 * b.d + 100 * c.d + 1000 * d.d + 10000 * e.d";
    format!("(SELECT {n} n FROM {tables} WHERE {n} <= {count}) numbers")
}

/// Leaves the source with no log of what it has, so that the hub must ask it for definitions.
fn purge(source: &Mysql) {
    source.exec("SET sql_log_bin = 0; GRANT REFERENCES ON *.* TO repl");
    binrelay_sandbox::wait_until("the source has purged its logs", || {
        source.exec("FLUSH BINARY LOGS");
        let newest = source.query("SHOW BINARY LOGS").pop().unwrap();
        source.exec(&format!("PURGE BINARY LOGS TO '{}'", &newest["Log_name"]));
        source.value("SELECT @@gtid_purged") == source.value("SELECT @@global.gtid_executed")
    });
}

fn restart_with(hub: &mut Hub, config: &str) {
    hub.stop();
    hub.set_config(config);
    hub.restart();
}
