//! What docker/compose.yaml sets up, run as processes on loopback and watched by Prometheus.

use std::collections::BTreeSet;

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, free_port, wait_until};
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::prometheus::Prometheus;
use crate::web::{self, Metrics};
use crate::{BINRELAY, read_shipped, shipped};

const SITES: [&str; 2] = ["east", "west"];
const PIPELINE: &str = r#"channel="west",pipeline="west-to-east""#;

#[test]
fn two_datacenters_converge_and_fill_the_dashboard() {
    let databases = start_databases();
    let hubs = start_hubs(&databases);
    let prometheus = Prometheus::start("docker/prometheus.yml", |file| {
        on_loopback(file, "hub-*:9307", hubs.each_ref().map(Hub::http_port))
    });
    let ([east, west], http) = (&databases, hubs[0].http_port());
    let items = |site: &Mysql| site.session().column("SELECT item FROM shop.orders ORDER BY id");
    let both_have = |expected: [&str; 2]| {
        wait_until("the sites agree", || items(east) == expected && items(west) == expected);
    };

    east.exec("INSERT INTO shop.orders (item) VALUES ('tea')");
    west.exec("INSERT INTO shop.orders (item) VALUES ('cups')");
    both_have(["tea", "cups"]);
    hubs[0].exec("CREATE SUBSCRIPTION search TABLES 'shop.*' FROM EARLIEST");

    // Both sites change one row while neither hears of the other.
    hubs[0].exec("STOP PIPELINE `west-to-east`");
    hubs[1].exec("STOP PIPELINE `east-to-west`");
    Metrics::once(http, &format!(r#"binrelay_pipeline_state{{{PIPELINE},state="stopped"}}"#), 1.0);
    east.exec("UPDATE shop.orders SET item = 'green tea' WHERE id = 1");
    west.exec("UPDATE shop.orders SET item = 'black tea' WHERE id = 1");
    hubs[0].exec("START PIPELINE `west-to-east`");
    hubs[1].exec("START PIPELINE `east-to-west`");
    both_have(["black tea", "cups"]);

    let metrics =
        Metrics::once(http, &format!("binrelay_pipeline_conflicts_total{{{PIPELINE}}}"), 1.0);
    metrics.assert_promtool_is_content();
    every_metric_is_documented_and_every_named_one_exists(&metrics);
    every_panel_has_data(&prometheus);

    let status = web::json(http, "/api/status");
    assert_eq!(status["conflicts"][0]["winner"]["site"], "west");
    let terms: Value = hubs[0].row("SHOW PIPELINES")["Two_Way"].parse().unwrap();
    assert!(terms.is_object());
    assert_eq!(status["pipelines"][0]["two_way"], terms);
    assert!(!status.to_string().contains("black tea"), "rows are only for those who log in");

    let page = Browser::open(http);
    page.wait_for(".topology li", "west-to-east");
    page.wait_for(".topology li", "search");
    page.wait_for("td", "shop.orders");
    page.emulate(1200, "light");
    page.screenshot("two-sites");
    assert_eq!(page.complaints(), json!([]));
}

fn start_databases() -> [Mysql; 2] {
    let services = crate::shipped::compose_services();
    let databases = Mysql::start_all(SITES.map(|site| {
        let options = services[format!("mysql-{site}")]["command"].as_array().unwrap();
        Mysql::builder(V8_4).options(options.iter().map(|option| option.as_str().unwrap()))
    }));
    for database in &databases {
        database.run_script(&shipped("docker/init.sql"));
    }
    databases
}

/// The shipped text, with a loopback address in place of each site's `host`.
fn on_loopback(text: String, host: &str, ports: [u16; 2]) -> String {
    SITES.iter().zip(ports).fold(text, |text, (site, port)| {
        text.replace(&host.replace('*', site), &format!("127.0.0.1:{port}"))
    })
}

fn start_hubs(databases: &[Mysql; 2]) -> [Hub; 2] {
    let ports = [free_port(), free_port()];
    [0, 1].map(|site| {
        let file = read_shipped(&format!("docker/hub-{}.toml", SITES[site]));
        // The sandbox gives the lines before `site`.
        let file = file[file.find("site =").unwrap()..].to_owned();
        let file = on_loopback(file, "mysql-*:3306", databases.each_ref().map(Mysql::port));
        let file = on_loopback(file, "hub-*:3307", ports);
        Hub::builder(BINRELAY)
            .config(file)
            .port(ports[site])
            .http()
            .login("admin", "secret")
            .start()
    })
}

fn names_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names = words.filter(|word| word.starts_with("binrelay_") && *word != "binrelay_");
    let histogram_parts = ["_bucket", "_sum", "_count"];
    let family = |name| histogram_parts.iter().find_map(|part| str::strip_suffix(name, part));
    names.map(|name| family(name).unwrap_or(name)).collect()
}

fn every_metric_is_documented_and_every_named_one_exists(metrics: &Metrics) {
    let served = names_in(&metrics.text);
    assert_eq!(names_in(&read_shipped("docs/monitoring.md")), served);
    for file in ["deploy/prometheus/alerts.yml", "deploy/grafana/binrelay.json"] {
        let text = read_shipped(file);
        let named = names_in(&text);
        assert!(!named.is_empty() && named.is_subset(&served), "{file}: {:?}", &named - &served);
    }
}

fn every_panel_has_data(prometheus: &Prometheus) {
    let dashboard: Value =
        serde_json::from_str(&read_shipped("deploy/grafana/binrelay.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let queries = Vec::from_iter(panels.filter_map(|panel| panel["targets"].as_array()).flatten());
    assert!(!queries.is_empty());
    for query in queries {
        let query = query["expr"].as_str().unwrap();
        let query =
            query.replace("$hub", ".*").replace("$channel", ".*").replace("$__rate_interval", "5m");
        prometheus.wait_for_data(&query);
    }
}
