//! Routines, views, triggers and events. They are read with the tables' definitions, and created
//! after the rows.

use anyhow::Result;

use super::Target;
use crate::pipeline::copy::{Catalog, Meter};
use crate::tables::column::{quote_name, text_literal};
use crate::tables::grants::{Grants, Reach};
use crate::tables::schema::TableName;
use crate::tables::session::{Refusal, Row, Session};

const UNTRUSTED_FUNCTION: u16 = 1418;
const NO_SUPER_WITH_BINLOG: u16 = 1419;
const EVENT_EXISTS: u16 = 1537;

/// SHOW CREATE gives these in UTF-8, and the rest in the character set of the object's creator.
const UTF8_PARTS: [&str; 4] = ["name", "definer", "comment", "return type"];

/// 5.7's modes that 8.0 refuses.
const MODES_GONE_IN_8: [&str; 11] = [
    "DB2",
    "MAXDB",
    "MSSQL",
    "MYSQL323",
    "MYSQL40",
    "NO_AUTO_CREATE_USER",
    "NO_FIELD_OPTIONS",
    "NO_KEY_OPTIONS",
    "NO_TABLE_OPTIONS",
    "ORACLE",
    "POSTGRESQL",
];

pub(in crate::pipeline::copy) struct Object {
    /// As in `VIEW shop.totals`.
    title: String,
    database: String,
    is_view: bool,
    is_event: bool,
    /// In `charset`.
    statement: Vec<u8>,
    charset: String,
    collation: String,
    sql_mode: String,
    time_zone: String,
}

pub(in crate::pipeline::copy) async fn read(
    session: &mut Session,
    database: &str,
    wanted: &impl Fn(&TableName) -> bool,
    catalog: &mut Catalog,
) -> Result<()> {
    let here = text_literal(database);
    // Each gives a database, the table that decides whether it is wanted, a kind, and `UTF8_PARTS`.
    let lists = [
        format!(
            "SELECT routine_schema, NULL, routine_type, routine_name, definer, routine_comment, \
             dtd_identifier FROM information_schema.routines WHERE routine_schema = {here}"
        ),
        format!(
            "SELECT table_schema, table_name, 'VIEW', table_name FROM information_schema.tables \
             WHERE table_type = 'VIEW' AND table_schema = {here}"
        ),
        format!(
            "SELECT trigger_schema, event_object_table, 'TRIGGER', trigger_name, definer \
             FROM information_schema.triggers WHERE trigger_schema = {here} ORDER BY action_order"
        ),
        format!(
            "SELECT event_schema, NULL, 'EVENT', event_name, definer, event_comment \
             FROM information_schema.events WHERE event_schema = {here}"
        ),
    ];
    for list in lists {
        for row in session.rows(&list).await? {
            let (owner, kind, name) = (TableName::of(&row), row.text(2), row.text(3));
            if owner.database != database || !owner.table.is_empty() && !wanted(&owner) {
                continue;
            }
            let title = format!("{kind} {database}.{name}");
            let show = format!("SHOW CREATE {kind} {}.{}", quote_name(database), quote_name(&name));
            match session.row(&show).await.map(|shown| Object::new(&title, database, &kind, &shown))
            {
                Ok(Some(object)) => match object.garbled_part(&row) {
                    Some(part) => catalog.left_out.push(format!(
                        "{title}: it was created in {}, which would garble its {part}; \
                         create it yourself",
                        object.charset
                    )),
                    None => catalog.objects.push(object),
                },
                Ok(None) => catalog
                    .left_out
                    .push(format!("{title}: its body is hidden; grant SHOW_ROUTINE")),
                Err(error) if error.is::<Refusal>() => {
                    catalog.left_out.push(format!("{title}: {error}"));
                }
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}

impl Object {
    /// From the row of SHOW CREATE, unless that hides the statement.
    fn new(title: &str, database: &str, kind: &str, shown: &Row) -> Option<Self> {
        let (statement, sql_mode, time_zone) = match kind {
            "VIEW" => (1, String::new(), "+00:00".into()),
            "EVENT" => (3, shown.text(1), shown.text(2)),
            _ => (2, shown.text(1), "+00:00".into()),
        };
        Some(Self {
            title: title.into(),
            database: database.into(),
            is_view: kind == "VIEW",
            is_event: kind == "EVENT",
            statement: shown.0.get(statement)?.clone()?,
            charset: shown.text(statement + 1),
            collation: shown.text(statement + 2),
            sql_mode,
            time_zone,
        })
    }

    /// A part that the target would misread, given the row that listed the object.
    fn garbled_part(&self, listed: &Row) -> Option<&'static str> {
        let mut parts = UTF8_PARTS.into_iter().zip(listed.0.iter().skip(3));
        let (part, _) = parts.find(|(_, text)| text.as_ref().is_some_and(|it| !it.is_ascii()))?;
        (!self.charset.starts_with("utf8")).then_some(part)
    }

    pub fn is_trigger(&self, database: &str, name: &str) -> bool {
        self.title == format!("TRIGGER {database}.{name}")
    }

    /// Why it is not at the target, and what to do if that is known.
    fn refused(&self, error: &anyhow::Error) -> String {
        let fix = match Refusal::code(error) {
            Some(EVENT_EXISTS) => "; see that it is disabled until the cut-over",
            Some(UNTRUSTED_FUNCTION | NO_SUPER_WITH_BINLOG) => {
                "; set log_bin_trust_function_creators = ON there, and create it yourself"
            }
            _ => "",
        };
        format!("{}: {error}{fix}", self.title)
    }

    async fn create(&self, target: &mut Target) -> Result<()> {
        let version = target.session.major_version();
        let is_known = |mode: &&str| version < 8 || !MODES_GONE_IN_8.contains(mode);
        let modes: Vec<_> = self.sql_mode.split(',').filter(is_known).collect();
        let setup = format!(
            "USE {}; SET sql_mode = {}, time_zone = {}, character_set_client = {}, \
             collation_connection = {}",
            quote_name(&self.database),
            text_literal(&modes.join(",")),
            text_literal(&self.time_zone),
            text_literal(&self.charset),
            text_literal(&self.collation),
        );
        let statement = match self.is_event {
            true => disabled(&self.statement, if version < 9 { "SLAVE" } else { "REPLICA" }),
            false => self.statement.clone(),
        };
        target.writers.define(&setup, &statement).await
    }
}

/// What an event changes arrives as rows, so at the target it stands by, as on a replica.
fn disabled(event: &[u8], replica: &str) -> Vec<u8> {
    let find = |words: &[u8]| {
        event.windows(words.len()).position(|here| here == words).map(|at| at + words.len())
    };
    let clauses = [&b" ON COMPLETION PRESERVE "[..], b" ON COMPLETION NOT PRESERVE "];
    let status = clauses.into_iter().filter_map(find).min().unwrap_or(0);
    match event[status..].strip_prefix(b"ENABLE") {
        Some(rest) => [&event[..status], b"DISABLE ON ", replica.as_bytes(), rest].concat(),
        None => event.into(),
    }
}

/// What keeps the target's account from creating `objects`, each with the fix.
pub(in crate::pipeline::copy) async fn obstacles(
    target: &mut Session,
    user: &str,
    objects: &[Object],
) -> Result<Vec<(&'static str, String)>> {
    let grants = Grants::read(target).await?;
    let has = |privilege: &str| grants.give(privilege, Reach::Everywhere);
    let any = |kind| objects.iter().any(|object| object.title.starts_with(kind));
    let mut obstacles = Vec::new();
    let distrusts =
        target.row("SELECT @@log_bin AND NOT @@log_bin_trust_function_creators").await?;
    if distrusts.text(0) == "1" && !has("SUPER") && (any("TRIGGER") || any("FUNCTION")) {
        let fix = "SET PERSIST log_bin_trust_function_creators = ON at the target";
        obstacles.push(("triggers and functions", fix.into()));
    }
    let needed: &[_] = match target.version() {
        version if version >= (8, 2, 0) => {
            &["SET_ANY_DEFINER", "ALLOW_NONEXISTENT_DEFINER", "SYSTEM_USER"]
        }
        version if version >= (8, 0, 16) => &["SET_USER_ID", "SYSTEM_USER"],
        _ => &["SUPER"],
    };
    let is_lacking =
        |privilege: &&str| !has(privilege) && (*privilege == "SYSTEM_USER" || !has("SUPER"));
    let lacking: Vec<_> = needed.iter().copied().filter(is_lacking).collect();
    if !objects.is_empty() && !lacking.is_empty() {
        let fix = format!("GRANT {} ON *.* TO {user} at the target", lacking.join(", "));
        obstacles.push(("what other accounts, or root, have defined", fix));
    }
    Ok(obstacles)
}

pub(super) async fn create(target: &mut Target, objects: &[Object], meter: &Meter) -> Result<()> {
    // A failure of other work must not be taken for an object's.
    target.writers.drain().await?;
    let mut waiting: Vec<_> = objects.iter().collect();
    // A view may be built on one that comes later, so views are tried until no more succeed.
    loop {
        let mut failed = Vec::new();
        for object in &waiting {
            match object.create(target).await {
                Ok(()) => {}
                Err(error) if !error.is::<Refusal>() => return Err(error),
                Err(error) if object.is_view => failed.push((*object, error)),
                Err(error) => meter.leave_out(object.refused(&error)),
            }
        }
        if failed.is_empty() || failed.len() == waiting.len() {
            for (view, error) in failed {
                meter.leave_out(view.refused(&error));
            }
            return Ok(());
        }
        waiting = failed.into_iter().map(|(view, _)| view).collect();
    }
}
