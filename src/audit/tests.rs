use super::*;
use crate::config::{Config, Endpoint, Start};
use crate::disk::OsDisk;
use crate::disk::simulated::SimulatedDisk;

const ADMINS: &str = "/data/audit.d/admins.jsonl";

fn open(disk: &SimulatedDisk, file_size: u64) -> Audit {
    Audit::with_file_size(Arc::new(disk.clone()), Path::new("/data"), file_size)
}

fn user(role: Role) -> User {
    let source = Endpoint::from_flag("mysql://ann:secret@127.0.0.1", "UNUSED").unwrap();
    let config =
        Config::for_source(source, Start::Earliest, "127.0.0.1:1".parse().unwrap(), "/".into());
    let mut user = User::clone(&config.users[0]);
    user.role = role;
    user
}

fn change(audit: &Audit, role: Role, what: &str) {
    audit.record(&user(role), what, None, |_| Ok(())).unwrap();
}

/// Oldest first.
fn all(audit: &Audit) -> Vec<(String, Outcome)> {
    let entries = audit.read(usize::MAX, |_| true).unwrap();
    entries.into_iter().rev().map(|entry| (entry.what, entry.outcome)).collect()
}

fn whats(audit: &Audit) -> Vec<String> {
    all(audit).into_iter().map(|(what, _)| what).collect()
}

/// The file of a hub that has made the changes `a` and `b`.
fn two_changes() -> Vec<u8> {
    let disk = SimulatedDisk::new(0);
    let audit = open(&disk, FILE_SIZE);
    change(&audit, Role::Admin, "a");
    change(&audit, Role::Admin, "b");
    disk.read(ADMINS.as_ref()).unwrap()
}

fn put_file(disk: &SimulatedDisk, text: &[u8]) {
    crate::disk::ensure_dir(disk, "/data/audit.d".as_ref()).unwrap();
    crate::disk::replace(disk, ADMINS.as_ref(), text).unwrap();
}

#[test]
fn no_flipped_bit_costs_a_byte_of_the_file_or_another_entry() {
    let whole = two_changes();
    for bit in 0..whole.len() * 8 {
        let (disk, mut text) = (SimulatedDisk::new(0), whole.clone());
        text[bit / 8] ^= 1 << (bit % 8);
        put_file(&disk, &text);
        change(&open(&disk, FILE_SIZE), Role::Admin, "after");

        let (found, shown) = (whats(&open(&disk, FILE_SIZE)), String::from_utf8_lossy(&text));
        assert!(disk.read(ADMINS.as_ref()).unwrap().starts_with(&text), "{shown}");
        assert_eq!(found.last().unwrap(), "after", "{shown}");
        // A change goes only with the newline between its two lines, or with its very name.
        let is_vital = whole[bit / 8] == b'\n' || whole[..bit / 8].ends_with(br#""what":""#);
        let kept = ["a", "b"].iter().filter(|what| found.iter().any(|it| it == *what)).count();
        assert!(kept == 2 || kept == 1 && is_vital, "{found:?} of {shown}");
    }
}

#[test]
fn line_that_is_damaged_or_of_a_newer_format_is_reported() {
    let whole = String::from_utf8(two_changes()).unwrap();
    for (sound, unsound, problem) in [
        (r#""format":1"#, r#""format":3"#, "is from a newer binrelay or damaged"),
        (r#""format":1"#, r#""format":q"#, "is damaged"),
        (r#""what""#, r#""whet""#, "is damaged"),
        (r#""id":1"#, r#""id":18446744073709551615"#, "is damaged"),
    ] {
        let disk = SimulatedDisk::new(0);
        put_file(&disk, whole.replacen(sound, unsound, 1).as_bytes());
        let audit = open(&disk, FILE_SIZE);
        let [reported] = &audit.problems()[..] else { panic!("{:?}", audit.problems()) };
        assert!(reported.starts_with(&format!("line 1 of {ADMINS} {problem}")), "{reported}");
        change(&audit, Role::Admin, "after");
        let ids = Vec::from_iter(audit.read(9, |_| true).unwrap().iter().map(|it| it.id));
        assert_eq!(ids, [3, 2, 1], "{unsound}");
    }
}

#[test]
fn file_that_is_cut_or_replaced_under_a_running_hub_spoils_no_later_entry() {
    let whole = two_changes();
    for len in 0..=whole.len() {
        let disk = SimulatedDisk::new(0);
        let audit = open(&disk, FILE_SIZE);
        change(&audit, Role::Admin, "a");
        let was_cut = len < disk.read(ADMINS.as_ref()).unwrap().len();
        let left = &whole[..len];
        put_file(&disk, left);
        // It has a single line.
        audit.record_refusal(&user(Role::Admin), "after", None, "no");

        let is_in_mid_line = left.last().is_some_and(|&last| last != b'\n');
        assert_eq!(audit.problems().len(), usize::from(was_cut && is_in_mid_line), "{len}");
        disk.lose_power();
        let audit = open(&disk, FILE_SIZE);
        assert!(disk.read(ADMINS.as_ref()).unwrap().starts_with(left), "{len}");
        assert!(whats(&audit).contains(&"after".into()), "{len}");
        assert_eq!(audit.problems(), [""; 0], "a torn line is no news after a restart");
    }
}

#[test]
fn unreadable_file_is_reported_and_moved_aside_whole_when_its_name_is_needed() {
    for name in ["admins.jsonl", "admins.1.jsonl"] {
        let data = binrelay_sandbox::scratch_dir();
        // Root can read any file, but not a folder.
        let dir = data.path().join(FOLDER);
        std::fs::create_dir_all(dir.join(name)).unwrap();
        std::fs::write(dir.join(name).join("proof"), "old").unwrap();
        let audit = Audit::with_file_size(Arc::new(OsDisk), data.path(), 1);
        assert!(audit.problems()[0].starts_with("cannot read"), "{:?}", audit.problems());
        assert_eq!(whats(&audit), [""; 0]);

        change(&audit, Role::Admin, "after");
        assert_eq!(all(&audit), [("after".into(), Outcome::Done)]);
        let mut names = OsDisk.list(&dir).unwrap().into_iter();
        let aside = names.find(|it| it.starts_with(&format!("{name}.unreadable-"))).unwrap();
        assert_eq!(std::fs::read(dir.join(&aside).join("proof")).unwrap(), b"old");
        let [reported] = &audit.problems()[..] else { panic!("{:?}", audit.problems()) };
        assert!(reported.contains(&aside), "{reported}");
    }
}

#[test]
fn entries_wait_for_a_folder_that_is_out_of_reach_and_then_follow_its_old_ones() {
    let disk = SimulatedDisk::new(0);
    put_file(&disk, &two_changes());
    disk.faults().steps_left = Some(0);
    let audit = open(&disk, FILE_SIZE);
    change(&audit, Role::Admin, "meanwhile");
    assert!(audit.problems()[0].starts_with("cannot write"), "{:?}", audit.problems());
    assert_eq!(whats(&audit), ["meanwhile"]);

    disk.faults().steps_left = None;
    audit.retry();
    assert_eq!(whats(&audit), ["a", "b", "meanwhile"]);
    assert_eq!(audit.problems(), [""; 0]);
    disk.lose_power();
    assert_eq!(whats(&open(&disk, FILE_SIZE)), ["a", "b", "meanwhile"]);
}

#[test]
fn every_change_that_was_begun_survives_a_power_cut_at_any_step() {
    for seed in 0..300 {
        let (disk, mut begun) = (SimulatedDisk::new(seed), Vec::new());
        let audit = open(&disk, 1000);
        disk.faults().steps_left = Some(seed as u32 % 60);
        for what in ["a", "b", "c", "d", "e"] {
            let mut make = || {
                if disk.faults().steps_left != Some(0) {
                    begun.push(what);
                }
                Ok(())
            };
            audit.record(&user(Role::Admin), what, None, |_| make()).unwrap();
        }
        disk.faults().steps_left = None;
        disk.lose_power();

        let audit = open(&disk, 10_000);
        change(&audit, Role::Admin, "after");
        let found = all(&audit);
        assert!(begun.iter().all(|what| found.iter().any(|it| it.0 == *what)), "{seed}: {found:?}");
        assert!(found.iter().all(|it| it.1 != Outcome::Running), "{seed}: {found:?}");
        assert_eq!(found.last(), Some(&("after".into(), Outcome::Done)), "{seed}");
    }
}

#[test]
fn change_that_a_crash_cut_short_has_an_unknown_outcome() {
    let disk = SimulatedDisk::new(0);
    let audit = open(&disk, FILE_SIZE);
    let _unfinished = audit.begin(None, "slow", None);
    assert_eq!(all(&audit), [("slow".into(), Outcome::Running)]);
    disk.lose_power();
    assert_eq!(all(&open(&disk, FILE_SIZE)), [("slow".into(), Outcome::Unknown)]);
}

#[test]
fn flood_from_a_lesser_user_is_bounded_and_pushes_out_nothing_of_an_admin() {
    let disk = SimulatedDisk::new(0);
    disk.faults().capacity = Some(6000);
    let audit = open(&disk, 2000);
    change(&audit, Role::Admin, "purge");
    (0..200).for_each(|n| change(&audit, Role::Replica, &format!("flood {n}")));
    let found = all(&open(&disk, 2000));
    assert_eq!((&*found[0].0, &*found[found.len() - 1].0), ("purge", "flood 199"));
    assert!(found.len() < 20, "{found:?}");
}

#[test]
fn full_disk_stops_no_change_and_its_entry_is_written_once_there_is_room() {
    let disk = SimulatedDisk::new(0);
    let audit = open(&disk, FILE_SIZE);
    disk.faults().capacity = Some(40);
    let purge = || {
        assert_eq!(all(&audit), [("purge".into(), Outcome::Running)]);
        disk.faults().capacity = None;
        Ok(())
    };
    audit.record(&user(Role::Admin), "purge", None, |_| purge()).unwrap();
    disk.lose_power();
    assert_eq!(all(&open(&disk, FILE_SIZE)), [("purge".into(), Outcome::Done)]);
}

#[test]
fn text_is_one_bounded_line_without_the_values_of_rows() {
    let text = format!("a\nb\u{2028}\u{1b}[2K é {}", sensitive::mark("4111"));
    assert_eq!(one_line(&text), r"a\nb\u{2028}\u{1b}[2K é <hidden>");
    assert_eq!(one_line(&"é".repeat(9999)), "é".repeat(LONGEST_TEXT) + "…");
}
