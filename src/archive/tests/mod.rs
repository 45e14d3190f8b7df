//! No loss of power, kill, lost disk or failed request makes the archive lose, repeat or change a transaction.
//!
//! `BINRELAY_SEED=17 cargo test --lib archive -- --nocapture` replays one schedule and tells its story.

mod cache;
mod delay;
mod deleted;
mod full_disk;
mod large;
mod rig;
mod schedule;

pub(super) use rig::PutFaults;
use schedule::Schedule;

const SCHEDULES: u64 = 80;

#[test]
fn the_archive_survives_every_schedule() {
    let replayed = std::env::var("BINRELAY_SEED").ok().map(|seed| seed.parse::<u64>().unwrap());
    for seed in replayed.map_or(0..SCHEDULES, |seed| seed..seed + 1) {
        let mut schedule = Schedule::new(seed);
        let outcome = schedule.run();
        if replayed.is_some() || outcome.is_err() {
            println!("{}", schedule.story.join("\n"));
        }
        outcome.unwrap_or_else(|broken| panic!("with BINRELAY_SEED={seed}, {broken}"));
    }
}
