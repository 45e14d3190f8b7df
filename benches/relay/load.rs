//! The transactions of sysbench's `oltp_write_only`, made by a stored procedure.

use std::thread;
use std::time::{Duration, Instant};

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Mysql, MysqlBuilder, PASSWORD, REPL, Session};

const TABLES: u32 = 4;
const ROWS: u32 = 2000;
/// Each writer has rows of its own, so that none deadlocks with another.
pub const WRITERS: u32 = 8;

/// MySQL with its own defaults, which are durable.
pub fn durable_server() -> MysqlBuilder {
    Mysql::builder(V8_4).durable().option("--max-connections=500")
}

/// A source that never waits for the disk, and so leaves it to the server being measured.
pub fn relaxed_server() -> MysqlBuilder {
    durable_server().options(["--sync-binlog=0", "--innodb-flush-log-at-trx-commit=0"])
}

/// Lets [`REPL`] log in with a scramble alone, until the server restarts.
pub fn cache_password(server: &Mysql) {
    Session::connect(server.port(), REPL, PASSWORD);
}

/// Makes the tables, and `sbtest.transact(count, writer)`.
pub fn prepare(server: &Mysql) {
    cache_password(server);
    // Groups of eleven random digits, as sysbench has them.
    let digits = |groups| {
        format!("CONCAT_WS('-', {})", vec!["LPAD(FLOOR(RAND() * 1e11), 11, 0)"; groups].join(", "))
    };
    let (c, pad) = (digits(10), digits(5));
    let mut session = server.session();
    session
        .exec(&format!("CREATE DATABASE sbtest; USE sbtest; SET cte_max_recursion_depth = {ROWS}"));
    for table in 0..TABLES {
        session.exec(&format!(
            "CREATE TABLE t{table} (
                 id INT PRIMARY KEY, k INT NOT NULL, c CHAR(120) NOT NULL, pad CHAR(60) NOT NULL, KEY (k));
             INSERT INTO t{table}
             WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {ROWS})
             SELECT i, RAND() * {ROWS}, {c}, {pad} FROM n"
        ));
    }
    let on_any_row = |statements: &str| {
        let cases: String = (0..TABLES)
            .map(|table| {
                format!("WHEN {table} THEN {}; ", statements.replace('?', &format!("t{table}")))
            })
            .collect();
        format!(
            "SET r = FLOOR(RAND() * {ROWS} / {WRITERS}) * {WRITERS} + writer, t = FLOOR(RAND() * {TABLES});
             CASE t {cases} END CASE;"
        )
    };
    let steps = [
        "UPDATE ? SET k = k + 1 WHERE id = r",
        &format!("UPDATE ? SET c = {c} WHERE id = r"),
        &format!(
            "DELETE FROM ? WHERE id = r; INSERT INTO ? VALUES (r, RAND() * {ROWS}, {c}, {pad})"
        ),
    ];
    session.exec(&format!(
        "CREATE PROCEDURE transact(remaining INT, writer INT) BEGIN
             DECLARE r, t INT;
             WHILE remaining > 0 DO
                 START TRANSACTION; {} COMMIT;
                 SET remaining = remaining - 1;
             END WHILE;
         END",
        steps.map(on_any_row).concat()
    ));
}

/// Commits `count` transactions, `rate` a second unless the server is slower, and returns its rate.
pub fn commit_at(server: &Mysql, rate: u64, count: u64) -> f64 {
    let mut session = server.session();
    let (start, mut done) = (Instant::now(), 0);
    while done < count {
        let due = Duration::from_secs(done) / rate as u32;
        thread::sleep(due.saturating_sub(start.elapsed()));
        // A writer that has fallen behind makes up for it in one call.
        let owed = (start.elapsed().as_secs_f64() * rate as f64) as u64 + 1;
        let batch = owed.clamp(done + 1, count) - done;
        session.exec(&format!("CALL sbtest.transact({batch}, 0)"));
        done += batch;
    }
    count as f64 / start.elapsed().as_secs_f64()
}

/// Commits from every writer for `time`, and returns the commits a second.
pub fn commit_flat_out(server: &Mysql, time: Duration) -> f64 {
    let (before, start) = (committed(server), Instant::now());
    thread::scope(|scope| {
        for writer in 0..WRITERS {
            let mut session = server.session();
            scope.spawn(move || {
                while start.elapsed() < time {
                    session.exec(&format!("CALL sbtest.transact(1, {writer})"));
                }
            });
        }
    });
    let seconds = start.elapsed().as_secs_f64();
    (committed(server) - before) as f64 / seconds
}

pub fn committed(server: &Mysql) -> u64 {
    executed(server).count()
}

pub fn executed(server: &Mysql) -> binrelay_protocol::gtid::GtidSet {
    server.gtid_executed().parse().expect("MySQL should give a GTID set")
}
