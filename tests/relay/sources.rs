//! Reaching a source: each way that MySQL has to log in, and a source that is busy.

use std::process::Command;

use binrelay_sandbox::Version::{V5_7, V8_0, V8_4};
use binrelay_sandbox::{Mysql, run, scratch_dir, tool, wait_until};

use crate::hub_with;

#[test]
fn hub_logs_in_with_either_plugin_with_or_without_tls() {
    let source = Mysql::start(V8_0);
    source.exec(
        "CREATE USER over_tls IDENTIFIED BY 'p@ss:w/rd#1' REQUIRE SSL;
         CREATE USER over_rsa IDENTIFIED BY 'a password that is longer than the nonce';
         CREATE USER native IDENTIFIED WITH mysql_native_password BY 'secret';
         GRANT REPLICATION SLAVE ON *.* TO over_tls, over_rsa, native",
    );
    // An account's first login must prove the password in full; its second takes the fast path.
    for (login, ssl_mode) in [
        ("over_tls:p@ss:w/rd#1", "preferred"),
        ("over_rsa:a%20password that is longer than the nonce", "disabled"),
        ("over_rsa:a password that is longer than the nonce", "disabled"),
        ("native:secret", "disabled"),
    ] {
        let hub = hub_with(
            &format!("mysql://{login}@127.0.0.1:{}", source.port()),
            &format!("ssl_mode = '{ssl_mode}'"),
        );
        hub.wait_for(&source.gtid_executed());
        hub.wait_for_log("GRANT REPLICATION CLIENT");
        assert!(!hub.log().contains("ERROR"));
    }
}

#[test]
fn old_tls_falls_back_upstream_and_is_explained_downstream() {
    // This build's TLS library reads only the older form of key.
    let dir = scratch_dir();
    for arguments in
        ["genrsa -traditional -out key.pem", "req -x509 -key key.pem -subj /CN=old -out cert.pem"]
    {
        run(Command::new(tool::debian("openssl", "openssl"))
            .args(arguments.split(' '))
            .current_dir(dir.path()));
    }
    let source = Mysql::builder(V5_7)
        .options(
            ["cert", "key"].map(|kind| format!("--ssl-{kind}={}/{kind}.pem", dir.path().display())),
        )
        .option("--tls-version=TLSv1,TLSv1.1")
        .start();
    source.exec("CREATE DATABASE d");

    let hub = hub_with(&source.repl_url(), "");
    hub.wait_for(&source.gtid_executed());
    hub.wait_for_log("so the link is in plain text");
    let mut verify = Command::new(crate::BINRELAY);
    verify.args([
        "verify",
        "--tables",
        "d.*",
        "--source",
        &source.admin_url(),
        "--target",
        &source.admin_url(),
    ]);
    let said = String::from_utf8(verify.output().unwrap().stderr).unwrap();
    assert!(said.contains("so the link is in plain text"), "{said}");
    let strict = hub_with(&source.repl_url(), "ssl_mode = 'required'");
    wait_until("TLS is refused", || {
        strict.row("SHOW REPLICA STATUS")["Last_IO_Error"].contains("TLS 1.2 or later")
    });

    let client = |option| {
        V5_7.client("mysql", hub.port(), "repl", "secret")
            .args([option, "-e", "SELECT 1"])
            .output()
            .unwrap()
    };
    assert!(!client("--tls-version=TLSv1.1").status.success());
    hub.wait_for_log("--ssl-mode=DISABLED");
    assert!(client("--ssl-mode=DISABLED").status.success());
}

#[test]
fn source_in_the_middle_of_transactions_from_several_servers_is_followed() {
    let source = Mysql::start(V8_4);
    let others = [
        "11111111-1111-1111-1111-111111111111:7",
        "22222222-2222-2222-2222-222222222222:8",
        "22222222-2222-2222-2222-222222222222:tagged:9",
    ];
    let mut appliers = others.map(|gtid| {
        let mut applier = source.session();
        applier.exec(&format!("SET gtid_next = '{gtid}'; BEGIN"));
        applier
    });
    let hub = hub_with(&source.repl_url(), "");
    let status = || hub.row("SHOW REPLICA STATUS");
    wait_until("the hub follows", || {
        assert_eq!(&status()["Last_IO_Error"], "");
        &status()["Replica_IO_Running"] == "Yes"
    });
    appliers.iter_mut().for_each(|applier| applier.exec("COMMIT"));
    wait_until("it has them all", || crate::count(&status()["Executed_Gtid_Set"]) == others.len());
}
