//! TLS in both directions, with certificates from a CA of the test's own.

use std::path::Path;

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, scratch_dir, wait_until};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::{BINRELAY, assert_replicated, config, create_table, hub_with, wait_for_error};

/// Writes `ca.pem`, and for each holder a certificate and key that are good for `localhost` alone.
fn make_authority(dir: &Path, holders: &[&str]) {
    let params = |name: &str| {
        let mut params = CertificateParams::new(["localhost".into()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params
    };
    let mut root = params("test CA");
    root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
    std::fs::write(dir.join("ca.pem"), authority.pem()).unwrap();
    for holder in holders {
        let key = KeyPair::generate().unwrap();
        std::fs::write(
            dir.join(format!("{holder}.pem")),
            params(holder).signed_by(&key, &authority).unwrap().pem(),
        )
        .unwrap();
        std::fs::write(dir.join(format!("{holder}.key")), key.serialize_pem()).unwrap();
    }
}

#[test]
fn each_ssl_mode_checks_what_it_says() {
    let (ours, theirs) = (scratch_dir(), scratch_dir());
    make_authority(ours.path(), &["server", "client"]);
    make_authority(theirs.path(), &[]);
    let (dir, other) = (ours.path().display(), theirs.path().display());
    let source = Mysql::builder(V8_4)
        .options([
            format!("--ssl-ca={dir}/ca.pem"),
            format!("--ssl-cert={dir}/server.pem"),
            format!("--ssl-key={dir}/server.key"),
        ])
        .start();
    source.exec(
        "CREATE USER tls IDENTIFIED BY 'secret' REQUIRE SSL; CREATE USER x509 IDENTIFIED BY 'secret' REQUIRE X509;
         GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO tls, x509",
    );
    let (ca, client) = (
        format!("ssl_ca = '{dir}/ca.pem'"),
        format!("ssl_cert = '{dir}/client.pem'\nssl_key = '{dir}/client.key'"),
    );

    for (login, mode, keys, error) in [
        ("repl:secret@127.0.0.1", "disabled", "", None),
        ("tls:secret@127.0.0.1", "disabled", "", Some("Access denied")),
        ("tls:secret@127.0.0.1", "preferred", "", None),
        ("tls:secret@127.0.0.1", "required", "", None),
        ("tls:secret@127.0.0.1", "verify_ca", &ca, None),
        (
            "tls:secret@127.0.0.1",
            "verify_ca",
            &format!("ssl_ca = '{other}/ca.pem'"),
            Some("invalid peer certificate"),
        ),
        ("tls:secret@127.0.0.1", "verify_identity", &ca, Some("not valid for name")),
        ("tls:secret@localhost", "verify_identity", &ca, None),
        ("tls:secret@localhost", "verify_identity", "", Some("invalid peer certificate")),
        ("x509:secret@127.0.0.1", "required", "", Some("Access denied")),
        ("x509:secret@127.0.0.1", "required", &client, None),
    ] {
        let hub = hub_with(
            &format!("mysql://{login}:{}", source.port()),
            &format!("ssl_mode = '{mode}'\n{keys}"),
        );
        match error {
            None => hub.wait_for(&source.gtid_executed()),
            Some(error) => assert_eq!(&wait_for_error(&hub, error)["Executed_Gtid_Set"], ""),
        }
    }
}

#[test]
fn hub_demands_tls_and_reloads_its_certificate() {
    let [source, replica] = Mysql::start_all([V8_4, V8_4]);
    create_table(&source);
    let certificates = scratch_dir();
    make_authority(certificates.path(), &["hub"]);
    let dir = certificates.path().display();
    let toml = config(&source.repl_url(), "")
        + &format!("[tls]\ncert = '{dir}/hub.pem'\nkey = '{dir}/hub.key'\nrequired = true\n");
    let mut hub = Hub::with_config(BINRELAY, &toml);
    let port = hub.port();
    let try_client = |options: &[&str]| {
        let output = V8_4
            .client("mysql", port, "repl", "secret")
            .args(options)
            .args(["-e", "SELECT 1"])
            .output()
            .unwrap();
        if output.status.success() {
            Ok(())
        } else {
            Err(String::from_utf8_lossy(&output.stderr).into_owned())
        }
    };
    let verifying = ["--ssl-mode=VERIFY_CA", &format!("--ssl-ca={dir}/ca.pem")];

    assert!(try_client(&["--ssl-mode=DISABLED"]).unwrap_err().contains("requires TLS"));
    assert_eq!(try_client(&verifying), Ok(()));
    replica.replicate_from(
        port,
        "repl",
        "secret",
        &format!("SOURCE_SSL=1, SOURCE_SSL_CA='{dir}/ca.pem'"),
    );
    assert_replicated(&source, &replica);

    make_authority(certificates.path(), &["hub"]);
    assert!(try_client(&verifying).is_err());
    hub.reload(&toml);
    wait_until("the new certificate is in use", || try_client(&verifying).is_ok());
    assert_eq!(hub.log().matches("serving the reader").count(), 1);
}
