//! Whatever was served survives any loss of power, kill, failed sync or full disk.
//!
//! `BINRELAY_SEED=17 cargo test --lib power_loss -- --nocapture` replays one schedule and tells its story.

use std::collections::BTreeSet;

use super::schedule::Schedule;

const SCHEDULES: u64 = 2000;

#[test]
fn what_was_served_survives_every_schedule() {
    let replayed = std::env::var("BINRELAY_SEED").ok().map(|seed| seed.parse::<u64>().unwrap());
    for seed in replayed.map_or(0..SCHEDULES, |seed| seed..seed + 1) {
        let mut schedule = Schedule::new(seed, None);
        let outcome = schedule.run();
        if replayed.is_some() || outcome.is_err() {
            println!("{}", schedule.story.join("\n"));
        }
        outcome.unwrap_or_else(|broken| panic!("with BINRELAY_SEED={seed}, {broken}"));
    }
}

#[test]
fn a_seed_always_tells_the_same_story() {
    let story = |seed| {
        let mut schedule = Schedule::new(seed, None);
        schedule.run().unwrap();
        schedule.story
    };
    assert_eq!(story(1), story(1));
    assert_ne!(story(1), story(2));
}

#[test]
fn removing_any_one_sync_is_caught() {
    let mut sites = BTreeSet::new();
    for seed in 0..50 {
        let mut schedule = Schedule::new(seed, None);
        schedule.run().unwrap();
        sites.extend(schedule.disk.sync_sites());
    }
    assert!(sites.len() >= 8, "the schedules reach only {sites:?}");
    let mut unnoticed = Vec::new();
    for site in sites {
        let failure = |seed| Some((seed, Schedule::new(seed, Some(site)).run().err()?));
        match (0..SCHEDULES).find_map(failure) {
            Some((seed, broken)) => {
                println!("without the sync at {site}, seed {seed}: {broken:.99}")
            }
            None => unnoticed.push(site.to_string()),
        }
    }
    assert!(unnoticed.is_empty(), "no schedule needs the sync at {unnoticed:?}");
}
