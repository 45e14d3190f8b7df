//! A log in format 1 counted its segments from 1, as its source does.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql};

use crate::{binrelay, config, create_table, fixture};

/// How many transactions `mysqlbinlog` gets from the top of `file` on, or else its error.
fn read(hub: &Hub, user: &str, file: &str) -> Result<usize, String> {
    let mut mysqlbinlog = V8_4.client("mysqlbinlog", hub.port(), user, "secret");
    let output = mysqlbinlog.args(["-R", "--to-last-log", file]).output().unwrap();
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).matches("\tlast_committed=").count())
}

#[test]
fn an_old_log_jumps_to_high_numbers_and_its_low_names_need_a_choice() {
    let (mut hub, source) = (fixture::hub(""), Mysql::start(V8_4));
    let choose = "positions = \"source\" or positions = \"hub\"";
    // Its source has not answered yet, and may have any name.
    assert!(read(&hub, "repl", "binlog.000002").unwrap_err().contains(choose));

    source.exec(&format!("SET GLOBAL gtid_purged = '{}'; FLUSH BINARY LOGS", hub.gtid_executed()));
    create_table(&source);
    let user =
        |whose| format!("[[user]]\nname = '{whose}'\npassword = 'secret'\npositions = '{whose}'\n");
    hub.set_config(&(config(source.port(), "") + &user("hub") + &user("source")));
    hub.restart();
    hub.wait_for(&source.gtid_executed());
    hub.restart();

    let jumped = hub.segment_name("main", 3);
    assert!(("binlog.100000".."binlog.500000").contains(&&jumped[..]), "{jumped}");
    assert!(!hub.log().contains("missing"));
    assert_eq!(binrelay(&["inspect", "--check"], &hub.data_dir()).0, 0);
    let shared = source.query("SHOW BINARY LOGS").pop().unwrap()["Log_name"].to_owned();
    assert!(read(&hub, "repl", &shared).unwrap_err().contains(choose));
    assert_eq!(read(&hub, "source", &shared), Ok(2));
    assert_eq!(read(&hub, "hub", "binlog.000001"), Ok(11));
    for user in ["repl", "source"] {
        assert_eq!(read(&hub, user, &jumped), Ok(2));
    }

    // A reader may still hold a position in a purged segment.
    hub.exec(&format!("PURGE BINARY LOGS TO '{jumped}'"));
    hub.restart();
    assert!(read(&hub, "repl", &shared).unwrap_err().contains(choose));
    source.exec("FLUSH BINARY LOGS; FLUSH BINARY LOGS; INSERT INTO d.t (v) VALUES ('later')");
    hub.wait_for(&source.gtid_executed());
    let only_the_sources = source.query("SHOW BINARY LOGS").pop().unwrap()["Log_name"].to_owned();
    assert_eq!(read(&hub, "hub", &only_the_sources), Ok(1));
}
