//! The consoles that this hub may ask, and what each last said.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use url::Url;
use uuid::Uuid;

use super::ask::{Answer, Request};
use super::report::{Absence, FoundBy, MOST_HUBS, NOT_YET, Sighting, Summary};
use crate::config::{self, Address, ConsoleUrl, is_loopback};
use crate::monitor::consul::catalog::Listed;
use crate::monitor::snapshot::Snapshot;
use crate::status;

const ASK_EVERY: Duration = Duration::from_secs(2);
/// What has never answered as a hub is asked less and less often, down to this.
const ASK_STRANGER_EVERY: Duration = Duration::from_secs(64);

/// By URL, so that a console which is found in several ways is asked once.
#[derive(Default)]
pub(super) struct Targets {
    by_url: BTreeMap<String, Target>,
    is_full: bool,
}

pub(super) struct Target {
    place: Place,
    found_by: BTreeSet<FoundBy>,
    /// It has said that its port takes TLS.
    has_tls: bool,
    /// It has ever been given a login.
    took_login: bool,
    pub is_asked: bool,
    due: Option<Instant>,
    failures: u32,
    absence: Option<Absence>,
    last_seen: Option<u64>,
    summary: Option<Arc<Summary>>,
    others: Vec<Sighting>,
}

/// What is known of a hub before it has answered.
#[derive(Clone, Default)]
struct Place {
    /// `None` if it has no console.
    url: Option<Url>,
    name: String,
    id: Option<Uuid>,
    site: Option<String>,
    login: Option<(String, config::Secret)>,
    /// For a neighbour in the chain: the key of whichever of the two reads the other.
    fleet_key: Option<Uuid>,
    /// It listens on loopback, and seems to be on another machine.
    is_out_of_reach: bool,
}

impl Place {
    fn at(address: &Address, id: Option<Uuid>) -> Self {
        // Parsed again, so that no host can bring a path or a login with it.
        let checked = address.to_string().parse::<Address>().ok();
        let url = checked.and_then(|it| format!("http://{it}").parse::<ConsoleUrl>().ok());
        Self { url: url.map(|url| url.0), name: address.to_string(), id, ..Self::default() }
    }

    /// Of what a neighbour says that it listens on, only the port is taken.
    fn of_neighbour(host: String, http: &Address, id: Option<Uuid>) -> Self {
        let is_out_of_reach = is_loopback(&http.host) && !is_loopback(&host);
        Self { is_out_of_reach, ..Self::at(&Address { host, port: http.port }, id) }
    }

    fn key(&self) -> String {
        self.url.as_ref().map_or_else(|| self.name.clone(), Url::to_string)
    }
}

impl Targets {
    pub fn all(&self) -> impl Iterator<Item = &Target> {
        self.by_url.values()
    }

    pub fn note(&self) -> Option<String> {
        self.is_full.then(|| format!("more hubs were found than the {MOST_HUBS} that are asked"))
    }

    /// Takes the peers, and the neighbours in the chain.
    pub fn find(&mut self, hub: &Snapshot, settings: &config::Console) {
        self.is_full = false;
        let peers =
            settings.peers.iter().map(|config::Peer { url: ConsoleUrl(url), login }| Place {
                url: Some(url.clone()),
                name: url.authority().into(),
                login: login.clone(),
                ..Place::default()
            });
        self.replace(FoundBy::Peers, peers.collect());

        let sources = hub.channels.iter().map(|channel| &channel.link).filter_map(|link| {
            let http = link.source_http.as_ref()?;
            let place = Place::of_neighbour(link.address.host.clone(), http, link.source_uuid);
            Some(Place { fleet_key: Some(hub.identity.fleet_key), ..place })
        });
        let readers = hub.readers.iter().filter_map(|reader| {
            let ip = reader.address.ip().to_canonical().to_string();
            let place = Place::of_neighbour(ip, reader.http.as_ref()?, reader.server_uuid);
            Some(Place { fleet_key: reader.fleet_key, ..place })
        });
        // A hub that has left stays in the picture for as long as the log is kept for it.
        let known = hub.channels.iter().flat_map(|channel| &channel.log.known_replicas);
        let mut away = HashSet::<_>::from_iter(known.map(|it| Some(it.identity.server_uuid)));
        for reader in hub.readers.iter().filter(|reader| reader.http.is_some()) {
            away.remove(&reader.server_uuid);
        }
        let left = self
            .all()
            .filter(|it| it.found_by.contains(&FoundBy::Chain) && away.contains(&it.place.id));
        let neighbours = sources.chain(left.map(|it| it.place.clone())).chain(readers).collect();
        self.replace(FoundBy::Chain, neighbours);
    }

    pub fn set_listed<'a>(&mut self, listed: impl Iterator<Item = &'a Listed>) {
        let places = listed.map(|hub| {
            let place = Place::at(&hub.address, hub.id);
            Place {
                url: place.url.filter(|_| hub.has_console),
                site: Some(hub.site.clone()),
                ..place
            }
        });
        self.replace(FoundBy::Consul, places.collect());
    }

    /// Makes `places` all that are found in this `way`. Each way has room of its own, so readers crowd out no peer.
    fn replace(&mut self, way: FoundBy, places: Vec<Place>) {
        for target in self.by_url.values_mut() {
            target.found_by.remove(&way);
            target.place.login.take_if(|_| way == FoundBy::Peers);
        }
        self.is_full |= places.len() > MOST_HUBS;
        for place in places.into_iter().take(MOST_HUBS) {
            let target = self
                .by_url
                .entry(place.key())
                .or_insert_with(|| Target::new(Place { login: None, ..place.clone() }));
            target.found_by.insert(way);
            target.place.id = place.id.or(target.place.id);
            target.place.fleet_key = place.fleet_key.or(target.place.fleet_key);
            target.place.site = place.site.or(target.place.site.take());
            if way == FoundBy::Peers {
                target.took_login |= place.login.is_some();
                target.place.login = place.login;
            }
        }
        self.by_url.retain(|_, target| !target.found_by.is_empty());
    }

    /// Those to ask now, longest due first. Hubs that answer have `room` of their own, so none waits for one that hangs.
    pub fn due(&mut self, now: Instant, room: usize) -> Vec<(&String, &mut Target)> {
        let lane = |target: &Target| usize::from(target.absence.is_some());
        let mut taken = [0, 0];
        self.all().filter(|target| target.is_asked).for_each(|target| taken[lane(target)] += 1);
        let mut due = Vec::from_iter(self.by_url.iter_mut());
        due.retain(|(_, it)| it.place.url.is_some() && !it.is_asked && it.due < Some(now));
        due.sort_by_key(|(_, target)| target.due);
        due.retain(|(_, target)| {
            taken[lane(target)] += 1;
            taken[lane(target)] <= room
        });
        due
    }

    pub fn hear(&mut self, key: &str, outcome: Result<Answer, Absence>) {
        if let Some(target) = self.by_url.get_mut(key) {
            target.hear(outcome);
        }
    }
}

impl Target {
    fn new(place: Place) -> Self {
        let absence = match place.url {
            Some(_) => Absence::Silent(NOT_YET.into()),
            None => Absence::Closed("it has no console; set `http` there".into()),
        };
        Self {
            place,
            found_by: BTreeSet::new(),
            has_tls: false,
            took_login: false,
            is_asked: false,
            due: None,
            failures: 0,
            absence: Some(absence),
            last_seen: None,
            summary: None,
            others: Vec::new(),
        }
    }

    /// What took a login to read, or is no part of the chain, stays with this hub.
    pub fn is_passed_on(&self) -> bool {
        self.found_by.contains(&FoundBy::Chain) && !self.took_login
    }

    pub fn request(&self, settings: &config::Console, awake_for: Duration) -> Option<Request> {
        Some(Request {
            url: self.url()?,
            login: self.place.login.clone(),
            // Only an answer tells whether it takes TLS.
            fleet_key: self.place.fleet_key.filter(|_| self.absence.is_none()),
            ca: settings.peer_ca.clone().filter(|_| self.found_by.contains(&FoundBy::Peers)),
            awake_for,
            earlier: self.summary.clone(),
        })
    }

    fn url(&self) -> Option<Url> {
        let mut url = self.place.url.clone()?;
        if self.has_tls && !self.found_by.contains(&FoundBy::Peers) {
            let port = url.port_or_known_default();
            url.set_scheme("https").and_then(|()| url.set_port(port)).ok()?;
        }
        Some(url)
    }

    fn hear(&mut self, outcome: Result<Answer, Absence>) {
        let mut pause = ASK_EVERY;
        match outcome {
            Ok(answer) => {
                // Asked without the key, it has said nothing of its neighbours, so it is asked again at once.
                let Place { fleet_key, login, .. } = &self.place;
                if self.absence.is_some() && fleet_key.is_some() && login.is_none() {
                    pause = Duration::ZERO;
                } else {
                    self.others = answer.others;
                }
                self.failures = 0;
                self.absence = None;
                self.has_tls = answer.has_tls;
                self.last_seen = Some(status::now());
                self.summary = Some(answer.summary);
            }
            Err(absence) => {
                if self.summary.is_none() && self.found_by.first() == Some(&FoundBy::Chain) {
                    pause = ASK_STRANGER_EVERY.min(ASK_EVERY * 2u32.pow(self.failures.min(8)));
                }
                self.failures = self.failures.saturating_add(1);
                self.has_tls = false;
                let why = "its console listens only on loopback; change `http` there";
                let is_unreached = self.place.is_out_of_reach && self.summary.is_none();
                self.absence =
                    Some(if is_unreached { Absence::Closed(why.into()) } else { absence });
            }
        }
        self.is_asked = false;
        self.due = Some(Instant::now() + pause);
    }

    /// The hub itself, and those that it has passed on.
    pub fn sightings(&self) -> impl Iterator<Item = Sighting> {
        let summary = self.summary.as_ref();
        let own = Sighting {
            id: summary.map(|summary| summary.id).or(self.place.id),
            name: summary.map_or_else(|| self.place.name.as_str().into(), |it| it.name.clone()),
            site: summary.and_then(|it| it.site.clone()).or(self
                .place
                .site
                .as_deref()
                .map(Into::into)),
            url: self.url().map(|url| url.as_str().into()),
            found_by: self.found_by.clone(),
            absence: self.absence.clone(),
            last_seen: self.last_seen,
            summary: self.summary.clone(),
            via: Vec::new(),
        };
        let cut_off = self.absence.as_ref().map(|_| {
            let why = format!(
                "it was heard of only through {}, which does not answer; list it in `peers` to ask it directly",
                own.name.0
            );
            Absence::Silent(why.as_str().into())
        });
        let others = self.others.iter().cloned();
        let others =
            others.map(move |hub| Sighting { absence: cut_off.clone().or(hub.absence), ..hub });
        [own].into_iter().chain(others)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::report;
    use super::*;

    fn neighbour() -> Target {
        let place = Place::at(&"127.0.0.1:9307".parse().unwrap(), None);
        let mut target = Target::new(Place { fleet_key: Some(Uuid::new_v4()), ..place });
        target.found_by.insert(FoundBy::Chain);
        target
    }

    /// Answers its next request as a hub with TLS and one other neighbour does. Returns the
    /// request's scheme, and whether it had the key.
    fn answer(target: &mut Target) -> (String, bool) {
        let request = target.request(&config::Console::default(), Duration::ZERO).unwrap();
        let (id, has_key) = (Uuid::nil(), request.fleet_key.is_some());
        let far = has_key.then(|| json!({"id": Uuid::max(), "name": "far", "via": []}));
        let status = json!({"fleet": {"hubs": Vec::from_iter(far)}});
        let summary = Summary::of(id, &status, None).into();
        target.hear(Ok(Answer { summary, others: report::passed_on(id, &status), has_tls: true }));
        (request.url.scheme().into(), has_key)
    }

    #[test]
    fn key_goes_out_only_once_it_is_known_whether_the_port_takes_tls() {
        let mut target = neighbour();
        for _ in 0..2 {
            assert_eq!(answer(&mut target), ("http".into(), false));
            assert_eq!(answer(&mut target), ("https".into(), true));
            target.hear(Err(Absence::Silent("it is down".into())));
        }
    }

    #[test]
    fn hubs_behind_a_neighbour_stay_in_the_picture_as_it_comes_back() {
        let mut target = neighbour();
        answer(&mut target);
        assert!(target.due <= Some(Instant::now()), "it is asked again at once");
        answer(&mut target);
        target.hear(Err(Absence::Silent("it is down".into())));
        answer(&mut target);
        assert_eq!(target.sightings().count(), 2);
    }
}
