//! Channels, users and pipelines: reading, checking, saving, removing and exporting them.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Entry, checking, condition, etag, findings, is_blank, no_definition, subscriptions};
use crate::check::{self, Subject};
use crate::config::{Config, Definition, Draft, Kind, Origin, Role};
use crate::console::api::JsonBody;
use crate::console::{ApiError, Caller, Console, blocking};
use crate::status::{Change, Command, Edit, Finding, Refusal};

/// Names the key that has been saved, and is not in force yet.
const NEEDS_RESTART: &str = "x-binrelay-needs-restart";

pub(super) fn routes() -> Router<Arc<Console>> {
    let of_kind = |kind: Kind| {
        Router::new()
            .route(&format!("/{kind}s"), get(list))
            .route(&format!("/{kind}s/{{name}}"), get(show).put(put).delete(remove))
            .route(&format!("/{kind}s/{{name}}/entry"), get(entry))
            .route(&format!("/{kind}s/{{name}}/check"), post(check))
            .layer(Extension(kind))
    };
    let others =
        Router::new().route("/export", get(export)).route("/default-channel", get(default_channel));
    Kind::ALL.map(of_kind).into_iter().fold(others, Router::merge)
}

impl Entry {
    fn of(definition: &Definition) -> Self {
        let shown = definition.show();
        Self {
            name: definition.name.clone(),
            defined_in: definition.origin,
            etag: etag(&definition.revision),
            definition: json!(shown.keys),
            secrets: shown.secrets,
        }
    }

    fn find(config: &Config, kind: Kind, name: &str) -> Result<Self, Refusal> {
        let definition = config.definitions.get(kind, name);
        definition.map(|it| Self::of(it)).ok_or_else(|| Refusal::unknown(kind, name))
    }
}

fn readable(console: &Console, caller: &Caller, kind: Kind) -> Result<Arc<Config>, ApiError> {
    caller.require(if kind == Kind::User { Role::Admin } else { Role::Monitor })?;
    Ok(console.context.control.config())
}

async fn list(
    State(console): State<Arc<Console>>,
    Extension(kind): Extension<Kind>,
    caller: Caller,
) -> Result<Json<Value>, ApiError> {
    let config = readable(&console, &caller, kind)?;
    let entries = move || Vec::from_iter(config.definitions.of(kind).map(|it| Entry::of(it)));
    Ok(Json(json!({"items": blocking(entries).await})))
}

async fn entry(
    State(console): State<Arc<Console>>,
    Extension(kind): Extension<Kind>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Json<Entry>, ApiError> {
    Ok(Json(Entry::find(&*readable(&console, &caller, kind)?, kind, &name)?))
}

async fn show(
    State(console): State<Arc<Console>>,
    Extension(kind): Extension<Kind>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Response, ApiError> {
    Ok(Entry::find(&*readable(&console, &caller, kind)?, kind, &name)?.answer(false))
}

async fn put(
    State(console): State<Arc<Console>>,
    Extension(kind): Extension<Kind>,
    caller: Caller,
    Path(name): Path<String>,
    headers: HeaderMap,
    JsonBody(body): JsonBody<Value>,
) -> Result<Response, ApiError> {
    // It would take away a user's filter and `hosts`, and keep its password.
    if is_blank(&body) && console.context.control.config().definitions.get(kind, &name).is_some() {
        caller.require(Role::Admin)?;
        return Err(no_definition());
    }
    blocking(move || {
        let (control, draft) = (&console.context.control, Draft::new(kind, &name, body));
        let _defining = console.defining.lock();
        let is_new = control.config().definitions.get(kind, &name).is_none();
        let summary = format!("{} {draft}", if is_new { "create" } else { "edit" });
        let change =
            Change { edit: Edit::Put(vec![draft]), condition: condition(&headers), summary };
        control.execute(&caller.user, Command::Define(change))?;
        let answer = Entry::find(&control.config(), kind, &name)?.answer(is_new);
        if control.deferred_changes(None).iter().any(|it| it.is_of(kind, &name)) {
            return Ok((StatusCode::ACCEPTED, [(NEEDS_RESTART, "archive")], answer).into_response());
        }
        Ok(answer)
    })
    .await
}

async fn remove(
    State(console): State<Arc<Console>>,
    Extension(kind): Extension<Kind>,
    caller: Caller,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Result<StatusCode, ApiError> {
    blocking(move || {
        let summary = format!("remove {kind} '{:.255}'", name.escape_debug().to_string());
        let change =
            Change { edit: Edit::Remove(kind, name), condition: condition(&headers), summary };
        let _defining = console.defining.lock();
        console.context.control.execute(&caller.user, Command::Define(change))?;
        Ok(StatusCode::NO_CONTENT)
    })
    .await
}

async fn check(
    State(console): State<Arc<Console>>,
    Extension(kind): Extension<Kind>,
    caller: Caller,
    Path(name): Path<String>,
    JsonBody(body): JsonBody<Value>,
) -> Result<Json<Value>, ApiError> {
    caller.require(Role::Admin)?;
    checking(move || {
        let control = &console.context.control;
        let running = control.config();
        let config = if is_blank(&body) {
            Entry::find(&running, kind, &name)?;
            running.clone()
        } else {
            control.rehearse(&[Draft::new(kind, &name, body)])?.into()
        };
        let mut subjects = check::one(&config, kind, &name);
        let deferred = control.deferred_changes(Some(&config)).into_iter();
        subjects.extend(deferred.filter(|it| it.is_of(kind, &name)).map(|change| Subject {
            name: format!("archive of channel {name}"),
            findings: vec![Finding::warning(change.message, "restart it once this is saved")],
        }));
        Ok(caller.json(json!({"findings": findings(&subjects)})))
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reader {
    #[serde(default)]
    user: String,
}

/// The channel that a user reads if its definition names none, which is the one that it has read so far.
async fn default_channel(
    State(console): State<Arc<Console>>,
    caller: Caller,
    Query(Reader { user }): Query<Reader>,
) -> Result<Json<Value>, ApiError> {
    caller.require(Role::Admin)?;
    blocking(move || {
        let control = &console.context.control;
        let mut config = control.config();
        // The hub remembers the channels of users that are gone, so a new one is tried out.
        if !user.is_empty() && config.user(&user).is_none() {
            let keys = json!({"password": "unused", "role": "monitor"});
            config = control.rehearse(&[Draft::new(Kind::User, &user, keys)])?.into();
        }
        let channel = match config.user(&user) {
            Some(user) => user.why_no_dump().is_none().then_some(&user.channel),
            None => config.channels.first().map(|channel| &channel.name),
        };
        Ok(Json(json!({"channel": channel})))
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Export {
    defined_in: Option<Origin>,
}

async fn export(
    State(console): State<Arc<Console>>,
    caller: Caller,
    Query(Export { defined_in }): Query<Export>,
) -> Result<Response, ApiError> {
    caller.require(Role::Admin)?;
    let text = blocking(move || {
        let mut text = console.context.control.config().export(defined_in);
        if defined_in != Some(Origin::File) {
            text += &subscriptions::export(&console);
        }
        text
    });
    Ok(([(header::CONTENT_TYPE, "application/toml; charset=utf-8")], text.await).into_response())
}
