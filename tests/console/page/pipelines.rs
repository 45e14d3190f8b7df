//! Two MySQL servers: first a migration from one to the other, and then two-way between them.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{ADMIN, Hub, Mysql, Redis, wait_until};
use serde_json::json;

use super::MARKUP;
use super::hands::ENTER;
use crate::api::Api;
use crate::browser::Browser;
use crate::{BINRELAY, config};

const SITES: [&str; 2] = ["east", "west"];

#[test]
fn a_migration_and_then_two_way() {
    let servers = Mysql::start_all([1, 2].map(|offset| {
        Mysql::builder(V8_4).options([
            "--auto-increment-increment=2".into(),
            format!("--auto-increment-offset={offset}"),
        ])
    }));
    let hubs = [0, 1].map(|at| {
        servers[at].exec("GRANT SELECT, REFERENCES ON *.* TO repl");
        let file = config(&servers[at].repl_url(), "")
            .replace("'east'", "'local'")
            .replace("west", SITES[at]);
        Hub::builder(BINRELAY).config(file).http().start()
    });
    let page = Browser::at_desk(&hubs[0]);
    page.press("Log in");
    page.log_in("repl");

    a_pipeline_is_made_and_copies(&page, &hubs[0], &servers);
    it_is_verified_and_refreshed(&page, &servers);
    the_fleet_counts_what_it_applies_and_copies(&hubs[0], &servers[0]);
    it_skips_and_finishes(&page, &hubs[0], &servers);
    a_redis_pipeline_is_made_and_narrowed(&page, &hubs[0]);
    two_way_is_one_task(&page, &hubs, &servers);
    a_conflict_shows_both_rows(&page, &hubs, &servers);
    a_source_that_lacks_transactions_is_forced(&page, &hubs[0], &servers);
}

fn url(user: &str, server: &Mysql) -> String {
    format!("mysql://{user}@127.0.0.1:{}", server.port())
}

#[track_caller]
fn wait_for_value(server: &Mysql, sql: &str, value: &str) {
    wait_until(&format!("{sql} gives {value}"), || {
        server.try_query(sql).is_ok_and(|rows| rows.first().is_some_and(|row| row[0] == *value))
    });
}

fn a_pipeline_is_made_and_copies(page: &Browser, hub: &Hub, [source, target]: &[Mysql; 2]) {
    source.exec(
        "CREATE DATABASE shop; USE shop; CREATE TABLE logs (id INT PRIMARY KEY);
         CREATE TABLE orders (id INT PRIMARY KEY, item TEXT);
         INSERT INTO orders SELECT ROW_NUMBER() OVER (), 'tea' FROM information_schema.columns LIMIT 1000;
         ANALYZE TABLE orders",
    );
    hub.wait_for(&source.gtid_executed());
    target.exec("CREATE USER apply IDENTIFIED BY 'secret'");
    page.press("New pipeline");
    page.fill("name", "move");
    page.press("Pick tables");
    page.press("orders");
    // What was typed for another type of target is not sent.
    page.choose("output.type", "redis");
    page.choose("output.mode", "stream");
    page.choose("output.type", "mysql");
    page.fill("output.url", &url("apply", target));
    page.fill("passwords.output.url", "secret");
    page.press("Start and first copy");
    page.fill("copy_from", &url(ADMIN, source));
    page.fill("passwords.copy_from", "secret");
    page.fill("copy.rows_per_second", "5");
    page.press("Routes");
    page.press("Add a route");
    page.fill("route.0.from", "shop.*");
    page.fill("route.0.to", "store.*");
    page.press("Check and save");
    page.wait_for(".finding pre", "GRANT");
    page.look("new-pipeline");

    // Running what it shows is enough.
    page.texts(".finding pre").iter().for_each(|grant| target.exec(grant));
    page.press("Check only");
    page.wait_for(".outcome", "All checks passed");
    page.press("Check and save");
    page.done("Saved pipeline move");
    page.wait_for(".gauge", "of about 1,000 rows");
    page.look("copy");

    page.press("Edit");
    page.fill("copy.rows_per_second", ENTER);
    page.wait_for(".heading .pill", "running");
    wait_for_value(target, "SELECT COUNT(*) FROM store.orders", "1000");
    assert_eq!(target.session().column("SHOW TABLES FROM store"), ["orders"]);
}

fn it_is_verified_and_refreshed(page: &Browser, [_, target]: &[Mysql; 2]) {
    target.exec(&format!("UPDATE store.orders SET item = '{MARKUP}' WHERE id = 7; DELETE FROM store.orders WHERE id = 8"));
    let verify = || {
        page.click(".lead button");
        page.press("Verify");
    };
    let mut lock = target.session();
    lock.exec("LOCK TABLES store.orders WRITE");
    page.press("Verify");
    verify();
    page.wait_for(".gauge", "0 rows");
    page.look("verifying");
    page.press("Cancel");
    page.wait_for("h2 .pill", "cancelled");
    drop(lock);
    verify();
    page.wait_for("h2 .pill", "different");
    page.wait_for(".differences li", "missing id = 8");
    page.wait_for(".differences .differs", MARKUP);
    page.look("verify");

    page.press("Refresh");
    page.press("Pick tables");
    page.press("orders");
    page.confirm("written only at the target is lost", "move");
    page.done("The copy has begun");
    wait_for_value(target, "SELECT COUNT(*) FROM store.orders WHERE item = 'tea'", "1000");
    page.wait_for(".heading .pill", "running");
    verify();
    page.wait_for("h2 .pill", "equal");
}

#[track_caller]
fn wait_for_bytes(hub: &Hub, pipeline: &str, least: u64) -> u64 {
    let api = crate::api::Api::admin(hub);
    binrelay_sandbox::wait_for_some(&format!("the link of {pipeline} shows {least} bytes"), || {
        let fleet = api.get("/fleet").ok();
        let link = fleet["links"].as_array()?.iter().find(|it| it["name"] == pipeline)?;
        link["bytes"].as_u64().filter(|&bytes| bytes >= least)
    })
}

fn the_fleet_counts_what_it_applies_and_copies(hub: &Hub, source: &Mysql) {
    source.exec("UPDATE shop.orders SET item = REPEAT('x', 50000) WHERE id BETWEEN 11 AND 30");
    let applied = wait_for_bytes(hub, "move", 1_000_000);
    source.exec("SET sql_log_bin = 0; UPDATE shop.orders SET item = REPEAT('y', 50000) WHERE id BETWEEN 31 AND 50");
    hub.exec("REFRESH PIPELINE move TABLES 'shop.orders'");
    wait_for_bytes(hub, "move", applied + 1_000_000);
    wait_until("the copy has ended", || &hub.row("SHOW PIPELINES")["State"] == "running");
}

fn it_skips_and_finishes(page: &Browser, hub: &Hub, [source, target]: &[Mysql; 2]) {
    target.exec("DELETE FROM store.orders WHERE id = 1");
    source.exec("UPDATE shop.orders SET item = 'lost' WHERE id = 1; UPDATE shop.orders SET item = 'kept' WHERE id = 2");
    page.press("Status");
    page.wait_for(".problem.error", "the target lacks that row");
    page.press("Skip");
    page.wait_for("dialog", "GTID");
    assert!(page.value("gtids").as_str().unwrap().starts_with(&source.uuid()));
    page.look("skip");
    page.confirm("never gets any change", "move");
    page.done("Skipped");
    page.press("Start");
    wait_for_value(target, "SELECT item FROM store.orders WHERE id = 2", "kept");

    page.press("Stop");
    page.press("Stop");
    page.done("Stopped move");
    source.exec("INSERT INTO shop.orders VALUES (1001, 'last')");
    page.press("Finish");
    page.confirm("does not reach the target", "move");
    page.done("Finished move");
    assert_eq!(target.value("SELECT item FROM store.orders WHERE id = 1001"), "last");

    page.press("Settings");
    page.press("Remove");
    page.confirm("gets no more changes", "move");
    page.done("Removed pipeline move");
    assert_eq!(hub.query("SHOW PIPELINES").len(), 0);
}

fn a_redis_pipeline_is_made_and_narrowed(page: &Browser, hub: &Hub) {
    let (redis, password) = (Redis::start(), "p@ss:%41/w #?");
    redis.cli(&["ACL", "SETUSER", "cache", "on", &format!(">{password}"), "~*", "+@all"]);
    page.press("New pipeline");
    page.fill("name", "cache");
    page.choose("output.type", "redis");
    page.fill("output.url", &format!("redis://cache:@127.0.0.1:{}", redis.port()));
    page.fill("passwords.output.url", password);
    page.fill("include_tables", "shop.*");
    page.press("Check and save");
    page.done("Saved pipeline cache");
    wait_until("Redis has the last row", || {
        redis.cli(&["HGET", "shop:orders:1001", "item"]).contains("last")
    });
    wait_for_bytes(hub, "cache", 1_000_000);

    page.press("Edit");
    page.fill("include_tables", "shop.orders");
    page.press("Check and save");
    page.confirm("what the new filter leaves out", "cache");
    page.press("Settings");
    page.wait_for("dd", "shop.orders");
    page.press("Remove");
    page.confirm("gets no more changes", "cache");
    page.done("Removed pipeline cache");
    assert_eq!(hub.query("SHOW PIPELINES").len(), 0);
}

fn two_way_is_one_task(page: &Browser, hubs: &[Hub; 2], servers: &[Mysql; 2]) {
    for (hub, server) in hubs.iter().zip(servers) {
        server.exec("CREATE DATABASE depot; CREATE TABLE depot.stock (id INT PRIMARY KEY, item TEXT, price INT)");
        hub.wait_for(&server.gtid_executed());
    }
    page.press("Set up two-way");
    page.fill("name", "depot");
    page.fill("tables", "depot.*");
    page.fill("there.site", "west");
    page.fill("there.channel", "local");
    page.fill("there.hub", &format!("127.0.0.1:{}", hubs[1].port()));
    for (side, server) in ["here", "there"].iter().zip(servers) {
        page.fill(&format!("{side}.target"), &url(ADMIN, server));
        page.fill(&format!("passwords.{side}.target"), "secret");
    }
    page.choose("rule", "trusted");
    page.choose("trusted_site", "east");
    page.press("Fleet");
    page.press("Keep editing");

    // Without the other console, only this half is on offer.
    page.fill("link_password", &format!("shared{ENTER}"));
    page.wait_for("button", "Save this half");
    page.fill("peer.url", &format!("http://127.0.0.1:{}", hubs[1].http_port()));
    page.fill("peer.user", "repl");
    page.fill("peer.password", "wrong");
    page.press("Check and review");
    page.press("Save both halves");
    page.wait_for(".outcome [role=alert]", "password");
    assert_eq!(Api::admin(&hubs[0]).get("/pipelines").ok()["items"], json!([]));

    page.fill("peer.password", &format!("secret{ENTER}"));
    page.wait_for("pre", "depot-from-east");
    page.look("two-way");
    page.press("Save both halves");
    page.wait_for("h1", "set up at east and west");
    for hub in hubs {
        wait_until("the pipeline has met the other", || {
            let pipeline = hub.row("SHOW PIPELINES");
            assert_ne!(&pipeline["State"], "error", "{pipeline:?}");
            &pipeline["State"] == "running"
                && pipeline["Last_Error"].is_empty()
                && !pipeline["Applied_Gtid_Set"].is_empty()
        });
    }
    servers[1].exec("INSERT INTO depot.stock VALUES (1, 'teapot', 30)");
    wait_for_value(&servers[0], "SELECT price FROM depot.stock", "30");
    page.press("See the fleet");
    page.wait_until("document.querySelectorAll('.wire.ok').length === 2");
    page.look("fleet-two-way");
}

fn a_conflict_shows_both_rows(page: &Browser, hubs: &[Hub; 2], [east, west]: &[Mysql; 2]) {
    let steer = |verb| {
        hubs[0].exec(&format!("{verb} PIPELINE `depot-from-west`"));
        hubs[1].exec(&format!("{verb} PIPELINE `depot-from-east`"));
    };
    steer("STOP");
    east.exec("UPDATE depot.stock SET price = 31");
    west.exec(&format!("UPDATE depot.stock SET item = '{MARKUP}'"));
    steer("START");
    wait_until("east has settled it", || !hubs[0].query("SHOW CONFLICTS").is_empty());
    page.press("Conflicts");
    page.wait_for(".sides th", "kept east");
    assert_eq!(page.texts(".differs > *"), ["item ≠", "teapot", MARKUP, "price ≠", "31", "30"]);
    page.look("conflicts");
}

fn a_source_that_lacks_transactions_is_forced(
    page: &Browser,
    hub: &Hub,
    [east, west]: &[Mysql; 2],
) {
    Api::admin(hub).put("/channels/spare", json!({"source": east.repl_url()})).expect(201);
    page.visit(hub, "channels/spare");
    page.wait_for("dt", "Executed GTIDs");
    assert!(!page.offers("Force"));
    page.press("Repoint");
    page.fill("port", &west.port().to_string());
    page.fill("password", "secret");
    page.confirm("new source's transactions", "spare");
    page.done("Repointed spare");
    page.press("Force");
    page.wait_for("dialog", "which the hub has from an earlier source");
    page.confirm("differ from the source's for good", "spare");
    page.done("Started spare");
    page.wait_for(".heading .pill", "streaming");
    page.wait_for("dd", &format!("{}:1-", west.uuid()));
}
