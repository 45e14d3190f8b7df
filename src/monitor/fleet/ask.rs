//! One request for another hub's status: a fixed path, no redirect, and bounded in size and time.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use url::Url;
use uuid::Uuid;

use super::report::{self, Absence, Sighting, Summary};
use crate::config::{Pem, Secret};
use crate::net::http::{self, Client, Trust};

pub(super) const TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Request {
    /// The console's root.
    pub url: Url,
    pub login: Option<(String, Secret)>,
    pub fleet_key: Option<Uuid>,
    pub ca: Option<PathBuf>,
    /// How long the other hub is to go on asking its own neighbours.
    pub awake_for: Duration,
    pub earlier: Option<Arc<Summary>>,
}

pub(super) struct Answer {
    pub summary: Arc<Summary>,
    pub others: Vec<Sighting>,
    pub has_tls: bool,
}

impl Request {
    /// An error never quotes the answer, which may not be a hub's.
    pub fn send(&self) -> Result<Answer, Absence> {
        let silent = |why: String| Absence::Silent(format!("{} {why}", self.url).as_str().into());
        let closed = |why: &str| Err(Absence::Closed(why.into()));
        let answer = self.get().map_err(|error| match error.downcast_ref() {
            Some(http::Error::Timeout(_)) => silent(format!("has not answered in {TIMEOUT:?}")),
            Some(http::Error::Protocol(_)) => silent("does not speak HTTP".into()),
            _ => silent(format!("cannot be read: {error}")),
        })?;
        match answer.status {
            200 => {}
            401 | 403 | 429 if self.login.is_some() => {
                return closed("it refuses the login in `peers`; its log says why");
            }
            401 | 403 => {
                return closed(
                    "its status needs a login; list it in `peers`, with that of a monitor",
                );
            }
            code => return Err(silent(format!("answers with the HTTP status {code}"))),
        }
        let status =
            answer.json().map_err(|too_much| silent(format!("answers with {too_much}")))?;
        let id = report::uuid(&status["server_uuid"]).filter(|_| status["channels"].is_array());
        let id = id.ok_or_else(|| silent("does not answer as a hub does".into()))?;
        Ok(Answer {
            summary: Summary::of(id, &status, self.earlier.as_deref()).into(),
            others: report::passed_on(id, &status),
            has_tls: status["fleet"]["tls"] == true,
        })
    }

    fn get(&self) -> anyhow::Result<http::Answer> {
        let url = format!("{}api/status?fleet={}", self.url, self.awake_for.as_secs());
        let mut request = http::Request::get(url);
        if let Some((user, password)) = &self.login {
            request = http::with_login(request, user, password);
        }
        if let Some(key) = self.fleet_key {
            request = request.header(super::KEY_HEADER, key.to_string());
        }
        // A hub's certificate is self-signed by default, so it is checked only where there is an
        // authority to check it by, or a password to protect.
        let ca = self.ca.clone().map(Pem::from);
        let is_checked = self.url.scheme() == "https" && (self.login.is_some() || ca.is_some());
        let trust = if is_checked { Trust::SignedBy(ca.as_ref()) } else { Trust::Anyone };
        Ok(Client::new(trust, None, TIMEOUT)?.send(request, None)?)
    }
}
