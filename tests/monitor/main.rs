//! The hub as its operators' tools see it.

#[path = "../common/consul.rs"]
mod agent;
#[allow(dead_code)]
#[path = "../console/browser.rs"]
mod browser;
mod certificates;
mod command;
mod consul;
mod consumers;
mod holds;
#[path = "../common/http.rs"]
mod http;
mod metrics;
mod prometheus;
mod shipped;
mod two_sites;
mod web;
#[path = "../common/west.rs"]
mod west;

use std::path::{Path, PathBuf};

use binrelay_sandbox::{HubBuilder, wait_for_some};

use west::{BINRELAY, config, hub, no_source};

/// A path in the repository.
fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn read_shipped(path: &str) -> String {
    std::fs::read_to_string(shipped(path)).expect(path)
}

/// The log of a hub that gives up as it starts, which it may do after it has opened its SQL port.
#[track_caller]
fn log_of_refusal(hub: HubBuilder) -> String {
    let (status, log) = match hub.try_start() {
        Err(exited) => (exited.status, exited.log),
        Ok(mut hub) => (wait_for_some("the hub gives up", || hub.exit_status()), hub.log()),
    };
    assert_eq!(status.code(), Some(2), "{log}");
    log
}
