//! `binrelay inspect`.
