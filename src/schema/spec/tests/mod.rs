//! Runs DDL on real servers, feeds the parser what they log, and compares the outcome with theirs.
//!
//! `BINRELAY_SEED` chooses other random statements, and `BINRELAY_STATEMENTS` how many.

mod compare;
mod generate;
mod rig;
mod scripts;
mod without_server;

use binrelay_sandbox::{Mysql, Version};

use super::TableState;
use super::edit::bare_timestamp;
use generate::Generator;
use rig::Rig;

/// The only reasons for which a random statement may leave a table unknown.
const EXCUSES: [&str; 16] = [
    "foreign key to a missing table",
    "differs between releases",
    "both redefined and converted",
    "in a version comment",
    "the session's default character set",
    "explicit_defaults_for_timestamp, which",
    "stopped part way",
    "may have followed DDL",
    "may have changed in its character set",
    "CONVERT TO",
    "made for a foreign key",
    "dropped and added again",
    "how 5.7 ran an ALTER",
    "two collations",
    "if the server wrote it",
    "logged as a statement",
];

/// After so many statements, all tables are compared and the generator starts afresh.
const ROUND: u64 = 250;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

fn follows_the_server(version: Version) {
    let (seed, count) = (setting("BINRELAY_SEED", 0), setting("BINRELAY_STATEMENTS", 1000));
    let folds_names = seed % 4 == (version as u64 + 3) % 4;
    let server = Mysql::builder(version)
        .option(format!("--lower-case-table-names={}", u8::from(folds_names)))
        .options(["--loose-binlog-row-metadata=FULL", "--sync-binlog=0"])
        .option("--innodb-flush-log-at-trx-commit=0")
        // 5.7 refuses CREATE TABLE … SELECT otherwise.
        .options(["--gtid-mode=OFF", "--enforce-gtid-consistency=OFF"])
        .start();
    let mut rig = Rig::new(&server);
    compare::collations(&mut rig);
    scripts::run(&mut rig);

    let mut generator = Generator::new(seed * 4 + version as u64, version, folds_names);
    let (mut accepted, mut reasons) = (0, Vec::new());
    for number in 0..count {
        if number % ROUND == 0 {
            rig.compare_all();
            generator.new_round().iter().for_each(|sql| rig.must(sql));
        }
        if let Some(settings) = generator.settings() {
            rig.must(&settings);
        }
        let sql = generator.statement(&rig.schema);
        let outcome = rig.run(&sql);
        accepted += u64::from(outcome.is_accepted);
        for (name, reason) in outcome.unknown.iter().cloned() {
            let lacks_options = generator.mode == "ANSI"
                && sql.contains("CREATE TABLE")
                && (*reason == *rig::INCOMPLETE || reason.contains("depends on a character set"));
            if !lacks_options && !EXCUSES.iter().any(|excuse| reason.contains(excuse)) {
                rig.fail(&name, &format!("it is unknown: {reason}"));
            }
            // The server cannot show members that are no text in their character set. A table with
            // a bare TIMESTAMP or a lost parent would be unknown again at each ALTER.
            if ["CONVERT", "0xE9"].iter().any(|it| sql.contains(it))
                || ["member", "may have followed", "missing table", "explicit_defaults"]
                    .iter()
                    .any(|it| reason.contains(it))
            {
                rig.drop_table(&name);
            } else {
                rig.read_from_server(&name);
            }
            reasons.push(reason);
        }
        if let Some(name) = outcome.known.first() {
            match number % 16 {
                0 if !rig.has_doomed_key(name) => rig.read_from_server(name),
                1..4 => rig.compare_table_map(name),
                _ => {}
            }
        }
        // The log does not say when such a column becomes automatic.
        let touched = outcome.known.iter().chain(outcome.unknown.iter().map(|(name, _)| name));
        for name in touched.filter(|_| !generator.explicit_timestamps) {
            if matches!(rig.schema.table(name), TableState::Known(spec) if bare_timestamp(&spec.unpack()).is_some())
            {
                rig.drop_table(name);
            }
        }
    }
    rig.compare_all();
    reasons.sort();
    let unknown = reasons.len() as u64;
    reasons.dedup();
    println!(
        "{version}, seed {seed}: {accepted} of {count} ran, and {unknown} left a table unknown: {reasons:#?}"
    );
    rig.finish();
    assert!(accepted > count * 2 / 5 && accepted < count, "{accepted} of {count} ran");
    assert!(unknown <= accepted / 15, "{unknown} unknown: {reasons:#?}");
    assert!(rig.foreign_keys > count / 50, "only {} with foreign keys", rig.foreign_keys);
    assert!(rig.table_maps > count / 50, "only {} Table_maps", rig.table_maps);
}

#[test]
fn definitions_follow_5_7() {
    follows_the_server(Version::V5_7);
}

#[test]
fn definitions_follow_8_0() {
    follows_the_server(Version::V8_0);
}

#[test]
fn definitions_follow_8_4() {
    follows_the_server(Version::V8_4);
}

#[test]
fn definitions_follow_9_6() {
    follows_the_server(Version::V9_6);
}
