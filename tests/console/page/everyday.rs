//! A day with one hub: finding things, channels, users, subscriptions and an undo.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, Proxy, free_port, run, scratch_dir, wait_for_some, wait_until};
use serde_json::json;

use super::MARKUP;
use super::hands::{ENTER, ESCAPE, TAB};
use crate::api::Api;
use crate::browser::Browser;
use crate::observe::agent::Agent;
use crate::{BINRELAY, LOWER_ROLES, no_source};

#[test]
fn a_day_at_the_console() {
    let consul = Agent::start(free_port(), json!({}));
    let source = Mysql::builder(V8_4).option("--binlog-rows-query-log-events=ON").start();
    source.exec(&format!(
        "GRANT REFERENCES ON *.* TO repl;
         CREATE DATABASE shop; CREATE TABLE shop.orders (id BIGINT PRIMARY KEY, item TEXT, paid BOOL);
         CREATE TABLE shop.users (id INT PRIMARY KEY, email TEXT);
         INSERT INTO shop.orders VALUES (1, 'teapot', 1), (9007199254740993, '{MARKUP}', 0)"
    ));
    let more = format!("{LOWER_ROLES}\n[consul]\naddress = '127.0.0.1:{}'", consul.port);
    let mut hub = crate::hub(&source.repl_url(), &more).start();
    let page = Browser::at_desk(&hub);

    a_shared_link_survives_the_login(&page, &hub);
    the_forms_have_every_key(&page);
    a_channel_is_made_once_its_grants_are_there(&page, &hub, &source);
    two_admins_edit_one_channel(&page, &hub);
    an_edit_that_forgets_an_archives_key_asks_first(&page);
    a_channel_is_steered_by_keyboard(&page, &hub, &source);
    thresholds_are_set(&page, &hub);
    a_delete_is_found_and_undone(&page, &hub, &source);
    an_empty_string_is_a_key_too(&page, &hub, &source);
    pickers_show_the_channel_that_will_be_read(&page, &hub, &source);
    a_removed_archive_is_said_to_stay_until_a_restart(&page, &hub, &source);
    a_form_is_neither_lost_nor_saved_unawares(&page, &hub);
    a_user_is_made_while_the_hub_goes_away(&page, &mut hub);
    all_is_on_record_and_can_be_exported(&page);
    the_audit_log_has_pages(&page, &hub);
    lower_roles_are_offered_less(&page, &hub);
    no_password_is_asked_for_where_it_would_be_refused(&page);
}

fn a_shared_link_survives_the_login(page: &Browser, hub: &Hub) {
    page.visit(hub, "channels/east/settings");
    page.fill("user", "repl");
    page.keys(&format!("{TAB}wrong{ENTER}"));
    page.wait_for("[role=alert]", "password");
    page.look("login");
    page.log_in("repl");
    page.wait_for(".problem", "defined in the hub's configuration file");
    page.wait_for("dd", "with a stored password");
    assert!(!page.offers("Edit") && !page.offers("Remove"));
    page.look("settings");

    page.post("refresh", json!({}));
    page.wait_for("h1", "east");
    page.visit(hub, "channels/east/edit");
    page.wait_for("h1", "Not editable");
    page.visit(hub, "pipelines/nothing");
    page.wait_for("[role=alert]", "nothing");
}

/// But for those that name something on the hub's machine, which the API refuses.
fn the_forms_have_every_key(page: &Browser) {
    let missing = page.eval(
        "(async () => {
            const {schemas} = (await (await fetch('api/v1/openapi.json')).json()).components;
            const keysOf = (schema) => Object.entries(schemas[schema].properties).flatMap(([key, {$ref}]) =>
                $ref?.endsWith('Definition') ? keysOf($ref.split('/').pop()).map((it) => `${key}.${it}`) : key);
            const choices = [{type: 'redis'}, {on_conflict: 'trusted'}, {on_conflict: 'newest'}];
            const missing = ['Channel', 'Pipeline', 'Subscription', 'User'].map(async (kind) => {
                const form = (await import(`/forms/${kind.toLowerCase()}.js`))[kind.toUpperCase()];
                const fields = choices.flatMap((output) => form.sections({output}, {})).flatMap((it) => it.fields);
                return keysOf(`${kind}Definition`).filter((key) => !fields.some((it) => it.key === key));
            });
            return (await Promise.all(missing)).flat().filter((key) => !/(_files?|_env|ssl_(ca|cert|key))$/.test(key));
        })()",
    );
    assert_eq!(missing, json!([]));
}

fn a_channel_is_made_once_its_grants_are_there(page: &Browser, hub: &Hub, source: &Mysql) {
    source.exec("CREATE USER billing IDENTIFIED BY 'p@ss:%41/word'");
    page.press("Overview");
    page.press("New channel");
    page.fill("name", "east");
    page.fill("source", &format!("mysql://billing@127.0.0.1:{}", source.port()));
    page.fill("passwords.source", "p@ss:%41/word");
    page.fill("labels", &format!("team=payments\nnote={MARKUP}"));
    page.press("Check and save");
    page.wait_for("[role=alert]", "file");

    // A mistake in a folded section is brought into sight.
    page.fill("name", "billing");
    page.press("Retention");
    page.fill("retain_for", "a while");
    page.press("Retention");
    page.press("Check and save");
    page.wait_for("details[open] .fault", "a while");
    assert_eq!(page.focus(), "retain_for");
    page.fill("retain_for", &format!("3d{ENTER}"));
    page.wait_for(".finding pre", "GRANT REPLICATION SLAVE");
    page.look("new-channel");
    Api::admin(hub).get("/channels/billing").expect(404);

    source.exec(&page.texts(".finding.error pre")[0]);
    page.press("Check and save");
    page.wait_for(".tally", "0 errors and 1 warning");
    source.exec(&page.texts(".finding.warning pre")[0]);
    page.press("Save anyway");
    page.done("Saved channel billing");
    page.wait_for(".topology > .link.good", "streaming");
    page.wait_for(".label", MARKUP);
    page.press("15 min");
    page.wait_until("!!document.querySelector('.charts .line0')?.getAttribute('d')");
    page.look("channel");
}

fn two_admins_edit_one_channel(page: &Browser, hub: &Hub) {
    let api = Api::admin(hub);
    page.press("Edit");
    page.fill("retain_for", "2d");
    let they_set = |key: &str, value: &str| {
        let mut theirs = api.get("/channels/billing").ok();
        theirs[key] = value.into();
        api.put("/channels/billing", theirs).ok();
    };
    they_set("compression", "zstd");
    page.press("Check and save");
    page.wait_for("dialog td", "zstd");
    page.press("Merge");

    // And again at the last moment, when only If-Match can tell.
    page.press("Check and save");
    page.wait_for("dialog", "to confirm");
    they_set("retain_for", "4d");
    page.confirm("older than 2d is purged", "billing");
    page.wait_for("dialog", "The last change was by repl");
    assert_eq!(page.texts("dialog mark"), ["2d"]);
    page.look("clash");
    assert_eq!(api.get("/channels/billing").ok()["retain_for"], "4d");
    page.press("Merge");
    page.press("Check and save");
    page.confirm("older than 2d is purged", "billing");
    page.done("Saved channel billing");
    let saved = api.get("/channels/billing").ok();
    assert_eq!((&saved["retain_for"], &saved["compression"]), (&json!("2d"), &json!("zstd")));

    // The stored password does not follow a new address.
    page.press("Edit");
    page.fill("source", &no_source().replace(":secret", ""));
    page.press("Check and save");
    page.wait_for(".fault", "password");
    page.press("Cancel");

    // Nor does a typed one follow the address that a merge brings.
    page.press("Edit");
    page.fill("passwords.source", "mine");
    let source = saved["source"][0].as_str().unwrap();
    they_set("source", &no_source());
    page.press("Check and save");
    page.press("Merge");
    page.wait_until("!document.querySelector('dialog')");
    assert_eq!(page.value("passwords.source"), "");
    they_set("source", &source.replace('@', ":p%40ss%3A%2541%2Fword@"));

    // The default that is shown is the one that the hub takes.
    page.fill("ssl_ca_pem", "an authority");
    page.wait_for("[name=ssl_mode] :checked", "verify_ca (default)");
    page.press("Cancel");
    page.wait_for(".heading .pill", "streaming");
}

fn an_edit_that_forgets_an_archives_key_asks_first(page: &Browser) {
    let asks = page.eval(
        "import('/forms/channel.js').then(({CHANNEL}) =>
            [{}, {key: 'new'}, {encrypt: false}, undefined, {old_keys: null}, {old_keys: ['other']}].map((archive) =>
                CHANNEL.losses({name: 'a', archive: {}}, {archive}, ['archive.key', 'archive.old_keys']).some(Boolean)))",
    );
    assert_eq!(asks, json!([false, false, true, true, true, true]));
}

fn a_channel_is_steered_by_keyboard(page: &Browser, hub: &Hub, source: &Mysql) {
    let press = |text| {
        page.tab_to(text);
        page.keys(ENTER);
    };
    press("Stop");
    page.wait_for("dialog", "stops following");
    page.keys(ESCAPE);
    page.wait_until("!document.querySelector('dialog')");
    assert_eq!(page.focus(), "Stop");
    page.keys(ENTER);
    press("Stop");
    page.done("Stopped billing");
    page.wait_for(".heading .pill", "stopped");
    assert_eq!(page.focus(), "Start");
    page.keys(ENTER);
    page.wait_for(".heading .pill", "streaming");

    // What is half typed outlasts the refreshes that show a new transaction.
    let other_way = Proxy::to(source.port());
    press("Repoint");
    page.wait_for("dialog", "It follows");
    page.keys(&format!("{TAB}{}", other_way.port()));
    source.exec("CREATE DATABASE meanwhile");
    page.wait_for("dd", &source.gtid_executed());
    assert_eq!(
        (page.focus(), page.value("port")),
        (json!("port"), json!(other_way.port().to_string()))
    );
    page.confirm("new source's transactions", "billing");
    page.wait_for("dialog [role=alert]", "assword");
    page.look("repoint");
    page.fill("password", &format!("p@ss:%41/word{ENTER}"));
    page.done("Repointed billing");
    page.wait_for(".topology > .node", &format!(":{}", other_way.port()));

    press("Log and archive");
    press("New segment");
    page.done("Started a new segment");
    let newest = hub.segments("billing").len() - 1;
    let newest = hub.segment_name("billing", newest);
    press("Purge");
    page.fill("to", &newest);
    page.confirm("deleted from the hub's disk", "billing");
    page.done("Purged");
    assert_eq!(hub.segment_name("billing", 0), newest);
    press("Stop");
    press("Stop");
    page.done("Stopped billing");
    press("Reset");
    page.confirm("whole log is moved aside", "billing");
    page.done("Reset billing");

    press("Settings");
    press("Remove");
    page.confirm("readers are cut off", "billing");
    page.done("Removed channel billing");
    page.wait_for("h1", "Overview");
    Api::admin(hub).get("/channels/billing").expect(404);
}

fn thresholds_are_set(page: &Browser, hub: &Hub) {
    let (api, path) = (Api::admin(hub), "/channels/east/thresholds");
    wait_until("Consul has a leader", || api.get(path).json["available"] == true);
    page.press("east");
    page.press("Alerts");
    page.fill("channel_lag_seconds", "5");
    api.put(path, json!({"values": {"reader_lag_seconds": 70}})).ok();
    page.press("Readers");
    page.press("Keep editing");
    page.press("Save");
    page.wait_for("[role=alert]", "Someone else");
    page.wait_until("document.querySelector('[name=reader_lag_seconds]').value === '70'");
    page.look("thresholds");
    page.press("Save");
    page.done("Saved the thresholds");
    let values = &api.get(path).ok()["values"];
    assert_eq!([&values["channel_lag_seconds"], &values["reader_lag_seconds"]], [5.0, 70.0]);
}

fn a_delete_is_found_and_undone(page: &Browser, hub: &Hub, source: &Mysql) {
    source.exec("UPDATE shop.orders SET paid = 1");
    let before = source.dump_database("shop");
    source.exec("DELETE FROM shop.orders");
    hub.wait_for(&source.gtid_executed());

    page.press("Find transactions");
    page.press("A row's history");
    page.fill("table", "shop.orders");
    page.fill("key.id", &format!("9007199254740993{ENTER}"));
    page.wait_for(".count", "Found 3");
    assert_eq!(page.texts(".differs > *"), ["paid ≠", "0", "1"]);
    page.wait_for(".sides td", MARKUP);
    page.look("history");

    page.press("Transactions");
    page.fill("from", &format!("teatime{ENTER}"));
    page.wait_for("[role=alert]", "is not a time");
    page.fill("from", "");
    page.press("Pick tables");
    page.press("orders");
    page.fill("min_deleted", &format!("2{ENTER}"));
    page.wait_for(".count", "Found 1");
    // The link has the search.
    page.post("refresh", json!({}));
    page.wait_for(".statement", "DELETE FROM shop.orders");
    page.click("td [type=checkbox]");
    page.wait_for(".undo pre", "--apply");
    page.look("undo");

    let command = page.texts(".undo pre")[1]
        .replace("USER", binrelay_sandbox::ADMIN)
        .replacen("binrelay", BINRELAY, 1);
    let passwords = [("BINRELAY_PASSWORD", "secret"), ("BINRELAY_TARGET_PASSWORD", "secret")];
    run(std::process::Command::new("sh").args(["-c", &command]).envs(passwords));
    assert_eq!(before.differences(&source.dump_database("shop")), "");

    // A link to another search brings its form along.
    page.visit(hub, "search/east?tables=shop.users,shop.%60a,b%60&run=1");
    page.wait_until("document.querySelector('[name=min_deleted]').value === ''");
    assert_eq!(page.value("tables"), "shop.users\nshop.`a,b`");
}

fn an_empty_string_is_a_key_too(page: &Browser, hub: &Hub, source: &Mysql) {
    source.exec(
        "CREATE TABLE shop.tags (id INT, tag VARCHAR(9), PRIMARY KEY (id, tag));
         INSERT INTO shop.tags VALUES (1, ''), (1, 'new'), (2, '')",
    );
    hub.wait_for(&source.gtid_executed());
    page.press("A row's history");
    page.fill("table", "shop.tags");
    page.fill("key.id", &format!("1{ENTER}"));
    page.wait_for(".count", "Found 2");
    page.press("Empty string");
    page.press("Search");
    page.wait_for(".count", "Found 1");
    page.post("refresh", json!({}));
    page.wait_until("!!document.querySelector('[name=\"empty.tag\"]:checked')");
    page.wait_for(".count", "Found 1");
    page.look("history-empty");

    // The columns of a table that is gone are typed.
    source.exec("RENAME TABLE shop.tags TO shop.old_tags; DROP TABLE shop.old_tags");
    hub.wait_for(&source.gtid_executed());
    page.fill("table", "shop.old_tags");
    page.fill("value", "");
    page.fill("column", &format!("tag{ENTER}"));
    page.wait_for(".count", "Found 3");
}

fn pickers_show_the_channel_that_will_be_read(page: &Browser, hub: &Hub, source: &Mysql) {
    let api = Api::admin(hub);
    api.put("/channels/other", json!({"source": source.repl_url()})).expect(201);
    api.put("/users/ann", json!({"password": "secret", "channel": "other"})).expect(201);
    api.put("/users/ann", json!({"role": "replica"})).ok();
    let picks_from = |channel: &str| {
        let finder = format!("[placeholder=\"Find a table of {channel}\"]");
        page.wait_until(&format!("!!document.querySelector('{finder}')"));
    };
    page.visit(hub, "users/ann/edit");
    page.wait_for("small", "Without one, it reads other.");
    page.press("Pick tables");
    picks_from("other");

    page.visit(hub, "new/subscriptions");
    page.wait_for("h1", "New subscription");
    page.choose("channel", "");
    page.press("Pick tables");
    picks_from("east");
    page.fill("user", "ann");
    picks_from("other");
    page.press("Cancel");

    // A user that comes back gets the channel that it had.
    api.delete("/users/ann").expect(204);
    page.visit(hub, "new/users");
    page.wait_for("h1", "New user");
    page.choose("channel", "");
    page.press("Pick tables");
    picks_from("east");
    page.fill("name", "ann");
    picks_from("other");
    page.press("Cancel");
    page.wait_for("h1", "Users");
}

fn a_removed_archive_is_said_to_stay_until_a_restart(page: &Browser, hub: &Hub, source: &Mysql) {
    let api = Api::admin(hub);
    let archive = json!({"url": "s3://bucket/a", "endpoint": format!("http://127.0.0.1:{}", free_port()),
                         "encrypt": false, "access_key_id": "id", "secret_access_key": "secret"});
    api.put("/channels/other", json!({"source": source.repl_url(), "archive": archive})).ok();
    api.put("/channels/other", json!({"source": source.repl_url()})).expect(202);
    page.visit(hub, "channels/other/edit");
    page.press("Check and save");
    page.wait_for(".finding.warning", "takes effect only at a restart");
    page.press("Save anyway");
    page.done("Its archive changes only when the hub restarts");
    page.wait_for(".problem", "goes on archiving to s3://bucket/a");
    page.press("Overview");
    api.delete("/channels/other").expect(204);
}

fn a_form_is_neither_lost_nor_saved_unawares(page: &Browser, hub: &Hub) {
    page.press("Users");
    page.press("New user");
    page.fill("name", "half");
    page.fill("password", "secret");
    let stay = || {
        page.press("Keep editing");
        page.wait_until("location.hash === '#/new/users' && !document.querySelector('dialog')");
    };
    page.press("Fleet");
    stay();
    page.post("back", json!({}));
    stay();
    page.press("Log out");
    stay();

    // Requests that end in `stall.end` wait for `stall.until`, and then get its answer if it has one.
    page.eval(
        "void ((real) => window.fetch = async (address, options) =>
            (address.endsWith(window.stall?.end) && await stall.until()) || real(address, options))(fetch)",
    );
    page.eval(
        "void (window.stall = {end: 'overview', until: () => new Response('', {status: 429})})",
    );
    page.wait_for(".stale #verdict", "No answer since");
    page.eval("void (window.stall = {end: 'check', until: () => new Promise((it) => window.resume = it)})");
    page.wait_until("!document.querySelector('.stale')");
    assert_eq!(page.value("name"), "half");

    page.press("Check and save");
    page.fill("hosts", "10.0.0.0/8");
    page.eval("resume()");
    page.wait_for(".outcome", "changed during the checks");
    Api::admin(hub).get("/users/half").expect(404);
    page.press("Fleet");
    page.press("Discard");
    page.wait_for(".heading", "1 hub");

    // One part that is not answered does not pass for live.
    page.eval("void (window.stall = {end: 'fleet', until: () => new Response('', {status: 504})})");
    page.wait_for(".behind", "out of date");
    page.post("refresh", json!({}));
}

fn a_user_is_made_while_the_hub_goes_away(page: &Browser, hub: &mut Hub) {
    page.press("Users");
    page.press("New user");
    page.fill("name", MARKUP);
    page.fill("password", "secret");
    page.press("Hidden columns");
    page.press("Pick columns");
    page.press("email");

    hub.kill();
    page.wait_for(".stale #verdict", "No answer since");
    page.press("Check and save");
    page.wait_for(".outcome", "did not answer");
    page.look("outage");
    hub.restart();
    page.wait_for("dialog", "Your login has ended");
    page.keys(ESCAPE);
    page.press("Keep editing");
    page.log_in("repl");
    page.wait_until("!document.querySelector('.stale')");
    page.press("Check and save");
    page.done("Saved user");
    page.wait_for("dd", "shop.users.email");
    assert_eq!(hub.session_as(MARKUP, "secret").column("SHOW COLUMNS FROM shop.users"), ["id"]);

    // An edit that leaves the password alone keeps it.
    page.press("Edit");
    page.choose("role", "monitor");
    page.press("Check and save");
    page.wait_for("dd", "monitor");
    assert_eq!(Api::login(hub, MARKUP, "secret").get("/session").ok()["role"], "monitor");
    page.press("Users");
    page.wait_for("td", MARKUP);
    page.look("users");
}

fn all_is_on_record_and_can_be_exported(page: &Browser) {
    page.press("Audit");
    page.wait_for("td", "channels/billing");
    page.wait_for("td", MARKUP);
    page.look("audit");

    let downloads = scratch_dir();
    page.devtools(
        "Browser.setDownloadBehavior",
        json!({"behavior": "allow", "downloadPath": downloads.path()}),
    );
    page.press("Overview");
    page.press("Export");
    let file = downloads.path().join("binrelay.toml");
    let toml = wait_for_some("it is downloaded", || {
        std::fs::read_to_string(&file).ok().filter(|text| !text.is_empty())
    });
    assert!(toml.contains("shop.users.email") && !toml.contains("\"secret\""), "{toml}");

    page.press("Users");
    page.press(MARKUP);
    page.press("Remove");
    page.confirm("connections are closed", MARKUP);
    page.done("Removed user");
}

fn the_audit_log_has_pages(page: &Browser, hub: &Hub) {
    let count = || hub.query("SHOW AUDIT LOG LIMIT 200").len();
    hub.exec(&"START REPLICA FOR CHANNEL 'east';".repeat(100 - count()));
    assert_eq!(count(), 100);
    page.press("Audit");
    page.press("Older");
    page.wait_for("td", "channels/billing");
    assert_eq!(page.texts("tbody tr").len(), 50);
    assert_eq!(page.texts("[aria-disabled=true]"), ["Older"]);
    page.press("Newer");
    page.wait_for("[aria-disabled=true]", "Newer");
}

fn no_password_is_asked_for_where_it_would_be_refused(page: &Browser) {
    page.press("Log out");
    page.wait_for("a", "Log in");
    page.devtools("Network.enable", json!({}));
    let as_by_a_proxy = json!({"headers": {"X-Forwarded-For": "10.0.0.1"}});
    page.devtools("Network.setExtraHTTPHeaders", as_by_a_proxy);
    page.press("Log in");
    page.wait_for(".login [role=alert]", "a proxy without TLS");
    assert_eq!(page.texts("input").len(), 0);
}

fn lower_roles_are_offered_less(page: &Browser, hub: &Hub) {
    let switch_to = |user| {
        page.press("Log out");
        page.press("Log in");
        page.log_in(user);
        page.wait_for("h1", "Overview");
    };
    switch_to("replica");
    assert_eq!(page.texts("header nav a"), ["Overview", "Fleet", "Find and undo"]);
    assert_eq!(page.texts(".heading .actions > *"), ["New subscription"]);
    page.press("New subscription");
    page.fill("name", "search");
    page.press("Pick tables");
    page.press("orders");
    page.look("new-subscription");
    page.press("Check and save");
    page.done("Saved subscription search");
    let changes = hub.session_as("replica", "secret").query("FETCH 100 FROM search WAIT 5");
    assert!(changes.iter().any(|row| row["Change"].contains("teapot")));
    page.press("Edit");
    page.fill("labels", "team=search");
    page.press("Check and save");
    page.wait_for(".heading .label", "search");
    page.look("subscription");

    switch_to("monitor");
    assert_eq!(page.texts("header nav a"), ["Overview", "Fleet"]);
    page.press("east");
    page.wait_for(".topology li", "search");
    assert_eq!(page.texts(".heading .actions > *").len(), 0);
    page.visit(hub, "audit");
    page.wait_for("main", "This takes the role admin");

    switch_to("replica");
    page.visit(hub, "subscriptions/search/settings");
    page.press("Remove");
    page.confirm("has not acknowledged", "search");
    page.done("Removed subscription search");
    assert_eq!(hub.query("SHOW SUBSCRIPTIONS").len(), 0);
}
