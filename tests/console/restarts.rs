//! Changes that take effect only at a restart.

use binrelay_sandbox::free_port;
use serde_json::{Value, json};

use crate::api::Api;
use crate::{config, hub, no_source};

const LATER: &str = "takes effect only at a restart";

/// The messages about it among the status's problems.
fn waiting(api: &Api) -> Vec<String> {
    let status = api.get("/status").ok();
    let messages = status["problems"].as_array().unwrap().iter().map(|it| it["message"].as_str());
    messages.flatten().filter(|it| it.contains(LATER)).map(String::from).collect()
}

#[test]
fn archive_that_is_moved_or_removed_is_said_to_wait_until_it_is_put_back_or_the_hub_restarts() {
    let (source, endpoint) = (no_source(), format!("http://127.0.0.1:{}", free_port()));
    let mut hub = hub(&source, "").start();
    let api = Api::admin(&hub);
    let at = |prefix: &str| {
        let archive = json!({"url": format!("s3://bucket/{prefix}"), "endpoint": endpoint, "encrypt": false,
                             "access_key_id": "id", "secret_access_key": "secret"});
        json!({"source": source, "archive": archive})
    };
    let in_use = || api.get("/channels/c/status").ok()["archive"]["url"].clone();
    api.put("/channels/c", json!({"source": source})).expect(201);
    api.put("/channels/c", at("old")).ok();
    let old = in_use();

    let mut other_account = at("old");
    other_account["archive"]["access_key_id"] = "other".into();
    for changed in [at("new"), at("new"), json!({"source": source}), other_account] {
        let answer = api.put("/channels/c", changed);
        assert_eq!((answer.status, answer.header("x-binrelay-needs-restart")), (202, "archive"));
        assert_eq!(answer.json, api.get("/channels/c").ok());
        assert!(waiting(&api)[0].contains("goes on archiving to s3://bucket/old"));
        assert!(api.get("/audit?limit=1").text.contains(LATER));
        assert_eq!(in_use(), old);
    }

    // A check goes by the archive that is in use, and not by the one that was saved last.
    api.put("/channels/c", json!({"source": source})).expect(202);
    assert!(api.post("/channels/c/check", Value::Null).text.contains(LATER));
    api.put("/channels/d", at("old")).refused(409, "until the hub restarts");
    let mut back = at("old");
    back["archive"]["retain_for"] = "90d".into();
    api.put("/channels/c", back).ok();
    assert_eq!(waiting(&api), [""; 0]);

    api.put("/channels/c", at("new")).expect(202);
    hub.kill();
    hub.restart();
    assert_eq!(waiting(&api), [""; 0]);
    assert!(in_use().as_str().unwrap().contains("bucket/new"));

    // A reset opens the channel anew, so it must not take what another has yet to leave.
    api.put("/channels/d", at("third")).expect(201);
    api.put("/channels/d", at("fourth")).expect(202);
    api.put("/channels/c", at("third")).expect(202);
    api.post("/channels/c/stop", Value::Null).ok();
    assert!(api.post("/channels/c/reset", Value::Null).text.contains("until the hub restarts"));
    assert!(in_use().as_str().unwrap().contains("bucket/new"));
    api.put("/channels/c", at("new")).ok();
    api.put("/channels/d", at("third")).ok();

    api.put("/channels/c", json!({"source": source})).expect(202);
    api.post("/channels/c/stop", Value::Null).ok();
    api.post("/channels/c/reset", Value::Null).ok();
    assert_eq!((waiting(&api).len(), in_use()), (0, Value::Null));
}

#[test]
fn key_of_the_file_that_waits_is_a_problem_until_it_is_put_back() {
    let source = no_source();
    let mut hub = hub(&source, "").start();
    let api = Api::admin(&hub);
    hub.reload_and_wait(&config(&source, "").replace("'west'", "'north'"));
    api.put("/users/ann", json!({"password": "secret"})).expect(201);
    assert_eq!(waiting(&api), [format!("a change to site {LATER}")]);
    assert_eq!(api.get("/overview").ok()["problems"][0]["subject"], "configuration");
    assert!(api.get("/audit").text.contains("reload: a change to site"));
    hub.reload_and_wait(&config(&source, ""));
    assert_eq!(waiting(&api), [""; 0]);
}
