//! What topology tools and monitors ask of every server that they find.

use binrelay_sandbox::{Hub, Mysql, PASSWORD, Version, wait_for_some};

use crate::{BINRELAY, config, hub_alone, refusal};

#[test]
fn a_fraction_at_the_end_of_a_statement_is_read_whole() {
    let hub = hub_alone();
    for (written, value) in [("1.75", "1.75"), ("0.5", "0.5"), ("2.", "2"), ("1 + .25", "1.25")] {
        assert_eq!(hub.value(&format!("SELECT {written}")), value);
    }
}

#[test]
fn count_gives_one_row() {
    let hub = hub_alone();
    let mut session = hub.session();
    let rows = session.query("SHOW GLOBAL VARIABLES LIKE 'gtid%'").len().to_string();
    let of = "FROM performance_schema.global_variables WHERE variable_name LIKE";
    for (sql, value) in [
        (format!("SELECT COUNT(*) {of} 'gtid%'"), &*rows),
        (format!("SELECT count(variable_value) AS n {of} 'gtid%' LIMIT 1"), &*rows),
        (format!("SELECT COUNT(NULL) {of} 'gtid%'"), "0"),
        (format!("SELECT IF(COUNT(*) > 0, 'some', 'none') {of} 'absent'"), "none"),
        ("SELECT COUNT(*)".into(), "1"),
    ] {
        assert_eq!(session.value(&sql), value, "{sql}");
    }
    for sql in [format!("SELECT 1 {of} COUNT(*)"), "SELECT COUNT(COUNT(*))".into()] {
        assert_eq!(refusal(&mut session, &sql).code, 1064, "{sql}");
    }
}

#[test]
fn the_hub_registers_where_it_listens_or_as_report_host() {
    let source = Mysql::start(Version::V8_4);
    let long_name = format!("{}.example", ["hub"; 20].join("."));
    for (key, host) in
        [(String::new(), "127.0.0.1"), (format!("report_host = '{long_name}'\n"), &long_name)]
    {
        let file = key + &config(&[("east", &source.repl_url())]);
        let hub = Hub::builder(BINRELAY).config(file).login("admin", PASSWORD).start();
        let port = hub.port().to_string();
        let listed = wait_for_some("the source lists the hub", || {
            source.query("SHOW REPLICAS").into_iter().find(|row| row["Port"] == port)
        });
        assert_eq!(&listed["Host"], host);
        let reported = hub.row("SELECT @@report_host, @@report_port");
        assert_eq!([&reported[0], &reported[1]], [host, &port]);
    }
}
