//! Reading whole tables in chunks, to verify, repair and copy them.
//!
//! A [`schema::Table`] says what there is to read, a [`column::Column`] how to read a value and
//! write it back exactly, and a [`chunk::Chunker`] which rows come next. None of them knows what
//! the rows are read for.

pub(crate) mod chunk;
pub(crate) mod column;
mod connect;
pub(crate) mod exact;
pub(crate) mod grants;
pub(crate) mod json;
pub(crate) mod key;
pub(crate) mod schema;
pub(crate) mod session;
pub(crate) mod verify;

pub(crate) use connect::{connect, describe};
pub(crate) use session::Server;
