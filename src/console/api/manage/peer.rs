//! One request to another hub's console, with a login that is not kept.

use std::time::Duration;

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::Value;

use crate::config::{ConsoleUrl, Mistake, Pem, Secret};
use crate::console::ApiError;
use crate::console::api::PREFIX;
use crate::net::http::{self, Client, Request, Trust};

const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Peer {
    url: String,
    user: String,
    password: Secret,
    /// The authority to trust, in place of the system's.
    ca_pem: Option<Secret>,
}

impl Peer {
    /// Sends nothing.
    pub fn check(&self) -> Result<(), Mistake> {
        self.url()?;
        self.ca_pem.iter().try_for_each(|_| self.client().map(drop))
    }

    /// Without a slash at its end.
    fn url(&self) -> Result<String, Mistake> {
        let wrong = |problem| Mistake::of_key("peer.url", problem);
        // As copied from the browser, it may name a screen.
        let address = self.url.split('#').next().unwrap_or_default();
        let url = address.parse::<ConsoleUrl>().map_err(|_| {
            wrong("`peer.url` is the other console's address, such as https://west-hub:9307, with no login in it")
        })?;
        if !url.may_take_password() {
            return Err(wrong(
                "`peer.url` must start with https://, since passwords are sent to it",
            ));
        }
        Ok(url.0.as_str().trim_end_matches('/').into())
    }

    fn client(&self) -> Result<Client, Mistake> {
        const KEY: &str = "peer.ca_pem";
        let ca = self.ca_pem.clone().map(|text| Pem::inline(KEY, text));
        let client = Client::new(Trust::SignedBy(ca.as_ref()), None, TIMEOUT);
        client.map_err(|error| Mistake::of_key(KEY, format!("{error:#}")))
    }

    pub fn post(&self, route: &str, body: &Value) -> Result<Value, ApiError> {
        let url = self.url()?;
        let failed = |cause: &dyn std::fmt::Display| {
            let problem = format!(
                "no answer from a console at {url}: {cause}; check `peer.url`, and `peer.ca_pem` for a private certificate"
            );
            ApiError::new(StatusCode::BAD_GATEWAY, problem)
        };
        let request = Request::post(format!("{url}{PREFIX}{route}"));
        let request = http::with_login(request, &self.user, &self.password);
        let answer = self.client()?.send(request, Some(body)).map_err(|it| failed(&it))?;
        let json = answer.json().map_err(|it| failed(&it))?;
        match (answer.status, json["error"].as_str()) {
            (200, _) if json.is_object() => Ok(json),
            (_, Some(error)) => {
                Err(Mistake::conflict(format!("the hub at {url} refused: {error:.2000}")).into())
            }
            (status, None) => Err(failed(&format_args!("the HTTP status {status}"))),
        }
    }
}
