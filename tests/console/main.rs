//! The console: its API, and its page in a real browser.

mod api;
mod audit;
mod contract;
mod definitions;
mod logins;
mod managing;
mod observe;
mod restarts;
mod routes;
mod secrets;
mod tls;
#[allow(dead_code)]
#[path = "../common/http.rs"]
mod web;
#[path = "../common/west.rs"]
mod west;

mod browser;
mod page;

use west::{BINRELAY, config, hub, no_source};

/// A user for each lower role, named after it.
const LOWER_ROLES: &str = "
    [[user]]
    name = 'monitor'
    password = 'secret'
    role = 'monitor'
    [[user]]
    name = 'replica'
    password = 'secret'
";
