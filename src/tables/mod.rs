//! Reading whole tables in chunks, to verify and repair them.

mod connect;

pub(crate) use connect::{connect, describe};
