//! The client/server protocol, in both directions.

pub mod auth;
pub mod command;
pub mod handshake;
pub mod packet;
pub mod prepared;
pub mod reply;
pub mod result;
