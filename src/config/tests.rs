//! A file as people type it means what the clean one does, or is refused with its line and the cause.

use super::Config;

const UUID: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";
const SOURCE: &str = "source = 'mysql://repl:hunter2@db1:3306'";

/// The keys start on line 3.
fn file(keys: &str) -> String {
    let source = if keys.starts_with("source") { "" } else { SOURCE };
    format!(
        "[[channel]]\nname = 'main'\n{keys}\n{source}\n[[user]]\nname = 'u'\npassword = 'hunter2'\n"
    )
}

fn load(text: impl AsRef<[u8]>) -> Result<Config, String> {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("password"), "\u{feff}hunter2\r\n").unwrap();
    std::fs::write(dir.path().join("hub.toml"), text).unwrap();
    Config::load(&dir.path().join("hub.toml")).map_err(|error| format!("{error:#}"))
}

#[track_caller]
fn assert_alike(key: &str, clean: &str, typed: &[&str]) {
    let channels =
        |value: &str| load(file(&format!("{key} = {value}"))).map(|config| config.channels);
    let expected = channels(clean).unwrap();
    assert_ne!(expected, load(file("")).unwrap().channels, "{clean} is the default");
    for value in typed {
        assert_eq!(channels(value).as_ref(), Ok(&expected), "{key} = {value}");
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = file(&format!("start = \"\"\"{UUID}:1-5,\n{UUID}:7\"\"\""));
    let (clean, windows) = (load(&text), load(format!("\u{feff}{}", text.replace('\n', "\r\n"))));
    let (clean, windows) = (clean.unwrap(), windows.unwrap());
    assert_eq!((windows.channels, windows.users), (clean.channels, clean.users));

    let utf16: Vec<_> =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(load(utf16).unwrap_err().contains("UTF-8"));
}

#[test]
fn choices_take_any_letter_case() {
    assert_alike("ssl_mode", "'verify_identity'", &["'VERIFY_IDENTITY'", "' Verify-Identity '"]);
    assert_alike("compression", "'zstd'", &["'ZSTD'", "'Zstd'"]);
    assert_alike("start", "'now'", &["'NOW'", "' Now'"]);
}

#[test]
fn sizes_and_durations_take_their_usual_spellings() {
    assert_alike(
        "retain_size",
        "1073741824",
        &["'1GB'", "'1 GiB'", "'1g'", "'1024 mb'", "'0.0009765625T'"],
    );
    assert_alike(
        "retain_for",
        "'14d'",
        &["'14 days'", "'14 Days'", "'14D'", "'2 weeks'", "'13d 24h'"],
    );
    assert_alike("sync", "'500ms'", &["'500 MS'", "'0.5s'"]);
}

#[test]
fn a_gtid_set_can_be_pasted_from_mysql() {
    let other = "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa";
    let pasted = [
        format!("\"\"\"\n{UUID}:1-5:tag:2,\n{other}:7\n\"\"\""),
        format!("'{UUID}:1-5:tag:2,\\n{other}:7'"),
        format!("\"{UUID}:1-5:tag:2,\\n{other}:7\""),
        format!("'{other}:7, {UUID}:1-5:tag:2'").to_uppercase(),
    ];
    assert_alike(
        "start",
        &format!("'{UUID}:1-5:tag:2,{other}:7'"),
        &pasted.each_ref().map(String::as_str),
    );
}

#[test]
fn a_url_holds_any_password_and_an_ipv6_address() {
    for (typed, password) in [
        ("p@ss:w/o?r#d", "p@ss:w/o?r#d"),
        ("p%40ss%25", "p@ss%"),
        ("100%sure", "100%sure"),
        ("a b+ü[]\\", "a b+ü[]\\"),
    ] {
        let config =
            load(file(&format!("source = 'MySQL://repl:{typed}@[2001:db8::1]/'"))).unwrap();
        let source = &config.channels[0].sources[0];
        assert_eq!((source.user.as_str(), source.password.expose()), ("repl", password));
        assert_eq!((source.address.host.as_str(), source.address.port), ("2001:db8::1", 3306));
    }
}

#[test]
fn a_password_file_may_end_in_a_line_break_and_never_prints() {
    let config = load(file("source = 'mysql://repl@db1'\npassword_file = 'password'")).unwrap();
    assert_eq!(config.channels, load(file("")).unwrap().channels);
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn a_mistake_is_refused_with_its_line_and_cause_and_without_the_password() {
    for (keys, cause) in [
        ("retain_size = '1,5GB'", "is not a size"),
        ("retain_size = -1", "is not a size"),
        ("retain_for = '7'", "is not a length of time"),
        ("retain_for = 7", "is not a length of time"),
        ("retain_for = '1M'", "minutes or months"),
        ("retain_for = '1M 2d'", "minutes or months"),
        ("retain_fro = '7d'", "the nearest here is `retain_for`"),
        ("ssl_mode = 'on'", "is not one of disabled, preferred"),
        ("semi_sync = 'ON'", "expected a boolean"),
        ("start = '3e11fa47:1-5'", "is not a server UUID"),
        ("source = 'mysql://repl:hunter2@::1:3306'", "in brackets"),
        ("source = 'mysql://repl:hunter2@db1:3306/shop'", "no database"),
        ("source = 'mysql://repl:hunter2'", "names no user"),
        ("source = 'repl:hunter2@db1'", "does not start with mysql://"),
        ("source = mysql://repl:hunter2@db1", "quoted"),
        ("source = \"mysql://repl:hunter2\\x@db1\"", "hex"),
        ("semi_sync = 'mysql://repl:hunter2@db1'", "expected a boolean"),
    ] {
        let error = load(file(keys).replace('\n', "\r\n")).unwrap_err();
        assert!(error.contains("line 3: ") && error.contains(cause), "{keys} gives: {error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}
