//! Which of the target's tables have triggers, or might.

use std::collections::BTreeMap;

use anyhow::Result;
use binrelay_protocol::quote;
use wildmatch::WildMatchPattern;

use crate::client::Session;
use crate::ddl::TableName;

pub(super) struct Triggers {
    names: BTreeMap<TableName, Vec<String>>,
    /// The user's SHOW GRANTS.
    grants: Vec<String>,
}

impl Triggers {
    pub fn load(session: &mut Session) -> Result<Self> {
        let sql = "SELECT event_object_schema, event_object_table, trigger_name \
                   FROM information_schema.triggers ORDER BY 3";
        let mut names = BTreeMap::<_, Vec<_>>::new();
        for row in session.rows(sql)? {
            names.entry(TableName::of(&row)).or_default().push(row.text(2).into());
        }
        let grants = session.rows("SHOW GRANTS")?.iter().map(|row| row.text(0).into()).collect();
        Ok(Self { names, grants })
    }

    /// Why a write to `table` could fire a trigger, if it could.
    pub fn risk(&self, table: &TableName) -> Option<String> {
        if let Some(names) = self.names.get(table) {
            return Some(format!("it would fire the target's triggers ({})", names.join(", ")));
        }
        // Without the privilege, the server lists no triggers and gives no error.
        let says = |verb| self.grants.iter().any(|line| covers(line, verb, table));
        (!says("GRANT ") || says("REVOKE ")).then(|| {
            "without the TRIGGER privilege on the target, it could fire triggers unseen".into()
        })
    }
}

/// Whether a line of SHOW GRANTS starts with `verb` and is about TRIGGER on `table`.
fn covers(line: &str, verb: &str, table: &TableName) -> bool {
    let Some((privileges, rest)) = line.strip_prefix(verb).and_then(|line| line.split_once(" ON "))
    else {
        return false;
    };
    if !privileges.split(", ").any(|privilege| matches!(privilege, "TRIGGER" | "ALL PRIVILEGES")) {
        return false;
    }
    let names = |scope: String| rest.starts_with(&format!("{scope} "));
    let by_pattern = rest.strip_prefix('`').and_then(|rest| rest.split_once("`.* ")).is_some_and(
        |(pattern, _)| {
            pattern.replace('\\', "") == table.database
                || WildMatchPattern::<'%', '_'>::new(pattern).matches(&table.database)
        },
    );
    names("*.*".into())
        || names(table.quoted())
        || names(quote::name(&table.database) + ".*")
        || by_pattern
}
