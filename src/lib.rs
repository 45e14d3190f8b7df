//! A MySQL replication hub. The product is the `binrelay` command; see the README.

mod change;
mod cli;
mod client;
mod config;
mod disk;
mod filter;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod hub;
mod log;
mod monitor;
mod net;
mod pipeline;
mod server;
mod source;
mod sql;
mod status;
mod subscription;
mod tables;

pub use cli::main;
