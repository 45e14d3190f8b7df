//! Calls to a Consul agent's HTTP API.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::config::{Consul, Pem, Secret};
use crate::net::http::{Client, Request, Trust};

const TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_REASON: usize = 4096;

pub(in crate::monitor) struct Agent {
    client: Client,
    pub address: String,
    token: Option<Secret>,
}

impl Agent {
    pub fn new(settings: &Consul) -> anyhow::Result<Self> {
        let (ca, has_tls) =
            (settings.ca.clone().map(Pem::from), settings.address.starts_with("https:"));
        let trust = if has_tls { Trust::SignedBy(ca.as_ref()) } else { Trust::Anyone };
        let client =
            Client::new(trust, settings.identity.as_ref(), TIMEOUT).context("in [consul]")?;
        Ok(Self { client, address: settings.address.clone(), token: settings.token.clone() })
    }

    /// `path` is what follows `/v1/agent/`.
    pub(super) fn put(&self, path: &str, body: &Value) -> anyhow::Result<()> {
        self.call(&format!("agent/{path}"), Some(body))?.body("write the hub's services").map(drop)
    }

    /// A PUT if there is a `body`, and else a GET. `path` is what follows `/v1/`.
    pub(super) fn call(&self, path: &str, body: Option<&Value>) -> anyhow::Result<Answer> {
        let url = format!("{}/v1/{path}", self.address);
        let mut request = if body.is_some() { Request::put(url) } else { Request::get(url) };
        if let Some(token) = &self.token {
            request = request.header("X-Consul-Token", token.expose());
        }
        let failed = |error| anyhow!("{error}; check that the agent runs, and `address`");
        let answer = self.client.send(request, body).map_err(failed)?;
        Ok(Answer { status: answer.status, body: String::from_utf8_lossy(&answer.body).into() })
    }
}

pub(super) struct Answer {
    pub status: u16,
    body: String,
}

impl Answer {
    /// Fails unless the status is 200. `right` is what the call takes, as in "read the catalog".
    pub fn body(self, right: &str) -> anyhow::Result<String> {
        let reason = self.body.trim();
        let reason = &reason[..reason.floor_char_boundary(LONGEST_REASON)];
        match self.status {
            200 => Ok(self.body),
            403 => bail!("{reason:?}; give `token` one that may {right}"),
            status => bail!("it answered {status} {reason:?}"),
        }
    }

    pub fn json<T: DeserializeOwned>(self, right: &str) -> anyhow::Result<T> {
        serde_json::from_str(&self.body(right)?).context("its answer cannot be read")
    }
}
