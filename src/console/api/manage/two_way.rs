//! Two-way replication as one task: the matching halves of both sites.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::routing::post;
use axum::{Json, Router};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::peer::Peer;
use super::{checking, findings, read};
use crate::check;
use crate::config::{Address, Config, Draft, Endpoint, Kind, Labels, Mistake, Name, Role, Secret};
use crate::console::api::JsonBody;
use crate::console::{ApiError, Caller, Console, blocking};
use crate::status::{Change, Command, Condition, Edit, Identity};

pub(super) fn routes() -> Router<Arc<Console>> {
    Router::new().route("/two-way/plan", post(plan)).route("/two-way", post(save))
}

/// What the definitions' own checks would refuse is left to them.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Task {
    name: String,
    tables: Option<Vec<String>>,
    rule: Option<String>,
    trusted_site: Option<String>,
    newest_column: Option<String>,
    start: Option<String>,
    labels: Option<Labels>,
    /// With which each hub logs in at the other.
    link_password: Option<Secret>,
    sites: [Site; 2],
    /// The site that the hub must be, so that no half is saved at the wrong one.
    at_site: Option<String>,
    #[serde(skip_serializing)]
    peer: Option<Peer>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Site {
    site: String,
    /// That which follows the site's own MySQL.
    channel: String,
    /// If that channel is still to be made.
    source: Option<Secret>,
    target: Secret,
    /// The SQL port of its hub, as the other hub reaches it.
    hub: Option<String>,
}

impl Task {
    /// This hub's site is then the first.
    fn read(body: Value, me: &Identity) -> Result<Self, ApiError> {
        let mut task: Self = read(body)?;
        let own = me.site.as_ref().ok_or_else(|| {
            Mistake::conflict("this hub has no `site`; name its datacenter at the top of its file, and restart it")
        })?;
        if task.sites[0].site != *own {
            task.sites.reverse();
        }
        if task.sites[0].site != *own || task.at_site.as_ref().is_some_and(|site| site != own) {
            let problem = format!(
                "this hub's `site` is {own}, which is not the one that is meant; check `sites`, and the hub's address"
            );
            return Err(Mistake::of_key("sites", problem).into());
        }
        if task.sites[1].site == *own {
            return Err(Mistake::of_key(
                "sites",
                "the two sites have one name; give the other hub's `site`",
            )
            .into());
        }
        let listened_on = Address { host: me.report_host.clone(), port: me.listen.port() };
        task.sites[0].hub.get_or_insert(listened_on.to_string());
        task.name.parse::<Name>().map_err(|problem| Mistake::of_key("name", problem))?;
        task.sites.iter().try_for_each(Site::check)?;
        task.peer.iter().try_for_each(Peer::check)?;
        Ok(task)
    }

    /// The objects of the site at `at`, each after those that it refers to.
    fn half(&self, at: usize) -> Vec<Draft> {
        let (Self { name, labels, .. }, here, there) = (self, &self.sites[at], &self.sites[1 - at]);
        let password = self.link_password.as_ref().map_or("", Secret::expose);
        let (link, escaped) =
            (format!("{name}-{}", there.site), utf8_percent_encode(password, NON_ALPHANUMERIC));
        let local = here.source.as_ref().map(|source| json!({"source": source, "labels": labels}));
        let user = json!({"password": password, "channel": here.channel, "skip_loop_tags": [there.site], "labels": labels});
        let source = format!(
            "mysql://{name}-{}:{escaped}@{}",
            here.site,
            there.hub.as_deref().unwrap_or_default().trim()
        );
        let channel = json!({"source": source, "compression": "zstd", "labels": labels});
        let pipeline = json!({
            "channel": link,
            "include_tables": self.tables.as_ref().filter(|tables| !tables.is_empty()),
            "start": self.start.as_deref().unwrap_or("now"),
            "labels": labels,
            "output": {
                "type": "mysql",
                "url": here.target,
                "origin_site": there.site,
                "local_channel": here.channel,
                "on_conflict": self.rule.as_deref().unwrap_or("stop"),
                "trusted_site": self.trusted_site,
                "newest_column": self.newest_column,
            },
        });
        let mut drafts =
            Vec::from_iter(local.map(|keys| Draft::new(Kind::Channel, &here.channel, keys)));
        drafts.push(Draft::new(Kind::User, &link, user));
        drafts.push(Draft::new(Kind::Channel, &link, channel));
        drafts.push(Draft::new(Kind::Pipeline, &self.pipeline(at), pipeline));
        drafts
    }

    fn pipeline(&self, at: usize) -> String {
        format!("{}-from-{}", self.name, self.sites[1 - at].site)
    }

    /// The task can be run again, and overwrites nothing else.
    fn check_free(&self, config: &Config) -> Result<(), Mistake> {
        let start = self.start.as_deref().unwrap_or("now").trim().to_lowercase();
        if !["now", "earliest"].contains(&start.as_str()) {
            return Err(Mistake::of_key(
                "start",
                "`start` is for both sites, so it is \"now\" or \"earliest\"",
            ));
        }
        for draft in self.half(0) {
            if config
                .definitions
                .get(draft.kind, &draft.name)
                .is_some_and(|it| it.show().keys != draft.show().keys)
            {
                return Err(Mistake::conflict(format!(
                    "there is already a {draft} with other settings; choose another `name`, and for a channel that \
                     exists give no `source`"
                )));
            }
        }
        Ok(())
    }

    /// Without any secret.
    fn describe(&self, saved: &[&str]) -> Value {
        let half = |at: usize| {
            let shown =
                Vec::from_iter(self.half(at).into_iter().map(|draft| (draft.show(), draft)));
            let object = shown.iter().map(
                |(shown, it)| json!({"kind": it.kind, "name": it.name, "definition": shown.keys}),
            );
            let toml: String = shown.iter().map(|(shown, it)| shown.to_toml(it.kind)).collect();
            json!({"site": self.sites[at].site, "is_here": at == 0, "objects": Vec::from_iter(object), "toml": toml.trim_start()})
        };
        let [here, there] = [&self.sites[0].site, &self.sites[1].site];
        let mut steps = vec![
            format!(
                "Give both MySQL servers gtid_mode = ON and auto_increment_increment = 2, with auto_increment_offset = 1 at {here} and 2 at {there}, or the other way round."
            ),
            "Make the tables equal at both sites, and pause writes to them.".into(),
            "Save both halves.".into(),
            "Resume writes once both pipelines are running, with no error.".into(),
        ];
        if self.peer.is_none() && !saved.is_empty() {
            steps[2] = format!(
                "Save the other half at {there}: send its hub this same request, or put its TOML in that hub's file."
            );
        }
        json!({"halves": [half(0), half(1)], "steps": steps, "saved": saved})
    }

    /// The same task, without the passwords of this site's MySQL.
    fn for_peer(&self) -> Result<Value, Mistake> {
        let mut body = json!(self);
        let Endpoint { user, address, .. } = Site::endpoint("target", &self.sites[0].target)?;
        let user = utf8_percent_encode(&user, NON_ALPHANUMERIC);
        body["sites"][0]["target"] = format!("mysql://{user}@{address}").into();
        body["sites"][0]["source"] = Value::Null;
        body["at_site"] = self.sites[1].site.as_str().into();
        Ok(body)
    }
}

impl Site {
    fn check(&self) -> Result<(), Mistake> {
        for name in [&self.site, &self.channel] {
            name.parse::<Name>().map_err(|problem| Mistake::of_key("sites", problem))?;
        }
        let hub = self.hub.as_deref().unwrap_or_default().parse::<Address>();
        hub.map_err(|problem| {
            Mistake::of_key("sites.hub", format!("the `hub` of site {}: {problem}", self.site))
        })?;
        self.source.iter().try_for_each(|source| Self::endpoint("source", source).map(drop))?;
        Self::endpoint("target", &self.target).map(drop)
    }

    fn endpoint(key: &str, url: &Secret) -> Result<Endpoint, Mistake> {
        url.expose().parse().map_err(|problem| {
            Mistake::of_key(&format!("sites.{key}"), format!("`{key}`: {problem}"))
        })
    }
}

fn random_password() -> Secret {
    Secret::new(Uuid::new_v4().simple().to_string())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    check: Option<bool>,
}

async fn plan(
    State(console): State<Arc<Console>>,
    caller: Caller,
    Query(options): Query<Options>,
    JsonBody(body): JsonBody<Value>,
) -> Result<Json<Value>, ApiError> {
    caller.require(Role::Admin)?;
    checking(move || {
        let control = &console.context.control;
        let mut task = Task::read(body, &control.identity())?;
        task.link_password.get_or_insert_with(random_password);
        task.check_free(&control.config())?;
        let config = control.rehearse(&task.half(0))?;
        let pipeline = config.pipeline(&task.pipeline(0)).filter(|_| options.check != Some(false));
        let mut answer = task.describe(&[]);
        answer["findings"] = findings(pipeline.map(|it| check::output(&config, it)).as_slice());
        Ok(caller.json(answer))
    })
    .await
}

async fn save(
    State(console): State<Arc<Console>>,
    caller: Caller,
    JsonBody(body): JsonBody<Value>,
) -> Result<Json<Value>, ApiError> {
    caller.require(Role::Admin)?;
    blocking(move || {
        let control = &console.context.control;
        let mut task = Task::read(body, &control.identity())?;
        if task.link_password.is_none() && task.peer.is_none() {
            let problem = "give a `link_password`, the same at both hubs, or a `peer` so that both halves are saved at once";
            return Err(Mistake::of_key("link_password", problem).into());
        }
        task.link_password.get_or_insert_with(random_password);
        let [here, there] = [0, 1].map(|at| task.sites[at].site.as_str());
        let mut saved = vec![here];
        // The other half first, once this one is known to be sound, since that is the likelier to fail.
        if let Some(peer) = &task.peer {
            task.check_free(&control.config())?;
            control.rehearse(&task.half(0))?;
            if peer.post("/two-way", &task.for_peer()?)?["saved"] != json!([there]) {
                return Err(Mistake::conflict("`peer.url` did not answer as a hub's console does; check it").into());
            }
            saved.push(there);
        }
        save_own_half(&console, &caller, &task).map_err(|mut error| {
            if task.peer.is_some() {
                error.message += &format!(". The half at {there} has been saved; send this request again once that is mended");
            }
            error
        })?;
        Ok(Json(task.describe(&saved)))
    })
    .await
}

fn save_own_half(console: &Console, caller: &Caller, task: &Task) -> Result<(), ApiError> {
    let (control, drafts) = (&console.context.control, task.half(0));
    let _defining = console.defining.lock();
    task.check_free(&control.config())?;
    let summary = format!("set up two-way replication with site {}", task.sites[1].site);
    let change = Change { edit: Edit::Put(drafts), condition: Condition::default(), summary };
    Ok(control.execute(&caller.user, Command::Define(change))?)
}
