//! A copy destroys nothing that it was not told to.

use binrelay_sandbox::Version::V8_0;
use binrelay_sandbox::{Hub, Mysql};

use crate::{BINRELAY, catch_up, config, config_from, halt, mysql_output, restart_with};

#[test]
fn target_with_rows_is_refused_until_the_user_says_what_to_do() {
    let [source, target] = Mysql::start_all([V8_0, V8_0]);
    source.exec(
        "CREATE DATABASE shop; USE shop; CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(9));
         CREATE TABLE other (n INT); CREATE TABLE secret (n INT); INSERT INTO t VALUES (1, 'too long')",
    );
    target.exec(
        "CREATE DATABASE shop; USE shop; CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(3));
         INSERT INTO t VALUES (7, 'own'); CREATE TRIGGER own AFTER INSERT ON t FOR EACH ROW DO 1;
         CREATE USER apply IDENTIFIED BY 'secret'; GRANT ALL ON shop.* TO apply;
         GRANT REPLICATION_APPLIER, SESSION_VARIABLES_ADMIN ON *.* TO apply;
         GRANT SELECT, INSERT, UPDATE, DELETE, CREATE ON binrelay.* TO apply",
    );
    let output = mysql_output(&target.admin_url().replace("admin", "apply"));
    let with = |copy_from: &Mysql, keys: &str| {
        let keys = format!("exclude_tables = ['shop.secret']\n{keys}");
        config_from(&source, &copy_from.admin_url(), &keys, &output)
    };
    let delete = "[pipeline.copy]\nexisting_rows = 'delete'";

    let mut hub = Hub::with_config(BINRELAY, &with(&target, delete));
    halt(&hub, "shares no transaction with channel main");
    restart_with(&mut hub, &with(&source, ""));
    halt(&hub, "has the trigger own at the target");
    target.exec("DROP TRIGGER shop.own");
    hub.exec("START PIPELINE p");
    halt(&hub, "shop.t already has rows at the target");
    assert_eq!(target.column("SHOW TABLES FROM shop"), ["t"]);
    assert_eq!(target.value("SELECT s FROM shop.t"), "own");

    restart_with(&mut hub, &with(&source, delete));
    halt(&hub, "a value does not fit");
    target.exec("ALTER TABLE shop.t MODIFY s VARCHAR(20)");
    hub.exec("START PIPELINE p");
    catch_up(&hub, &source);
    assert_eq!(target.column("SELECT s FROM shop.t"), ["too long"]);
    assert_eq!(target.column("SHOW TABLES FROM shop"), ["other", "t"]);

    // A copy is made once.
    target.exec("INSERT INTO shop.t VALUES (8, 'later')");
    restart_with(&mut hub, &with(&source, delete));
    assert_eq!(catch_up(&hub, &source).get("Rows_Copied"), None);
    assert_eq!(target.value("SELECT COUNT(*) FROM shop.t"), "2");

    let onto_itself = Hub::with_config(BINRELAY, &config(&source, &source, delete));
    halt(&onto_itself, "is the source itself");
    assert_eq!(source.value("SELECT COUNT(*) FROM shop.t"), "1");

    for (keys, output, problem) in [
        ("start = 'now'", &*output, "remove `start`"),
        ("[pipeline.copy]\nthreads = 0", &*output, "nonzero"),
        ("", "type = 'redis'\nurl = 'redis://127.0.0.1:1'\nmode = 'invalidate'", "stores no rows"),
    ] {
        let config = config_from(&source, &source.admin_url(), keys, output);
        let refusal = Hub::builder(BINRELAY).config(config).try_start().expect_err(problem);
        assert!(refusal.log.contains(problem), "{}", refusal.log);
    }
}
