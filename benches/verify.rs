//! `binrelay verify` beside pt-table-checksum, on a source and its replica.
//!
//! `cargo bench --bench verify [-- ROWS…]`; the default is a million rows, then ten million.

use std::process::{Command, Output};
use std::time::Instant;

use binrelay_sandbox::Version::V8_0;
use binrelay_sandbox::{ADMIN, Mysql, PASSWORD, tool};

const BINRELAY: &str = env!("CARGO_BIN_EXE_binrelay");
const RUNS: usize = 3;
/// A larger table is timed once.
const MOST_ROWS_REPEATED: u64 = 1_000_000;
const ROWS_PER_INSERT: u64 = 100_000;
const DAMAGED_ROWS: u64 = 10;

fn main() {
    let mut sizes: Vec<u64> =
        std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    if sizes.is_empty() {
        sizes = vec![1_000_000, 10_000_000];
    }
    sizes.sort_unstable();

    // Debian's pt-table-checksum says SLAVE, which 8.4 no longer understands.
    let server = Mysql::builder(V8_0).durable().option("--innodb-buffer-pool-size=3G");
    let [source, replica] =
        Mysql::start_all([server.clone(), server.option("--report-host=127.0.0.1")]);
    replica.follow(&source);
    source.exec(
        "CREATE DATABASE bench;
         CREATE TABLE bench.t (id INT PRIMARY KEY, k INT NOT NULL, c CHAR(120) NOT NULL, pad CHAR(60) NOT NULL)",
    );
    replica.wait_for(&source.gtid_executed());

    println!(
        "Seconds, on rows like sysbench's. Up to {MOST_ROWS_REPEATED} rows, the median of {RUNS} runs.\n"
    );
    println!("| Rows | Differing | pt-table-checksum | binrelay verify | Speed-up |");
    println!("|---:|---:|---:|---:|---:|");
    let mut filled = 0;
    for rows in sizes {
        std::thread::scope(|scope| {
            for server in [&source, &replica] {
                scope.spawn(move || fill(server, filled, rows));
            }
        });
        filled = rows;
        compare(&source, &replica, rows, 0);

        let step = rows / DAMAGED_ROWS;
        let shift = |by| {
            format!("SET sql_log_bin = 0; UPDATE bench.t SET k = k + {by} WHERE id % {step} = 0")
        };
        replica.exec(&shift(1));
        compare(&source, &replica, rows, DAMAGED_ROWS);
        replica.exec(&shift(-1));
    }
}

/// Adds the rows after `done`, up to `rows`. Each server makes its own, which is quicker than replicating them.
fn fill(server: &Mysql, done: u64, rows: u64) {
    let mut session = server.session();
    session.exec(&format!("SET sql_log_bin = 0, cte_max_recursion_depth = {ROWS_PER_INSERT}"));
    for before in (done..rows).step_by(ROWS_PER_INSERT as usize) {
        let (first, last) = (before + 1, rows.min(before + ROWS_PER_INSERT));
        session.exec(&format!(
            "INSERT INTO bench.t
             WITH RECURSIVE n (i) AS (SELECT {first} UNION ALL SELECT i + 1 FROM n WHERE i < {last})
             SELECT i, CRC32(i) % 1000000, LEFT(SHA2(i, 512), 119), LEFT(SHA2(i, 256), 59) FROM n"
        ));
    }
    session.exec("ANALYZE TABLE bench.t");
}

fn compare(source: &Mysql, replica: &Mysql, rows: u64, differing: u64) {
    let (mut theirs, mut ours) = (Vec::new(), Vec::new());
    for _ in 0..if rows > MOST_ROWS_REPEATED { 1 } else { RUNS } {
        theirs.push(pt_table_checksum(source, rows, differing));
        ours.push(verify(source, replica, rows, differing));
    }
    let (theirs, ours) = (median(theirs), median(ours));
    println!("| {rows} | {differing} | {theirs:.2} | {ours:.2} | {:.2}x |", theirs / ours);
}

fn pt_table_checksum(source: &Mysql, rows: u64, differing: u64) -> f64 {
    let (output, seconds) =
        timed(Command::new(tool::debian("percona-toolkit", "pt-table-checksum")).args([
            &format!("h=127.0.0.1,P={},u={ADMIN},p={PASSWORD}", source.port()),
            "--databases=bench",
            "--recursion-method=hosts",
            "--no-check-binlog-format",
            "--no-version-check",
        ]));
    // The last line is: time, errors, differing chunks, rows, and more.
    let text = String::from_utf8_lossy(&output.stdout);
    let fields: Vec<_> = text.lines().last().unwrap_or_default().split_whitespace().collect();
    let sound = matches!(fields[..], [_, "0", chunks, checked, ..]
        if checked == rows.to_string() && (chunks == "0") == (differing == 0));
    assert!(sound, "pt-table-checksum did not do the job: {output:?}");
    seconds
}

fn verify(source: &Mysql, replica: &Mysql, rows: u64, differing: u64) -> f64 {
    let (output, seconds) = timed(Command::new(BINRELAY).args([
        "verify",
        &format!("--source={}", source.admin_url()),
        &format!("--target={}", replica.admin_url()),
        "--tables=bench.*",
        "--json",
    ]));
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let sound = report["rows"] == rows && report["tables"][0]["changed"] == differing;
    assert!(sound, "binrelay verify did not do the job: {output:?}");
    seconds
}

fn timed(command: &mut Command) -> (Output, f64) {
    let start = Instant::now();
    let output = command.output().expect("the program should start");
    (output, start.elapsed().as_secs_f64())
}

fn median(mut seconds: Vec<f64>) -> f64 {
    seconds.sort_by(f64::total_cmp);
    seconds[seconds.len() / 2]
}
