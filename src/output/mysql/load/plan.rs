//! Gets the target's tables ready for their rows. Nothing is changed unless all can be.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use binrelay_protocol::{code, quote};

use super::existing::{self, Existing};
use super::objects::Objects;
use super::shards::working_table;
use super::writers::Job;
use super::zone::Zone;
use super::{Target, definition};
use crate::client::{Features, Session, SqlError};
use crate::config::FilterRules;
use crate::ddl::{IndexKind, TableName};
use crate::output::Pass;
use crate::output::unfinished::{Claim, Unfinished};
use crate::schema::{Column, Conversion, FixedDigits};
use crate::tables::{Catalog, Field, Form, Projection};

/// In a smaller table, adding indexes afterwards costs more than it saves.
const FEWEST_ROWS_TO_SORT: u64 = 10_000;

/// What is known of the source, besides its tables.
pub(crate) struct SourceFacts<'a> {
    pub filter: &'a FilterRules,
    /// The tables into which another pipeline merges rows too, each with its name.
    pub shared: BTreeMap<TableName, String>,
    pub objects: &'a Objects,
    pub features: Features,
    /// What the log's rows will come with, as a `binlog_row_metadata`. From 5.7 by position, nothing.
    pub row_metadata: Option<String>,
    pub time_zone: Zone,
}

pub(crate) struct Plan {
    pub source: Projection,
    /// The columns that take values.
    pub columns: Vec<Field>,
    /// For each of them, the digits that the target's type allows a FLOAT or a DOUBLE.
    pub fixed_digits: Vec<Option<FixedDigits>>,
    /// Its columns and key at the target are the source's, so values fit and checksums compare.
    pub is_alike: bool,
    /// It has rows from an earlier pass that are worth comparing.
    pub has_rows: bool,
    /// The copy made it, and not the user.
    is_ours: bool,
    first_step: Step,
    /// As SQL: the time zone in which its rows are written, unless that is UTC.
    pub time_zone: Option<String>,
    /// For a merged table: how each shard's rows go into it.
    pub shards: Vec<Plan>,
    /// Its rows overwrite those that the target has.
    pub replaces: bool,
    /// Another pipeline that merges rows into it. What it has then stays.
    pub shared_with: Option<String>,
    /// It is shared, and has rows from an earlier pass too.
    pub fills_in: bool,
    /// Its rows are all replaced at one moment.
    pub swaps_rows: bool,
    /// Where they go until then, if the table has no transactions.
    pub stand_in: Option<TableName>,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Keep,
    Empty,
    Create,
}

type Claims = BTreeMap<TableName, Claim>;

pub(crate) fn prepare(
    pass: &Pass<'_>,
    target: &mut Target,
    about: &SourceFacts<'_>,
    unfinished: &mut Unfinished,
) -> Result<Vec<Plan>> {
    let catalog = pass.catalog;
    let databases = existing::missing_databases(&mut target.session, &about.objects.databases)?;
    let mut claims: Claims =
        unfinished.claims.iter().map(|claim| (claim.name(), claim.clone())).collect();
    let names = catalog.tables.iter().map(|each| &each.name).chain(claims.keys());
    let mut existing = Existing::read(&mut target.session, names.cloned())?;
    let mut with_rows = BTreeSet::new();
    let copied =
        BTreeSet::from_iter(catalog.tables.iter().filter(|it| it.stores_rows).map(|it| &it.name));
    for (name, there) in &existing.tables {
        // A MERGE or FEDERATED table stores no rows, but passes on those that are copied into it.
        if (there.stores_rows || copied.contains(name)) && has_rows(&mut target.session, name)? {
            with_rows.insert(name.clone());
        }
    }
    // The copy has written none yet, so those rows are somebody else's.
    claims.retain(|name, claim| !(claim.tentative && with_rows.contains(name)));
    let mut clearing = drop_own_triggers(&existing, catalog, about.objects, &claims)?;
    // No claim lets a table be cleared that has another pipeline's rows.
    let shared: Claims = claims.extract_if(.., |name, _| about.shared.contains_key(name)).collect();
    clearing.extend(drop_outdated(about.filter, &mut existing, catalog, &mut claims));

    claims.extend(shared);
    let mut plans = Vec::new();
    for source in &catalog.tables {
        let name = &source.name;
        let shared_with = about.shared.get(name).cloned();
        let (claim, has_rows) =
            (claims.get(name), with_rows.contains(name) && shared_with.is_none());
        let mut plan = match existing.tables.get(name) {
            Some(there) => {
                if has_rows && claim.is_none() {
                    pass.may_empty(name)?;
                }
                existing::check_columns(source, there, about.row_metadata.as_deref())?;
                Plan::reusing(source, there, claim, has_rows)
            }
            None => {
                definition::check_exact(source, about.features)?;
                Plan::creating(source)
            }
        };
        plan.choose_time_zone(&target.session, &about.time_zone)?;
        let there = existing.tables.get(name).unwrap_or(source);
        // Emptied first, it would lack every shard's rows for the sake of one.
        if pass.is_refresh && plan.first_step == Step::Empty && source.shard.is_some() {
            (plan.first_step, plan.swaps_rows) = (Step::Keep, true);
            plan.stand_in = (!there.is_transactional).then(|| working_table(name, "new"));
        }
        for shard in &source.shards {
            let differs = || {
                format!("{} cannot be merged with {}", shard.stored_name(), source.stored_name())
            };
            existing::check_columns(shard, there, about.row_metadata.as_deref())
                .with_context(differs)?;
            let (replaces, time_zone) = (plan.replaces && plan.has_rows, plan.time_zone.clone());
            plan.shards.push(Plan {
                replaces,
                time_zone,
                stand_in: plan.stand_in.clone(),
                ..Plan::reusing(shard, there, None, false)
            });
        }
        plan.replaces &= plan.has_rows;
        plan.fills_in = shared_with.is_some()
            && with_rows.contains(name)
            && claim.is_some()
            && unfinished.reached.is_some();
        plan.shared_with = shared_with;
        let is_comparable =
            |it: &Plan| !it.source.primary_key.is_empty() && has_same_key(&it.source, there);
        ensure!(
            !plan.fills_in
                || about.filter.columns.is_empty() && plan.parts().iter().all(is_comparable),
            super::shared::cannot_go_on(&plan)
        );
        definition::doubts(source).into_iter().for_each(|what| pass.meter.leave_out(what));
        plans.push(plan);
    }

    // This also proves that no other hub has taken the pipeline over.
    (pass.save)(unfinished)?;
    for statement in &clearing {
        target.writers.define("DO 1", statement.as_bytes())?;
    }
    let is_new = |plan: &Plan| claims.get(&plan.source.name).is_none_or(|it| it.tentative);
    unfinished.claims = plans.iter().map(|plan| plan.claim(is_new(plan))).collect();
    (pass.save)(unfinished)?;
    for database in databases {
        target.writers.define("DO 1", &database.definition)?;
    }
    let referenced = referenced_tables(catalog);
    for (at, plan) in plans.iter().enumerate() {
        if let Err(error) = plan.set_up(target, &referenced) {
            // A table that appears under this name is not the copy's.
            if plan.first_step == Step::Create
                && SqlError::code_of(&error)
                    .is_some_and(|it| !code::is_transient(it) && !code::follows_ddl(it))
            {
                unfinished.claims.remove(at);
                (pass.save)(unfinished)?;
            }
            return Err(error);
        }
    }
    unfinished.claims.iter_mut().for_each(|claim| claim.tentative = false);
    (pass.save)(unfinished)?;
    Ok(plans)
}

impl Plan {
    fn creating(source: &Projection) -> Self {
        let columns = source.columns.iter().filter(|column| !column.generated);
        Self {
            source: source.clone(),
            fixed_digits: columns.clone().map(|column| FixedDigits::of(column)).collect(),
            columns: columns.map(as_read).collect(),
            is_alike: true,
            has_rows: false,
            is_ours: true,
            first_step: Step::Create,
            time_zone: None,
            shards: Vec::new(),
            replaces: false,
            shared_with: None,
            fills_in: false,
            swaps_rows: false,
            stand_in: None,
        }
    }

    fn reusing(
        source: &Projection,
        there: &Projection,
        claim: Option<&Claim>,
        has_rows: bool,
    ) -> Self {
        let table = source;
        let is_alike = shape(there) == shape(table) && definition::check_members(source).is_ok();
        let takes_values =
            |column: &&Field| there.column(&column.name).is_some_and(|it| !it.generated);
        let columns = table.columns.iter().filter(takes_values);
        let as_taken = |column: &Field| {
            let conversion =
                there.column(&column.name).and_then(|twin| Conversion::between(column, twin));
            let field = as_read(column);
            Field {
                by_number: field.by_number && conversion != Some(Conversion::Relabeled),
                ..field
            }
        };
        // Rows that cannot be compared are found by their keys, and written again.
        let replaces = source.shard.is_some() || !source.shards.is_empty() || source.has_masks();
        let can_keep = if replaces { has_same_key(source, there) } else { is_alike };
        let keeps_rows = has_rows && can_keep && claim.is_some();
        Self {
            source: source.clone(),
            fixed_digits: columns
                .clone()
                .map(|it| FixedDigits::of(there.column(&it.name)?))
                .collect(),
            columns: columns.map(as_taken).collect(),
            is_alike,
            has_rows: keeps_rows,
            is_ours: claim.is_some_and(|claim| claim.created_as.is_some()),
            first_step: if has_rows && !keeps_rows { Step::Empty } else { Step::Keep },
            time_zone: None,
            shards: Vec::new(),
            replaces,
            shared_with: None,
            fills_in: false,
            swaps_rows: false,
            stand_in: None,
        }
    }

    /// Those of its shards, or else itself.
    pub fn parts(&self) -> &[Self] {
        if self.shards.is_empty() { std::slice::from_ref(self) } else { &self.shards }
    }

    fn choose_time_zone(&mut self, target: &Session, time_zone: &Zone) -> Result<()> {
        let (table, computed) = (&self.source, self.source.definition.parsed.computed());
        // Only then does the time zone of an INSERT decide what is stored, or whether it succeeds.
        if !computed.iter().any(|it| it.reads_time_zone && (it.is_kept || it.is_check)) {
            return Ok(());
        }
        self.time_zone = time_zone.at(target, &table.name)?;
        // Resuming deletes in UTC, where it would miss the rows' index entries.
        if self.time_zone.is_some() && std::mem::take(&mut self.has_rows) {
            self.first_step = Step::Empty;
        }
        Ok(())
    }

    fn claim(&self, tentative: bool) -> Claim {
        let created_as = self.is_ours.then(|| definition::fingerprint(&self.source.definition));
        Claim { tentative, ..Claim::new(&self.source.name, created_as) }
    }

    fn set_up(&self, target: &mut Target, referenced: &BTreeSet<&str>) -> Result<()> {
        let (table, definition) = (&self.source, &self.source.definition);
        let sorts = table.is_transactional
            && table.estimated_rows >= FEWEST_ROWS_TO_SORT
            && !referenced.contains(table.name.table.as_str());
        let statement = match self.first_step {
            Step::Keep => return Ok(()),
            Step::Empty => format!("TRUNCATE TABLE {}", table.name.quoted()).into(),
            Step::Create => match definition::split_indexes(definition).filter(|_| sorts) {
                Some((bare, _)) => bare,
                None => definition.text.clone(),
            },
        };
        let within = format!("USE {}", quote::name(&table.name.database));
        let mut outcome = target.writers.define(&within, &statement);
        let code_of = |outcome: &Result<()>| outcome.as_ref().err().and_then(SqlError::code_of);
        // Only PROCESS would let the account list the tablespaces that are there.
        if let Some(code::TABLESPACE_MISSING | code::TABLESPACE_MISSING_WITH_NAME) =
            code_of(&outcome)
        {
            let creates = definition::tablespaces(definition, target.session.features());
            let each = creates.iter().map(|sql| target.writers.define("DO 1", sql.as_bytes()));
            let created: Result<()> =
                each.filter(|it| code_of(it) != Some(code::TABLESPACE_EXISTS)).collect();
            outcome = created.and_then(|()| target.writers.define(&within, &statement));
        }
        outcome.map_err(|error| {
            let way_out = match SqlError::code_of(&error) {
                Some(code::FK_NO_UNIQUE_INDEX_PARENT) => {
                    "needs restrict_fk_on_non_standard_key = OFF at the target"
                }
                _ => "you can also create at the target yourself",
            };
            error.context(format!("cannot set up {}, which {way_out}", table.name))
        })
    }

    /// Adds the indexes that the table was created without, in this pass or an earlier one, and
    /// keeps the target from handing out ids that the source has used.
    pub fn complete(&self, target: &mut Target) -> Result<()> {
        let (name, definition) = (&self.source.name, &self.source.definition);
        let indexes =
            definition::split_indexes(definition).filter(|_| self.is_ours).map(|(_, add)| add);
        let next_id = definition.parsed.options.auto_increment;
        if indexes.is_none() && next_id.is_none() {
            return Ok(());
        }
        let there = definition::read(&mut target.session, name)?;
        let has_indexes = there.parsed.indexes().any(|index| index.kind == IndexKind::Plain);
        let counter = next_id.filter(|_| next_id > there.parsed.options.auto_increment);
        let clauses: Vec<_> = (indexes.filter(|_| !has_indexes).into_iter())
            .chain(counter.map(|next| format!("AUTO_INCREMENT = {next}")))
            .collect();
        if !clauses.is_empty() {
            let alter = format!("ALTER TABLE {} {}", name.quoted(), clauses.join(", "));
            target.writers.start(name, Job::Ddl(alter))?;
        }
        Ok(())
    }
}

/// Labels can be alike, and the empty one can stand for "no member". Numbers are exact, where the
/// definitions show that both tables give them to the same members.
fn as_read(column: &Field) -> Field {
    let has_members = matches!(column.form, Form::Enum | Form::Set);
    Field { by_number: has_members && !column.has_doubtful_members(), ..column.clone() }
}

/// What decides which values a table takes, and the order in which it gives its rows.
fn shape(table: &Projection) -> Vec<String> {
    let columns = table.columns.iter().map(|column| {
        let Column { name, sql_type, collation_name, nullable, generated, .. } = &column.column;
        format!("{name} {sql_type} {collation_name} {nullable} {generated}")
    });
    let key = table.key.iter().flat_map(|key| {
        key.parts.iter().map(|part| format!("{} {} {:?}", key.index, part.column.name, part.prefix))
    });
    columns.chain(key).collect()
}

/// Whether a range of the key holds the same rows at both ends.
fn has_same_key(source: &Projection, there: &Projection) -> bool {
    let key = |table: &Projection| {
        let key = table
            .key
            .as_ref()
            .filter(|key| key.ordered > 0 && key.columns().all(|it| !it.kind.has_members()))?;
        let parts = key.parts.iter().map(|it| {
            (
                it.column.name.clone(),
                it.column.form,
                it.column.collation_name.clone(),
                it.prefix,
                it.descending,
            )
        });
        Some((key.index.clone(), Vec::from_iter(parts)))
    };
    !source.has_masked_key() && key(source).is_some() && key(source) == key(there)
}

pub(super) fn has_rows(session: &mut Session, name: &TableName) -> Result<bool> {
    Ok(!session.rows(format!("SELECT 1 FROM {} LIMIT 1", name.quoted()))?.is_empty())
}

/// A trigger would fire on the copied rows. This returns the statements that drop those which the
/// end of an earlier pass created. Any other is refused.
fn drop_own_triggers(
    existing: &Existing,
    catalog: &Catalog,
    objects: &Objects,
    claims: &Claims,
) -> Result<Vec<String>> {
    let is_copied = |name: &TableName| catalog.tables.iter().any(|each| each.name == *name);
    let mut statements = Vec::new();
    for (table, trigger) in existing.triggers.iter().filter(|(table, _)| is_copied(table)) {
        ensure!(
            claims.get(table).is_some_and(|claim| !claim.tentative)
                && objects.objects.iter().any(|object| object.is_trigger(&table.database, trigger)),
            "{table} has the trigger {trigger} at the target, which the copied rows would set \
             off; drop it, and the copy creates the source's triggers after the rows"
        );
        let database = quote::name(&table.database);
        statements.push(format!("DROP TRIGGER {database}.{}", quote::name(trigger)));
    }
    Ok(statements)
}

/// Gives up the claims that DDL since the last pass has made useless, and returns the statements
/// that clear their tables. A table that the pipeline no longer wants is left as it is.
fn drop_outdated(
    filter: &FilterRules,
    existing: &mut Existing,
    catalog: &Catalog,
    claims: &mut Claims,
) -> Vec<String> {
    let sources: BTreeMap<_, _> =
        catalog.tables.iter().map(|each| (&each.name, &each.definition)).collect();
    let mut statements = Vec::new();
    claims.retain(|name, Claim { created_as, .. }| {
        let now = sources.get(name).map(|definition| definition::fingerprint(definition));
        let is_good = existing.tables.contains_key(name)
            && now.is_some_and(|now| created_as.is_none_or(|then| then == now));
        if !is_good
            && filter.wants_table(&name.database, &name.table)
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

/// The names of the tables that a foreign key may point to, and need an index of.
fn referenced_tables(catalog: &Catalog) -> BTreeSet<&str> {
    let keys = catalog.tables.iter().flat_map(|table| table.definition.parsed.foreign_keys());
    keys.map(|key| key.parent_table.as_str()).collect()
}
