//! `binrelay verify`.
