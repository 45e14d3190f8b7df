//! Keeps the hub registered with a Consul agent, and reads Consul's catalog and alert thresholds.
//!
//! The checks are of the TTL kind: they work without the HTTP port, and an update that fails is how
//! the hub learns that a restarted agent has forgotten it.

mod agent;
pub(super) mod catalog;
mod service;
pub(crate) mod thresholds;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::Context;
use serde_json::Value;
use tracing::{info, warn};

use super::snapshot::Snapshot;
use crate::config::Consul;
use crate::status::Control;
pub(super) use agent::Agent;
use service::Service;

const UPDATE_EVERY: Duration = Duration::from_secs(1);
const LEAVE_WITHIN: Duration = Duration::from_secs(3);

pub(super) struct Membership {
    /// Dropped to make the thread leave.
    stay: mpsc::Sender<()>,
    /// Closed by the thread once it has.
    left: mpsc::Receiver<()>,
}

impl Membership {
    pub fn start(
        settings: &Consul,
        http: Option<SocketAddr>,
        control: Arc<dyn Control>,
    ) -> anyhow::Result<Self> {
        let mut registrar = Registrar::new(Agent::new(settings)?);
        let settings = settings.clone();
        let (stay, leave) = mpsc::channel();
        let (present, left) = mpsc::channel();
        let run = move || {
            loop {
                registrar.update(service::services(&settings, http, &Snapshot::take(&*control)));
                if leave.recv_timeout(UPDATE_EVERY) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
            }
            registrar.deregister();
            drop(present);
        };
        let spawned = thread::Builder::new().name("consul".into()).spawn(run);
        spawned.context("cannot start a thread for Consul")?;
        Ok(Self { stay, left })
    }

    pub fn leave(self) {
        drop(self.stay);
        if self.left.recv_timeout(LEAVE_WITHIN) == Err(RecvTimeoutError::Timeout) {
            warn!("Consul does not answer; it will list this hub as critical until it is back");
        }
    }
}

struct Registrar {
    agent: Agent,
    /// By id, each service that the agent may hold, and its registration if that is known.
    registered: BTreeMap<String, Option<Value>>,
    /// The last failure, so that a lasting one is logged once.
    failure: Option<String>,
}

impl Registrar {
    fn new(agent: Agent) -> Self {
        Self { agent, registered: BTreeMap::new(), failure: None }
    }

    fn update(&mut self, services: Vec<Service>) {
        let result = services.into_iter().try_for_each(|service| self.publish(service));
        let failure = result.err().map(|error| error.to_string());
        if let Some(why) = failure.as_ref().filter(|_| failure != self.failure) {
            warn!(
                "cannot register with Consul at {}, and will keep trying: {why}",
                self.agent.address
            );
        }
        self.failure = failure;
    }

    fn publish(&mut self, Service { id, registration, health }: Service) -> anyhow::Result<()> {
        let check = format!("check/update/{id}");
        let known = self.registered.entry(id.clone()).or_default();
        if known.as_ref() == Some(&registration) && self.agent.put(&check, &health).is_ok() {
            return Ok(());
        }
        *known = None;
        // A check starts out critical, which would drop a healthy hub from DNS for a moment.
        let mut with_status = registration.clone();
        with_status["Check"]["Status"] = health["Status"].clone();
        self.agent.put("service/register", &with_status)?;
        self.agent.put(&check, &health)?;
        info!("registered with Consul at {} as {id}", self.agent.address);
        *known = Some(registration);
        Ok(())
    }

    fn deregister(self) {
        for (id, known) in &self.registered {
            let result = self.agent.put(&format!("service/deregister/{id}"), &Value::Null);
            if let (Err(error), Some(_)) = (result, known) {
                warn!("cannot take {id} out of Consul at {}: {error}", self.agent.address);
            }
        }
    }
}
