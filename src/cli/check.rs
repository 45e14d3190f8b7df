//! `binrelay check`.
