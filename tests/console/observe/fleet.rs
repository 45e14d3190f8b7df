//! Hubs that find each other through the chain, or as peers.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, HubBuilder, Mysql, wait_until};
use serde_json::{Value, json};

use super::{answer_once, lines, list};
use crate::api::Api;
use crate::{BINRELAY, LOWER_ROLES, config, no_source};

pub fn hub_at(site: &str, source: &str, more: &str) -> HubBuilder {
    Hub::builder(BINRELAY)
        .config(config(source, more).replace("'west'", &format!("'{site}'")))
        .http()
}

/// Waits until the hubs' sites and states are these.
#[track_caller]
pub fn fleet_once(api: &Api, hubs: &[&str]) -> Value {
    answer_once(api, "/fleet", |fleet| {
        let mut found = lines(&fleet["hubs"], &["site", "state"]);
        found.sort();
        found == hubs
    })
}

pub fn at<'a>(fleet: &'a Value, site: &str) -> &'a Value {
    list(&fleet["hubs"]).iter().find(|hub| hub["site"] == site).unwrap()
}

/// Each by the sites of the hubs at its ends.
fn links(fleet: &Value) -> Vec<String> {
    let site = |id: &Value| {
        let hub = list(&fleet["hubs"]).iter().find(|hub| hub["id"] == *id);
        hub.map_or("mysql", |hub| hub["site"].as_str().unwrap_or("?"))
    };
    let link = |it: &Value| {
        format!("{} > {} {}", site(&it["from"]), site(&it["to"]), it["state"].as_str().unwrap())
    };
    let mut links = Vec::from_iter(list(&fleet["links"]).iter().map(link));
    links.sort();
    links
}

#[test]
fn each_hub_of_a_chain_draws_all_of_it_and_shows_which_has_gone() {
    let source = Mysql::start(V8_4);
    let a = hub_at("a", &source.repl_url(), "").start();
    let mut b = hub_at("b", &a.url(), "[console]\ntls = true").start();
    let mut c = hub_at(
        "c",
        &b.url(),
        &format!("[console]\npeers = ['http://localhost:{}']", a.http_port()),
    )
    .start();
    let (top, bottom) = (Api::admin(&a), Api::admin(&c));
    let whole = ["a > b streaming", "b > c streaming", "mysql > a streaming"];
    for api in [&top, &bottom] {
        assert_eq!(links(&fleet_once(api, &["a ok", "b ok", "c ok"])), whole);
    }
    let load = source.load();
    let fleet = answer_once(&bottom, "/fleet", |fleet| {
        list(&fleet["links"])
            .iter()
            .all(|it| it["bytes_per_second"].as_f64() > Some(0.0) && it["lag_ms"].is_number())
            && at(fleet, "a")["found_by"] == json!(["peers", "chain"])
    });
    load.stop();
    assert_eq!(at(&fleet, "b")["url"], format!("https://127.0.0.1:{}/", b.http_port()));
    assert_eq!(lines(&fleet["servers"], &["id", "kind"]), [format!("{} source", source.uuid())]);

    // Without a login, a hub tells nothing of its neighbours.
    let passed_on =
        |api: Api| api.unchecked("GET", "/api/status?fleet=9", "").json["fleet"]["hubs"].clone();
    assert_eq!(passed_on(Api::anonymous(&a)), json!([]));
    assert_ne!(passed_on(Api::admin(&a)), json!([]));

    b.freeze();
    let fleet = answer_once(&bottom, "/fleet", |fleet| at(fleet, "b")["state"] == "silent");
    assert!(at(&fleet, "b")["error"].as_str().unwrap().contains("has not answered in 3s"));
    assert_eq!((&at(&fleet, "a")["error"], links(&fleet).len()), (&Value::Null, 3));
    b.thaw();

    c.kill();
    let fleet = answer_once(&top, "/fleet", |fleet| {
        links(fleet).contains(&"b > c away".into()) && at(fleet, "c")["state"] == "silent"
    });
    assert!(at(&fleet, "c")["last_seen"].is_string() && at(&fleet, "b")["error"].is_null());
}

/// A server that gives one answer to everything, and keeps the heads of the requests.
struct Mock {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    fn start(head: &str, body: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let answer = format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let kept = requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let head = BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|it| !it.is_empty());
                kept.lock().unwrap().push(Vec::from_iter(head).join("\n").to_lowercase());
                let _ = stream.write_all(answer.as_bytes());
            }
        });
        Self { url, requests }
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

#[test]
fn a_peer_gets_its_own_login_alone_and_sends_the_hub_nowhere() {
    let closed = format!("{LOWER_ROLES}\n[console]\npublic_status = false");
    let [open_to_us, shut] =
        ["known", "shut"].map(|site| hub_at(site, &no_source(), &closed).start());
    let elsewhere = Mock::start("200 OK", "");
    let redirects =
        Mock::start(&format!("302 Found\r\nLocation: {}", elsewhere.url), "private words");
    let id = |n: u8| format!("0000000{n}-0000-4000-8000-000000000000");
    let passed_on = |n, url: &str| json!({"id": id(n), "name": "far", "site": format!("far{n}"), "url": url, "via": []});
    let status = json!({
        "server_uuid": id(1),
        "site": "<b>",
        "hostname": "x".repeat(100_000),
        "channels": [{"name": "c", "source": {"address": elsewhere.url.replace("http://", "")}}],
        "fleet": {"url": "javascript:alert(1)", "hubs": [passed_on(2, &elsewhere.url), passed_on(3, "file:///x")]},
    });
    let odd = Mock::start("200 OK", &status.to_string());
    let peers = format!(
        "[console]\npeers = ['http://monitor:secret@127.0.0.1:{}', 'http://127.0.0.1:{}', '{}', '{}']",
        open_to_us.http_port(),
        shut.http_port(),
        redirects.url.replace("//", "//me:hunter2@"),
        odd.url
    );
    let hub = hub_at("here", &no_source(), &peers).start();
    let api = Api::admin(&hub);
    api.get("/overview").ok();
    assert_eq!(odd.requests(), [""; 0], "nobody has asked for the fleet");

    let hubs = [
        "<b> ok",
        "far2 silent",
        "far3 silent",
        "here error",
        "known error",
        "null closed",
        "null silent",
    ];
    fleet_once(&api, &hubs);
    wait_until("the peer has been asked again", || odd.requests().len() > 1);
    let fleet = fleet_once(&api, &hubs);
    assert_eq!(
        (&at(&fleet, "<b>")["url"], &at(&fleet, "far3")["url"]),
        (&json!(odd.url.clone() + "/"), &Value::Null)
    );
    assert_eq!(elsewhere.requests(), [""; 0]);
    assert!(odd.requests().iter().all(|it| it.starts_with("get /api/status?fleet=")
        && !it.contains("authorization")
        && !it.contains("fleet-key")));
    let passed_on = api.unchecked("GET", "/api/status?fleet=0", "");
    assert_eq!(passed_on.json["fleet"]["hubs"], json!([]));
    let shown = fleet.to_string() + &hub.log();
    assert!(
        shown.len() < 20_000
            && ["secret", "hunter2", "private words"].iter().all(|it| !shown.contains(it)),
        "{shown}"
    );
}

#[test]
fn an_answer_that_would_take_much_memory_is_not_parsed() {
    let peer = |n: u8, site: &str, filler: Value| {
        let id = format!("0000000{n}-0000-4000-8000-000000000000");
        let status = json!({"server_uuid": id, "site": site, "channels": [], "filler": filler});
        Mock::start("200 OK", &status.to_string()).url
    };
    let peers = [
        peer(1, "objects", json!(vec![json!({}); 50_000])),
        peer(2, "values", json!(vec![0; 500_000])),
        peer(3, "text", json!("\"{,".repeat(500_000))),
    ];
    let hub = hub_at("here", &no_source(), &format!("[console]\npeers = {peers:?}")).start();
    let fleet = answer_once(&Api::admin(&hub), "/fleet", |fleet| {
        list(&fleet["hubs"]).iter().all(|hub| hub["state"] != "asking")
    });
    let hubs = lines(&fleet["hubs"], &["site", "state", "error"]).join("\n");
    for words in ["more than 50000 JSON objects", "more than 500000 JSON values", "text ok"] {
        assert!(hubs.contains(words), "{hubs}");
    }
}

#[test]
fn a_peers_password_is_refused_where_it_would_travel_in_the_clear() {
    let peers = "[console]\npeers = ['http://me:hunter2@hub2.invalid:9307']";
    let log = hub_at("here", &no_source(), peers).try_start().unwrap_err().log;
    assert!(log.contains("use https") && !log.contains("hunter2"), "{log}");
}
