//! What `binrelay check` looks at on the target.

use binrelay_protocol::link::{SiteId, link_uuid};

use super::server::Server;
use super::two_way;
use crate::config;
use crate::pipeline::reader::Selection;
use crate::pipeline::{Failure, checkpoint};
use crate::status::pipeline::Finding;
use crate::tables::grants::{Grants, Reach};

const ROW_PRIVILEGES: [&str; 4] = ["SELECT", "INSERT", "UPDATE", "DELETE"];
const DDL_PRIVILEGES: [&str; 5] = ["CREATE", "ALTER", "DROP", "INDEX", "REFERENCES"];
/// The default since 8.0.
const USUAL_PACKET: u64 = 64 << 20;
const MOST_NAMED: usize = 5;

pub(in crate::pipeline::output) fn check(
    hub: &config::Config,
    pipeline: &config::Pipeline,
    config: &config::MysqlOutput,
) -> Vec<Finding> {
    let mut findings = Findings::default();
    let checked = Server::connect(config).and_then(|mut server| {
        server.run("SET NAMES utf8mb4")?;
        settings(&mut server, &mut findings)?;
        privileges(&mut server, pipeline, &config.target.user, &mut findings)?;
        if let Some(two_way) = &config.two_way {
            two_way::check::target(&mut server, pipeline, two_way, &mut findings)?;
            return two_way::check::other_site(&mut server, hub, pipeline, &mut findings);
        }
        let selection = Selection::new(&pipeline.filter);
        if let Some(tables) = non_transactional(&mut server, &selection)? {
            findings.warn(
                format!("not transactional, so a crash can leave a change half applied: {tables}"),
                "alter them to ENGINE = InnoDB",
            );
        }
        Ok(())
    });
    if let Err(failure) = checked {
        findings.refuse(failure.to_string(), "check the output's `url`, and that the target is up");
    }
    findings.0
}

#[derive(Default)]
pub(super) struct Findings(Vec<Finding>);

impl Findings {
    pub fn refuse(&mut self, problem: impl Into<String>, fix: impl Into<String>) {
        self.0.push(Finding { fatal: true, problem: problem.into(), fix: fix.into() });
    }

    pub fn warn(&mut self, problem: impl Into<String>, fix: impl Into<String>) {
        self.0.push(Finding { fatal: false, problem: problem.into(), fix: fix.into() });
    }

    /// For a pipeline that is starting: logs the warnings, and halts if there is anything worse.
    pub fn enforce(self) -> Result<(), Failure> {
        let mut refusals = Vec::new();
        for Finding { fatal, problem, fix } in self.0 {
            match fatal {
                true => refusals.push(format!("{problem}; {fix}")),
                false => tracing::warn!("{problem}; {fix}"),
            }
        }
        if refusals.is_empty() { Ok(()) } else { Err(Failure::halt(refusals.join(". Also, "))) }
    }
}

fn settings(server: &mut Server, findings: &mut Findings) -> Result<(), Failure> {
    let values = server.record("SELECT @@gtid_mode, @@read_only, @@max_allowed_packet")?;
    if values.text(0) == "OFF" {
        findings.refuse(
            "gtid_mode is OFF, and a pipeline commits under GTIDs of its own",
            "set gtid_mode = ON and enforce_gtid_consistency = ON",
        );
    }
    if values.number(1) == 1 {
        findings.warn(
            "the server is read-only, so only an account with SUPER or CONNECTION_ADMIN can write",
            "grant that and leave super_read_only off, or set read_only = OFF",
        );
    }
    if values.number(2) < USUAL_PACKET {
        findings.warn(
            format!("a row over {} bytes will not fit in a packet", values.number(2) / 4 * 3),
            "raise max_allowed_packet to a third more than the largest row",
        );
    }
    Ok(())
}

fn privileges(
    server: &mut Server,
    pipeline: &config::Pipeline,
    user: &str,
    findings: &mut Findings,
) -> Result<(), Failure> {
    // A GTID that is rolled back is not executed.
    let gtid = format!("{}:1", link_uuid(SiteId::of(""), 0));
    if server.is_at_least(8, 0, 14) && !server.permits("SET pseudo_thread_id = CONNECTION_ID()")? {
        findings.warn(
            "DDL will run under the target's rules for primary keys, and not the source's",
            format!("GRANT SESSION_VARIABLES_ADMIN ON *.* TO {user}"),
        );
    }
    let has_gtids = server.record("SELECT @@gtid_mode")?.text(0) != "OFF";
    let tag = format!("SET gtid_next = '{gtid}'; ROLLBACK; SET gtid_next = AUTOMATIC");
    // An empty BINLOG statement is a syntax error to those who may use it.
    if has_gtids && !server.permits(&tag)? || server.permits("BINLOG ''") == Ok(false) {
        let privilege = if server.is_at_least(8, 0, 18) { "REPLICATION_APPLIER" } else { "SUPER" };
        findings.refuse(
            format!("{user} may not set gtid_next or send rows events"),
            format!("GRANT {privilege} ON *.* TO {user}"),
        );
    }

    let grants = server.run("SHOW GRANTS")?.rows;
    let grants = Grants::parse(grants.iter().map(|record| record.text(0)));
    let lacking = |wanted: &[&'static str], database: Option<&str>| {
        // Where the database is not known, a grant on any of the user's own will do.
        let reach = database.map_or(Reach::Outside(checkpoint::DATABASE), Reach::PartOf);
        let is_granted = |privilege: &str| grants.give(privilege, reach);
        let lacking: Vec<_> = wanted.iter().copied().filter(|wanted| !is_granted(wanted)).collect();
        (!lacking.is_empty()).then(|| lacking.join(", "))
    };
    let own = [&ROW_PRIVILEGES[..], &["CREATE"]].concat();
    if let Some(lacking) = lacking(&own, Some(checkpoint::DATABASE)) {
        findings.refuse(
            format!("{user} cannot keep the checkpoint in the database binrelay"),
            format!("GRANT {lacking} ON binrelay.* TO {user}"),
        );
    }
    let named = pipeline.filter.include_tables.iter().map(|pattern| pattern.database.to_string());
    let mut databases: Vec<_> =
        named.map(|name| (!name.contains(['*', '?'])).then_some(name)).collect();
    databases.extend(databases.is_empty().then_some(None));
    databases.sort();
    databases.dedup();
    for database in databases.iter().map(Option::as_deref) {
        let scope = database.unwrap_or("*");
        let grant = |lacking| format!("GRANT {lacking} ON {scope}.* TO {user}");
        if let Some(lacking) = lacking(&ROW_PRIVILEGES, database) {
            findings.refuse(format!("{user} cannot change rows in {scope}.*"), grant(lacking));
        }
        if let Some(lacking) = lacking(&DDL_PRIVILEGES, database) {
            findings.warn(format!("DDL in {scope}.* will stop the pipeline"), grant(lacking));
        }
    }
    Ok(())
}

pub(super) fn non_transactional(
    server: &mut Server,
    selection: &Selection,
) -> Result<Option<String>, Failure> {
    let query = "SELECT table_schema, table_name FROM information_schema.tables \
                 JOIN information_schema.engines USING (engine) WHERE transactions <> 'YES'";
    wanted_tables(server, selection, query)
}

/// Names the first few wanted tables among those that `query` gives, if there are any.
pub(super) fn wanted_tables(
    server: &mut Server,
    selection: &Selection,
    query: &str,
) -> Result<Option<String>, Failure> {
    let found = server.run(query)?.rows;
    let wanted = found.iter().filter(|table| selection.wants_table(table.text(0), table.text(1)));
    let mut names: Vec<_> =
        wanted.map(|table| format!("{}.{}", table.text(0), table.text(1))).collect();
    names.sort();
    names.dedup();
    if names.len() > MOST_NAMED {
        let more = names.split_off(MOST_NAMED).len();
        names.push(format!("and {more} more"));
    }
    Ok((!names.is_empty()).then(|| names.join(", ")))
}
