//! `binrelay tail`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use binrelay_sandbox::{Hub, Mysql, run, wait_for_some};

use crate::{BINRELAY, Change, commit};

fn tail(url: &str, flags: &[&str]) -> Command {
    let mut command = Command::new(BINRELAY);
    command.args(["tail", url]).args(flags);
    command
}

/// Expects `shop.orders` with the rows 1 and 2, and `shop.cards` with a row.
pub fn prints_changes_and_leaves_nothing_behind(source: &Mysql, hub: &Hub) {
    let summaries = |lines: String| -> Vec<_> {
        lines.lines().map(|line| Change::parse(line).summary()).collect()
    };
    let backlog = run(&mut tail(
        &hub.url(),
        &["--tables", "shop.orders", "--from", "earliest", "--until-idle"],
    ));
    assert_eq!(summaries(backlog), ["ddl shop", "ddl orders", "c1", "c2"]);
    assert_eq!(run(&mut tail(&hub.url(), &["--until-idle"])), "");

    let had = source.gtid_executed();
    let mut live = tail(&hub.url(), &["--from", &had])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    commit(source, hub, "DELETE FROM shop.orders WHERE id = 2");
    let first_line = BufReader::new(live.stdout.take().unwrap()).lines().next();
    assert_eq!(summaries(first_line.unwrap().unwrap()), ["d2"]);
    // Its reader has now gone, as `head -1` would, and no other change comes.
    assert!(wait_for_some("tail has ended", || live.try_wait().unwrap()).success());
    assert_eq!(live.wait_with_output().unwrap().stderr, b"");

    assert!(hub.query("SHOW SUBSCRIPTIONS").is_empty());
    assert!(!hub.data_dir().join("subscriptions.d").exists());

    for (url, flags, problem) in [
        (source.repl_url(), &[][..], "is not a binrelay hub"),
        (hub.url().replace("secret", "wrong"), &[], "Access denied"),
        (hub.url(), &["--from", "yesterday"], "write earliest, now"),
    ] {
        let failed = tail(&url, flags).output().unwrap();
        let message = String::from_utf8_lossy(&failed.stderr);
        assert!(failed.status.code() == Some(2) && message.contains(problem), "{message}");
    }
}
