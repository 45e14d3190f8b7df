//! What `binrelay check` looks at for a Redis output: Redis, and the source's settings and schema.

use binrelay_protocol::ServerVersion;

use super::link::Server;
use crate::client::{Client, ClientError};
use crate::config::{self, Compression, Config, RedisMode};
use crate::pipeline::Failure;
use crate::status::pipeline::Finding;

/// It lists only the tables on which the source's user has some privilege.
const CASCADES: &str = "SELECT DISTINCT constraint_schema, table_name \
    FROM information_schema.referential_constraints \
    WHERE delete_rule IN ('CASCADE', 'SET NULL') OR update_rule IN ('CASCADE', 'SET NULL') \
    ORDER BY 1, 2";
const ANY_TABLE: &str = "SELECT 1 FROM information_schema.tables \
    WHERE table_schema NOT IN ('information_schema', 'performance_schema') LIMIT 1";
const FIRST_TO_LOG_CASCADES: ServerVersion = ServerVersion(9, 6, 0);

fn finding(fatal: bool, problem: impl Into<String>, fix: &str) -> Finding {
    Finding { fatal, problem: problem.into(), fix: fix.into() }
}

pub(in crate::pipeline::output) fn check(
    config: &Config,
    pipeline: &config::Pipeline,
    output: &config::RedisOutput,
) -> Vec<Finding> {
    let mut findings = check_redis(output).unwrap_or_else(|failure| {
        vec![finding(true, failure.to_string(), "see that Redis runs, and that `url` is right")]
    });
    // A source that cannot be asked is reported with its channel.
    if let Some(channel) = config.channel(&pipeline.channel) {
        let connect = |source| Client::connect(source, &channel.tls, Compression::None).ok();
        let source = channel.sources.iter().find_map(connect);
        findings.extend(
            source.and_then(|source| check_source(source, pipeline).ok()).unwrap_or_default(),
        );
    }
    findings
}

fn check_redis(output: &config::RedisOutput) -> Result<Vec<Finding>, Failure> {
    let mut server = Server::connect(output)?;
    server.query::<()>(&[b"PING"])?;
    // A user may be denied INFO, which the pipeline itself does not need.
    let info: String = server.query(&[b"INFO"]).unwrap_or_default();
    let has = |start: &str| info.lines().any(|line| line.starts_with(start));
    let redis = format!("Redis at {}", output.address);
    let mut findings = Vec::new();
    if has("cluster_enabled:1") {
        let fix = "use a single Redis: a batch and its checkpoint must commit together";
        findings.push(finding(true, format!("{redis} is part of a cluster"), fix));
    }
    if has("role:slave") {
        findings.push(finding(true, format!("{redis} is a replica"), "point `url` at its primary"));
    }
    if has("maxmemory_policy:allkeys") && output.mode != RedisMode::Invalidate {
        let problem = format!("{redis} may evict any key, and an evicted one is not written again");
        findings.push(finding(false, problem, "set maxmemory-policy to noeviction"));
    }
    Ok(findings)
}

fn check_source(
    mut source: Client,
    pipeline: &config::Pipeline,
) -> Result<Vec<Finding>, ClientError> {
    let mut findings = Vec::new();
    let version = source.row("SELECT VERSION()")?.at(0).unwrap_or_default().to_owned();
    // A hub has neither the settings nor the tables of the source behind it.
    if version.contains("binrelay") {
        return Ok(findings);
    }
    let metadata = source.query("SHOW GLOBAL VARIABLES LIKE 'binlog_row_metadata'")?;
    if metadata.first().and_then(|row| row.at(1)) != Some("FULL") {
        let fix = "run SET PERSIST binlog_row_metadata = FULL there; it must be MySQL 8.0 or later";
        findings.push(finding(true, "the source does not log column names", fix));
    }
    let native = source.query("SHOW GLOBAL VARIABLES LIKE 'innodb_native_foreign_keys'")?;
    if ServerVersion::parse(&version) >= Some(FIRST_TO_LOG_CASCADES)
        && native.iter().all(|row| row.at(1) == Some("OFF"))
    {
        return Ok(findings);
    }
    if source.query(ANY_TABLE)?.is_empty() {
        let problem = "this source does not log the rows that a foreign-key cascade changes, \
            and the source's user sees no table in which to look for such keys";
        findings.push(finding(false, problem, "grant it REFERENCES on the included tables"));
    }
    for row in source.query(CASCADES)? {
        let (database, table) = (row.at(0).unwrap_or_default(), row.at(1).unwrap_or_default());
        if pipeline.filter.wants_table(database, table) {
            let problem = format!(
                "a foreign key cascades into {database}.{table}, and this source does not log \
                 the rows that a cascade changes, so Redis will miss them"
            );
            findings.push(finding(
                false,
                problem,
                "change child rows with statements of their own, or run MySQL 9.6 with innodb_native_foreign_keys = OFF",
            ));
        }
    }
    Ok(findings)
}
