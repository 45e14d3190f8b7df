//! What there is to copy.

use anyhow::{Context, Result};
use binrelay_protocol::event::Query;

use super::mysql::objects::{self, Object};
use crate::config::{self, FilterRules};
use crate::filter::statement::{self, Kind, Statement, Verb};
use crate::filter::{self, Verdict};
use crate::pipeline::reader::Selection;
use crate::tables::column::quote_name;
use crate::tables::schema::{Table, TableName};
use crate::tables::session::Session;

pub(super) struct Catalog {
    /// The statements that create the databases.
    pub databases: Vec<String>,
    /// Those without transactions first, since they are locked. Then the smallest, which are the
    /// likeliest to see DDL.
    pub tables: Vec<Defined>,
    pub objects: Vec<Object>,
    /// What cannot be copied, each with the reason.
    pub left_out: Vec<String>,
}

pub(super) struct Defined {
    pub table: Table,
    /// What SHOW CREATE TABLE gives. In 5.7 a binary default makes that something other than UTF-8.
    pub definition: Vec<u8>,
}

impl Catalog {
    pub async fn read(session: &mut Session, pipeline: &config::Pipeline) -> Result<Self> {
        let selection = Selection::new(&pipeline.filter);
        let wanted = |name: &TableName| selection.wants_table(&name.database, &name.table);
        let mut tables = Vec::new();
        for table in Table::load(session, wanted).await? {
            tables.push(Defined { definition: definition(session, &table.name).await?, table });
        }
        tables.sort_by_key(|each| (each.table.transactional, each.table.estimated_rows));

        let mut catalog =
            Self { databases: Vec::new(), tables, objects: Vec::new(), left_out: Vec::new() };
        let mut names: Vec<_> =
            session.rows("SHOW DATABASES").await?.iter().map(|row| row.text(0)).collect();
        names.retain(|name| {
            wants_database(&pipeline.filter, name)
                || catalog.tables.iter().any(|each| each.table.name.database == *name)
        });
        for pattern in &pipeline.filter.include_tables {
            if !names.iter().any(|name| pattern.database.matches(name)) {
                let (database, table) = (&pattern.database, &pattern.table);
                let problem = "copy_from's user sees no such database";
                catalog.left_out.push(format!("{database}.{table}: {problem}"));
            }
        }
        if let config::Output::Mysql(_) = pipeline.output {
            for name in &names {
                let show = format!("SHOW CREATE DATABASE IF NOT EXISTS {}", quote_name(name));
                catalog.databases.push(session.row(&show).await?.text(1));
                objects::read(session, name, &wanted, &mut catalog).await?;
            }
        }
        Ok(catalog)
    }
}

pub(super) async fn definition(session: &mut Session, name: &TableName) -> Result<Vec<u8>> {
    let row = session.row(&format!("SHOW CREATE TABLE {}", name.quoted())).await?;
    row.0.into_iter().nth(1).flatten().with_context(|| format!("{name} has no definition"))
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
