//! Ways in which rows could reach those who must not see them.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, PASSWORD, run, wait_for_some, wait_until};

use crate::support::*;

const BINRELAY: &str = env!("CARGO_BIN_EXE_binrelay");

fn http(hub: &Hub, path: &str) -> String {
    let mut socket = TcpStream::connect(("127.0.0.1", hub.http_port())).unwrap();
    write!(socket, "GET {path} HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n").unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn only_an_admin_sees_the_values_in_an_error() {
    const SECRET: &str = "4111111111111111";
    let [source, target] = Mysql::start_all([V8_4, V8_4]);
    let config = filtering(&source.repl_url(), "exclude_tables = ['shop.cards']")
        + &user("watcher", "role = 'monitor'")
        + &user("partial", "role = 'admin'\nexclude_tables = ['shop.cards']")
        + &format!(
            "[[pipeline]]\nname = 'p'\n[pipeline.output]\ntype = 'mysql'\nurl = '{}'\n",
            target.admin_url()
        );
    let hub = hub(&config).http().start();
    source.exec(
        "CREATE DATABASE shop; CREATE TABLE shop.cards (pan BIGINT PRIMARY KEY, note CHAR(20))",
    );
    wait_until("the target has the table", || target.try_query("SELECT * FROM shop.cards").is_ok());

    // What the target does alone, what the source then does, and the words that everybody sees.
    let failures = [
        (
            "INSERT INTO cards VALUES (SECRET, 'a')",
            "INSERT INTO cards VALUES (SECRET, 'b')",
            "the insert of <hidden> in shop.cards",
        ),
        ("DELETE FROM cards", "UPDATE cards SET note = 'c'", "the target lacks that row"),
        (
            "INSERT INTO cards VALUES (1, 'SECRET'), (2, 'SECRET')",
            "ALTER TABLE cards ADD UNIQUE (note)",
            "Duplicate entry <hidden> (error 1062)",
        ),
        (
            "ALTER TABLE cards ADD c BIGINT",
            "ALTER TABLE cards ADD c BIGINT DEFAULT SECRET",
            "Duplicate column name 'c'",
        ),
        (
            "CREATE TRIGGER t BEFORE DELETE ON cards FOR EACH ROW SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'keepSECRET'",
            "SET binlog_format = STATEMENT; DELETE FROM cards",
            "<hidden> (error 1644)",
        ),
    ];
    for (at_target, at_source, words) in failures {
        target
            .exec(&format!("USE shop; SET sql_log_bin = 0; {at_target}").replace("SECRET", SECRET));
        source.exec(&format!("USE shop; {at_source}").replace("SECRET", SECRET));
        let status = wait_for_some("the pipeline stops", || {
            Some(hub.row("SHOW PIPELINES")).filter(|status| &status["State"] == "error")
        });
        let whole = &status["Last_Error"];
        assert!(whole.contains(SECRET) && whole.is_ascii(), "{whole}");
        let as_user = |name| {
            hub.session_as(name, PASSWORD).query("SHOW PIPELINES")[0]["Last_Error"].to_owned()
        };
        let seen = ["watcher", "filtered", "partial"].map(as_user);
        for text in seen.into_iter().chain([hub.log(), http(&hub, "/api/status")]) {
            assert!(text.contains(words) && !text.contains(SECRET), "{text}");
        }
        assert!(!http(&hub, "/metrics").contains(SECRET));
        hub.exec(&format!("SKIP PIPELINE p GTID '{}'; START PIPELINE p", source.gtid_executed()));
    }
}

/// `Shop.Cards` is the table at a source that ignores case, and no table at another.
fn patterns_fold_case_as_the_source_does(ignores_case: bool) {
    let builder =
        Mysql::builder(V8_4).options(ignores_case.then_some("--lower-case-table-names=1"));
    let source = builder.start();
    source.exec(
        "CREATE DATABASE shop; CREATE TABLE shop.cards (pan TEXT); CREATE TABLE shop.orders (v TEXT);
         INSERT INTO shop.cards VALUES ('hunter2'); INSERT INTO shop.orders VALUES ('plain');
         GRANT REFERENCES ON *.* TO repl",
    );
    let rules = "exclude_tables = ['Shop.Cards', 'shop.later']";
    let hub = hub(&filtering(&source.repl_url(), rules)).http().start();
    hub.wait_for(&source.gtid_executed());
    let tail = |user: &str, tables: &str| {
        let arguments = ["--from", "earliest", "--until-idle", "--tables", tables];
        run(Command::new(BINRELAY).args(["tail", &url(user, hub.port())]).args(arguments))
    };
    for stream in [tail("filtered", "shop.*"), decoded_stream(&hub, "filtered")] {
        assert!(stream.contains("plain"));
        assert_eq!(stream.contains("hunter2"), !ignores_case);
    }
    assert_eq!(tail("repl", "SHOP.Orders").contains("plain"), ignores_case);

    let unmatched = |pattern| format!("the pattern '{pattern}' matches no table");
    hub.wait_for_log(&format!("user filtered: {}", unmatched("shop.later")));
    wait_until("the status has it", || {
        http(&hub, "/api/status").contains(&unmatched("shop.later"))
    });
    let checked = run(Command::new(BINRELAY).args(["check", "--config"]).arg(hub.config_path()));
    for report in [hub.log(), http(&hub, "/api/status"), checked] {
        assert!(report.contains(&unmatched("shop.later")), "{report}");
        assert_eq!(report.contains(&unmatched("Shop.Cards")), !ignores_case, "{report}");
    }
    source.exec("CREATE TABLE shop.later (id INT)");
    wait_until("the warning has gone", || !http(&hub, "/api/status").contains("shop.later"));
}

#[test]
fn patterns_ignore_case_where_the_source_does() {
    patterns_fold_case_as_the_source_does(true);
}

#[test]
fn a_pattern_in_the_wrong_case_is_reported_where_case_counts() {
    patterns_fold_case_as_the_source_does(false);
}
