//! Whether a stored checkpoint is this pipeline's, and what an edit of its tables asks for.

use std::sync::Arc;

use super::handle::{Consent, Handle};
use super::{left_behind, stale};
use crate::config::{self, Start};
use crate::ddl::TableName;
use crate::log::Log;
use crate::output::{Checkpoint, Failure, Need, Purpose, Refreshing, Routing};

/// Fails if `stored` is of another source, or lays rows out in another way.
pub(super) fn check(handle: &Handle, log: &Log, stored: &Checkpoint) -> Result<(), Failure> {
    let (config, target) = (&handle.config, handle.config.output.describe().1);
    let other_name = "give the pipeline a name that is new there";
    let (applied, executed) = (&stored.applied, log.executed());
    let source = handle.hub.sources.uuid(&config.channel);
    let is_known = |origin| executed.has_origin(origin) || source == Some(origin);
    let is_the_start =
        matches!(&config.start, Some(Start::After(start)) if applied.is_subset(start));
    let can_tell = source.is_some() && !applied.is_empty() && !is_the_start;
    // A new log may not have come to any of the checkpoint's servers yet.
    let is_coming = || {
        let missing = handle.hub.sources.missing(&config.channel);
        missing
            .is_none_or(|missing| applied.entries().any(|(tsid, _)| missing.has_origin(tsid.uuid)))
    };
    if can_tell && !applied.entries().any(|(tsid, _)| is_known(tsid.uuid)) && !is_coming() {
        return Err(Failure::fatal(format!(
            "{target} has a checkpoint of this name from another source, which shares no transaction with \
             channel {}; {other_name}",
            config.channel
        )));
    }
    match stored.details.purpose.as_ref().and_then(|purpose| purpose.layout.as_ref()) {
        Some(layout) if Some(layout) != config.output.layout().as_ref() => {
            Err(Failure::fatal(format!(
                "what this pipeline has at {target} was written with {layout}; put that back, or delete it all \
             and {other_name}"
            )))
        }
        _ => Ok(()),
    }
}

/// Gives `checkpoint` the pipeline's present tables. One from an older version takes them as they are.
pub(super) fn adopt(
    handle: &Handle,
    refreshing: Refreshing,
    checkpoint: &mut Checkpoint,
) -> Result<(), Failure> {
    let now = Purpose::of(&handle.config);
    let Some(then) =
        checkpoint.details.purpose.replace(now.clone().into()).filter(|then| **then != now)
    else {
        return Ok(());
    };
    let (ran_with, is_accepted) = {
        let saved = handle.file.get();
        (saved.purpose.clone(), saved.accepted.as_ref() == Some(&now))
    };
    let ask = |problem: String| {
        handle.state().consent = Some(Consent::Tables(now.clone()));
        Err(Failure::fatal(problem))
    };
    if ran_with.as_ref() != Some(&then) && !is_accepted {
        return ask(format!(
            "{} has a checkpoint of this name for the tables {then}, and not {now}. If that is another \
             pipeline's, give this one a name of its own. If it is this one's, see that no other hub runs it \
             with those tables",
            handle.config.output.describe().1
        ));
    }
    if refreshing != Refreshing::Needless {
        let is_vouched_for = is_accepted && stale::obstacle(handle, refreshing).is_some();
        left_behind::note(handle, &as_it_was(handle, &then)?, &checkpoint.applied, is_vouched_for)?;
    }
    if now.reshaping != then.reshaping && refreshing != Refreshing::Needless {
        let reshaped = reshaped_tables(handle, &then)?;
        match (stale::obstacle(handle, refreshing), reshaped.first()) {
            (None, Some(_)) => Arc::make_mut(checkpoint.details.refresh.get_or_insert_default())
                .stale
                .extend(reshaped),
            (Some(obstacle), Some((name, _))) if !is_accepted => {
                return ask(format!(
                    "its routes or hidden columns were edited, so {name} must be copied again; {obstacle}. Or see that \
                     the output has the tables as they are now to be, as of Applied_Gtid_Set"
                ));
            }
            _ => {}
        }
    }
    if now.is_within(&then)? || refreshing == Refreshing::Needless {
        return Ok(());
    }
    match stale::obstacle(handle, refreshing) {
        None => {
            let refresh = Arc::make_mut(checkpoint.details.refresh.get_or_insert_default());
            if refresh
                .earlier
                .as_ref()
                .is_some_and(|earliest| !earliest.is_within(&then).unwrap_or(false))
            {
                return Err(Failure::fatal(format!(
                    "its tables were edited again before those that joined were copied; put {then} back until \
                     it is running"
                )));
            }
            refresh.earlier.get_or_insert_with(|| Purpose::clone(&then));
            Ok(())
        }
        Some(_) if is_accepted => Ok(()),
        Some(obstacle) => ask(format!(
            "its tables were {then} and are now {now}, and the log does not have the rows of those that join; \
             {obstacle}. Or see that the output has them as of Applied_Gtid_Set"
        )),
    }
}

fn as_it_was(handle: &Handle, then: &Purpose) -> Result<Arc<config::Pipeline>, Failure> {
    let mut filter = handle.config.filter.with_tables_of(then.rules()?);
    filter.columns = then.reshaping.columns().map_err(Checkpoint::damaged)?;
    let routes = then.reshaping.routes().map_err(Checkpoint::damaged)?;
    Ok(Arc::new(config::Pipeline { filter, routes, ..config::Pipeline::clone(&handle.config) }))
}

/// The tables that have gone elsewhere than they do now, or with other columns.
fn reshaped_tables(handle: &Handle, then: &Purpose) -> Result<Vec<(TableName, Need)>, Failure> {
    let earlier = as_it_was(handle, then)?;
    let history = handle.logs.history(&handle.config.channel)?;
    let (new, old) = (handle.routing()?, Routing::new(&earlier, Some(history.clone())));
    if !new.knows_all_tables() {
        let problem = format!(
            "its routes or hidden columns were edited, and {}",
            history.explain(&history.now()?, None)
        );
        return Err(Failure::Fatal { problem, blamed: None, may_heal: true });
    }
    let has_new_key = then.reshaping.mask_key != Purpose::of(&handle.config).reshaping.mask_key;
    let mut reshaped = Vec::new();
    for (name, into) in new.present(new.now()?)? {
        if !earlier.filter.wants_table(&name.database, &name.table) {
            continue;
        }
        let hides = !(earlier.filter.columns.is_empty() && handle.config.filter.columns.is_empty());
        if old.destination(&name) != into {
            reshaped.push((name, Need::Joining));
        } else if hides {
            match (old.shown_columns(&name)?, new.shown_columns(&name)?) {
                (Some(old), Some(new)) if old == new && !(has_new_key && new.masks_any()) => {}
                _ => reshaped.push((name, Need::Replaced)),
            }
        }
    }
    Ok(reshaped)
}
