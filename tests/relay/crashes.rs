//! Nothing is lost or repeated when the hub, the source or the link dies, and nobody touches the replica.

use std::io::Write;

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Mysql, Proxy};

use crate::{assert_replicated, count, hub_with, verify_segments};

#[test]
fn replica_resumes_after_hub_is_killed() {
    let [source, replica] = Mysql::start_all([V8_4, V8_4]);
    let mut hub = hub_with(&source.repl_url(), "segment_size = '64KiB'");
    replica.replicate_from(hub.port(), "repl", "secret", "");
    let load = source.load();

    for round in 0..6 {
        load.wait_for_more(60);
        replica.wait_for(&source.gtid_executed());
        hub.kill();
        let last = hub.segments("main").pop().unwrap();
        let bytes = std::fs::read(&last).unwrap();
        let torn = match round % 3 {
            0 => vec![0; 4096],
            1 => (0..777u32).map(|n| (n * 31) as u8).collect(),
            _ => bytes[bytes.len() - 100..].to_vec(),
        };
        std::fs::File::options().append(true).open(last).unwrap().write_all(&torn).unwrap();
        hub.restart();
    }
    load.stop();

    assert_replicated(&source, &replica);
    assert_eq!(verify_segments(&hub, V8_4).len(), count(&source.gtid_executed()));
}

#[test]
fn hub_resumes_after_source_is_killed_restarted_or_silent() {
    let [mut source, replica] = Mysql::start_all([V8_4, V8_4]);
    let link = Proxy::to(source.port());
    let hub = hub_with(&link.url_for(&source.repl_url()), "");
    replica.replicate_from(hub.port(), "repl", "secret", "");
    let load = source.load();
    let flows = |source: &Mysql| {
        load.wait_for_more(50);
        replica.wait_for(&source.gtid_executed());
    };

    flows(&source);
    source.kill();
    source.restart();
    flows(&source);
    source.stop();
    source.restart();
    flows(&source);
    link.stall_open();
    flows(&source);
    load.stop();

    assert!(hub.log().contains("not even a heartbeat"));
    assert_eq!(
        hub.log().matches("serving the reader").count(),
        1,
        "the replica's link never broke"
    );
    assert_replicated(&source, &replica);
    assert_eq!(verify_segments(&hub, V8_4).len(), count(&source.gtid_executed()));
}
