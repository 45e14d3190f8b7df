//! Gets the target's tables ready for their rows. Nothing is changed unless all can be.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};

use super::Target;
use super::definition::{PLAIN_INDEX, fingerprint, split_indexes};
use super::writers::Work;
use crate::pipeline::copy::catalog::{self, Catalog, Defined};
use crate::pipeline::copy::state::Claim;
use crate::pipeline::copy::{Pass, Unfinished};
use crate::pipeline::reader::Selection;
use crate::tables::column::{Column, quote_name};
use crate::tables::schema::{Table, TableName};
use crate::tables::session::Session;

/// In a smaller table, adding indexes afterwards costs more than it saves.
const FEWEST_ROWS_TO_SORT: u64 = 10_000;

pub(super) struct Plan<'a> {
    pub source: &'a Defined,
    /// The columns that take values.
    pub columns: Vec<&'a Column>,
    /// Its columns and key at the target are the source's, so values fit and checksums compare.
    pub is_alike: bool,
    /// It has rows from an earlier pass that are worth comparing.
    pub has_rows: bool,
    /// The copy made it, and not the user.
    is_ours: bool,
    first_step: Step,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Keep,
    Empty,
    Create,
}

pub(super) async fn prepare<'a>(
    pass: &Pass<'_>,
    target: &mut Target,
    catalog: &'a Catalog,
    mut unfinished: Unfinished,
) -> Result<Vec<Plan<'a>>> {
    let selection = Selection::new(&pass.handle.config.filter);
    let wanted = |name: &TableName| selection.wants_table(&name.database, &name.table);
    let existing = Table::load(&mut target.session, wanted).await?;
    let mut existing: BTreeMap<_, _> = existing.iter().map(|table| (&table.name, table)).collect();
    let mut claims: BTreeMap<_, _> =
        unfinished.claims.iter().map(|claim| (claim.name(), claim.created_as)).collect();
    let mut clearing = drop_own_triggers(&mut target.session, catalog, &claims).await?;

    // DDL since the last pass has made these useless.
    let sources: BTreeMap<_, _> =
        catalog.tables.iter().map(|each| (&each.table.name, &each.definition)).collect();
    claims.retain(|name, created_as| {
        let now = sources.get(name).map(|definition| fingerprint(definition));
        let is_good = existing.contains_key(name)
            && now.is_some_and(|now| created_as.is_none_or(|then| then == now));
        if !is_good && existing.remove(name).is_some() {
            let verb = if created_as.is_some() { "DROP" } else { "TRUNCATE" };
            clearing.push(format!("{verb} TABLE {}", name.quoted()));
        }
        is_good
    });

    let mut plans = Vec::new();
    for source in &catalog.tables {
        let name = &source.table.name;
        plans.push(match existing.get(name) {
            Some(there) => {
                let claim = claims.get(name);
                let has_rows = has_rows(&mut target.session, name).await?;
                if has_rows && claim.is_none() {
                    pass.may_empty(name)?;
                }
                Plan::reusing(source, there, claim, has_rows)?
            }
            None => Plan::creating(source),
        });
    }

    // This also proves that no other hub has taken the pipeline over.
    pass.save(&unfinished)?;
    for statement in &clearing {
        target.writers.define("DO 1", statement.as_bytes()).await?;
    }
    unfinished.claims = plans.iter().map(Plan::claim).collect();
    pass.save(&unfinished)?;
    for statement in &catalog.databases {
        target.writers.define("DO 1", statement.as_bytes()).await?;
    }
    let referenced = referenced_tables(catalog);
    for plan in &plans {
        let Defined { table, definition } = plan.source;
        let sorts = table.transactional
            && table.estimated_rows >= FEWEST_ROWS_TO_SORT
            && !referenced.contains(&quote_name(&table.name.table));
        let statement = match plan.first_step {
            Step::Keep => continue,
            Step::Empty => format!("TRUNCATE TABLE {}", table.name.quoted()).into(),
            Step::Create => match split_indexes(definition).filter(|_| sorts) {
                Some((bare, _)) => bare.into(),
                None => definition.clone(),
            },
        };
        let within = format!("USE {}", quote_name(&table.name.database));
        target.writers.define(&within, &statement).await.with_context(|| {
            format!(
                "cannot set up {}, which you can also create at the target yourself",
                table.name
            )
        })?;
    }
    Ok(plans)
}

impl<'a> Plan<'a> {
    fn creating(source: &'a Defined) -> Self {
        Self {
            source,
            columns: source.table.columns.iter().filter(|column| !column.generated).collect(),
            is_alike: true,
            has_rows: false,
            is_ours: true,
            first_step: Step::Create,
        }
    }

    fn reusing(
        source: &'a Defined,
        there: &Table,
        claim: Option<&Option<u32>>,
        has_rows: bool,
    ) -> Result<Self> {
        let (table, mut columns) = (&source.table, Vec::new());
        for column in &table.columns {
            let Some(twin) = there.column(&column.name) else {
                let (table, column) = (&table.name, &column.name);
                bail!("{table} has no column {column} at the target; add it, or drop that table");
            };
            columns.extend((!twin.generated).then_some(column));
        }
        let is_alike = shape(there) == shape(table);
        let is_ours = matches!(claim, Some(Some(_)));
        let keeps_rows = has_rows && is_alike && claim.is_some();
        let first_step = if has_rows && !keeps_rows { Step::Empty } else { Step::Keep };
        Ok(Self { source, columns, is_alike, has_rows: keeps_rows, is_ours, first_step })
    }

    fn claim(&self) -> Claim {
        let created_as = self.is_ours.then(|| fingerprint(&self.source.definition));
        Claim::new(&self.source.table.name, created_as)
    }

    /// Adds the indexes that the table was created without, in this pass or an earlier one.
    pub async fn add_indexes(&self, target: &mut Target) -> Result<()> {
        let name = &self.source.table.name;
        if let Some((_, clauses)) = split_indexes(&self.source.definition).filter(|_| self.is_ours)
        {
            let there = catalog::definition(&mut target.session, name).await?;
            if !String::from_utf8_lossy(&there).contains(&format!("\n  {PLAIN_INDEX}")) {
                let alter = format!("ALTER TABLE {} {clauses}", name.quoted());
                target.writers.start(name, Work::Ddl(alter)).await?;
            }
        }
        Ok(())
    }
}

/// What decides which values a table takes, and the order in which it gives its rows.
fn shape(table: &Table) -> Vec<String> {
    let columns = table.columns.iter().map(|column| {
        let Column { name, sql_type, collation, nullable, generated, .. } = column;
        format!("{name} {sql_type} {collation} {nullable} {generated}")
    });
    let key = table.key.iter().flat_map(|key| {
        key.parts.iter().map(|part| format!("{} {} {:?}", key.index, part.column.name, part.prefix))
    });
    columns.chain(key).collect()
}

async fn has_rows(session: &mut Session, name: &TableName) -> Result<bool> {
    Ok(!session.rows(&format!("SELECT 1 FROM {} LIMIT 1", name.quoted())).await?.is_empty())
}

/// A trigger would fire on the copied rows. One on a claimed table is from the end of an earlier
/// pass, and this returns the statements that drop those. Any other is refused.
async fn drop_own_triggers(
    session: &mut Session,
    catalog: &Catalog,
    claims: &BTreeMap<TableName, Option<u32>>,
) -> Result<Vec<String>> {
    let sql = "SELECT event_object_schema, event_object_table, trigger_name \
               FROM information_schema.triggers";
    let mut statements = Vec::new();
    for row in session.rows(sql).await? {
        let (table, trigger) = (TableName::of(&row), row.text(2));
        if catalog.tables.iter().any(|each| each.table.name == table) {
            ensure!(
                claims.contains_key(&table),
                "{table} has the trigger {trigger} at the target, which the copied rows would set \
                 off; drop it, and the copy creates the source's triggers after the rows"
            );
            let database = quote_name(&table.database);
            statements.push(format!("DROP TRIGGER {database}.{}", quote_name(&trigger)));
        }
    }
    Ok(statements)
}

/// The quoted names of the tables that a foreign key may point to, and need an index of.
fn referenced_tables(catalog: &Catalog) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for each in &catalog.tables {
        for rest in String::from_utf8_lossy(&each.definition).split(" REFERENCES ").skip(1) {
            let name = rest.split(" (`").next().unwrap_or(rest);
            names.insert(name.rsplit_once("`.").map_or(name, |(_, table)| table).to_owned());
        }
    }
    names
}
