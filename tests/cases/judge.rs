//! Whether an output is right, with the source's own tables as the oracle.

use std::collections::BTreeMap;
use std::process::Command;

use binrelay_sandbox::{Mysql, Redis, run};
use redis::Commands;
use serde_json::Value;

use crate::BINRELAY;
use crate::run::Run;

/// A row's values by column, without its NULLs.
type Fields = BTreeMap<String, String>;

pub fn never(run: &Run<'_>) {
    for query in run.case.all("never") {
        let rows = run.target.as_ref().unwrap().try_query(query);
        // The table may be missing after a stop.
        assert!(
            rows.as_ref().map_or_else(|error| error.code == 1146, Vec::is_empty),
            "{query}: {rows:?}"
        );
    }
}

pub fn result(run: &Run<'_>) {
    match (&run.target, &run.redis, run.way) {
        (Some(target), ..) => tables(run, target),
        (_, Some(redis), "redis" | "redis-copy") => hashes(run, redis),
        (_, Some(redis), _) => {
            let keys = redis.cli(&["KEYS", "w_*"]);
            hides(
                run,
                &String::from_iter(keys.lines().map(|key| redis.cli(&["XRANGE", key, "-", "+"]))),
            );
        }
        _ => tail(run),
    }
}

fn tables(Run { case, source, .. }: &Run<'_>, target: &Mysql) {
    let (compared, needed) = (case.all("compare"), case.all("target-has"));
    for query in &compared {
        assert_eq!(sorted(rows(target, query)), sorted(rows(source, query)), "{query}");
    }
    needed.iter().for_each(|query| assert!(!target.query(query).is_empty(), "{query}"));
    if compared.is_empty() && needed.is_empty() {
        let mut wanted = source.dump();
        wanted.0.retain(|table, _| case.wants(table));
        assert_eq!(wanted.differences(&target.dump()), "");
    }
}

fn hashes(Run { case, source, .. }: &Run<'_>, redis: &Redis) {
    let mut expected = BTreeMap::new();
    for name in source.dump().0.keys().filter(|name| case.wants(name)) {
        let (database, table) = name.split_once('.').unwrap();
        let key = source.column(&format!(
            "SET NAMES utf8mb4; SELECT column_name FROM information_schema.statistics WHERE table_schema = '{database}' \
             AND table_name = '{table}' AND index_name = 'PRIMARY' ORDER BY seq_in_index"
        ));
        for row in rows(source, &format!("SELECT * FROM `{database}`.`{table}`")) {
            let id = Vec::from_iter(key.iter().map(|column| &row[column][..])).join(":");
            expected.insert(format!("{database}:{table}:{id}"), row);
        }
    }
    let mut connection = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    let keys: Vec<String> = connection.keys("*").unwrap();
    let keys = keys.into_iter().filter(|key| !key.starts_with("binrelay:"));
    let stored = BTreeMap::<_, Fields>::from_iter(
        keys.map(|key| (key.clone(), connection.hgetall(key).unwrap())),
    );
    assert_eq!(stored, expected);
}

fn tail(context @ Run { case, source, hub, .. }: &Run<'_>) {
    let url = hub.as_ref().unwrap().url().replace("repl:", "reader:");
    let text =
        run(Command::new(BINRELAY).args(["tail", &url, "--from", "earliest", "--until-idle"]));
    hides(context, &text);
    let changes = Vec::from_iter(text.lines().map(|line| line.parse::<Value>().unwrap()));
    let operations =
        changes.iter().map(|change| change["op"].as_str().unwrap()).filter(|op| *op != "ddl");
    if !case.words("ops").is_empty() {
        assert_eq!(Vec::from_iter(operations), case.words("ops"));
    }
    for shown in case.all("shows") {
        assert!(
            changes.iter().any(|change| change["after"] == shown.parse::<Value>().unwrap()),
            "{shown} in {text}"
        );
    }
    for name in case.words("replay") {
        let (database, table) = name.split_once('.').unwrap();
        let mut folded = Vec::new();
        for change in changes
            .iter()
            .filter(|it| it["source"]["db"] == database && it["source"]["table"] == table)
        {
            if let Some(before) = fields(&change["before"]) {
                let is_it = |row: &Fields| {
                    before.iter().all(|(column, value)| row.get(column) == Some(value))
                };
                folded.remove(
                    folded.iter().position(is_it).unwrap_or_else(|| panic!("no row for {change}")),
                );
            }
            folded.extend(fields(&change["after"]));
            folded.retain(|_| change["op"] != "t");
        }
        assert_eq!(sorted(folded), sorted(rows(source, &format!("SELECT * FROM {name}"))));
    }
}

fn hides(run: &Run<'_>, text: &str) {
    run.case.all("hides").iter().for_each(|secret| assert!(!text.contains(secret), "{text}"));
}

fn fields(image: &Value) -> Option<Fields> {
    let values = image.as_object()?.iter().filter(|(_, value)| !value.is_null());
    Some(
        values
            .map(|(name, value)| {
                (name.clone(), value.as_str().map_or(value.to_string(), Into::into))
            })
            .collect(),
    )
}

fn rows(server: &Mysql, query: &str) -> Vec<Fields> {
    let mut session = server.session();
    session.exec("SET NAMES utf8mb4");
    let rows = session.query(query);
    let fields = |row: &binrelay_sandbox::Row| {
        row.columns()
            .iter()
            .filter_map(|name| Some((name.clone(), row.get(name)?.into())))
            .collect()
    };
    rows.iter().map(fields).collect()
}

fn sorted(mut rows: Vec<Fields>) -> Vec<Fields> {
    rows.sort();
    rows
}
