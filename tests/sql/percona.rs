//! Percona Toolkit, with a hub between the source and its replica. It speaks 8.0's spelling.

use std::process::{Command, Stdio};

use binrelay_sandbox::Version::V8_0;
use binrelay_sandbox::{Hub, Mysql, PASSWORD, Process, tool, wait_until};

use crate::{BINRELAY, assert_contains, config};

struct Chain {
    source: Mysql,
    hub: Hub,
    replica: Mysql,
}

impl Chain {
    /// With 100 rows in `shop.orders`.
    fn start() -> Self {
        let reporting = Mysql::builder(V8_0).option("--report-host=127.0.0.1");
        let [source, replica] = Mysql::start_all([Mysql::builder(V8_0), reporting]);
        source.exec("CREATE DATABASE shop; CREATE TABLE shop.orders (id SERIAL, total INT)");
        source.exec(&format!("INSERT INTO shop.orders (total) VALUES (1){}", ", (1)".repeat(99)));
        // The tools log in everywhere as at the source. On the hub, that needs only the least role.
        let file =
            config(&[("east", &source.repl_url())]).replace("role = 'admin'", "role = 'monitor'");
        let hub = Hub::with_config(BINRELAY, &file);
        replica.replicate_from(hub.port(), "repl", PASSWORD, "");
        replica.wait_for(&source.gtid_executed());
        Self { source, hub, replica }
    }

    /// A tool, pointed at the source. `more` is added to its DSN.
    fn tool(&self, program: &str, more: &str) -> Command {
        let mut command = Command::new(tool::debian("percona-toolkit", program));
        // pt-slave-find has no version check to turn off.
        if program != "pt-slave-find" {
            command.arg("--no-version-check");
        }
        command.arg(format!("h=127.0.0.1,P={},u=admin,p={PASSWORD}{more}", self.source.port()));
        command.stdin(Stdio::null());
        command
    }
}

/// The exit status, and all that it prints.
fn finish(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), printed)
}

#[test]
fn percona_toolkit_reaches_the_replica_below_a_hub() {
    let chain = Chain::start();
    slave_find_draws_the_chain(&chain);
    online_schema_change_waits_for_the_replica(&chain);
    table_checksum_finds_a_difference(&chain);
}

fn slave_find_draws_the_chain(chain: &Chain) {
    let (status, tree) = finish(chain.tool("pt-slave-find", "").arg("--recursion-method=hosts"));
    assert_eq!(status, 0, "{tree}");
    assert_contains(&tree, &format!("\n+- 127.0.0.1:{}\n", chain.hub.port()));
    assert_contains(&tree, &format!("\n   +- 127.0.0.1:{}\n", chain.replica.port()));
    assert_contains(&tree, "0 seconds behind, running, no errors");
    assert!(!tree.contains("Error") && !tree.contains("failed"), "{tree}");
}

fn online_schema_change_waits_for_the_replica(chain: &Chain) {
    let Chain { source, hub, replica } = chain;
    let mut command = chain.tool("pt-online-schema-change", ",D=shop,t=orders");
    command.args(["--alter=ADD note TEXT", "--execute", "--recursion-method=hosts"]);
    command.arg(format!("--skip-check-slave-lag=h=127.0.0.1,P={}", hub.port()));
    command.arg("--progress=time,1");
    replica.exec("STOP REPLICA SQL_THREAD");
    let mut tool = Process::spawn("pt-online-schema-change", command);

    wait_until("it waits for the replica", || {
        assert_eq!(tool.exit_status(), None, "{}", tool.log());
        tool.log().contains("Waiting")
    });
    assert_contains(&tool.log(), &format!("127.0.0.1:{}\nWill check slave lag", replica.port()));
    replica.exec("START REPLICA SQL_THREAD");
    assert!(tool.wait().success(), "{}", tool.log());
    assert_contains(&tool.log(), "Successfully altered `shop`.`orders`");
    replica.wait_for(&source.gtid_executed());
    assert_eq!(replica.value("SELECT COUNT(*) FROM shop.orders WHERE note IS NULL"), "100");
}

fn table_checksum_finds_a_difference(chain: &Chain) {
    let Chain { source, replica, .. } = chain;
    source.exec(&format!(
        "CREATE DATABASE percona; CREATE TABLE percona.dsns (id SERIAL, dsn TEXT); \
         INSERT INTO percona.dsns (dsn) VALUES ('h=127.0.0.1,P={}')",
        replica.port()
    ));
    let checksum = || {
        finish(chain.tool("pt-table-checksum", "").args([
            "--databases=shop",
            "--no-check-binlog-format",
            &format!("--recursion-method=dsn=h=127.0.0.1,P={},D=percona,t=dsns", source.port()),
        ]))
    };
    let (status, report) = checksum();
    assert_eq!(status, 0, "{report}");

    replica.exec("SET sql_log_bin = 0; UPDATE shop.orders SET total = 2 WHERE id = 7");
    const TABLE_DIFFERS: i32 = 16;
    let (status, report) = checksum();
    assert_eq!(status, TABLE_DIFFERS, "{report}");
}
