//! Reading whole tables in chunks, to verify and repair them.
//!
//! A [`schema::Table`] says what there is to read, a [`column::Column`] how to read a value and
//! write it back exactly, and a [`chunk::Chunker`] which rows come next. None of them knows what
//! the rows are read for.

mod chunk;
mod column;
mod connect;
mod key;
mod schema;
mod session;
pub(crate) mod verify;

pub(crate) use connect::{connect, describe};
pub(crate) use session::Server;
