//! The audit log.

use binrelay_sandbox::{Mysql, Version::V8_4};
use serde_json::{Value, json};

use crate::api::Api;
use crate::{LOWER_ROLES, config, hub, no_source};

/// Oldest first, as "user via outcome: what".
fn summary(api: &Api, query: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap_or("-").to_owned();
    let line = |entry: &Value| {
        let [user, via, outcome, what] =
            ["user", "via", "outcome", "what"].map(|key| text(&entry[key]));
        format!("{user} {via} {outcome}: {what}")
    };
    api.get(&format!("/audit{query}")).ok()["items"]
        .as_array()
        .unwrap()
        .iter()
        .rev()
        .map(line)
        .collect()
}

#[test]
fn changes_and_refusals_are_recorded_once_and_survive_a_kill() {
    let source = Mysql::start(V8_4);
    let mut hub = hub(&source.repl_url(), LOWER_ROLES).start();
    let (mut replica, mut monitor) =
        (hub.session_as("replica", "secret"), hub.session_as("monitor", "secret"));
    replica.exec("CREATE SUBSCRIPTION feed TABLES 'shop.*' FROM NOW");
    replica.query("FETCH 1 FROM feed");
    replica.exec("ALTER SUBSCRIPTION feed IGNORE CASCADES");
    monitor.try_query("DROP SUBSCRIPTION feed").unwrap_err();
    hub.exec("DROP SUBSCRIPTION feed");
    monitor.try_query("STOP REPLICA").unwrap_err();
    hub.exec("STOP REPLICA");
    hub.exec("CHANGE REPLICATION SOURCE TO SOURCE_USER='other', SOURCE_PASSWORD='hunter2'");
    hub.try_query("CHANGE REPLICATION SOURCE TO SOURCE_PORT='hunter2'").unwrap_err();
    Api::login(&hub, "monitor", "secret").put("/audit", json!({"password": "hunter2"})).expect(405);
    let more = format!("{LOWER_ROLES}[[user]]\nname = 'ann'\npassword = 'hunter2'");
    hub.reload_and_wait(&config(&source.repl_url(), &format!("{more}\ncolour = 'hunter2'")));
    hub.reload_and_wait(&config(&source.repl_url(), &more));
    assert!(monitor.try_query("SHOW AUDIT LOG").unwrap_err().message.contains("admin"));
    hub.kill();
    hub.restart();

    let api = Api::admin(&hub);
    let all = summary(&api, "");
    assert_eq!(
        all,
        [
            "replica sql done: CREATE SUBSCRIPTION feed TABLES 'shop.*' FROM NOW FOR CHANNEL 'east'",
            "replica sql done: ALTER SUBSCRIPTION feed IGNORE CASCADES",
            "monitor sql refused: DROP SUBSCRIPTION feed",
            "repl sql done: DROP SUBSCRIPTION feed",
            "monitor sql refused: STOP REPLICA FOR CHANNEL 'east'",
            "repl sql done: STOP REPLICA FOR CHANNEL 'east'",
            "repl sql done: CHANGE REPLICATION SOURCE TO SOURCE_USER='other', \
             SOURCE_PASSWORD=<hidden> FOR CHANNEL 'east'",
            "repl sql refused: CHANGE REPLICATION SOURCE TO",
            "monitor http refused: PUT /api/v1/audit",
            "- signal refused: reload",
            "- signal done: reload: added user ann",
        ]
    );
    assert_eq!(summary(&api, "?object=subscriptions/feed&before=4&limit=2"), all[1..3]);
    api.get("/audit?limit=1001").refused(400, "at most 1000");
    api.get("/audit?limit=x").refused(400, "limit");

    let row = hub.row("SHOW AUDIT LOG LIMIT 6, 1");
    let columns = ["Id", "User", "Address", "Object", "Outcome"].map(|name| &row[name]);
    assert_eq!(columns, ["5", "monitor", "127.0.0.1", "channels/east", "refused"]);
    assert!(row["Error"].contains("needs role"), "{row:?}");
    for file in ["admins.jsonl", "others.jsonl"] {
        let text = std::fs::read_to_string(hub.data_dir().join("audit.d").join(file)).unwrap();
        assert!(!text.contains("hunter2"), "{text}");
    }
    assert!(!hub.log().contains("hunter2"));
}

#[test]
fn users_text_cannot_pass_for_another_entry() {
    let hub = hub(&no_source(), "").start();
    hub.try_query(r#"PURGE BINARY LOGS TO 'x"}\n{"format":1,"id":1}\nFORGED'"#).unwrap_err();
    let what = r#"PURGE BINARY LOGS TO 'x"}\n{"format":1,"id":1}\nFORGED' FOR CHANNEL 'east'"#;
    assert_eq!(summary(&Api::admin(&hub), ""), [format!("repl sql refused: {what}")]);
    assert!(!hub.log().contains("\nFORGED"));
}

#[test]
fn changes_by_http_are_recorded_once_wherever_they_are_refused() {
    let hub = hub(&no_source(), LOWER_ROLES).start();
    let (admin, monitor) = (Api::admin(&hub), Api::login(&hub, "monitor", "secret"));
    admin.put("/users/ann", json!({"password": "hunter2"})).expect(201);
    admin.with("If-Match", "\"old\"").delete("/users/ann").expect(412);
    admin.send("PUT", "/users/ann", "{\"password\": \"hunter2").expect(400);
    monitor.post("/channels/east/stop", Value::Null).expect(403);
    admin.post("/channels/east/stop", Value::Null).ok();
    admin.post("/channels/north/stop", Value::Null).expect(404);
    Api::anonymous(&hub).post("/channels/east/start", Value::Null).expect(401);
    assert_eq!(
        summary(&admin, "?object=users/ann"),
        [
            "repl http done: create user 'ann': hidden value of password entered",
            "repl http refused: remove user 'ann'",
            "repl http refused: PUT /api/v1/users/ann",
        ]
    );
    assert_eq!(
        summary(&admin, "?limit=3"),
        [
            "monitor http refused: STOP REPLICA FOR CHANNEL 'east'",
            "repl http done: STOP REPLICA FOR CHANNEL 'east'",
            "repl http refused: POST /api/v1/channels/north/stop",
        ]
    );
    assert!(!admin.get("/audit").text.contains("hunter2"));
}

#[test]
fn an_entry_has_the_values_that_changed_and_no_secret() {
    let hub = hub(&no_source(), "").start();
    let api = Api::admin(&hub);
    let keys = json!({"password": "hunter2", "second_password": "hunter22", "hosts": ["10.0.0.1"], "role": "monitor"});
    api.put("/users/ann", keys).expect(201);
    api.put("/users/ann", json!({"role": "admin", "second_password": null})).ok();
    api.put("/users/ann", json!({"role": "admin"})).ok();
    api.put("/users/ann", json!({"role": "admin", "labels": "hunter2"})).expect(400);
    api.delete("/users/ann").expect(204);
    assert_eq!(
        summary(&api, ""),
        [
            r#"repl http done: create user 'ann': hosts = ["10.0.0.1"], role = "monitor", hidden value of password entered, hidden value of second_password entered"#,
            r#"repl http done: edit user 'ann': role = "admin" (was "monitor"), hosts was ["10.0.0.1"], hidden value of second_password removed"#,
            "repl http done: edit user 'ann': no change",
            "repl http refused: edit user 'ann'",
            r#"repl http done: remove user 'ann': role was "admin""#,
        ]
    );
}

#[test]
fn hub_starts_with_a_damaged_or_unreadable_file_and_says_so() {
    let mut hub = hub(&no_source(), LOWER_ROLES).start();
    hub.exec("STOP REPLICA");
    hub.kill();
    let [admins, others] =
        ["admins.jsonl", "others.jsonl"].map(|name| hub.data_dir().join("audit.d").join(name));
    let flipped = std::fs::read_to_string(&admins).unwrap().replacen(":1,", ":3,", 1);
    std::fs::write(&admins, &flipped).unwrap();
    std::fs::create_dir(&others).unwrap();
    hub.restart();

    let api = Api::admin(&hub);
    let problems = api.get("/overview").ok()["problems"].to_string();
    for words in ["cannot read", "others.jsonl", "line 1 of", "admins.jsonl"] {
        assert!(problems.contains(words) && hub.log().contains(words), "{words}: {problems}");
    }
    hub.exec("START REPLICA");
    hub.session_as("monitor", "secret").try_query("STOP REPLICA").unwrap_err();
    assert_eq!(
        summary(&api, ""),
        [
            "repl sql done: STOP REPLICA FOR CHANNEL 'east'",
            "repl sql done: START REPLICA FOR CHANNEL 'east'",
            "monitor sql refused: STOP REPLICA FOR CHANNEL 'east'",
        ]
    );
    assert!(std::fs::read_to_string(&admins).unwrap().starts_with(&flipped));
    assert!(api.get("/status").text.contains("others.jsonl.unreadable-"));
}
