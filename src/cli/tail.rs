//! `binrelay tail`.
