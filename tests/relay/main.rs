//! One hub between real MySQL servers and their clients.

mod workloads;

use binrelay_sandbox::{Hub, Mysql, Version, run};

const BINRELAY: &str = env!("CARGO_BIN_EXE_binrelay");

/// A hub with one channel, `main`, and the admin `repl`. `keys` go in the channel's table.
fn hub_with(source_url: &str, keys: &str) -> Hub {
    Hub::with_config(BINRELAY, &config(source_url, keys))
}

fn config(source_url: &str, keys: &str) -> String {
    format!(
        "[[channel]]\nname = 'main'\nsource = '{source_url}'\n{keys}\n\
         [[user]]\nname = 'repl'\npassword = 'secret'\nrole = 'admin'\n"
    )
}

fn assert_replicated(source: &Mysql, replica: &Mysql) {
    replica.wait_for(&source.gtid_executed());
    assert_eq!(replica.gtid_executed(), source.gtid_executed());
    replica.assert_same_data(source);
}

/// Has `mysqlbinlog` read each segment off the disk, and returns the GTIDs that it saw, in order.
fn verify_segments(hub: &Hub, version: Version) -> Vec<String> {
    let mut mysqlbinlog = version.command("mysqlbinlog");
    mysqlbinlog.args(["--verify-binlog-checksum", "--base64-output=decode-rows"]);
    gtids_in(&run(mysqlbinlog.args(hub.segments("main"))))
}

/// The GTIDs in what `mysqlbinlog` printed.
fn gtids_in(listing: &str) -> Vec<String> {
    let quoted = listing
        .lines()
        .filter_map(|line| line.strip_prefix("SET @@SESSION.GTID_NEXT= '")?.split('\'').next());
    quoted.filter(|gtid| *gtid != "AUTOMATIC").map(String::from).collect()
}

/// How many transactions a GTID set holds.
fn count(gtids: &str) -> usize {
    gtids.parse::<binrelay_protocol::gtid::GtidSet>().unwrap().count() as usize
}
