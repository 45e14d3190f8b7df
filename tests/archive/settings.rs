//! `binrelay check`, and settings that cannot work.

use std::fs;

use binrelay_sandbox::{Minio, scratch_dir};

use crate::*;

fn check(config: &str, prepare: impl FnOnce(&mut Command) -> &mut Command) -> String {
    let dir = scratch_dir();
    fs::write(dir.path().join("hub.toml"), config).unwrap();
    said(
        &prepare(binrelay().args(["check", "--config"]).arg(dir.path().join("hub.toml")))
            .output()
            .unwrap(),
    )
}

#[test]
fn check_tries_the_bucket_and_leaves_nothing_in_it() {
    let minio = Minio::start();
    let archive = Archive::in_minio(minio.port());
    let config = archive.config(NO_SOURCE, "", "");
    let has = |said: String, text: &str| {
        assert!(said.contains(text) && !said.contains("sandbox-secret"), "{said}")
    };
    has(check(&config, |it| it), "ok     archive of channel main (s3://binlogs/east/main)");
    assert_eq!(files_in(&minio.folder("east/main")), [] as [PathBuf; 0]);
    has(check(&config, |it| it.env("AWS_SECRET_ACCESS_KEY", "wrong")), "access is denied");
    has(check(&config.replace(Minio::BUCKET, "absent"), |it| it), "no such bucket");
    has(check(&config.replace(&minio.port().to_string(), "1"), |it| it), "Connection refused");

    let [(_, user), (_, password)] = Minio::CREDENTIALS;
    let file = archive.path("credentials");
    fs::write(&file, format!("[other]\naws_access_key_id = x\n[ours]\naws_access_key_id = {user}\naws_secret_access_key={password}")).unwrap();
    let with_profile = |name: &str| {
        // Should the hub ever look for the machine's role, it asks a port on loopback.
        let variables = [("AWS_PROFILE", name), ("AWS_METADATA_ENDPOINT", "http://127.0.0.1:1")];
        check(&config, |it| {
            it.env_clear().envs(variables).env("AWS_SHARED_CREDENTIALS_FILE", &file)
        })
    };
    has(with_profile("ours"), "ok     archive");
    has(with_profile("nobody"), "there are no credentials");
}

#[test]
fn another_vendors_endpoint_is_not_sent_the_machines_identity() {
    // Should the hub ever look for it, it asks a port on loopback.
    let variables = [
        ("GCE_METADATA_HOST", "127.0.0.1:1"),
        ("GCE_METADATA_IP", "127.0.0.1:1"),
        ("IDENTITY_ENDPOINT", "http://127.0.0.1:1"),
        ("AWS_METADATA_ENDPOINT", "http://127.0.0.1:1"),
        ("AZURE_STORAGE_ACCOUNT", "a"),
        // Half of a set is none.
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "/dev/null"),
        ("AZURE_CLIENT_SECRET", "secret"),
    ];
    for (url, fix) in [
        ("gs://logs/main", "GOOGLE_APPLICATION_CREDENTIALS"),
        ("az://logs/main", "AZURE_STORAGE_KEY"),
        ("s3://logs/main", "AWS_ACCESS_KEY_ID"),
    ] {
        let endpoint = Some("http://127.0.0.1:1/s3.amazonaws.com".into());
        let archive = Archive { url: url.into(), endpoint, ..Archive::in_folder() };
        let said = check(&archive.config(NO_SOURCE, "", ""), |it| it.env_clear().envs(variables));
        assert!(said.contains(&format!("there are no credentials for {url}; set {fix}")), "{said}");
    }
}

#[test]
fn azure_takes_a_plain_endpoint_from_its_connection_string() {
    let archive = Archive { url: "az://logs/main".into(), ..Archive::in_folder() };
    // With an account key, the client asks no other address for a token.
    let connection = "AccountName=a;AccountKey=AAAA;BlobEndpoint=http://127.0.0.1:1/a";
    let said = check(&archive.config(NO_SOURCE, "", ""), |it| {
        it.env_clear().env("AZURE_STORAGE_CONNECTION_STRING", connection)
    });
    assert!(said.contains("cannot list az://logs/main/"), "{said}");
    assert!(said.contains("http://127.0.0.1:1/a/logs") && !said.contains("scheme"), "{said}");
}

#[test]
fn a_mistake_in_the_table_is_named_without_connecting() {
    let archive = Archive::in_folder();
    fs::write(archive.path("short"), "1f1f").unwrap();
    let key = format!("key_file = {:?}", archive.path("key"));
    for (table, finding) in [
        (format!("url = 'gs://b/p'\n{key}"), "ok     configuration"),
        ("url = 'az://c'\nencrypt = false".into(), "ok     configuration"),
        ("url = 's3://b/p'".into(), "needs a `key_file`"),
        (format!("url = 's3://b/p'\nencrypt = false\n{key}"), "remove one"),
        (format!("url = 's3://b/p'\nkey_file = {:?}", archive.path("short")), "64 hex digits"),
        (
            format!("url = 's3://b/p'\nkey_file = {:?}", archive.path("absent")),
            "cannot read the key file",
        ),
        (format!("url = 's3://id:hunter2@b/p'\n{key}"), "credentials go in the environment"),
        (format!("url = 'http://127.0.0.1:9000/b'\n{key}"), "goes in `endpoint`"),
        (format!("url = 'file://mnt/archive'\n{key}"), "three slashes"),
        (format!("url = 's3://b/../p'\n{key}"), "cannot hold"),
        (format!("url = 's3://b'\nendpoint = '127.0.0.1:9000'\n{key}"), "an endpoint is"),
        (format!("url = 's3://b'\nretain = '1d'\n{key}"), "the nearest here is `retain_for`"),
        (
            format!(
                "url = 's3://b/p'\n{key}\n[[channel]]\nname = 'b'\nsource = '{NO_SOURCE}'\narchive = {{ url = 's3://b/p/', {key} }}"
            ),
            "the same archive",
        ),
    ] {
        let said =
            check(&common::config(NO_SOURCE, &format!("[channel.archive]\n{table}")), |it| {
                it.arg("--offline")
            });
        assert!(said.contains(finding) && !said.contains("hunter2"), "{table}: {said}");
    }
}
