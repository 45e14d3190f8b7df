//! `/api/status`. Keys may be added, but never renamed or removed.
//!
//! Times are RFC 3339 in UTC, lengths of time are milliseconds, and what is unknown is null.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use super::health::{self, Gravest};
use super::snapshot::{Snapshot, by_reason, reader_name};
use super::{Kind, VERSION};
use crate::status::pipeline::{Conflict, ConflictSide, Freshness, PipelineStatus};
use crate::status::subscription::SubscriptionStatus;
use crate::status::{
    ArchiveStatus, ChannelStatus, ConnectionStatus, Control, Fault, KnownReplica, Lag, LinkStatus,
    LogStatus, ReaderStatus, sensitive,
};

const RECENT_CONFLICTS: usize = 20;

/// For anybody.
pub(crate) fn status(control: &dyn Control) -> Value {
    let mut status = marked_status(control);
    hide_data(&mut status);
    status
}

/// With the users' data still in its messages, marked as sensitive.
pub(crate) fn marked_status(control: &dyn Control) -> Value {
    let mut status = describe(&Snapshot::take(control));
    status["conflicts"] =
        control.conflicts(None, Freshness::LastKnown).ok().map(recent_conflicts).into();
    status
}

/// One object of the status, with its problems and, for a channel, those who read it.
pub(crate) fn object(hub: &Snapshot, kind: Kind, name: &str) -> Option<Value> {
    let mut problems = health::problems(hub);
    problems.retain(|problem| problem.owner == kind.subject(name));
    let gravest = &Gravest::of(&problems);
    let mut object = match kind {
        Kind::Pipeline => pipeline(hub.pipelines.iter().find(|it| it.name == name)?, gravest),
        Kind::Subscription => {
            subscription(hub.subscriptions.iter().find(|it| it.name == name)?, gravest)
        }
        Kind::Channel => {
            let mut object = channel(hub.channels.iter().find(|it| it.name == name)?, gravest);
            let pipelines = hub.pipelines.iter().filter(|it| it.channel == name);
            let subscriptions = hub.subscriptions.iter().filter(|it| it.channel == name);
            object["readers"] =
                hub.readers.iter().filter(|it| it.channel == name).map(reader).collect();
            object["pipelines"] = pipelines.map(|it| it.name.as_str()).collect();
            object["subscriptions"] = subscriptions.map(|it| it.name.as_str()).collect();
            object
        }
    };
    object["problems"] = json!(problems);
    Some(object)
}

/// All of the status but the conflicts, for which targets would have to be asked.
pub(super) fn describe(hub: &Snapshot) -> Value {
    let Snapshot { identity, counters, .. } = hub;
    let problems = health::problems(hub);
    let gravest = &Gravest::of(&problems);
    let mut status = json!({
        "version": VERSION,
        "time": time(hub.time),
        "started": time(identity.started),
        "site": identity.site,
        "hostname": identity.hostname,
        "listen": identity.listen,
        "server_id": identity.server_id,
        "server_uuid": identity.server_uuid,
        "max_connections": identity.max_connections,
        "requires_tls": identity.requires_tls,
        "ready": health::is_ready(&hub.channels),
        "problems": problems,
        "counters": {
            "connections": counters.connections,
            "connections_refused": counters.connections_refused,
            "logins_refused": counters.logins_refused,
            "statements": counters.statements,
            "bytes_sent": counters.bytes_sent,
        },
    });
    // Within `json!`, each list would be copied.
    status["channels"] = hub.channels.iter().map(|it| channel(it, gravest)).collect();
    status["readers"] = hub.readers.iter().map(reader).collect();
    status["connections"] = hub.connections.iter().map(connection).collect();
    status["pipelines"] = hub.pipelines.iter().map(|it| pipeline(it, gravest)).collect();
    status["subscriptions"] =
        hub.subscriptions.iter().map(|it| subscription(it, gravest)).collect();
    status
}

/// Without a login, no text may quote a row.
fn hide_data(value: &mut Value) {
    match value {
        Value::String(text) => *text = sensitive::hide(text).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(hide_data),
        Value::Object(fields) => fields.values_mut().for_each(hide_data),
        _ => {}
    }
}

fn channel(channel: &ChannelStatus, gravest: &Gravest<'_>) -> Value {
    json!({
        "name": channel.name,
        "health": gravest.health(Kind::Channel, &channel.name),
        "state": channel.link.state.name(),
        "ready": health::not_ready(channel, None).is_none(),
        "error": channel.link.error.as_ref().map(fault),
        "source": source(&channel.link),
        "lag": lag(&channel.lag),
        "log": log(&channel.log),
        "archive": channel.log.archive.as_ref().map(archive),
    })
}

fn archive(archive: &ArchiveStatus) -> Value {
    json!({
        "url": archive.url,
        "state": archive.state.name(),
        "error": archive.error,
        "lag_ms": millis(archive.lag),
        "archived_gtid_set": archive.archived.to_string(),
        "gaps": archive.gaps.to_string(),
        "bytes": archive.bytes,
        "oldest_commit": archive.oldest_commit.map(time),
        "uploaded_bytes": archive.uploaded_bytes,
        "downloaded_bytes": archive.downloaded_bytes,
        "cached_bytes": archive.cached_bytes,
    })
}

fn source(link: &LinkStatus) -> Value {
    json!({
        "address": link.address,
        "user": link.user,
        "server_id": link.source_uuid.map(|_| link.source_id),
        "server_uuid": link.source_uuid,
        "is_hub": link.source_is_hub,
        "is_replica": link.source_is_replica,
        "variables": link.source_variables,
        "ssl_mode": link.tls.mode,
        "tls_version": link.tls_version,
        "compression": link.compression,
        "encoding": link.encoding.name(),
        "bytes_before_compression": link.traffic.before_compression,
        "bytes_after_compression": link.traffic.after_compression,
        "semi_sync_wanted": link.semi_sync_wanted,
        "semi_sync_active": link.semi_sync_active,
        "received": position(&link.read.file, link.read.offset),
        "served": position(&link.served.file, link.served.offset),
        "skipped_origins": link.skipped_origins,
        "filter": link.upstream_filter,
        "connects": link.connects,
    })
}

fn lag(lag: &Lag) -> Value {
    json!({
        "lag_ms": lag.current.map(millis),
        "unknown_because": lag.unknown_because,
        "transactions_behind": lag.missing.as_ref().map(|set| set.count()),
        "missing_gtid_set": lag.missing.as_ref().map(ToString::to_string),
        "heartbeat_age_ms": lag.heartbeat_age.map(millis),
        "p50_ms": lag.p50.map(millis),
        "p99_ms": lag.p99.map(millis),
        "max_ms": lag.max.map(millis),
        "clock_offset_ms": lag.clock_offset as f64 / 1000.0,
    })
}

fn log(log: &LogStatus) -> Value {
    json!({
        "end": log.end.as_ref().map(|(file, offset)| position(file, *offset)),
        "retrieved_gtid_set": log.received.to_string(),
        "executed_gtid_set": log.executed.to_string(),
        "purged_gtid_set": log.purged.to_string(),
        "segments": log.segments,
        "bytes": log.bytes,
        "segment_size": log.segment_size,
        "retain_for_ms": millis(log.retain_for),
        "retain_size": log.retain_size,
        "hold_for_ms": millis(log.hold_for),
        "retention_cut_short": log.retention_cut_short,
        "known_replicas": Value::from_iter(log.known_replicas.iter().map(known_replica)),
        "oldest_commit": log.oldest_commit.map(time),
        "newest_commit": log.newest_commit.map(time),
        "disk_free_bytes": log.disk_free,
        "disk_size_bytes": log.disk_total,
        "transactions_written": log.transactions_written,
        "bytes_written": log.bytes_written,
        "syncs": log.sync_latency.counts.iter().sum::<u64>(),
        "sync_total_ms": millis(log.sync_latency.total),
        "warnings": log.warnings,
    })
}

fn known_replica(replica: &KnownReplica) -> Value {
    let identity = &replica.identity;
    json!({
        "server_uuid": identity.server_uuid,
        "server_id": identity.server_id,
        "user": identity.user,
        "host": identity.host,
        "port": identity.port,
        "is_hub": identity.is_hub,
        "state": replica.state(),
        "left_at": replica.left_at.map(time),
        "hold_left_ms": replica.hold_left.map(millis),
        "near_purge": replica.threat.is_some(),
        "hold_broken": replica.hold_broken,
    })
}

fn reader(reader: &ReaderStatus) -> Value {
    json!({
        "name": reader_name(reader),
        "health": health::of_reader(reader),
        "connection_id": reader.connection_id,
        "user": reader.user,
        "address": reader.address,
        "channel": reader.channel,
        "server_id": reader.server_id,
        "server_uuid": reader.server_uuid,
        "registered": reader.registered.as_ref().map(|(host, port)| json!({"host": host, "port": port})),
        "is_hub": reader.is_hub,
        "auto_position": reader.auto_position,
        "tls_version": reader.tls_version,
        "compression": reader.compression,
        "encoding": reader.encoding.name(),
        "bytes_before_compression": reader.traffic.before_compression,
        "bytes_after_compression": reader.traffic.after_compression,
        "position": position(&reader.file, reader.offset),
        "lag_ms": reader.lag.map(millis),
        "transactions_behind": reader.missing.count(),
        "missing_gtid_set": reader.missing.to_string(),
        "bytes_behind": reader.bytes_behind,
        "near_purge": reader.near_purge,
        "bytes_sent": reader.bytes_sent,
        "filter": reader.filter,
        "filtered": Value::from_iter(by_reason(reader.filtered)),
    })
}

fn pipeline(pipeline: &PipelineStatus, gravest: &Gravest<'_>) -> Value {
    json!({
        "name": pipeline.name,
        "health": gravest.health(Kind::Pipeline, &pipeline.name),
        "channel": pipeline.channel,
        "output": pipeline.output,
        "target": pipeline.target,
        "state": pipeline.state.name(),
        "error": pipeline.error.as_ref().map(fault),
        "applied_gtid_set": pipeline.applied.to_string(),
        "lag_ms": pipeline.lag.map(millis),
        "transactions_behind": pipeline.transactions_behind,
        "transactions_applied": pipeline.work.transactions,
        "commits": pipeline.work.commits,
        "bytes_sent": pipeline.bytes_sent,
        "conflicts": pipeline.conflicts,
        "near_purge": pipeline.near_purge,
        "two_way": pipeline.two_way.as_deref().and_then(|terms| terms.parse::<Value>().ok()),
        "not_copied": pipeline.not_copied,
        "method": pipeline.method,
        "copy": pipeline.copy.as_ref().map(|copy| json!({
            "rows": copy.rows,
            "estimated_rows": copy.estimated_rows,
            "left_ms": copy.time_left.map(millis),
            "not_copied": copy.left_out,
        })),
    })
}

/// The newest first. Keys and rows are left out: they are the users' data.
fn recent_conflicts(mut conflicts: Vec<Conflict>) -> Value {
    conflicts.sort_by_key(|conflict| std::cmp::Reverse(conflict.time));
    let side = |side: &ConflictSide| json!({"site": side.site, "gtid": side.gtid});
    Value::from_iter(conflicts.iter().take(RECENT_CONFLICTS).map(|conflict| {
        json!({
            "pipeline": conflict.pipeline,
            "time": time(conflict.time),
            "table": conflict.table,
            "rule": conflict.rule,
            "winner": side(&conflict.winner),
            "loser": side(&conflict.loser),
        })
    }))
}

fn subscription(subscription: &SubscriptionStatus, gravest: &Gravest<'_>) -> Value {
    json!({
        "name": subscription.name,
        "health": gravest.health(Kind::Subscription, &subscription.name),
        "user": subscription.user,
        "channel": subscription.channel,
        "tables": subscription.tables,
        "state": subscription.state.name(),
        "error": subscription.error.as_ref().map(fault),
        "connection_id": subscription.connection_id,
        "acked_gtid_set": subscription.acked.to_string(),
        "batches_outstanding": subscription.batches_outstanding,
        "lag_ms": subscription.lag.map(millis),
        "transactions_behind": subscription.transactions_behind,
        "near_purge": subscription.near_purge,
        "changes_delivered": subscription.changes_delivered,
    })
}

fn connection(connection: &ConnectionStatus) -> Value {
    json!({
        "id": connection.id,
        "user": connection.user,
        "address": connection.address,
        "command": connection.command,
        "time_ms": millis(connection.time),
    })
}

fn fault(fault: &Fault) -> Value {
    json!({"code": fault.code, "message": fault.message, "time": time(fault.time)})
}

fn position(file: &str, offset: u64) -> Value {
    if file.is_empty() { Value::Null } else { json!({"file": file, "offset": offset}) }
}

pub(super) fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}

/// Null for a commit time past the year 9999, which a source may claim.
pub(crate) fn time(micros: u64) -> Value {
    let time = jiff::Timestamp::try_from(UNIX_EPOCH + Duration::from_micros(micros));
    time.ok().map(|time| format!("{time:.6}")).into()
}
