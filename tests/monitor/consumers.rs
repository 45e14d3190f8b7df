//! What the page and the metrics say of pipelines and subscriptions.

use binrelay_sandbox::{Hub, Mysql, Version::V8_4};

use crate::BINRELAY;
use crate::browser::Browser;
use crate::web::Metrics;

const PIPELINE_NEAR_PURGE: &str = r#"binrelay_pipeline_near_purge{channel="east",pipeline="p"}"#;
const OF_SUBSCRIPTION: &str = r#"{channel="east",subscription="s"}"#;

#[test]
fn a_copy_shows_its_progress_then_the_size_cap_and_a_reset_are_warned_of() {
    let [source, target] = Mysql::start_all([V8_4, V8_4]);
    source.exec(
        "CREATE DATABASE shop; USE shop; CREATE TABLE t (id SERIAL PRIMARY KEY, note TEXT);
         INSERT INTO t (note) SELECT '' FROM information_schema.columns LIMIT 1000; ANALYZE TABLE t;
         CREATE TABLE visits (at TIMESTAMP, day DATE AS (DATE(at)), KEY by_day (day))",
    );
    let pipeline = format!(
        "[[pipeline]]\nname = 'p'\ncopy_from = '{}'\n[pipeline.copy]\nrows_per_second = 5\n\
         [pipeline.output]\ntype = 'mysql'\nurl = '{}'",
        source.admin_url(),
        target.admin_url()
    );
    let small_log = "name = 'east'\nsegment_size = '16KiB'\nretain_size = '416KiB'";
    let config = crate::config(&source.repl_url(), &pipeline).replace("name = 'east'", small_log);
    let mut hub = Hub::builder(BINRELAY).config(config).http().start();
    let page = Browser::open(hub.http_port());
    page.wait_for("td", "of about 1,000 rows");
    page.wait_for("td", " left");
    page.wait_for("td", "the index entries of shop.visits.");
    page.screenshot("copying");

    hub.exec("CREATE SUBSCRIPTION s FROM NOW");
    Metrics::once(hub.http_port(), PIPELINE_NEAR_PURGE, 0.0);
    source.exec(&"INSERT INTO shop.t (note) VALUES (REPEAT('x', 20000));".repeat(17));
    hub.wait_for(&source.gtid_executed());
    let metrics = Metrics::once(hub.http_port(), PIPELINE_NEAR_PURGE, 1.0);
    let of_subscription =
        |name| metrics.get(&format!("binrelay_subscription_{name}{OF_SUBSCRIPTION}"));
    assert_eq!(of_subscription("near_purge"), Some(1.0));
    assert_eq!(of_subscription("transactions_behind"), Some(17.0));
    assert!(of_subscription("lag_seconds") > Some(0.0), "{}", metrics.text);
    page.wait_for(".problem", "will soon purge");

    // To start it could pass over another history's transactions, so the warning has to last.
    hub.exec("STOP REPLICA; RESET REPLICA ALL FOR CHANNEL 'east'");
    hub.stop();
    hub.restart();
    page.wait_for(".problem.error", "Only if the history is the same, run START PIPELINE p");
    assert!(hub.row("SHOW PIPELINES")["Last_Error"].contains("was reset"));
    hub.exec("START PIPELINE p");
    assert!(!hub.row("SHOW PIPELINES")["Last_Error"].contains("was reset"));
}
