//! What there is to copy.

use anyhow::Result;
use binrelay_protocol::event::Query;

use super::defined::Defined;
use super::mysql::objects::{self, Object};
use crate::config::{self, FilterRules};
use crate::filter::statement::{self, Kind, Statement, Verb};
use crate::filter::{self, Verdict};
use crate::pipeline::reader::Selection;
use crate::tables::column::quote_name;
use crate::tables::grants::{Grants, Reach};
use crate::tables::schema::{Table, TableName, default_charset};
use crate::tables::session::Session;

pub(super) struct Catalog {
    pub databases: Vec<Database>,
    /// Those without transactions first, since they are locked. Then the smallest, which are the
    /// likeliest to see DDL.
    pub tables: Vec<Defined>,
    pub objects: Vec<Object>,
    /// What cannot be copied, each with the reason.
    pub left_out: Vec<String>,
    /// Of the account that read it.
    pub grants: Grants,
}

pub(super) struct Database {
    pub name: String,
    pub charset: String,
    /// The statement that creates it, unless it exists.
    pub definition: String,
}

impl Catalog {
    pub async fn read(session: &mut Session, pipeline: &config::Pipeline) -> Result<Self> {
        let selection = Selection::new(&pipeline.filter);
        let wanted = |name: &TableName| selection.wants_table(&name.database, &name.table);
        let mut tables = Vec::new();
        for table in Table::load(session, wanted).await? {
            tables.push(Defined::read(session, table).await?);
        }
        tables.sort_by_key(|each| (each.table.transactional, each.table.estimated_rows));

        let grants = Grants::read(session).await?;
        let (databases, objects, left_out) = Default::default();
        let mut catalog = Self { databases, tables, objects, left_out, grants };
        let mut names: Vec<_> =
            session.rows("SHOW DATABASES").await?.iter().map(|row| row.text(0)).collect();
        names.retain(|name| {
            wants_database(&pipeline.filter, name)
                || catalog.tables.iter().any(|each| each.table.name.database == *name)
        });
        for pattern in &pipeline.filter.include_tables {
            if !names.iter().any(|name| pattern.database.matches(name)) {
                let (database, table) = (&pattern.database, &pattern.table);
                let problem =
                    "copy_from's user sees no such database; check the name and the grants";
                catalog.left_out.push(format!("{database}.{table}: {problem}"));
            }
        }
        for name in &names {
            catalog.note_hidden(pipeline, name);
        }
        if let config::Output::Mysql(_) = pipeline.output {
            for name in &names {
                let show = format!("SHOW CREATE DATABASE IF NOT EXISTS {}", quote_name(name));
                catalog.databases.push(Database {
                    name: name.clone(),
                    definition: session.row(&show).await?.text(1),
                    charset: default_charset(session, name).await?.unwrap_or_default(),
                });
                objects::read(session, name, &wanted, &mut catalog).await?;
            }
        }
        Ok(catalog)
    }

    /// MySQL hides what an account has no privilege on, so only the grants tell that some may be.
    fn note_hidden(&mut self, pipeline: &config::Pipeline, database: &str) {
        let has = |privilege| self.grants.give(privilege, Reach::AllOf(database));
        let patterns = &pipeline.filter.include_tables;
        let mut here = patterns.iter().filter(|pattern| pattern.database.matches(database));
        let sees_each_table = !patterns.is_empty()
            && here.all(|pattern| {
                let name =
                    TableName { database: database.into(), table: pattern.table.to_string() };
                self.tables.iter().any(|each| each.table.name == name)
            });
        let sees_routines = self.grants.give("SELECT", Reach::Everywhere)
            || self.grants.give("SHOW_ROUTINE", Reach::Everywhere)
            || ["EXECUTE", "ALTER ROUTINE", "CREATE ROUTINE"].into_iter().any(has);
        let takes_objects = matches!(pipeline.output, config::Output::Mysql(_));
        let hidden = [
            ("tables", "SELECT", !has("SELECT") && !sees_each_table),
            ("triggers", "TRIGGER", takes_objects && !has("TRIGGER")),
            ("events", "EVENT", takes_objects && !has("EVENT")),
            (
                "routines",
                "SHOW_ROUTINE (before 8.0.20, SELECT ON *.*)",
                takes_objects && !sees_routines,
            ),
        ];
        for (kind, privilege, _) in hidden.into_iter().filter(|(.., is_hidden)| *is_hidden) {
            self.left_out.push(format!(
                "any {kind} in {database} that copy_from's user cannot see; grant {privilege}"
            ));
        }
    }
}

/// Whether the pipeline would apply the statement that creates it.
fn wants_database(rules: &FilterRules, name: &str) -> bool {
    let is_reserved = !Selection::new(&FilterRules::default()).wants_table(name, "");
    let query =
        Query { thread_id: 0, error_code: 0, status_variables: &[], database: &[], text: &[] };
    let create = Statement {
        kind: Kind::Ddl(Verb::Create, statement::Object::Database),
        database: Some(name.into()),
        ..Statement::default()
    };
    !is_reserved && matches!(filter::judge(rules, &query, &create), Ok(Verdict::Pass))
}
