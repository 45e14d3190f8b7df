//! A certificate's expiry shows in `check`, the metrics and the status.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use binrelay_sandbox::{scratch_dir, wait_until};
use rcgen::{CertificateParams, KeyPair, date_time_ymd};

use crate::{BINRELAY, config, hub, no_source, web};

const DAY: u64 = 24 * 3600;

/// A certificate and then its key, valid between these Unix times.
fn pem(from: u64, until: u64) -> String {
    let date = |seconds| date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds);
    let mut params = CertificateParams::new(["localhost".into()]).unwrap();
    (params.not_before, params.not_after) = (date(from), date(until));
    let key = KeyPair::generate().unwrap();
    params.self_signed(&key).unwrap().pem() + &key.serialize_pem()
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

fn tls(file: &Path) -> String {
    format!("[tls]\ncert = {file:?}\nkey = {file:?}\n")
}

#[test]
fn check_finds_a_certificate_that_is_out_of_date_or_soon_will_be() {
    let dir = scratch_dir();
    let (file, toml) = (dir.path().join("cert.pem"), dir.path().join("hub.toml"));
    let channel =
        |keys: &str| format!("[[channel]]\nname = 'c'\nsource = '{}'\n{keys}", no_source());
    let (listener, ca) = (tls(&file), channel("ssl_ca = 'cert.pem'"));
    let client = channel("ssl_cert = 'cert.pem'\nssl_key = 'cert.pem'");
    let (good, expired) = (pem(0, now() + 90 * DAY), pem(0, DAY));
    for (keys, content, status, words) in [
        (&listener, good.clone(), 0, "ok"),
        (&listener, expired.clone(), 1, "cert.pem expired at 1970-01-02T00:00:00Z"),
        (&listener, good.clone() + &expired, 1, "error  configuration: listener: "),
        (&listener, pem(now() + DAY, now() + 90 * DAY), 1, "is not valid until"),
        (&listener, pem(0, now() + 5 * DAY), 0, "cert.pem expires at"),
        (&client, expired.clone(), 1, "error  configuration: channel c: "),
        (&ca, expired.clone(), 0, "warn   configuration: channel c: "),
        (&ca, expired.clone() + &good, 0, "ok"),
    ] {
        std::fs::write(&file, content).unwrap();
        std::fs::write(&toml, config(&no_source(), keys)).unwrap();
        let mut check = Command::new(BINRELAY);
        let output = check.args(["check", "--offline", "--config"]).arg(&toml).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.code() == Some(status) && text.contains(words), "{words}: {text}");
    }
}

#[test]
fn the_metric_is_of_the_certificate_in_use_and_follows_a_reload() {
    let dir = scratch_dir();
    let file = dir.path().join("cert.pem");
    std::fs::write(&file, pem(0, DAY)).unwrap();
    let mut hub = hub(&no_source(), &tls(&file)).start();
    let port = hub.http_port();
    let shows = |expiry: u64| {
        let name = "binrelay_certificate_expiry_timestamp_seconds";
        let sample = format!("{name}{{used_by=\"listener\",file={file:?}}} {expiry}\n");
        web::get(port, "/metrics").1.contains(&sample)
    };
    let problems = || web::json(port, "/api/status")["problems"].to_string();
    assert!(shows(DAY));
    assert!(problems().contains("expired at 1970-01-02") && hub.log().contains("expired at"));

    let renewed = now() + 90 * DAY;
    std::fs::write(&file, pem(0, renewed)).unwrap();
    assert!(shows(DAY));
    hub.reload(&config(&no_source(), &tls(&file)));
    wait_until("the new date shows", || shows(renewed));
    assert!(!problems().contains("certificate"));
}
