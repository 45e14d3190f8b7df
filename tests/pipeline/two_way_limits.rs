//! What could leave two sites different without a conflict that a rule can settle.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, Proxy, free_port, wait_until};

use crate::two_way::{Site, TRUSTED, assert_converged, concurrently, site_config, two_sites};
use crate::{BINRELAY, catch_up, halt, retrying, rows, skip, unlogged};

/// Two equal sites, whose hubs start at "now". `between` runs once east's has started, and before west's.
fn started_one_by_one(between: impl FnOnce(&Mysql, &Mysql)) -> [Site; 2] {
    let [east, west] = Mysql::start_all([V8_4; 2]);
    for server in [&east, &west] {
        server.exec(
            "CREATE DATABASE shop; USE shop; CREATE TABLE t (id INT PRIMARY KEY, v CHAR(4));
             INSERT INTO t VALUES (1, 'old'); SET sql_log_bin = 0; GRANT REFERENCES ON *.* TO repl",
        );
    }
    let ports = [free_port(), free_port()];
    let start = |name, other, mysql: Mysql, at: usize| {
        let link = Proxy::to(ports[1 - at]);
        let config = site_config(name, other, &mysql, &link, TRUSTED)
            .replace("name = 'here'", "name = 'here'\nstart = 'now'")
            .replace("name = 'there'", "name = 'there'\nstart = 'earliest'")
            .replace("name = 'p'", "name = 'p'\nstart = 'now'");
        let hub = Hub::builder(BINRELAY).port(ports[at]).config(config).start();
        Site { name, other, hub, link, mysql }
    };
    let mut east = start("east", "west", east, 0);
    wait_until("east has taken its snapshot", || {
        east.mysql.try_query("SELECT 1 FROM binrelay.checkpoint").is_ok_and(|rows| !rows.is_empty())
    });
    between(&east.mysql, &west);
    east.hub.kill();
    east.hub.restart();
    [east, start("west", "east", west, 1)]
}

fn wait_until_paired(sites: &[Site; 2]) {
    let paired = "SELECT 1 FROM binrelay.checkpoint WHERE details -> '$.terms' IS NOT NULL";
    for site in sites {
        wait_until("it knows its start", || {
            site.mysql.try_query(paired).is_ok_and(|it| !it.is_empty())
        });
    }
}

#[test]
fn write_at_the_site_that_started_first_is_applied() {
    let sites = started_one_by_one(|east, _| {
        east.exec("USE shop; INSERT INTO t VALUES (2, 'east'); UPDATE t SET v = 'east'");
    });
    wait_until_paired(&sites);
    assert_converged(&sites);
    sites[1].exec("UPDATE t SET v = 'west' WHERE id = 1");
    assert_converged(&sites);
    assert_eq!(rows(&sites[0].mysql, "SELECT * FROM shop.t"), ["1 west", "2 east"]);
}

#[test]
fn write_at_a_site_whose_hub_has_not_started_stops_both_until_they_are_equal() {
    let write = "INSERT INTO shop.t VALUES (2, 'west')";
    let sites = started_one_by_one(|_, west| west.exec(write));
    sites.iter().for_each(|site| _ = halt(&site.hub, &["differed when the two pipelines first"]));
    sites[0].mysql.exec(write);
    sites[0].hub.exec("START PIPELINE p");
    retrying(&sites[0].hub, "waiting for the first checkpoint of site west");
    sites[1].hub.exec("START PIPELINE p");
    wait_until_paired(&sites);
    sites[1].exec("DELETE FROM t WHERE id = 1");
    assert_converged(&sites);
    assert_eq!(rows(&sites[0].mysql, "SELECT * FROM shop.t"), ["2 west"]);
}

#[test]
fn row_from_before_a_column_took_another_meaning_stops_the_pipeline() {
    let sites = two_sites(V8_4, TRUSTED, "CREATE TABLE t (id INT PRIMARY KEY, v INT)");
    for (id, (ddl, words)) in [
        ("ALTER TABLE t CHANGE v old_v INT, ADD v INT", "renamed or dropped its column `v`"),
        ("ALTER TABLE t DROP v; ALTER TABLE t ADD v INT", "renamed or dropped its column `v`"),
        (
            "ALTER TABLE t ADD w INT DEFAULT 1; ALTER TABLE t MODIFY w INT DEFAULT 2",
            "redefined its column `w`",
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let [east, west] = &sites;
        concurrently(&sites, [ddl, &format!("INSERT INTO t (id, v) VALUES ({id}, 5)")]);
        let message = halt(&east.hub, &[words]);
        let query = format!("SELECT * FROM shop.t WHERE id = {id}");
        assert!(east.mysql.query(&query).is_empty());
        catch_up(&west.hub, &east.mysql);
        let values = rows(&west.mysql, &query)[0].replace(' ', ", ");
        unlogged(&east.mysql, &format!("INSERT INTO shop.t VALUES ({values})"));
        skip(&east.hub, &message);
        assert_converged(&sites);
    }
    // A wider column means what it did.
    concurrently(&sites, ["ALTER TABLE t MODIFY v BIGINT", "INSERT INTO t (id, v) VALUES (9, 5)"]);
    assert_converged(&sites);
}

#[test]
fn ids_that_can_collide_are_refused() {
    let sites = two_sites(V8_4, TRUSTED, "DO 0");
    let [east, west] = &sites;
    east.exec("CREATE TABLE cards (id INT AUTO_INCREMENT PRIMARY KEY, owner CHAR(4))");
    let set = |site: &Site, offset: u8| {
        site.mysql.exec(&format!(
            "SET GLOBAL auto_increment_increment = 2, GLOBAL auto_increment_offset = {offset}"
        ));
    };
    let restart = |site: &Site| {
        site.hub.exec("STOP PIPELINE p");
        site.hub.exec("START PIPELINE p");
    };
    east.exec("INSERT INTO cards (owner) VALUES ('ann')");
    halt(&west.hub, &["both sites will hand out the same ids in shop.cards"]);
    for site in &sites {
        set(site, 1);
        restart(site);
    }
    for site in &sites {
        halt(&site.hub, &["same AUTO_INCREMENT ids", "increment 2 and offset 1"]);
    }

    set(west, 2);
    restart(west);
    let stored = "SELECT details -> '$.terms.ids.series.offset' FROM binrelay.checkpoint";
    wait_until("west has stored its settings", || west.mysql.value(stored) == "2");
    wait_until("east has read them", || {
        let read = &east.hub.row("SHOW REPLICA STATUS FOR CHANNEL 'there'")["Executed_Gtid_Set"];
        west.mysql.value(&format!("SELECT GTID_SUBSET(@@global.gtid_executed, '{read}')")) == "1"
    });
    restart(east);
    assert_converged(&sites);
    // Ids that the application chose are in conflict like any other key.
    let chosen = |owner| format!("INSERT INTO cards VALUES (10, '{owner}')");
    concurrently(&sites, [&chosen("bob"), &chosen("cy")]);
    assert_converged(&sites);

    let numbered = |owner| {
        format!("SET auto_increment_offset = 1; INSERT INTO cards (owner) VALUES ('{owner}')")
    };
    sites
        .iter()
        .for_each(|site| unlogged(&site.mysql, "ALTER TABLE shop.cards AUTO_INCREMENT = 21"));
    concurrently(&sites, [&numbered("dee"), &numbered("eve")]);
    for (site, owner) in [(east, "dee"), (west, "eve")] {
        halt(&site.hub, &["with the AUTO_INCREMENT id of one"]);
        assert_eq!(site.mysql.value("SELECT owner FROM shop.cards WHERE id = 21"), owner);
    }
}

#[test]
fn memory_is_given_back_once_an_outage_is_over() {
    const MIB: u64 = 1 << 20;
    let sites = two_sites(V8_4, TRUSTED, "CREATE TABLE t (id INT PRIMARY KEY)");
    let [east, west] = &sites;
    let used = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", east.hub.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() * 1024
    };
    let before = used();
    west.hub.exec("STOP PIPELINE p");
    east.exec(
        "SET cte_max_recursion_depth = 1000000; INSERT INTO t
         WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 250000) SELECT id FROM n",
    );
    // To judge this, east enters all its own writes in the ledger.
    west.exec("INSERT INTO t VALUES (0)");
    catch_up(&east.hub, &west.mysql);
    let during = used();
    assert!(during > before + 30 * MIB, "{before} and {during} bytes");

    west.hub.exec("START PIPELINE p");
    catch_up(&west.hub, &east.mysql);
    wait_until("the memory is back", || used() < before + (during - before) / 3);
}
