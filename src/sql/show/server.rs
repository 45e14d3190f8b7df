//! The hub as a whole: `SHOW VARIABLES`, `SHOW STATUS`, `SHOW GRANTS` and `mysqladmin status`.

use binrelay_protocol::quote;
use binrelay_protocol::wire::result::{Kind, Value};

use crate::config::Role;
use crate::sql::error::Result;
use crate::sql::rows::columns;
use crate::sql::syntax::Scope;
use crate::sql::time::MICROS_PER_SECOND;
use crate::sql::variables::{self, Variable, Variables};
use crate::sql::{Rows, Session};
use crate::status;

impl Session {
    pub(in crate::sql) fn variables(&self, scope: Scope) -> Result<Rows> {
        self.refresh_source_variables();
        let mut all = variables::global(self)?;
        if scope == Scope::Session {
            all.extend(self.settings.clone());
        }
        Ok(by_name(all))
    }

    pub(in crate::sql) fn status(&self) -> Result<Rows> {
        let control = &self.context.control;
        let (counters, connections) = (control.counters(), control.connections());
        let channel = self.channel(&self.client.user.channel)?;
        let running = connections.iter().filter(|connection| connection.command != "Sleep");
        let counts: [(_, Value); _] = [
            ("Aborted_connects", counters.logins_refused.into()),
            ("Binrelay_log_bytes", channel.log.bytes.into()),
            ("Binrelay_log_bytes_written", channel.log.bytes_written.into()),
            ("Binrelay_log_segments", channel.log.segments.into()),
            ("Binrelay_log_transactions_written", channel.log.transactions_written.into()),
            ("Binrelay_log_warnings", channel.log.warnings.len().into()),
            ("Binrelay_readers", control.readers().len().into()),
            ("Binrelay_source_connects", channel.link.connects.into()),
            ("Bytes_sent", counters.bytes_sent.into()),
            ("Connection_errors_max_connections", counters.connections_refused.into()),
            ("Connections", counters.connections.into()),
            ("Queries", counters.statements.into()),
            ("Questions", counters.statements.into()),
            ("Ssl_cipher", self.client.tls_cipher.as_ref().into()),
            ("Ssl_version", self.client.tls_version.into()),
            ("Threads_connected", connections.len().into()),
            ("Threads_running", running.count().into()),
            ("Uptime", self.uptime().into()),
        ];
        let mut all = Variables::from(counts.map(|(name, count)| (name, Variable::Plain(count))));
        for name in ["Rpl_semi_sync_replica_status", "Rpl_semi_sync_slave_status"] {
            all.insert(name, Variable::Flag(channel.link.semi_sync_active));
        }
        Ok(by_name(all))
    }

    /// The answer to COM_STATISTICS.
    pub fn statistics(&self) -> String {
        let (control, uptime) = (&self.context.control, self.uptime());
        let (threads, questions) = (control.connections().len(), control.counters().statements);
        format!(
            "Uptime: {uptime}  Threads: {threads}  Questions: {questions}  \
             Queries per second avg: {:.3}",
            questions as f64 / uptime.max(1) as f64
        )
    }

    /// The MySQL privileges that come closest to the user's role, for tools that check theirs.
    pub(super) fn grants(&self) -> Rows {
        let user = &self.client.user;
        let privileges = match user.role {
            Role::Monitor => "REPLICATION CLIENT",
            Role::Replica => "REPLICATION SLAVE, REPLICATION CLIENT",
            Role::Admin => "RELOAD, PROCESS, SUPER, REPLICATION SLAVE, REPLICATION CLIENT",
        };
        let grant = format!("GRANT {privileges} ON *.* TO {}@`%`", quote::name(&user.name));
        let columns = columns(&[(&format!("Grants for {}@%", user.name), Kind::Text)]);
        Rows::new(columns, vec![vec![grant.into()]])
    }

    fn uptime(&self) -> u64 {
        status::now().saturating_sub(self.context.control.identity().started) / MICROS_PER_SECOND
    }
}

/// A hub has no storage engine.
pub(super) fn engines() -> Rows {
    let names = ["Engine", "Support", "Comment", "Transactions", "XA", "Savepoints"];
    Rows::new(columns(&names.map(|name| (name, Kind::Text))), Vec::new())
}

fn by_name(all: Variables) -> Rows {
    let rows = all.into_iter().map(|(name, variable)| vec![name.into(), variable.shown()]);
    Rows::new(columns(&[("Variable_name", Kind::Text), ("Value", Kind::Text)]), rows.collect())
}
