//! A source that cannot be used gets an error that names the cause and the fix.

use std::io::{self, Write};
use std::net::TcpListener;
use std::process::Command;

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, Process, free_port, scratch_dir, tool};
use opensrv_mysql::{
    AsyncMysqlIntermediary, AsyncMysqlShim, Column, ColumnFlags, ColumnType, OkResponse,
    ParamParser, QueryResultWriter, StatementMetaWriter,
};
use tokio::io::AsyncWrite;

use crate::{assert_replicated, config, hub_with, wait_for_error};

fn url(port: u16) -> String {
    format!("mysql://repl:secret@127.0.0.1:{port}")
}

#[track_caller]
fn assert_explains(hub: &Hub, cause: &str, fix: &str) {
    let status = wait_for_error(hub, cause);
    assert!(status["Last_IO_Error"].contains(fix), "{status:?}");
    assert_ne!(status.number("Last_IO_Errno"), 0);
    assert_eq!(status.get("Seconds_Behind_Source"), None);
    hub.wait_for_log(&status["Last_IO_Error"]);
}

#[test]
fn hub_explains_each_unusable_mysql_and_keeps_serving() {
    let mysql = || Mysql::builder(V8_4);
    let [source, replica, no_gtids, no_binlog] = Mysql::start_all([
        mysql(),
        mysql().option("--log-replica-updates=OFF"),
        mysql().option("--gtid-mode=OFF"),
        mysql().without_binlog(),
    ]);
    source.run_workload("row_identity");
    source.exec(
        "SET sql_log_bin = 0; CREATE USER powerless IDENTIFIED BY 'secret'; SET sql_log_bin = 1",
    );
    let mut hub = hub_with(&source.repl_url(), "");
    hub.wait_for(&source.gtid_executed());
    let mut try_source = |url: &str, cause, fix| {
        hub.reload(&config(url, ""));
        assert_explains(&hub, cause, fix);
    };

    try_source(
        &source.repl_url().replace("secret", "n0t-the-one"),
        "Access denied",
        "check the user and password",
    );
    try_source(
        &source.repl_url().replace("repl", "powerless"),
        "lacks a privilege",
        "GRANT REPLICATION SLAVE",
    );
    try_source(&no_gtids.repl_url(), "gtid_mode is OFF", "ON_PERMISSIVE");
    try_source(&no_binlog.repl_url(), "binary log is off", "log_bin set");
    try_source(&url(free_port()), "cannot connect", "check that MySQL is running");

    replica.replicate_from(hub.port(), "repl", "secret", "");
    assert_replicated(&source, &replica);
    replica.follow(&source);
    hub.reload(&config(&replica.repl_url(), ""));
    assert_explains(&hub, "log_replica_updates (log_slave_updates) off", "log_replica_updates=ON");
    assert!(!hub.log().contains("secret") && !hub.log().contains("n0t-the-one"));
}

#[test]
fn mariadb_is_named() {
    let (dir, port) = (scratch_dir(), free_port());
    let mut command = Command::new(tool::debian("mariadb-server-core", "mariadbd"));
    command.args([
        "--no-defaults",
        "--skip-grant-tables",
        "--skip-innodb",
        "--default-storage-engine=MyISAM",
    ]);
    command.args([
        "--bind-address=127.0.0.1",
        "--socket=socket",
        "--user=root",
        &format!("--port={port}"),
    ]);
    command.arg("--datadir").arg(dir.path());
    let mut mariadb = Process::spawn("mariadbd", command);
    mariadb.wait_for_port(port);

    assert_explains(&hub_with(&url(port), ""), "it is MariaDB", "MySQL 5.7 or later");
}

#[test]
fn another_protocol_is_named() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let hub = hub_with(&url(listener.local_addr().unwrap().port()), "");
    std::thread::spawn(move || {
        listener
            .incoming()
            .for_each(|peer| drop(peer.unwrap().write_all(b"SSH-2.0-OpenSSH_9.2\r\n")))
    });

    assert_explains(&hub, "not a MySQL server", "check the host and port");
}

/// Speaks MySQL's protocol, and answers a dump request with OK, as opensrv-mysql does any command that it lacks.
struct LookAlike {
    knows_variables: bool,
}

#[async_trait::async_trait]
impl<W: AsyncWrite + Send + Unpin> AsyncMysqlShim<W> for LookAlike {
    type Error = io::Error;

    fn version(&self) -> String {
        "8.4.2".into()
    }

    async fn on_query<'a>(
        &'a mut self,
        query: &'a str,
        results: QueryResultWriter<'a, W>,
    ) -> io::Result<()> {
        let rows: &[&[&str]] = match query {
            _ if !self.knows_variables => &[],
            _ if query.starts_with("SHOW GLOBAL VARIABLES") => &[
                &["server_id", "7"],
                &["server_uuid", "3e11fa47-71ca-11e1-9e33-c80aa9429562"],
                &["gtid_mode", "ON"],
                &["log_bin", "ON"],
            ],
            _ if query.contains("gtid_owned") => &[&["", ""]],
            _ if query.contains("gtid_executed") => &[&["", "1700000000.0", "0"]],
            _ => &[],
        };
        let Some(first) = rows.first() else {
            return results.completed(OkResponse::default()).await;
        };
        let (coltype, colflags) = (ColumnType::MYSQL_TYPE_VAR_STRING, ColumnFlags::empty());
        let columns =
            vec![
                Column { table: String::new(), column: "value".into(), coltype, colflags };
                first.len()
            ];
        let mut writer = results.start(&columns).await?;
        for row in rows {
            writer.write_row(row.iter().copied()).await?;
        }
        writer.finish().await
    }

    async fn on_prepare<'a>(
        &'a mut self,
        _: &'a str,
        _: StatementMetaWriter<'a, W>,
    ) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    async fn on_execute<'a>(
        &'a mut self,
        _: u32,
        _: ParamParser<'a>,
        _: QueryResultWriter<'a, W>,
    ) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    async fn on_close<'a>(&'a mut self, _: u32)
    where
        W: 'async_trait,
    {
    }
}

#[test]
fn server_that_logs_in_but_cannot_dump_is_named() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for (knows_variables, sign) in
        [(false, "it has no server_id"), (true, "something that is no event")]
    {
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let hub = hub_with(&url(listener.local_addr().unwrap().port()), "");
        runtime.spawn(async move {
            while let Ok((peer, _)) = listener.accept().await {
                let (input, output) = peer.into_split();
                tokio::spawn(AsyncMysqlIntermediary::run_on(
                    LookAlike { knows_variables },
                    input,
                    output,
                ));
            }
        });

        assert_explains(&hub, sign, "point `source` at the MySQL server itself");
        assert!(hub.segments("main").is_empty());
    }
}
