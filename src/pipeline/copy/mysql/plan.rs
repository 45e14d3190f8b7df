//! Gets the target's tables ready for their rows. Nothing is changed unless all can be.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::Target;
use super::definition::{PLAIN_INDEX, fingerprint, next_auto_increment, split_indexes};
use super::existing::{self, Existing};
use super::writers::Work;
use super::zone::Zone;
use crate::pipeline::computed;
use crate::pipeline::copy::defined::{self, Defined};
use crate::pipeline::copy::state::Claim;
use crate::pipeline::copy::{Catalog, Pass, Unfinished, is_passing};
use crate::tables::column::{Column, Kind, quote_name};
use crate::tables::schema::{Table, TableName};
use crate::tables::session::{Refusal, Session};

/// In a smaller table, adding indexes afterwards costs more than it saves.
const FEWEST_ROWS_TO_SORT: u64 = 10_000;
const FOREIGN_KEY_NEEDS_UNIQUE_KEY: u16 = 6125;

pub(super) struct Plan<'a> {
    pub source: &'a Defined,
    /// The columns that take values.
    pub columns: Vec<Column>,
    /// Its columns and key at the target are the source's, so values fit and checksums compare.
    pub is_alike: bool,
    /// It has rows from an earlier pass that are worth comparing.
    pub has_rows: bool,
    /// The copy made it, and not the user.
    is_ours: bool,
    first_step: Step,
    /// As SQL: the time zone in which its rows are written, unless that is UTC.
    pub time_zone: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Keep,
    Empty,
    Create,
}

type Claims = BTreeMap<TableName, Claim>;

pub(super) async fn prepare<'a>(
    pass: &Pass<'_>,
    target: &mut Target,
    catalog: &'a Catalog,
    mut unfinished: Unfinished,
    time_zone: &Zone,
) -> Result<Vec<Plan<'a>>> {
    let databases = existing::missing_databases(&mut target.session, catalog).await?;
    let mut claims: Claims =
        unfinished.claims.iter().map(|claim| (claim.name(), claim.clone())).collect();
    let names = catalog.tables.iter().map(|each| &each.table.name).chain(claims.keys());
    let mut existing = Existing::read(&mut target.session, names.cloned()).await?;
    let mut with_rows = BTreeSet::new();
    for (name, _) in existing.tables.iter().filter(|(_, table)| table.stores_rows) {
        with_rows.extend(has_rows(&mut target.session, name).await?.then(|| name.clone()));
    }
    // The copy has written none yet, so those rows are somebody else's.
    claims.retain(|name, claim| !(claim.tentative && with_rows.contains(name)));
    let mut clearing = drop_own_triggers(&existing, catalog, &claims)?;
    clearing.extend(drop_outdated(pass, &mut existing, catalog, &mut claims));

    let mut plans = Vec::new();
    for source in &catalog.tables {
        let name = &source.table.name;
        let (claim, has_rows) = (claims.get(name), with_rows.contains(name));
        let mut plan = match existing.tables.get(name) {
            Some(there) => {
                if has_rows && claim.is_none() {
                    pass.may_empty(name)?;
                }
                existing::check_columns(&source.table, there, pass.row_metadata().as_deref())?;
                let shown = defined::definition(&mut target.session, name).await?;
                existing::lost_cascades(source, &shown).for_each(|it| pass.meter.leave_out(it));
                Plan::reusing(source, there, claim, has_rows)
            }
            None => Plan::creating(source)?,
        };
        plan.choose_time_zone(&mut target.session, time_zone).await?;
        source.doubts(plan.is_ours).into_iter().for_each(|what| pass.meter.leave_out(what));
        plans.push(plan);
    }

    // This also proves that no other hub has taken the pipeline over.
    pass.save(&unfinished)?;
    for statement in &clearing {
        target.writers.define("DO 1", statement.as_bytes()).await?;
    }
    let is_new =
        |plan: &Plan<'_>| claims.get(&plan.source.table.name).is_none_or(|it| it.tentative);
    unfinished.claims = plans.iter().map(|plan| plan.claim(is_new(plan))).collect();
    pass.save(&unfinished)?;
    for database in databases {
        target.writers.define("DO 1", database.definition.as_bytes()).await?;
    }
    let referenced = referenced_tables(catalog);
    for (at, plan) in plans.iter().enumerate() {
        if let Err(error) = plan.set_up(target, &referenced).await {
            // A table that appears under this name is not the copy's.
            if plan.first_step == Step::Create && !is_passing(&error) {
                unfinished.claims.remove(at);
                pass.save(&unfinished)?;
            }
            return Err(error);
        }
    }
    unfinished.claims.iter_mut().for_each(|claim| claim.tentative = false);
    pass.save(&unfinished)?;
    Ok(plans)
}

impl<'a> Plan<'a> {
    fn creating(source: &'a Defined) -> Result<Self> {
        source.check_members()?;
        let columns = source.table.columns.iter().filter(|column| !column.generated);
        Ok(Self {
            source,
            columns: columns.map(as_read).collect(),
            is_alike: true,
            has_rows: false,
            is_ours: true,
            first_step: Step::Create,
            time_zone: None,
        })
    }

    fn reusing(source: &'a Defined, there: &Table, claim: Option<&Claim>, has_rows: bool) -> Self {
        let table = &source.table;
        let is_alike = shape(there) == shape(table) && source.check_members().is_ok();
        let takes_values =
            |column: &&Column| there.column(&column.name).is_some_and(|it| !it.generated);
        let columns = table.columns.iter().filter(takes_values);
        let keeps_rows = has_rows && is_alike && claim.is_some();
        Self {
            source,
            columns: columns.map(as_read).collect(),
            is_alike,
            has_rows: keeps_rows,
            is_ours: claim.is_some_and(|claim| claim.created_as.is_some()),
            first_step: if has_rows && !keeps_rows { Step::Empty } else { Step::Keep },
            time_zone: None,
        }
    }

    async fn choose_time_zone(&mut self, target: &mut Session, time_zone: &Zone) -> Result<()> {
        let Defined { table, definition, .. } = self.source;
        if !computed::inserts_by_time_zone(definition) {
            return Ok(());
        }
        self.time_zone = time_zone.at(target, &table.name).await?;
        // Mending deletes in UTC, where it would miss the rows' index entries.
        if self.time_zone.is_some() && std::mem::take(&mut self.has_rows) {
            self.first_step = Step::Empty;
        }
        Ok(())
    }

    fn claim(&self, tentative: bool) -> Claim {
        let created_as = self.is_ours.then(|| fingerprint(&self.source.definition));
        Claim { tentative, ..Claim::new(&self.source.table.name, created_as) }
    }

    async fn set_up(&self, target: &mut Target, referenced: &BTreeSet<String>) -> Result<()> {
        let Defined { table, definition, .. } = self.source;
        let sorts = table.transactional
            && table.estimated_rows >= FEWEST_ROWS_TO_SORT
            && !referenced.contains(&quote_name(&table.name.table));
        let statement = match self.first_step {
            Step::Keep => return Ok(()),
            Step::Empty => format!("TRUNCATE TABLE {}", table.name.quoted()).into(),
            Step::Create => match split_indexes(definition).filter(|_| sorts) {
                Some((bare, _)) => bare.into(),
                None => definition.clone(),
            },
        };
        let within = format!("USE {}", quote_name(&table.name.database));
        target.writers.define(&within, &statement).await.map_err(|error| {
            let way_out = match Refusal::code(&error) {
                Some(FOREIGN_KEY_NEEDS_UNIQUE_KEY) => {
                    "needs restrict_fk_on_non_standard_key = OFF at the target"
                }
                _ => "you can also create at the target yourself",
            };
            error.context(format!("cannot set up {}, which {way_out}", table.name))
        })
    }

    /// Adds the indexes that the table was created without, in this pass or an earlier one, and
    /// keeps the target from handing out ids that the source has used.
    pub async fn complete(&self, target: &mut Target) -> Result<()> {
        let (name, definition) = (&self.source.table.name, &self.source.definition);
        let indexes = split_indexes(definition).filter(|_| self.is_ours).map(|(_, add)| add);
        let next_id = next_auto_increment(definition);
        if indexes.is_none() && next_id.is_none() {
            return Ok(());
        }
        let there = defined::definition(&mut target.session, name).await?;
        let has_indexes = String::from_utf8_lossy(&there).contains(&format!("\n  {PLAIN_INDEX}"));
        let counter = next_id.filter(|_| next_id > next_auto_increment(&there));
        let clauses: Vec<_> = (indexes.filter(|_| !has_indexes).into_iter())
            .chain(counter.map(|next| format!("AUTO_INCREMENT = {next}")))
            .collect();
        if !clauses.is_empty() {
            let alter = format!("ALTER TABLE {} {}", name.quoted(), clauses.join(", "));
            target.writers.start(name, Work::Ddl(alter)).await?;
        }
        Ok(())
    }
}

/// Labels can be alike, and the empty one can stand for "no member". Numbers are exact, where the
/// definitions show that both tables give them to the same members.
fn as_read(column: &Column) -> Column {
    let has_members = matches!(column.kind, Kind::Enum | Kind::Set);
    Column { by_number: has_members && !column.may_be_garbled(&column.sql_type), ..column.clone() }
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

/// A trigger would fire on the copied rows. This returns the statements that drop those which the
/// end of an earlier pass created. Any other is refused.
fn drop_own_triggers(
    existing: &Existing,
    catalog: &Catalog,
    claims: &Claims,
) -> Result<Vec<String>> {
    let is_copied = |name: &TableName| catalog.tables.iter().any(|each| each.table.name == *name);
    let mut statements = Vec::new();
    for (table, trigger) in existing.triggers.iter().filter(|(table, _)| is_copied(table)) {
        ensure!(
            claims.get(table).is_some_and(|claim| !claim.tentative)
                && catalog.objects.iter().any(|object| object.is_trigger(&table.database, trigger)),
            "{table} has the trigger {trigger} at the target, which the copied rows would set \
             off; drop it, and the copy creates the source's triggers after the rows"
        );
        let database = quote_name(&table.database);
        statements.push(format!("DROP TRIGGER {database}.{}", quote_name(trigger)));
    }
    Ok(statements)
}

/// Gives up the claims that DDL since the last pass has made useless, and returns the statements
/// that clear their tables. A table that the pipeline no longer wants is left as it is.
fn drop_outdated(
    pass: &Pass<'_>,
    existing: &mut Existing,
    catalog: &Catalog,
    claims: &mut Claims,
) -> Vec<String> {
    let sources: BTreeMap<_, _> =
        catalog.tables.iter().map(|each| (&each.table.name, &each.definition)).collect();
    let mut statements = Vec::new();
    claims.retain(|name, Claim { created_as, .. }| {
        let now = sources.get(name).map(|definition| fingerprint(definition));
        let is_good = existing.tables.contains_key(name)
            && now.is_some_and(|now| created_as.is_none_or(|then| then == now));
        if !is_good
            && pass.handle.config.filter.wants_table(&name.database, &name.table)
            && let Some(there) = existing.tables.remove(name)
        {
            let truncate = there.stores_rows.then_some("TRUNCATE");
            let verb = created_as.map_or(truncate, |_| Some("DROP"));
            statements.extend(verb.map(|verb| format!("{verb} TABLE {}", name.quoted())));
        }
        is_good
    });
    statements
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
