//! Filters, and sites that replicate to each other, with real servers.

mod filters;
mod large;
mod leaks;
mod online_changes;
mod statements;
mod support;
mod three_sites;
mod two_sites;
