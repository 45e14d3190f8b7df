//! `Seconds_Behind_Source`.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Mysql, Proxy, wait_for_some, wait_until};

use crate::hub_with;

#[test]
fn lag_is_zero_then_grows_then_is_unknown() {
    let mut source = Mysql::start(V8_4);
    source.exec("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, b LONGBLOB)");
    let link = Proxy::to(source.port());
    let hub = hub_with(&link.url_for(&source.repl_url()), "");
    let status = || hub.row("SHOW REPLICA STATUS");
    let behind =
        || status().get("Seconds_Behind_Source").map(|seconds| seconds.parse::<u64>().unwrap());
    let is_at_the_end = |source: &Mysql| {
        let (status, end) = (status(), source.row("SHOW BINARY LOG STATUS"));
        status["Seconds_Behind_Source"] == *"0"
            && [&status["Source_Log_File"], &status["Relay_Source_Log_File"]] == [&end["File"]; 2]
            && [&status["Read_Source_Log_Pos"], &status["Exec_Source_Log_Pos"]]
                == [&end["Position"]; 2]
            && [&status["Retrieved_Gtid_Set"], &status["Executed_Gtid_Set"]]
                == [&end["Executed_Gtid_Set"]; 2]
    };
    wait_until("the hub is caught up", || is_at_the_end(&source));

    link.set_rate(Some(200_000));
    source.exec("INSERT INTO d.t VALUES (1, REPEAT('x', 15000000))");
    let first = wait_for_some("the lag shows", || behind().filter(|&seconds| seconds > 0));
    wait_until("the lag grows", || behind() > Some(first));
    let slow = status();
    assert!(slow.number("Read_Source_Log_Pos") > slow.number("Exec_Source_Log_Pos"));

    link.set_rate(None);
    wait_until("the hub is caught up again", || is_at_the_end(&source));

    source.kill();
    wait_until("the lag is unknown", || behind().is_none());
    assert_eq!(&status()["Replica_IO_Running"], "Connecting");
}
