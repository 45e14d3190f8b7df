//! What stock clients and drivers send, none of which needs a source.

use std::io::Write;
use std::process::{Command, Stdio};

use binrelay_sandbox::{PASSWORD, Version, run, tool};

use crate::{assert_contains, hub_alone, refusal};

/// Types `input` into `client` on a terminal, and returns what the terminal showed.
fn on_a_terminal(client: &Command, input: &str) -> String {
    let words = [client.get_program()].into_iter().chain(client.get_args());
    let line: Vec<_> = words.map(|word| format!("'{}'", word.display())).collect();
    let mut terminal = Command::new(tool::debian("bsdutils", "script"))
        .args(["--quiet", "--return", "--command", &line.join(" "), "/dev/null"])
        .envs([("MYSQL_PWD", PASSWORD), ("MYSQL_HISTFILE", "/dev/null"), ("TERM", "dumb")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut keyboard = terminal.stdin.take().unwrap();
    keyboard.write_all(input.as_bytes()).unwrap();
    let output = terminal.wait_with_output().unwrap();
    let shown = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{shown}");
    shown
}

#[test]
fn the_interactive_client_and_mysqladmin_of_each_version_work() {
    let hub = hub_alone();
    for version in Version::ALL {
        let client = |program| {
            let mut command = version.client(program, hub.port(), "admin", PASSWORD);
            // It has only TLS 1.0 and 1.1.
            command.args((version == Version::V5_7).then_some("--ssl-mode=DISABLED"));
            command
        };
        let typed = "status\nuse other\nSHOW SLAVE STATUS\\G\nSELECT DATABASE(), 6 * 7;\nquit\n";
        let shown = match version {
            // conda-forge's build crashes at its first prompt, whatever the server.
            Version::V5_7 => run(client("mysql").args(["--table", "--execute", typed, "shop"])),
            _ => on_a_terminal(client("mysql").arg("shop"), typed),
        };
        for wanted in [
            "8.4.0-binrelay binrelay",
            "admin@127.0.0.1",
            "Questions: ",
            "Slave_IO_Running: Connecting",
            "Seconds_Behind_Master: NULL",
            "| other      |    42 |",
        ] {
            assert_contains(&shown, wanted);
        }
        assert!(!shown.contains("ERROR"), "{version}: {shown}");

        let shown = run(client("mysqladmin").args([
            "ping",
            "status",
            "version",
            "processlist",
            "variables",
            "extended-status",
        ]));
        for wanted in ["mysqld is alive", "Uptime: ", "| admin |", "gtid_mode", "Threads_running"] {
            assert_contains(&shown, wanted);
        }
    }
}

#[test]
fn pymysql_gets_typed_values_and_errors_for_other_commands() {
    let hub = hub_alone();
    let script = "import pymysql, sys
db = pymysql.connect(host='127.0.0.1', port=int(sys.argv[1]), user='repl', password=sys.argv[2],
                     database='information_schema', sql_mode='ANSI', collation='utf8mb4_bin')
db.begin(); db.ping(); db.select_db('shop'); db.rollback()
cursor = db.cursor()
cursor.execute('SELECT @@log_bin, @@sql_mode, DATABASE(), %s, %s', ('it\\'s\\n\\u00e9', None))
print(ascii(cursor.fetchall()))
for command, body in [(0x63, ''), (0x04, 't\\0'), (0x0c, b'\\xff' * 4), (0x17, b'\\x01')]:
    try:
        db._execute_command(command, body); db._read_ok_packet()
    except pymysql.Error as error:
        print(error.args[0])";
    let port = hub.port().to_string();
    let shown = run(Command::new(tool::python()).args(["-c", script, &port, PASSWORD]));
    let (row, errors) = shown.trim().split_once('\n').unwrap();
    assert_eq!(row, r#"((1, 'ANSI', 'shop', "it's\n\xe9", None),)"#);
    // An unknown command, a field list, a kill of nobody, and half a statement id.
    assert_eq!(errors, "1047\n1146\n1094\n1835");
}

#[test]
fn drivers_monitors_and_cdc_clients_get_an_answer_to_what_they_open_with() {
    let hub = hub_alone();
    let mut session = hub.session_as("repl", PASSWORD);
    let with_one_row = [
        // Connector/J
        "/* mysql-connector-j-8.4.0 (Revision: 1c3f) */SELECT  @@session.auto_increment_increment \
         AS auto_increment_increment, @@character_set_client AS character_set_client, \
         @@character_set_connection, @@character_set_results, @@character_set_server, \
         @@collation_server, @@collation_connection, @@init_connect, @@interactive_timeout, \
         @@license, @@lower_case_table_names, @@max_allowed_packet, @@net_buffer_length, \
         @@net_write_timeout, @@performance_schema, @@query_cache_size, @@query_cache_type, \
         @@sql_mode, @@system_time_zone, @@time_zone, @@transaction_isolation, @@tx_isolation, \
         @@wait_timeout",
        "SELECT @@session.transaction_read_only",
        // Debezium
        "SHOW GRANTS FOR CURRENT_USER",
        "SHOW SESSION STATUS LIKE 'Ssl_version'",
        "SHOW VARIABLES WHERE Variable_name = 'sql_mode'",
        // orchestrator
        "select @@global.hostname, ifnull(@@global.report_host, ''), @@global.server_id, \
         @@global.read_only, @@global.log_slave_updates, @@global.master_info_repository = 'TABLE'",
        "select substring_index(host, ':', 1) from information_schema.processlist \
         where command IN ('Query') and user = 'repl'",
        "show global status like 'Uptime'",
    ];
    for sql in with_one_row {
        assert_eq!(session.query(sql).len(), 1, "{sql}");
    }
    let with_no_rows = [
        "SET character_set_results = NULL",
        "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        "SET lock_wait_timeout = 2, @@session.autocommit = OFF",
        "SET sql_mode=(SELECT CONCAT(@@sql_mode, ',ANSI')),time_zone='+00:00',NAMES utf8mb4",
        "set wait_timeout=9999999",
        "set names 'binary'",
        "set @slave_uuid=uuid()",
        "set @master_binlog_checksum= @@global.binlog_checksum",
        "show variables like 'maxscale%'",
        "SHOW VARIABLES WHERE Variable_name IN \
         ('rpl_semi_sync_master_enabled', 'rpl_semi_sync_source_enabled')",
        "SHOW WARNINGS",
        "SELECT page_size, compress_ops FROM information_schema.innodb_cmp",
    ];
    for sql in with_no_rows {
        assert_eq!(session.query(sql), [], "{sql}");
    }
    let set = session.row("SELECT @MASTER_binlog_checksum, @@autocommit, @@global.autocommit");
    assert_eq!([&set[0], &set[1], &set[2]], ["CRC32", "0", "1"]);
    let fingerprint = "SELECT @@binrelay_filter";
    assert_eq!(session.value(fingerprint), "");
    assert_ne!(hub.session_as("filtered", PASSWORD).value(fingerprint), "");
}

#[test]
fn what_the_hub_cannot_do_is_refused_and_the_connection_goes_on() {
    let hub = hub_alone();
    let mut session = hub.session();
    session.exec(&format!("SET @big = '{}', @kept = 1", "x".repeat(1_000_000)));
    let deep = |depth| format!("SELECT {}1{}", "IF(1, 1, ".repeat(depth), ")".repeat(depth));
    for (sql, code) in [
        ("DELETE FROM t", 1064),
        ("SET @kept = 2; FLUSH PRIVILEGES", 1064),
        ("SELECT @@global.rpl_semi_sync_source_enabled", 1193),
        ("SELECT @@global.rpl_semi_sync_master_enabled", 1193),
        ("SET @kept = 2, sql_log_bin = 0", 1193),
        ("SET GLOBAL read_only = 0", 1238),
        ("SET GLOBAL wait_timeout = 1", 1238),
        ("SET autocommit = 'perhaps'", 1231),
        ("SELECT * FROM mysql.user", 1146),
        ("SELECT LOAD_FILE('x')", 1305),
        ("SELECT GTID_SUBSET('')", 1582),
        ("SELECT WAIT_FOR_EXECUTED_GTID_SET('nonsense', 1)", 1772),
        ("SELECT WAIT_FOR_EXECUTED_GTID_SET('', 'soon')", 1210),
        ("SELECT GTID_SET_AT('yesterday')", 1292),
        ("SHOW REPLICA STATUS FOR CHANNEL 'west'", 3074),
        (&deep(17), 1064),
        (&format!("SELECT '{}'", "x".repeat(1 << 20)), 1226),
        (&format!("SELECT {}1", "@big, ".repeat(100)), 1226),
        ("SELECT @big LIKE CONCAT('%', @big, 'y')", 1226),
        ("SET @kept = 2, @bigger = CONCAT(@big, @big, @big, @big)", 1226),
    ] {
        assert_eq!(refusal(&mut session, sql).code, code, "{sql:.100}");
    }
    assert_eq!(session.value(&deep(16)), "1");
    assert_eq!(session.value("SELECT @kept"), "1");
}
