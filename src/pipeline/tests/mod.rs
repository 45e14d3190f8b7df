//! Pipelines in this process, on a made-up log.

mod contract;
mod faults;
mod rig;
mod steering;
mod stores;
