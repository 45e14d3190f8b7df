//! The client/server protocol, in both directions.

pub mod auth;
pub mod command;
pub mod handshake;
pub mod packet;
pub mod reply;
