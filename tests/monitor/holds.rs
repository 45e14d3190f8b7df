//! The alerts that come before a replica that is away loses its log.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, wait_until};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::BINRELAY;
use crate::web::{self, Metrics};

const CUT_SHORT: &str = r#"binrelay_log_retention_cut_short{channel="east"}"#;

struct Away {
    source: Mysql,
    hub: Hub,
    labels: String,
}

fn config(source: &Mysql, keys: &str) -> String {
    let channel = format!("segment_size = '4KiB'\n{keys}\n[[user]]");
    crate::config(&source.repl_url(), "").replacen("[[user]]", &channel, 1)
}

impl Away {
    /// A hub with these keys, whose replica has been and gone.
    fn start(keys: &str) -> Self {
        let [source, replica] = Mysql::start_all([V8_4, V8_4]);
        let hub = Hub::builder(BINRELAY).config(config(&source, keys)).http().start();
        let labels = format!(
            r#"{{channel="east",user="repl",replica="{}",host="127.0.0.1"}}"#,
            replica.uuid()
        );
        let away = Self { source, hub, labels };
        replica.replicate_from(away.hub.port(), "repl", "secret", "");
        away.once("connected", 1.0);
        replica.stop_replica();
        away.once("connected", 0.0);
        away.source.exec("CREATE DATABASE d; CREATE TABLE d.t (b LONGBLOB)");
        away
    }

    fn series(&self, name: &str) -> String {
        format!("binrelay_known_replica_{name}{}", self.labels)
    }

    #[track_caller]
    fn once(&self, name: &str, value: f64) -> Metrics {
        Metrics::once(self.hub.http_port(), &self.series(name), value)
    }

    fn write(&self, transactions: usize) {
        self.source.exec(&"INSERT INTO d.t VALUES (REPEAT('x', 10000));".repeat(transactions));
        self.hub.wait_for(&self.source.gtid_executed());
    }

    fn problems(&self) -> String {
        web::json(self.hub.http_port(), "/api/status")["problems"].to_string()
    }
}

#[test]
fn retain_size_warns_before_it_breaks_a_hold_and_says_that_it_cuts_retain_for_short() {
    let mut away = Away::start("retain_size = '200KiB'");
    away.write(5);
    assert!(away.once("near_purge", 0.0).get(&away.series("away_seconds")).is_some());

    away.write(11);
    let warned = away.once("near_purge", 1.0);
    warned.assert_promtool_is_content();
    assert_eq!([warned.get(&away.series("hold_broken")), warned.get(CUT_SHORT)], [Some(0.0); 2]);
    assert!(away.problems().contains("retain_size will soon purge the log that is kept for it"));

    away.write(10);
    assert_eq!(away.once("hold_broken", 1.0).get(CUT_SHORT), Some(1.0));
    assert!(away.problems().contains("retain_for"));
    assert_eq!(&away.hub.row("SHOW KNOWN REPLICAS")["Hold_Broken"], "Yes");
    let log = away.hub.log();
    assert!(log.find("will soon purge").unwrap() < log.find("has purged log that").unwrap());

    away.hub.reload(&config(&away.source, "retain_size = '1GiB'"));
    Metrics::once(away.hub.http_port(), CUT_SHORT, 0.0);
}

#[test]
fn a_hold_gives_way_when_writes_fail_for_lack_of_space() {
    let away = Away::start("retain_for = '1ms'");
    away.write(3);
    let held = away.hub.segments("east").remove(0);
    away.once("hold_broken", 0.0);

    // As under a quota, the disk's free space does not show it.
    let limit = Rlimit { current: Some(500_000), ..getrlimit(Resource::Fsize) };
    prlimit(Pid::from_raw(away.hub.pid() as i32), Resource::Fsize, limit).unwrap();
    away.source.exec("INSERT INTO d.t VALUES (REPEAT('x', 600000))");
    away.once("hold_broken", 1.0);
    wait_until("the oldest segment is purged", || !held.exists());
}
