//! A MySQL source, binrelay and a stock replica on loopback.
//!
//! ```text
//! cargo run --release --example demo [-- --stay]
//! ```
//!
//! The first run installs MySQL 8.4 in a cache folder: see tests/sandbox.

use std::env;
use std::process::ExitCode;

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{ADMIN, Hub, Mysql, PASSWORD, REPL, run};
use clap::Parser;

/// Makes this program binrelay itself, because cargo does not build that for an example.
const BE_BINRELAY: &str = "BINRELAY_DEMO_HUB";

/// Statements that have more columns than fit on a screen, and the ones to show.
const WIDE_STATUS: [(&str, &[&str]); 2] = [
    (
        "SHOW REPLICA STATUS",
        &["Source_Port", "Replica_IO_State", "Executed_Gtid_Set", "Seconds_Behind_Source"],
    ),
    ("SHOW REPLICA LAG", &["Lag_Ms", "Transactions_Behind", "Heartbeat_Age_Ms"]),
];

/// Runs a MySQL source, binrelay and a replica on loopback, and shows rows passing through.
#[derive(Parser)]
struct Args {
    /// Keep the servers up, with writes going on, so that you can connect to them
    #[arg(long)]
    stay: bool,
}

fn main() -> ExitCode {
    if env::var_os(BE_BINRELAY).is_some() {
        return binrelay::main();
    }
    let args = Args::parse();

    step("Starting two MySQL 8.4 servers");
    let [source, replica] = Mysql::start_all([V8_4, V8_4]);
    println!("The source is on port {}, and the replica on {}.", source.port(), replica.port());

    step("Starting the hub");
    println!("$ binrelay run --source {}", source.repl_url());
    let mut hub = Hub::builder(env::current_exe().expect("this program should have a path"))
        .env(BE_BINRELAY, "1")
        .flags(["--source", &source.repl_url()])
        .start();

    step(&format!("Pointing the replica at the hub, on port {}", hub.port()));
    replica.replicate_from(hub.port(), REPL, PASSWORD, "");

    step("Writing to the source");
    write(&source, "CREATE DATABASE shop");
    write(&source, "CREATE TABLE shop.orders (id INT PRIMARY KEY, item TEXT, paid BOOL)");
    write(&source, "INSERT INTO shop.orders VALUES (1, 'teapot', TRUE), (2, 'kettle', FALSE)");
    show_orders(&source, &replica);

    step("Killing the hub with -9, writing more, and starting it again");
    hub.kill();
    write(&source, "UPDATE shop.orders SET paid = TRUE WHERE id = 2");
    write(&source, "INSERT INTO shop.orders VALUES (3, 'two cups', FALSE)");
    hub.restart();
    show_orders(&source, &replica);

    step("Asking the hub how it is doing");
    for (sql, shown) in WIDE_STATUS {
        let status = hub.row(sql);
        println!("hub> {sql} ({} of {} columns)", shown.len(), status.columns().len());
        for &column in shown {
            println!("{column:>23}: {}", &status[column]);
        }
    }
    for sql in ["SHOW REPLICAS", "SHOW BINARY LOGS"] {
        show("hub", hub.port(), REPL, sql);
    }

    if args.stay {
        stay(&source, &hub, &replica);
    }
    println!("\nTo keep the servers up and connect to them, add: -- --stay");
    ExitCode::SUCCESS
}

fn step(title: &str) {
    println!("\n== {title}");
}

fn write(source: &Mysql, sql: &str) {
    println!("source> {sql}");
    source.exec(sql);
}

fn show_orders(source: &Mysql, replica: &Mysql) {
    replica.wait_for(&source.gtid_executed());
    replica.assert_same_data(source);
    show("replica", replica.port(), ADMIN, "SELECT * FROM shop.orders");
}

/// Runs `sql` through the stock client.
fn show(prompt: &str, port: u16, user: &str, sql: &str) {
    let mut client = V8_4.client("mysql", port, user, PASSWORD);
    print!("{prompt}> {sql}\n{}", run(client.args(["--table", "--execute", sql])));
}

fn stay(source: &Mysql, hub: &Hub, replica: &Mysql) -> ! {
    step("Up until you press Ctrl-C, with writes going to the database `traffic`");
    let _load = source.load();
    let client = V8_4.prefix().join("bin/mysql");
    let servers = [
        ("source", source.port(), ADMIN),
        ("hub", hub.port(), REPL),
        ("replica", replica.port(), ADMIN),
    ];
    for (name, port, user) in servers {
        println!("{name:>8}: {} -h127.0.0.1 -P{port} -u{user} -p{PASSWORD}", client.display());
    }
    loop {
        std::thread::park();
    }
}
