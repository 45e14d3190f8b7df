//! What `binrelay check` says of patterns that match no table.

use std::time::Duration;

use anyhow::Result;

use crate::client::{Grants, Interrupt, Server};
use crate::config::{Channel, Config};
use crate::status::{Finding, UnmatchedPattern};

/// A server that cannot be asked is reported by other checks.
pub(crate) fn check_patterns(config: &Config, channel: &Channel) -> Vec<Finding> {
    let endpoints = channel.read_from.iter().chain(&channel.sources);
    let mut sources = endpoints.map(|endpoint| Server::new("source", endpoint, &channel.tls));
    // A copy's account may see tables that the channel's does not.
    let copying = config.pipelines.iter().filter(|pipeline| pipeline.channel == channel.name);
    let copied = copying.filter_map(|pipeline| pipeline.copy.as_ref());
    let servers = copied.map(|from| Server::new("source", &from.source, &from.tls));
    let mut findings = sources.find_map(|it| look(config, channel, &it).ok()).unwrap_or_default();
    findings.extend(servers.filter_map(|server| look(config, channel, &server).ok()).flatten());
    findings.sort_by(|a, b| a.message.cmp(&b.message));
    findings.dedup();
    findings
}

fn look(config: &Config, channel: &Channel, server: &Server) -> Result<Vec<Finding>> {
    let users = config.users.iter().map(|it| ("user", &it.name, &it.channel, &it.filter));
    let pipelines =
        config.pipelines.iter().map(|it| ("pipeline", &it.name, &it.channel, &it.filter));
    let filters = users.chain(pipelines).filter(|(_, _, its_channel, rules)| {
        **its_channel == channel.name && rules.patterns().next().is_some()
    });
    let filters = Vec::from_iter(filters);
    if filters.is_empty() {
        return Ok(Vec::new());
    }
    let mut session = server.connect(&Interrupt::default())?;
    session.set_silence_limit(Some(Duration::from_secs(10)))?;
    let tables = session.rows("SELECT table_schema, table_name FROM information_schema.tables")?;
    let ignores_case = session.row("SELECT @@lower_case_table_names")?.text(0) != "0";
    let grants = Grants::read(&mut session)?;
    let mut findings = Vec::new();
    for (kind, name, _, rules) in filters {
        let mut rules = rules.clone();
        rules.ignore_case_if(move || ignores_case);
        for pattern in rules.patterns().filter(|pattern| grants.show_all_of(pattern)) {
            if !tables.iter().any(|row| rules.matches(pattern, row.text(0), row.text(1))) {
                let (owner, pattern) = (format!("{kind} {name}"), pattern.to_string());
                let message =
                    format!("{owner}: {}", UnmatchedPattern { owner: owner.clone(), pattern });
                findings.push(Finding { is_error: false, message });
            }
        }
    }
    Ok(findings)
}
