//! What is known of one hub. All of it comes from others, so its texts and lists are cut to size.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use uuid::Uuid;

use crate::config::{Address, ConsoleUrl};
use crate::monitor::health::Severity;

pub(super) const MOST_HUBS: usize = 256;
/// Of one hub, and of all those that it passes on.
const MOST_LINKS: usize = 5000;
const MOST_HOPS: usize = 16;
const LONGEST_TEXT: usize = 300;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub(super) struct Text(pub String);

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(text[..text.floor_char_boundary(LONGEST_TEXT)].into())
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(String::deserialize(from)?.as_str().into())
    }
}

/// From the most trusted to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum FoundBy {
    Peers,
    Consul,
    Chain,
}

/// Why a hub's status cannot be had.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Absence {
    Silent(Text),
    /// It is not meant to answer.
    Closed(Text),
}

/// The silence of a hub that has only just been found, which is no fault.
pub(super) const NOT_YET: &str = "it has not answered yet";

/// A hub, as it was found in one way.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Sighting {
    pub id: Option<Uuid>,
    pub name: Text,
    pub site: Option<Text>,
    pub url: Option<Text>,
    #[serde(skip)]
    pub found_by: BTreeSet<FoundBy>,
    pub absence: Option<Absence>,
    /// In Unix microseconds.
    pub last_seen: Option<u64>,
    /// Its last answer.
    pub summary: Option<Arc<Summary>>,
    /// The hubs that have passed this on.
    pub via: Vec<Uuid>,
}

/// The part of a hub's status that the picture shows.
#[derive(Serialize, Deserialize)]
pub(super) struct Summary {
    pub id: Uuid,
    pub name: Text,
    pub site: Option<Text>,
    pub version: Option<Text>,
    pub url: Option<Text>,
    pub health: Severity,
    /// By its own clock, in Unix milliseconds.
    time: i64,
    pub links: Vec<Link>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum LinkKind {
    Channel,
    Reader,
    Pipeline,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Link {
    pub kind: LinkKind,
    pub name: Text,
    /// The other end.
    pub address: Text,
    pub id: Option<Uuid>,
    pub is_hub: bool,
    pub state: Text,
    pub health: Severity,
    pub lag_ms: Option<f64>,
    pub bytes: Option<u64>,
    pub bytes_before_compression: Option<u64>,
    pub bytes_per_second: Option<f64>,
}

impl Summary {
    /// From `/api/status`, of this version or another. Rates are those since `earlier`.
    pub fn of(id: Uuid, status: &Value, earlier: Option<&Self>) -> Self {
        let port = status["listen"].as_str().and_then(|it| it.rsplit(':').next()).unwrap_or("");
        let time = status["time"].as_str().and_then(|it| it.parse::<jiff::Timestamp>().ok());
        let severities = list(&status["problems"]).filter_map(|it| severity(&it["severity"]));
        let mut summary = Self {
            id,
            name: format!("{}:{port}", status["hostname"].as_str().unwrap_or("")).as_str().into(),
            site: text(&status["site"]),
            version: text(&status["version"]),
            url: text(&status["fleet"]["url"]),
            health: severities.min().unwrap_or(Severity::Ok),
            time: time.map_or(0, jiff::Timestamp::as_millisecond),
            links: links(status).take(MOST_LINKS).collect(),
        };
        if let Some(earlier) = earlier.filter(|it| it.id == id && it.time < summary.time) {
            summary.measure_rates(earlier);
        }
        summary
    }

    fn measure_rates(&mut self, earlier: &Self) {
        let seconds = self.time.abs_diff(earlier.time) as f64 / 1e3;
        // After a pause, that would be the mean of a time that nobody looked at.
        if seconds > super::AWAKE_FOR.as_secs_f64() {
            return;
        }
        let key = |link: &Link| (link.kind, link.name.clone(), link.address.clone(), link.id);
        let before: HashMap<_, _> = earlier.links.iter().map(|it| (key(it), it.bytes)).collect();
        for link in &mut self.links {
            let counts = link.bytes.zip(before.get(&key(link)).copied().flatten());
            let gain = counts.and_then(|(now, then)| now.checked_sub(then));
            link.bytes_per_second = gain.map(|gain| (gain as f64 / seconds).round());
        }
    }
}

fn links(status: &Value) -> impl Iterator<Item = Link> {
    let channels = list(&status["channels"]).map(|channel| {
        let source = &channel["source"];
        Link {
            lag_ms: channel["lag"]["lag_ms"].as_f64(),
            ..link(LinkKind::Channel, channel, source, &source["address"])
        }
    });
    let pipelines = list(&status["pipelines"]).map(|pipeline| Link {
        bytes: pipeline["bytes_sent"].as_u64(),
        ..link(LinkKind::Pipeline, pipeline, pipeline, &pipeline["target"])
    });
    let readers = list(&status["readers"]).map(|reader| Link {
        name: text(&reader["channel"]).unwrap_or_default(),
        state: "streaming".into(),
        ..link(LinkKind::Reader, reader, reader, &reader["name"])
    });
    let away = list(&status["channels"]).flat_map(|channel| {
        let known = list(&channel["log"]["known_replicas"]);
        known.filter(|replica| replica["state"] != "connected").map(move |replica| {
            let host = replica["host"].as_str().unwrap_or_default().into();
            let port = replica["port"].as_u64().unwrap_or_default() as u16;
            Link {
                name: text(&channel["name"]).unwrap_or_default(),
                state: "away".into(),
                health: Severity::Warning,
                ..link(
                    LinkKind::Reader,
                    replica,
                    replica,
                    &Address { host, port }.to_string().into(),
                )
            }
        })
    });
    channels.chain(pipelines).chain(readers).chain(away)
}

/// `object` is what the hub has, and `end` describes the server at its other end.
fn link(kind: LinkKind, object: &Value, end: &Value, address: &Value) -> Link {
    // An older hub gives no `health`.
    let by_error = if object["error"].is_null() { Severity::Ok } else { Severity::Error };
    Link {
        kind,
        name: text(&object["name"]).unwrap_or_default(),
        address: text(address).unwrap_or_default(),
        id: uuid(&end["server_uuid"]),
        is_hub: end["is_hub"] == true,
        state: text(&object["state"]).unwrap_or_default(),
        health: severity(&object["health"]).unwrap_or(by_error),
        lag_ms: object["lag_ms"].as_f64(),
        bytes: end["bytes_after_compression"].as_u64(),
        bytes_before_compression: end["bytes_before_compression"].as_u64(),
        bytes_per_second: None,
    }
}

/// The hubs that the hub `id` passes on with its status.
pub(super) fn passed_on(id: Uuid, status: &Value) -> Vec<Sighting> {
    let hubs = list(&status["fleet"]["hubs"]).filter_map(|hub| Sighting::deserialize(hub).ok());
    // What has been through that hub before is its own news come back.
    let hubs = hubs.filter(|hub| !hub.via.contains(&id) && hub.via.len() < MOST_HOPS);
    let passed = hubs.map(|mut hub| {
        hub.via.push(id);
        hub.found_by.insert(FoundBy::Chain);
        hub
    });
    nearest(passed.collect())
}

/// The best sighting of each hub, and no more than an answer has room for.
pub(super) fn nearest(mut hubs: Vec<Sighting>) -> Vec<Sighting> {
    hubs.sort_by_key(Sighting::rank);
    let (mut seen, mut links) = (HashSet::new(), 0);
    hubs.retain(|hub| {
        let is_new = hub.id.is_some_and(|id| seen.insert(id));
        links += hub.summary.as_ref().filter(|_| is_new).map_or(0, |summary| summary.links.len());
        is_new && links <= MOST_LINKS
    });
    hubs.truncate(MOST_HUBS);
    hubs
}

impl Sighting {
    /// The lowest is to be believed: first-hand before hearsay, and an answer before none.
    pub fn rank(&self) -> impl Ord + use<> {
        let (is_hearsay, is_absent) = (!self.via.is_empty(), self.absence.is_some());
        (
            self.summary.is_none(),
            is_hearsay,
            is_absent,
            self.found_by.first().copied(),
            self.via.len(),
        )
    }

    /// Where a browser finds its console: only ever http or https, and with no login.
    pub fn console_url(&self) -> Option<String> {
        let announced = self.summary.as_ref().and_then(|summary| summary.url.as_ref());
        let mut urls = announced.into_iter().chain(&self.url);
        urls.find_map(|url| url.0.parse::<ConsoleUrl>().ok()).map(|url| url.0.into())
    }
}

pub(super) fn uuid(value: &Value) -> Option<Uuid> {
    value.as_str()?.parse().ok()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> Option<Text> {
    value.as_str().map(Text::from)
}

fn severity(value: &Value) -> Option<Severity> {
    Severity::deserialize(value).ok()
}
