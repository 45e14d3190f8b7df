//! Pipelines into real MySQL servers.

mod chains;
mod computed;
mod conflicts;
mod control;
mod crashes;
mod plain;
mod recover;
mod shapes;
mod targets;
mod two_way;
mod two_way_limits;
mod workloads;

use binrelay_sandbox::{Hub, Managed, Mysql, Row, wait_for_some};

const BINRELAY: &str = env!("CARGO_BIN_EXE_binrelay");
const ADMIN_USER: &str = "[[user]]\nname = 'repl'\npassword = 'secret'\nrole = 'admin'\n";

/// A hub with the channel `main`. `keys` go in the channel's table, and may add tables of their own.
fn config(source: &Mysql, keys: &str) -> String {
    format!("{ADMIN_USER}[[channel]]\nname = 'main'\nsource = '{}'\n{keys}\n", source.repl_url())
}

/// The pipeline `p`, with more `keys` for itself and for its output.
fn pipeline(target_url: &str, keys: &str, output_keys: &str) -> String {
    format!(
        "[[pipeline]]\nname = 'p'\n{keys}\n\
         [pipeline.output]\ntype = 'mysql'\nurl = '{target_url}'\n{output_keys}\n"
    )
}

fn hub_between(source: &Mysql, target: &Mysql, keys: &str, output_keys: &str) -> Hub {
    Hub::with_config(BINRELAY, &config(source, &pipeline(&target.admin_url(), keys, output_keys)))
}

/// Its account at the target may not send rows events.
fn managed_hub(source: &Mysql, target: &Mysql, vendor: Managed, output_keys: &str) -> Hub {
    let pipeline = pipeline(&target.managed_url(vendor), "", output_keys);
    Hub::with_config(BINRELAY, &config(source, &pipeline))
}

/// The row of the hub's only pipeline, once `condition` holds of it.
#[track_caller]
fn status_when(hub: &Hub, what: &str, condition: impl Fn(&Row) -> bool) -> Row {
    let mut session = hub.session();
    wait_for_some(what, || session.query("SHOW PIPELINES").pop().filter(&condition))
}

/// Waits until the pipeline has dealt with all that `source` has, and fails at once if it halts.
#[track_caller]
fn catch_up(hub: &Hub, source: &Mysql) -> Row {
    catch_up_with(hub, source, &source.gtid_executed())
}

/// `server` only compares the sets.
#[track_caller]
fn catch_up_with(hub: &Hub, server: &Mysql, goal: &str) -> Row {
    let session = std::cell::RefCell::new(server.session());
    status_when(hub, "the pipeline has caught up", |status| {
        assert_ne!(&status["State"], "error", "{}", &status["Last_Error"]);
        let query = format!("SELECT GTID_SUBSET('{goal}', '{}')", &status["Applied_Gtid_Set"]);
        session.borrow_mut().value(&query) == "1"
    })
}

/// Waits until the pipeline has halted, checks that it says all of `words`, and returns what it says.
#[track_caller]
fn halt(hub: &Hub, words: &[&str]) -> String {
    let status = status_when(hub, "the pipeline has halted", |status| &status["State"] == "error");
    assert_says(&status["Last_Error"], words);
    status["Last_Error"].to_owned()
}

/// Waits until the pipeline is retrying for a reason that has `words` in it.
#[track_caller]
fn retrying(hub: &Hub, words: &str) {
    status_when(hub, &format!("the pipeline says {words:?}"), |status| {
        assert_eq!(&status["State"], "running", "{}", &status["Last_Error"]);
        status["Last_Error"].contains(words)
    });
}

/// Does as the message of a halt says, to leave its transaction out.
#[track_caller]
fn skip(hub: &Hub, message: &str) {
    hub.exec(&message[message.find("SKIP PIPELINE").expect("it offers a skip")..]);
    hub.exec("START PIPELINE p");
}

#[track_caller]
fn assert_says(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in: {text}");
    }
}

/// Each row as its values with spaces between.
fn rows(server: &Mysql, query: &str) -> Vec<String> {
    let line = |row: &Row| {
        let value = |at| String::from_utf8_lossy(row.bytes(at).unwrap_or(b"NULL")).into_owned();
        (0..row.columns().len()).map(value).collect::<Vec<_>>().join(" ")
    };
    server.query(query).iter().map(line).collect()
}

/// Runs `sql` as a DBA does who mends one server and no other.
fn unlogged(server: &Mysql, sql: &str) {
    server.exec(&format!("SET sql_log_bin = 0; {sql}"));
}

/// The exit status and the output of `binrelay check` on the hub's configuration.
fn check(hub: &Hub) -> (Option<i32>, String) {
    let mut command = std::process::Command::new(BINRELAY);
    let output = command.arg("check").arg("--config").arg(hub.config_path()).output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}
