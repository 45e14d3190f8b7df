//! The parts of the sandbox that could let another test pass by mistake.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use binrelay_sandbox::Version::{V5_7, V8_4};
use binrelay_sandbox::{Mysql, Proxy, free_port};

#[test]
fn dumps_are_equal_across_versions_and_a_crash_until_one_bit_differs() {
    let [mut source, replica] = Mysql::start_all([V5_7, V8_4]);
    assert_eq!(source.gtid_executed(), "");
    assert_eq!(replica.gtid_executed(), "");
    replica.follow(&source);

    let load = source.load();
    load.wait_for_more(5);
    source.kill();
    source.restart();
    load.wait_for_more(5);
    assert!(load.stop() >= 10);
    source.run_all_workloads();
    source.exec("CREATE TABLE traffic.close (f FLOAT); INSERT INTO traffic.close VALUES (1)");
    replica.wait_for(&source.gtid_executed());
    replica.assert_same_data(&source);

    replica.exec("UPDATE traffic.close SET f = 1.0000001");
    let differences =
        replica.dump_database("traffic").differences(&source.dump_database("traffic"));
    assert!(differences.contains("traffic.close: 1 more in the first"), "{differences}");
    assert_eq!(replica.try_exec("SELECT 1; DO 1; SELECT missing").unwrap_err().code, 1054);
    assert_eq!(replica.column("DO 1; SELECT 1; DO 1; SELECT 2"), ["1", "2"]);
}

#[test]
fn proxy_delays_flips_cuts_and_counts() {
    let port = free_port();
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    thread::spawn(move || {
        let (echo, _) = listener.accept().unwrap();
        std::io::copy(&mut &echo, &mut &echo)
    });
    let proxy = Proxy::to(port);
    let mut client = TcpStream::connect(("127.0.0.1", proxy.port())).unwrap();

    proxy.set_delay(Duration::from_millis(20));
    proxy.flip_after(2);
    let (start, mut reply) = (Instant::now(), [0; 4]);
    client.write_all(&[1, 2, 3, 4]).unwrap();
    client.read_exact(&mut reply).unwrap();
    assert_eq!(reply, [1, 2, !3, 4]);
    assert!(start.elapsed() >= Duration::from_millis(40));

    proxy.cut_after(3);
    let mut rest = Vec::new();
    client.write_all(b"abcdef").unwrap();
    client.read_to_end(&mut rest).unwrap();
    assert_eq!(rest, b"abc");
    assert_eq!((proxy.bytes_to_server(), proxy.bytes_to_client()), (10, 7));
}
