//! DDL on shards.
//!
//! The merged table is altered by what the statement has changed in the shard's definition, and only
//! as far as it does not have that already. So the same change on every shard is made once, and an
//! online schema change counts as an ALTER TABLE at the moment of its swap. Where rows come or go
//! unlogged, no statement could tell one shard's from another's, and the table is refreshed.

use std::collections::{BTreeMap, BTreeSet};

use super::Routed;
use super::reconcile::Reconciliation;
use super::statement::Logged;
use crate::ddl::{self, Clause, Kind, Object, TableName, Verb};
use crate::output::{Failure, Refreshing, Writer};
use crate::schema::spec::TableState;
use crate::schema::{self, Table};

#[derive(Clone, PartialEq)]
enum Role {
    /// It has its table at the output to itself.
    Own,
    Shard,
    /// The working table of a shard. The output never has it.
    Working(TableName),
}

/// What a statement does to the shards of one table.
#[derive(Default)]
struct Effect {
    /// Each by its name before the statement, unless it is new, and its name after.
    altered: Vec<(Option<TableName>, TableName)>,
    /// Why the merged table's rows are no longer the shards'.
    unlogged: Option<String>,
    /// One that it names.
    shard: TableName,
}

impl Routed {
    fn role(&mut self, name: &TableName) -> Result<Role, Failure> {
        Ok(match self.routing.original(name) {
            Some(original) if self.is_shard(&original)? => Role::Working(original),
            None if self.is_shard(name)? => Role::Shard,
            _ => Role::Own,
        })
    }

    pub(super) fn table_statement(
        &mut self,
        logged: Logged<'_>,
        parsed: &ddl::Statement,
    ) -> Result<(), Failure> {
        let mut roles = Vec::new();
        for name in &parsed.changes {
            roles.push(self.role(name)?);
        }
        // The target may have a table that shards are merged into before any shard exists.
        let may_exist = parsed.kind == Kind::Ddl(Verb::Create, Object::Table)
            && parsed.changes.iter().any(|it| {
                self.routing.original(it).is_none() && self.routing.may_be_shard(it) == Ok(true)
            });
        let is_last_shard = match (&roles[..], &parsed.changes[..]) {
            ([Role::Shard], [name]) => self.is_last_shard(logged, name)?,
            _ => false,
        };
        if !may_exist && (is_last_shard || roles.iter().all(|role| *role == Role::Own)) {
            return self.rename_and_forward(logged);
        }
        if may_exist && roles == [Role::Own] {
            let name = parsed.changes[0].clone();
            let effect =
                Effect { altered: vec![(None, name.clone())], unlogged: None, shard: name.clone() };
            return self.merge(logged, &self.routing.destination(&name), effect, false);
        }
        self.merging_statement(logged, parsed)
    }

    fn is_last_shard(&mut self, logged: Logged<'_>, name: &TableName) -> Result<bool, Failure> {
        let shards = self.routing.shards(&self.routing.destination(name), logged.at)?;
        Ok(self.routing.knows_all_tables()
            && shards.iter().all(|(other, state)| other == name || *state == TableState::Absent)
            && self.other_writers(name)?.is_empty())
    }

    /// For a statement whose tables are not all [`Role::Own`].
    pub(super) fn merging_statement(
        &mut self,
        logged: Logged<'_>,
        parsed: &ddl::Statement,
    ) -> Result<(), Failure> {
        let mut roles = BTreeMap::new();
        for name in &parsed.changes {
            roles.insert(name, self.role(name)?);
        }
        let routing = self.routing.clone();
        let mut effects = BTreeMap::<TableName, Effect>::new();
        let mut affect = |shard: &TableName, change: &dyn Fn(&mut Effect)| {
            let effect = effects.entry(routing.destination(shard)).or_default();
            effect.shard.clone_from(shard);
            change(effect);
        };
        let (mut dropped, mut filled) = (BTreeSet::new(), BTreeSet::new());
        let empties = matches!(parsed.kind, Kind::Truncate | Kind::Ddl(Verb::Drop, Object::Table));
        let moves_rows = parsed.clauses().contains(&Clause::MoveRows);
        for (&name, role) in roles.iter().filter(|(name, _)| !logged.origin.is_absent(name)) {
            match role {
                Role::Shard if empties || moves_rows => {
                    affect(name, &|it| {
                        it.unlogged = Some(format!("rows of its shard {name} come or go unlogged"))
                    });
                }
                Role::Shard if parsed.kind == Kind::Ddl(Verb::Create, Object::Table) => {
                    affect(name, &|it| it.altered.push((None, name.clone())));
                }
                Role::Own if empties => drop(dropped.insert(name)),
                Role::Own if moves_rows => drop(filled.insert(name)),
                _ => {}
            }
        }
        let journeys = parsed.journeys();
        let is_swapped = |shard: &TableName| {
            let mut arriving = journeys.iter().filter(|(_, last)| *last == shard);
            arriving.any(|(first, _)| roles[first] == Role::Working(shard.clone()))
                && journeys.iter().any(|(first, _)| *first == shard)
        };
        for &(first, last) in &journeys {
            let stays = roles[first] == roles[last]
                && routing.destination(first) == routing.destination(last);
            match &roles[last] {
                Role::Shard if stays => {
                    affect(last, &|it| it.altered.push((Some(first.clone()), last.clone())))
                }
                Role::Shard if is_swapped(last) => {
                    affect(last, &|it| it.altered.push((Some(last.clone()), last.clone())))
                }
                Role::Shard => affect(last, &|it| {
                    it.altered.push((None, last.clone()));
                    it.unlogged = Some(format!("{first} is renamed to its shard {last}"));
                }),
                Role::Own if roles[first] != Role::Own => drop(filled.insert(last)),
                _ => {}
            }
            match &roles[first] {
                Role::Shard if !stays && !is_swapped(first) => {
                    affect(first, &|it| {
                        it.unlogged = Some(format!("its shard {first} is renamed to {last}"))
                    });
                }
                Role::Own if roles[last] != Role::Own => drop(dropped.insert(first)),
                _ => {}
            }
        }
        if !dropped.is_empty() {
            let names = Vec::from_iter(dropped.iter().map(|it| routing.destination(it).quoted()));
            self.substitute(logged, &format!("DROP TABLE IF EXISTS {}", names.join(", ")))?;
        }
        let renames = parsed
            .renames()
            .into_iter()
            .filter(|(from, to)| roles[from] == Role::Own && roles[to] == Role::Own);
        let pairs = renames
            .map(|(from, to)| [from, to].map(|it| routing.destination(it).quoted()).join(" TO "));
        let pairs = Vec::from_iter(pairs);
        if !pairs.is_empty() {
            self.substitute(logged, &format!("RENAME TABLE {}", pairs.join(", ")))?;
        }
        for name in filled {
            logged.origin.refresh(name, "it takes rows from a table that is merged with others")?;
        }
        let are_several = effects.len() > 1;
        effects
            .into_iter()
            .try_for_each(|(into, effect)| self.merge(logged, &into, effect, are_several))
    }

    /// `keeps_step` is for a transaction of several statements. After a crash the output counts which
    /// are done, so each must come again even if it has nothing left to do.
    fn merge(
        &mut self,
        logged: Logged<'_>,
        into: &TableName,
        mut effect: Effect,
        keeps_step: bool,
    ) -> Result<(), Failure> {
        if !self.routing.knows_all_tables() {
            let cause = self.history.explain(&self.history.now()?, None);
            return Err(Failure::fatal(format!(
                "routes may merge other tables into {into}, and {cause}"
            )));
        }
        let mut shards = self.routing.shards(into, logged.at)?;
        shards.retain(|(_, state)| *state != TableState::Absent);
        let writers = self.other_writers(&effect.shard)?;
        if shards.is_empty() && writers.is_empty() {
            return self.substitute(logged, &format!("DROP TABLE IF EXISTS {}", into.quoted()));
        }
        if !self.routing.is_into_sql() {
            return self.merge_keys(logged, into, &effect, &shards);
        }
        if !effect.altered.is_empty() {
            if logged.statement.parsed.kind == Kind::Ddl(Verb::Create, Object::Table) {
                self.create_database_for(logged, &effect.shard)?;
            }
            self.inner.sql_session()?.map(Writer::lock_merged_tables).transpose()?;
            for (old, new) in std::mem::take(&mut effect.altered) {
                let doubt =
                    self.alter_merged(logged, into, (old, &new), &shards, (&writers, keeps_step))?;
                effect.unlogged = effect.unlogged.or(doubt);
            }
            self.inner.sql_session()?.map(Writer::unlock_merged_tables).transpose()?;
        }
        let Some(reason) = effect.unlogged else { return Ok(()) };
        let is_emptied =
            matches!(logged.statement.parsed.kind, Kind::Truncate | Kind::Ddl(Verb::Drop, _));
        if is_emptied && let Some(target) = self.inner.sql_session()? {
            let rows = target.rows(format!("SELECT 1 FROM {} LIMIT 1", into.quoted()));
            if rows.is_ok_and(|rows| rows.is_empty())
                && logged.origin.before.details.refresh.is_none()
            {
                return Ok(());
            }
        }
        if let Some(other) = writers.first() {
            return Err(Failure::fatal(format!(
                "pipeline {other} also writes {into}, and {reason}; the hub cannot tell whose each row is, so make \
                 that change at the target yourself, and skip it"
            )));
        }
        let reason = format!("it is merged into {into}, and {reason}");
        shards.iter().try_for_each(|(name, _)| logged.origin.refresh(name, &reason))
    }

    /// Says why the table must be refreshed, if it must.
    fn alter_merged(
        &mut self,
        logged: Logged<'_>,
        into: &TableName,
        (old, new): (Option<TableName>, &TableName),
        shards: &[(TableName, TableState)],
        (writers, keeps_step): (&[String], bool),
    ) -> Result<Option<String>, Failure> {
        let there =
            self.inner.sql_session()?.map(|it| schema::load_one(it, into)).transpose()?.flatten();
        let Some(there) = there else {
            if logged.statement.parsed.kind == Kind::Ddl(Verb::Create, Object::Table) {
                let text = self.routing.with_names(logged.text(), &logged.default_database())?;
                return self.forward(logged, &text).map(|()| None);
            }
            return Ok(Some("the target lacks it".into()));
        };
        let known = |name: &TableName, table: Option<Table>| {
            table.ok_or_else(|| {
                let cause = self.history.now().map(|now| self.history.explain(&now, Some(name)));
                Failure::fatal(format!(
                    "{name} is merged into {into}, and {}",
                    cause.unwrap_or_default()
                ))
            })
        };
        let side = |name: &TableName, side: usize| {
            known(name, self.routing.definitions(logged, name)?[side].take())
        };
        let (before, after) = (old.as_ref().map(|name| side(name, 0)).transpose()?, side(new, 1)?);
        let mut others = Vec::new();
        for (name, state) in shards.iter().filter(|(name, _)| name != new) {
            let table =
                if let TableState::Known(spec) = state { Some(spec.table(name)) } else { None };
            others.push(self.routing.shown(known(name, table)?, logged.at)?);
        }
        let mut plan = Reconciliation {
            before: before.as_ref(),
            after: &after,
            there: &there,
            others: &others,
            is_shared: !writers.is_empty(),
            sql_mode: logged.statement.query.status()?.sql_mode.unwrap_or(0),
            synonyms: &self.routing.synonyms(into)?,
            has_had: &|column| old.as_ref().is_some_and(|it| self.history.has_had_column(it, column, logged.at)),
            gives_up: &|column| gives_up(logged.statement.parsed, column),
        }
        .plan()
        .map_err(|problem| {
            Failure::fatal(format!(
                "the shard {new} cannot be reconciled with {into}, since {problem}; make the same change in every \
                 shard, then in {into} at the target, and run REFRESH PIPELINE for the shards"
            ))
        })?;
        plan.left.iter().for_each(|what| {
            tracing::warn!("{into} keeps {what}, since other pipelines write it; alter it yourself")
        });
        for (condition, reason) in plan.doubts_if {
            if plan.doubt.is_none()
                && let Some(target) = self.inner.sql_session()?
            {
                let sql = format!("SELECT 1 FROM {} WHERE {condition} LIMIT 1", into.quoted());
                plan.doubt = target.rows(sql)?.pop().map(|_| reason);
            }
        }
        if !plan.clauses.is_empty() || keeps_step {
            self.substitute(
                logged,
                &format!("ALTER TABLE {} {}", into.quoted(), plan.clauses.join(", ")),
            )?;
        }
        Ok(plan.doubt)
    }

    /// For an output that has no definitions, and judges by itself what DDL does to its rows.
    fn merge_keys(
        &mut self,
        logged: Logged<'_>,
        into: &TableName,
        effect: &Effect,
        shards: &[(TableName, TableState)],
    ) -> Result<(), Failure> {
        match &effect.unlogged {
            // A cache has only to forget.
            Some(_) if self.refreshing == Refreshing::Needless => {
                self.substitute(logged, &format!("TRUNCATE TABLE {}", into.quoted()))
            }
            Some(reason) => {
                let reason = format!("it is merged into {into}, and {reason}");
                shards.iter().try_for_each(|(name, _)| logged.origin.refresh(name, &reason))
            }
            None if effect.altered.iter().all(|(old, _)| old.is_none()) => Ok(()),
            None if logged.statement.parsed.renames().is_empty() => self.rename_and_forward(logged),
            None => self.substitute(logged, &format!("ALTER TABLE {} FORCE", into.quoted())),
        }
    }
}

fn gives_up(statement: &ddl::Statement, column: &str) -> bool {
    let is_it = |name: &str| name.to_lowercase() == column.to_lowercase();
    statement.clauses().iter().any(|clause| match clause {
        Clause::DropColumn(name) => is_it(name),
        _ => clause.renamed_column().is_some_and(|(from, to)| is_it(from) && !is_it(to)),
    })
}
