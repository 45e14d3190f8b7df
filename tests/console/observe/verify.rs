//! Verifying a pipeline, and the conflicts of two.

use std::fs;
use std::process::Command;

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, free_port, wait_until};
use serde_json::{Value, json};

use super::{answer_once, lines};
use crate::api::Api;
use crate::{BINRELAY, hub};

/// With the least privileges that the manual lists for a pipeline.
fn apply_url(target: &Mysql, database: &str) -> String {
    target.exec(&format!(
        "SET sql_log_bin = 0; CREATE USER apply IDENTIFIED BY 'secret';
         GRANT REPLICATION_APPLIER, SESSION_VARIABLES_ADMIN ON *.* TO apply;
         GRANT SELECT, INSERT, UPDATE, DELETE, CREATE ON binrelay.* TO apply;
         GRANT ALL ON {database}.* TO apply"
    ));
    format!("mysql://apply:secret@127.0.0.1:{}", target.port())
}

#[track_caller]
fn catch_up(api: &Api, source: &Mysql) {
    let executed = source.gtid_executed();
    let own = executed.split(',').find(|part| part.starts_with(&source.uuid())).unwrap();
    answer_once(api, "/pipelines/p/status", |it| {
        it["applied_gtid_set"].as_str().unwrap().contains(own)
    });
}

#[test]
fn verify_compares_what_the_pipeline_writes_and_can_be_cancelled() {
    let [source, target] = Mysql::start_all([V8_4, V8_4]);
    source.exec("GRANT REFERENCES ON *.* TO repl");
    let pipeline = format!(
        "[[pipeline]]\nname = 'p'\ninclude_tables = ['shop.*', 'later.*', 'hr.staff']\nexclude_tables = ['shop.logs']
         exclude_columns = ['shop.users.ssn']
         [[pipeline.route]]\nfrom = 'shop.*'\nto = 'store.*'
         [[pipeline.route]]\nfrom = 'hr.staff'\nto = 'store.employees'
         [pipeline.output]\ntype = 'mysql'\nurl = '{}'",
        apply_url(&target, "store")
    );
    let hub = hub(&source.repl_url(), &pipeline).start();
    source.exec(
        "CREATE DATABASE shop; USE shop; CREATE TABLE logs (id INT PRIMARY KEY);
         CREATE TABLE users (id INT PRIMARY KEY, name TEXT, ssn INT); CREATE TABLE orders (id INT PRIMARY KEY);
         INSERT INTO users VALUES (1, 'ann', 7), (2, 'bob', 8); INSERT INTO orders VALUES (1)",
    );
    let api = Api::admin(&hub);
    catch_up(&api, &source);
    let start = |body: Value| api.post("/pipelines/p/verify", body);
    let path = |job: &Value| format!("/verifications/{}", job["id"].as_str().unwrap());
    let verify = |body: Value| {
        answer_once(&api, &path(&start(body).expect(202)), |job| job["state"] != "running")
    };

    start(Value::Null).refused(409, "lacks SELECT. Give channel east a `read_from`");
    source.exec("SET sql_log_bin = 0; GRANT SELECT ON shop.* TO repl");
    let job = verify(Value::Null);
    assert_eq!(job["state"], "equal", "{job:#}");
    assert_eq!(lines(&json!([job["progress"]]), &["tables_done", "tables", "rows"]), ["2 2 3"]);

    target.exec("UPDATE store.users SET name = 'eve' WHERE id = 2");
    let job = verify(Value::Null);
    assert_eq!(
        lines(&job["report"]["tables"], &["table", "status"]),
        ["orders equal", "users different"]
    );
    assert_eq!(
        (&job["state"], target.value("SELECT name FROM store.users WHERE id = 2")),
        (&json!("different"), "eve".into())
    );
    assert_eq!(verify(json!({"tables": ["shop.orders"]}))["state"], "equal");
    let job = verify(json!({"tables": ["shop.logs"]}));
    assert!(job["error"].as_str().unwrap().contains("matches no table of the pipeline"), "{job}");

    let mut lock = target.session();
    lock.exec("LOCK TABLES store.users WRITE");
    let job = start(Value::Null).expect(202);
    let waiting =
        "SELECT COUNT(*) FROM information_schema.processlist WHERE state LIKE 'Waiting for table%'";
    wait_until("verify waits for the lock", || target.value(waiting) != "0");
    start(Value::Null).refused(409, "is being verified");
    assert_eq!(api.delete(&path(&job)).ok()["state"], "cancelled");
    let audit = api.get("/audit?object=pipelines/p&limit=2").ok();
    let newest = [0, 1].map(|at| &audit["items"][at]["what"]);
    assert_eq!(newest, ["cancel a verification", "start a verification"]);
    wait_until("its threads have ended", || {
        let mut threads = fs::read_dir(format!("/proc/{}/task", hub.pid())).unwrap().flatten();
        threads.all(|it| fs::read(it.path().join("comm")).unwrap_or_default() != b"verify\n")
    });
    let states = ["cancelled", "failed", "equal", "different", "equal"];
    assert_eq!(lines(&api.get("/verifications").ok()["items"], &["state"]), states);
    api.get("/verifications/7").refused(404, "no such verification");

    lock.exec("UNLOCK TABLES");
    source.exec(
        "CREATE DATABASE hr; CREATE TABLE hr.staff (id INT PRIMARY KEY); INSERT INTO hr.staff VALUES (1)",
    );
    catch_up(&api, &source);
    the_command_needs_rights_only_on_the_new_names(&source, &target);
}

fn the_command_needs_rights_only_on_the_new_names(source: &Mysql, target: &Mysql) {
    let verify = |user: &str, arguments: &str, code: i32, words: &str| {
        let target = format!("mysql://{user}:secret@127.0.0.1:{}", target.port());
        let mut command = Command::new(BINRELAY);
        command.args(["verify", "--source", &source.admin_url(), "--target", &target, "--tables"]);
        let output = command.args(arguments.split(' ')).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.code() == Some(code) && said.contains(words), "{arguments}: {said}");
    };
    verify("apply", "shop.* --exclude-tables shop.logs", 1, "1 equal, 1 different");
    target.exec("UPDATE store.users SET name = 'bob' WHERE id = 2");
    verify("apply", "shop.* --exclude-tables shop.logs", 0, "2 equal");
    // No one route covers these.
    verify("apply", "hr.*", 0, "1 equal");
    verify("apply", "*.* --exclude-tables shop.logs", 0, "3 equal");
    target.exec("DELETE FROM store.employees");
    verify("apply", "hr.* --repair", 0, "1 repaired");

    // A table that is hidden is not said to be missing, and one that is missing is.
    verify("apply", "shop.*", 2, "has shop.logs; GRANT SELECT");
    target.exec(
        "CREATE USER narrow IDENTIFIED BY 'secret'; GRANT REPLICATION CLIENT ON *.* TO narrow;
         GRANT SELECT ON store.orders TO narrow",
    );
    verify("narrow", "shop.orders --no-wait", 2, "binrelay.checkpoint");
    target.exec("GRANT SELECT ON binrelay.checkpoint TO narrow");
    verify("narrow", "shop.orders", 0, "1 equal");
    verify("narrow", "hr.*", 2, "has store.employees; GRANT SELECT");
    target.exec("DROP TABLE store.orders");
    verify("narrow", "shop.orders", 1, "missing from the target");
}

#[test]
fn a_conflict_has_both_rows_with_every_digit() {
    let servers = Mysql::start_all([V8_4, V8_4]);
    let (sites, ports) = (["east", "west"], [free_port(), free_port()]);
    let hubs = [0, 1].map(|at| {
        let (mysql, site, other, port) = (&servers[at], sites[at], sites[1 - at], ports[1 - at]);
        let config = format!(
            "site = '{site}'
             [[user]]\nname = 'repl'\npassword = 'secret'\nrole = 'admin'\nchannel = 'here'
             [[user]]\nname = 'hub'\npassword = 'secret'\nchannel = 'here'\nskip_loop_tags = ['{other}']
             [[channel]]\nname = 'here'\nsource = '{url}'
             [[channel]]\nname = 'there'\nsource = 'mysql://hub:secret@127.0.0.1:{port}'
             [[pipeline]]\nname = 'p'\nchannel = 'there'
             [pipeline.output]\ntype = 'mysql'\nurl = '{url}'\norigin_site = '{other}'
             local_channel = 'here'\non_conflict = 'trusted'\ntrusted_site = 'east'",
            url = mysql.admin_url()
        );
        Hub::builder(BINRELAY).port(ports[at]).config(config).http().start()
    });
    let apis = hubs.each_ref().map(Api::admin);
    servers[0].exec("CREATE DATABASE shop; CREATE TABLE shop.t (id BIGINT PRIMARY KEY, v TEXT); INSERT INTO shop.t VALUES (9007199254740993, '')");
    catch_up(&apis[1], &servers[0]);
    hubs.iter().for_each(|hub| hub.exec("STOP PIPELINE p"));
    servers[0].exec("UPDATE shop.t SET v = 'east'");
    servers[1].exec("UPDATE shop.t SET v = '<b>west'");
    hubs.iter().for_each(|hub| hub.exec("START PIPELINE p"));

    let conflicts = answer_once(&apis[0], "/conflicts", |it| it["items"] != json!([]));
    let (conflict, id) = (&conflicts["items"][0], "9007199254740993");
    assert_eq!(conflict["key"], json!({"id": id}));
    assert_eq!(conflict["winner"]["row"], json!({"id": id, "v": "east"}));
    assert_eq!(conflict["loser"]["row"], json!({"id": id, "v": "<b>west"}));
    assert_eq!(apis[0].get("/conflicts?pipeline=p").ok(), conflicts);
    apis[0].get("/conflicts?pipeline=q").refused(404, "no pipeline named 'q'");

    // Each site's server is both a source and a target, and is drawn once.
    let fleet = answer_once(&apis[0], "/fleet", |it| super::list(&it["links"]).len() == 6);
    assert_eq!(lines(&fleet["servers"], &["kind"]), ["source", "source"]);
}
