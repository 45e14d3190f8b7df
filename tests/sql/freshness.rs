//! Which answers ask the source, and how long they wait for it.

use std::io::{ErrorKind, Read};
use std::net::TcpListener;

use binrelay_sandbox::{Mysql, Version, free_port, wait_until};

use crate::{hub_of, start_hub};

#[test]
fn a_new_connection_sees_the_variables_that_the_source_has_now() {
    let source = Mysql::start(Version::V8_4);
    source.exec("CREATE DATABASE d");
    let near = hub_of(&source);
    let far = start_hub(&[("east", &near.url())]);
    far.wait_for(&source.gtid_executed());

    for (hub, image) in [(&near, "MINIMAL"), (&near, "FULL"), (&far, "NOBLOB"), (&far, "FULL")] {
        source.exec(&format!("SET GLOBAL binlog_row_image = {image}"));
        assert_eq!(hub.value("SELECT @@binlog_row_image"), image);
    }
    source.exec("SET GLOBAL binlog_row_metadata = FULL");
    assert_eq!(&far.row("SHOW GLOBAL VARIABLES LIKE 'binlog_row_metadata'")["Value"], "FULL");
}

#[test]
fn lag_is_asked_of_all_sources_at_once() {
    const CHANNELS: usize = 30;
    let port = free_port();
    let url = format!("mysql://repl:secret@127.0.0.1:{port}");
    let names: Vec<_> = (0..CHANNELS).map(|number| format!("c{number}")).collect();
    let hub = start_hub(&names.iter().map(|name| (&**name, &*url)).collect::<Vec<_>>());
    hub.exec("STOP REPLICA");
    let silent = TcpListener::bind(("127.0.0.1", port)).unwrap();
    silent.set_nonblocking(true).unwrap();

    let rows = hub.query("SHOW REPLICA LAG");

    assert_eq!(rows.iter().filter(|row| row.get("Lag_Ms").is_none()).count(), CHANNELS);
    let mut dialled = Vec::new();
    wait_until("every source has been dialled", || {
        dialled.extend(silent.incoming().map_while(Result::ok));
        dialled.len() >= CHANNELS
    });
    // Had it asked one by one, it would have given up on the first before it came to the last.
    for mut connection in dialled {
        connection.set_nonblocking(true).unwrap();
        assert_eq!(connection.read(&mut [0]).map_err(|it| it.kind()), Err(ErrorKind::WouldBlock));
    }
}
