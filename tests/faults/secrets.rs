//! No password leaves the hub, and what it stores is for its owner alone.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use binrelay_sandbox::{Hub, Mysql, Session, Version};

use crate::{BINRELAY, binrelay, create_table, tree};

/// Every password here begins with it.
const MARK: &str = "hunter2";

fn get(hub: &Hub, path: &str) -> String {
    let (mut socket, mut answer) =
        (TcpStream::connect(("127.0.0.1", hub.http_port())).unwrap(), String::new());
    write!(socket, "GET {path} HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n").unwrap();
    socket.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn passwords_show_nowhere_and_stored_files_are_private() {
    let source = Mysql::start(Version::V8_4);
    source.exec(
        "SET sql_log_bin = 0; CREATE USER hub IDENTIFIED BY 'hunter2-right'; \
         GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO hub",
    );
    create_table(&source);
    let port = source.port();
    let config = format!(
        "[[channel]]\nname = 'main'\nsource = 'mysql://hub:hunter2-wrong@127.0.0.1:{port}'\n\
         [[user]]\nname = 'dba'\npassword = 'hunter2-dba'\nrole = 'admin'\n"
    );
    let builder = Hub::builder(BINRELAY).config(&config).http().login("dba", "hunter2-dba");
    let mut hub = builder.env("BINRELAY_LOG", "trace").start();
    let everything = |hub: &Hub| {
        let shown = ["REPLICA STATUS", "REPLICA LAG", "VARIABLES", "STATUS", "FULL PROCESSLIST"];
        let mut all: Vec<_> =
            shown.map(|what| format!("{:?}", hub.query(&format!("SHOW {what}")))).into();
        all.extend(["/", "/api/status", "/metrics", "/readyz"].map(|path| get(hub, path)));
        all.push(binrelay(&["check", "--config"], &hub.config_path()).1);
        all.push(binrelay(&["inspect", "--json"], &hub.data_dir()).1);
        all.join("\n")
    };

    hub.wait_for_log("Access denied for user 'hub'");
    let mut output = everything(&hub);
    output += &Session::try_connect(hub.port(), "dba", "hunter2-guess").err().unwrap().message;
    for mistyped in
        ["SOURCE_PASSWORD=hunter2", "SOURCE_PASSWORD 'hunter2'", "SOURCE_PASWORD='hunter2"]
    {
        let statement = format!("CHANGE REPLICATION SOURCE TO {mistyped}");
        output += &hub.session().try_exec(&statement).unwrap_err().message;
    }
    hub.exec(
        "STOP REPLICA; CHANGE REPLICATION SOURCE TO SOURCE_PASSWORD='hunter2-right'; START REPLICA",
    );
    hub.wait_for(&source.gtid_executed());
    hub.exec("FLUSH BINARY LOGS; CREATE SUBSCRIPTION orders");
    output += &everything(&hub);
    hub.reload(&config.replace("'hunter2-dba'", "hunter2-dba"));
    hub.wait_for_log("the reload failed");
    output += &(everything(&hub) + &hub.log());

    assert_eq!(output.lines().find(|line| line.contains(MARK)), None);
    let stored = tree(&hub.data_dir());
    assert!(stored.len() >= 9, "{stored:?}");
    for path in stored {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}
