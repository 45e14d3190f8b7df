//! Running real links through the API alone.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Minio, Mysql, wait_until};
use serde_json::{Value, json};

use crate::api::Api;
use crate::{BINRELAY, LOWER_ROLES, hub};

const SHOP: &str =
    "CREATE DATABASE `my-shop`; CREATE TABLE `my-shop`.t (id INT PRIMARY KEY, v INT);
                    INSERT INTO `my-shop`.t VALUES (1, 1)";

fn empty_hub(site: &str) -> Hub {
    let admin =
        "[[user]]\nname = 'repl'\npassword = 'secret'\nrole = 'admin'\n[console]\ntls = true";
    Hub::builder(BINRELAY).config(format!("site = '{site}'\n{admin}")).http().start()
}

/// Fails at once if the hub's one pipeline halts.
#[track_caller]
fn wait_for_rows(hub: &Hub, target: &Mysql, rows: &str) {
    wait_until(&format!("the target has {rows}"), || {
        let pipeline = hub.row("SHOW PIPELINES");
        assert_ne!(&pipeline["State"], "error", "{pipeline:?}");
        let found =
            target.try_query("SELECT GROUP_CONCAT(id, '=', v ORDER BY id) FROM `my-shop`.t");
        found.is_ok_and(|found| found[0].get(&found[0].columns()[0]) == Some(rows))
    });
}

#[track_caller]
fn wait_for_halt(hub: &Hub, cause: &str) {
    wait_until("the pipeline halts", || &hub.row("SHOW PIPELINES")["State"] == "error");
    let pipeline = hub.row("SHOW PIPELINES");
    assert!(pipeline["Last_Error"].contains(cause), "{pipeline:?}");
}

#[test]
fn a_pipeline_is_checked_made_steered_and_never_resumed_from_another_source() {
    let [source, target] = Mysql::start_all([V8_4, V8_4]);
    source.exec(&format!("{SHOP}; CREATE USER `the-copy` IDENTIFIED BY 'secret'"));
    target.exec("CREATE USER `the-apply` IDENTIFIED BY 'secret'");
    let hub = empty_hub("east");
    let api = Api::admin(&hub);
    let as_user = |mysql: &Mysql, user: &str| mysql.repl_url().replace("repl", user);
    let channel = json!({"source": source.repl_url()});
    let pipeline = json!({
        "include_tables": ["my-shop.*"],
        "copy_from": as_user(&source, "the-copy"),
        "output": {"type": "mysql", "url": as_user(&target, "the-apply")},
    });
    for (path, draft) in [("/channels/c", &channel), ("/pipelines/p", &pipeline)] {
        let findings = || api.post(&format!("{path}/check"), draft.clone()).ok()["findings"].take();
        let grants = || {
            Vec::from_iter(
                findings()
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter_map(|it| it["grant"].as_str().map(String::from)),
            )
        };
        assert!(!grants().is_empty());
        api.get(path).expect(404);
        // One grant can show that another is missing.
        for grant in (0..3).flat_map(|_| grants()) {
            if grant.contains("the-apply") { &target } else { &source }
                .exec(&format!("SET sql_log_bin = 0; {grant}"));
        }
        assert!(
            findings().as_array().unwrap().iter().all(|it| it["is_error"] == false),
            "{}",
            findings()
        );
        api.put(path, draft.clone()).expect(201);
    }
    wait_for_rows(&hub, &target, "1=1");

    let act = |action: &str, body| api.post(&format!("/pipelines/p/{action}"), body);
    act("stop", Value::Null).ok();
    source.exec("INSERT INTO `my-shop`.t VALUES (2, 2)");
    let last = source.gtid_executed().rsplit('-').next().unwrap().to_owned();
    act("skip", json!({"gtids": "nonsense"})).refused(400, "takes a GTID set");
    act("skip", json!({"gtids": format!("{}:{last}", source.uuid())})).ok();
    source.exec("INSERT INTO `my-shop`.t VALUES (3, 3)");
    act("start", Value::Null).ok();
    wait_for_rows(&hub, &target, "1=1,3=3");
    act("refresh", json!({"tables": ["my-shop.t"]})).ok();
    wait_for_rows(&hub, &target, "1=1,2=2,3=3");
    act("finish", Value::Null).ok();

    let connects = || hub.row("SHOW STATUS LIKE 'Binrelay_source_connects'")["Value"].to_owned();
    api.put("/channels/c", json!({"source": source.repl_url(), "labels": {"a": "b"}})).ok();
    api.put("/users/u", json!({"password": "p", "role": "monitor"})).expect(201);
    assert_eq!(connects(), "1");
    api.post("/channels/c/flush", Value::Null).ok();
    let newest = hub.segment_name("c", hub.segments("c").len() - 1);
    api.post("/channels/c/purge", json!({"to": "binlog.1"})).expect(400);
    api.post("/channels/c/reset", Value::Null).refused(409, "is running");
    api.post("/channels/nord/stop", Value::Null).expect(404);
    api.delete("/pipelines/p").expect(204);
    api.post("/channels/c/purge", json!({"to": newest})).ok();
    assert_eq!(hub.segment_name("c", 0), newest);

    api.delete("/channels/c").expect(204);
    let other = Mysql::start(V8_4);
    other.exec(SHOP);
    api.put("/channels/c", json!({"source": other.admin_url()})).expect(201);
    hub.wait_for(&other.gtid_executed());
    assert_eq!(hub.gtid_executed(), other.gtid_executed());
    api.put("/pipelines/p", json!({"output": pipeline["output"]})).expect(201);
    wait_for_halt(&hub, "from another source");

    // The admin had the first channel `c`, so a replica that logs in as it gets nothing of the second.
    target.replicate_from(hub.port(), "repl", "secret", "");
    wait_until("the replica is refused", || !target.replica_status()["Last_IO_Error"].is_empty());
    assert!(target.replica_status()["Last_IO_Error"].contains("has been removed"));
}

#[test]
fn subscriptions_are_those_of_sql_and_an_archive_takes_its_keys_inline() {
    let (source, minio) = (Mysql::start(V8_4), Minio::start());
    source.exec(&format!("{SHOP}; CREATE TABLE `my-shop`.u (id INT PRIMARY KEY)"));
    let in_file =
        format!("{LOWER_ROLES}[[channel]]\nname = 'old'\nsource = '{}'", source.repl_url());
    let mut hub = hub(&source.admin_url(), &in_file).start();
    let (api, replica) = (Api::admin(&hub), Api::login(&hub, "replica", "secret"));
    hub.wait_for(&source.gtid_executed());

    let keys = json!({"user": "replica", "tables": ["my-shop.t"], "from": "earliest", "labels": {"team": "x"}});
    let made = api.put("/subscriptions/s", keys).expect(201);
    let changes = hub.session_as("replica", "secret").query("FETCH 10 FROM s");
    assert!(changes.iter().any(|it| it["Change"].contains(r#""op":"c""#)), "{changes:?}");
    hub.exec("CREATE SUBSCRIPTION by_sql FROM NOW");
    hub.kill();
    hub.restart();
    assert_eq!(replica.put("/subscriptions/s", made.clone()).ok(), made);
    assert_eq!(api.get("/subscriptions/by_sql").ok()["from"], "now");
    let first = replica.with("If-Match", api.get("/subscriptions/s").header("etag"));
    first.put("/subscriptions/s", json!({"tables": "my-shop.t", "cascades": "ignore"})).ok();
    first.delete("/subscriptions/s").expect(412);
    replica
        .put("/subscriptions/s", json!({"from": "now"}))
        .refused(409, "`from` cannot be changed");
    replica
        .put("/subscriptions/s", json!({"tables": ["my-shop.*"]}))
        .refused(400, "no `read_from`");
    replica.put("/subscriptions/S", json!({})).refused(409, "letter case");
    replica.put("/subscriptions/t", json!({"user": "repl"})).expect(403);
    replica.put("/subscriptions/t", json!({"channel": "old"})).expect(403);
    replica.delete("/subscriptions/by_sql").expect(403);
    api.put("/subscriptions/t", json!({"user": "monitor"})).refused(400, "may not read");
    api.put("/subscriptions/..%2Ft", json!({})).expect(400);
    wait_until("the check knows the tables", || {
        api.post("/subscriptions/t/check", json!({"tables": ["my-shop.typo"]}))
            .text
            .contains("matches no table")
    });
    replica.delete("/subscriptions/s").expect(204);
    assert_eq!(hub.column("SHOW SUBSCRIPTIONS"), ["by_sql"]);

    // A log that the file has left is taken over only for its own source.
    hub.reload_and_wait(&crate::config(&source.admin_url(), LOWER_ROLES));
    api.put("/channels/old", json!({"source": crate::no_source()}))
        .refused(409, "holds the log of an earlier channel");
    let [(_, id), (_, secret)] = Minio::CREDENTIALS;
    let archive = json!({"url": format!("s3://{}/old", Minio::BUCKET), "endpoint": minio.endpoint(), "key": "ab".repeat(32),
                         "access_key_id": id, "secret_access_key": secret});
    api.put("/channels/old", json!({"source": source.repl_url(), "archive": archive})).expect(201);
    wait_until("the archive is begun", || minio.folder("old").exists());
    let checked = api.post("/channels/old/check", Value::Null).ok().to_string();
    assert!(!checked.contains("archive of"), "{checked}");
    api.put("/subscriptions/t", json!({"channel": "old"})).expect(201);
    api.delete("/channels/old").refused(409, "subscription 't'");
    api.delete("/subscriptions/t").expect(204);
    source.exec("INSERT INTO `my-shop`.u VALUES (1)");
    let all = source.gtid_executed();
    wait_until("the channel has it", || {
        api.get("/channels/old/status").ok()["log"]["executed_gtid_set"] == all
    });
    api.delete("/channels/old").expect(204);
    let key = hub.data_dir().join("archive.key");
    std::fs::write(&key, archive["key"].as_str().unwrap()).unwrap();
    let mut inspect = std::process::Command::new(BINRELAY);
    inspect.args(["inspect", archive["url"].as_str().unwrap(), "--json", "--key-file"]).arg(key);
    let said = inspect.arg("--endpoint").arg(minio.endpoint()).envs(Minio::CREDENTIALS).output();
    let said = said.unwrap();
    assert!(String::from_utf8_lossy(&said.stdout).contains(&all), "{said:?}");
    api.put("/channels/new", json!({"source": crate::no_source(), "archive": archive}))
        .refused(409, "a prefix of its own");
}

#[test]
fn two_way_is_one_task() {
    let servers = Mysql::start_all([V8_4, V8_4]);
    servers.iter().for_each(|mysql| mysql.exec(SHOP));
    let hubs = ["east", "west"].map(empty_hub);
    let [east, west] = hubs.each_ref().map(Api::admin);
    let site = |name, at: usize| {
        let (url, hub) = (servers[at].admin_url(), format!("127.0.0.1:{}", hubs[at].port()));
        json!({"site": name, "channel": "local", "source": url, "target": url, "hub": hub})
    };
    let mut task = json!({"name": "shop", "tables": ["my-shop.*"], "rule": "trusted", "trusted_site": "east",
                          "sites": [site("west", 1), site("east", 0)]});
    let plan = east.post("/two-way/plan", task.clone()).ok();
    assert!(!plan.to_string().contains(":secret"), "{plan}");
    assert!(
        plan["halves"][1]["toml"].as_str().unwrap().contains("origin_site = \"east\""),
        "{plan}"
    );
    east.post("/two-way", task.clone()).refused(400, "`link_password`");

    let console = |at: usize| format!("http://127.0.0.1:{}", hubs[at].http_port());
    for (url, password, status, cause) in [
        (console(1).replace("http", "ftp"), "secret", 400, "https://"),
        (format!("http://127.0.0.1:{}", binrelay_sandbox::free_port()), "secret", 502, "no answer"),
        (console(1), "wrong", 409, "refused"),
        (console(0), "secret", 409, "not the one that is meant"),
    ] {
        task["peer"] = json!({"url": url, "user": "repl", "password": password});
        east.post("/two-way", task.clone()).refused(status, cause);
        east.get("/channels/local").expect(404);
        west.get("/channels/local").expect(404);
    }

    // Over HTTPS, the password goes only to a certificate that is trusted.
    let certificate = |at: usize| {
        let pem = std::fs::read_to_string(hubs[at].data_dir().join("self-signed.pem")).unwrap();
        json!(pem[..pem.find("-----BEGIN PRIVATE").unwrap()])
    };
    task["peer"]["url"] = format!("{}/#/fleet", console(1).replace("http", "https")).into();
    for (ca, status, cause) in [
        (Value::Null, 502, "invalid peer certificate"),
        (certificate(0), 502, "invalid peer certificate"),
        (json!("an authority"), 400, "peer.ca_pem holds no PEM certificate"),
    ] {
        task["peer"]["ca_pem"] = ca;
        east.post("/two-way", task.clone()).refused(status, cause);
        west.get("/channels/local").expect(404);
    }
    task["peer"]["ca_pem"] = certificate(1);
    assert_eq!(east.post("/two-way", task.clone()).ok()["saved"], json!(["east", "west"]));
    for hub in &hubs {
        wait_until("it is running", || {
            let pipeline = hub.row("SHOW PIPELINES");
            assert_ne!(&pipeline["State"], "error", "{pipeline:?}");
            &pipeline["State"] == "running" && pipeline["Last_Error"].is_empty()
        });
    }
    servers[0].exec("INSERT INTO `my-shop`.t VALUES (2, 2)");
    servers[1].exec("INSERT INTO `my-shop`.t VALUES (3, 3)");
    hubs.iter().zip(&servers).for_each(|(hub, mysql)| wait_for_rows(hub, mysql, "1=1,2=2,3=3"));

    task["trusted_site"] = "west".into();
    east.post("/two-way", task).refused(409, "with other settings");
}
