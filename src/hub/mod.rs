//! Starts, reloads and stops the parts. The only place that knows them all.

mod access;
mod control;
mod deferred;
mod edit_summary;
mod managed;
mod patterns;
mod reload;
mod reload_summary;
mod user_channels;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Context;
use binrelay_protocol::code;
use parking_lot::{Mutex, MutexGuard, RwLock};

use crate::archive::Archives;
use crate::audit::Audit;
use crate::cascade::Indexes;
use crate::config::{self, Config};
use crate::console::HttpServer;
use crate::disk::{Disk, OsDisk, data_dir};
use crate::history::Indexers;
use crate::log::Logs;
use crate::monitor::Monitor;
use crate::pipeline::Pipelines;
use crate::schema::history::Histories;
use crate::server::Server;
use crate::source::{self, Link, Links};
use crate::sql;
use crate::status::{self, Identity, Refusal};
use crate::subscription::Subscriptions;

pub(crate) use user_channels::UserChannels;

pub(crate) struct Hub {
    /// Held throughout a reload or an admin's action, so that they happen one at a time. It says
    /// whether the hub has stopped.
    turn: Mutex<bool>,
    config: RwLock<Arc<Config>>,
    /// What of the configuration is not in force yet.
    deferred: Mutex<deferred::Deferred>,
    identity: Identity,
    audit: Arc<Audit>,
    disk: Arc<dyn Disk>,
    links: Arc<Links>,
    logs: Arc<Logs>,
    histories: Arc<Histories>,
    cascades: Arc<Indexes>,
    archives: Archives,
    indexers: Indexers,
    server: Arc<Server>,
    subscriptions: Arc<Subscriptions>,
    pipelines: Pipelines,
    monitor: Mutex<Option<Monitor>>,
    http: Mutex<Option<HttpServer>>,
    unmatched: Mutex<patterns::Unmatched>,
    _lock: data_dir::Lock,
}

impl Hub {
    /// Returns once every log is recovered and being served.
    pub fn start(mut config: Config) -> anyhow::Result<Arc<Self>> {
        let (lock, stored) =
            data_dir::claim(&config.data_dir, config.server_id, config.server_uuid)?;
        let listen = &config.listen;
        let listener = TcpListener::bind((listen.host.as_str(), listen.port))
            .with_context(|| format!("cannot listen on {listen} (free that port, or choose another with `listen` or --listen)"))?;
        let check = |channel| source::check_none_removed(&OsDisk, &config.data_dir, channel);
        config.channels.iter().try_for_each(check)?;
        // Before any new channel has a folder, which would make it look like one that users have read.
        UserChannels::bind(&mut config)?.save()?;
        let links = Arc::new(Links::default());
        patterns::follow_source_case(&mut config, &(links.clone() as _));
        let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let access = access::of(&config, &hostname)?;
        let address = listener.local_addr()?;
        let listened_on =
            if address.ip().is_unspecified() { hostname.clone() } else { address.ip().to_string() };
        let identity = Identity {
            server_id: stored.server_id,
            server_uuid: stored.server_uuid,
            site: config.site.clone(),
            hostname,
            report_host: config.report_host.clone().unwrap_or(listened_on),
            listen: address,
            http: config.http.clone(),
            fleet_key: uuid::Uuid::new_v4(),
            max_connections: access.max_connections,
            requires_tls: access.requires_tls,
            console_has_tls: config.console.tls,
            started: status::now(),
        };
        let (disk, logs) = (Arc::new(OsDisk), Arc::<Logs>::default());
        let histories = Arc::new(Histories::new(disk.clone(), links.clone()));
        let cascades = Indexes::new(disk.clone(), links.clone());
        let subscriptions = Subscriptions::open(
            disk.clone(),
            &config.data_dir,
            logs.clone(),
            histories.clone(),
            cascades.clone(),
            links.clone(),
        )?;
        let hub = Arc::new(Self {
            turn: Mutex::default(),
            config: RwLock::new(config.clone().into()),
            deferred: Mutex::default(),
            audit: Arc::new(Audit::open(disk.clone(), &config.data_dir)),
            pipelines: Pipelines::new(
                disk.clone(),
                &config.data_dir,
                histories.clone(),
                cascades.clone(),
                links.clone(),
            ),
            disk,
            logs,
            server: Server::new(identity.server_id, links.clone(), histories.clone(), access),
            histories,
            cascades,
            archives: Archives::default(),
            indexers: Indexers::default(),
            subscriptions,
            identity,
            links,
            monitor: Mutex::default(),
            http: Mutex::default(),
            unmatched: Mutex::default(),
            _lock: lock,
        });
        let turn = hub.take_turn()?;
        let opened = hub.open_links(&config)?;
        hub.install(opened.clone(), &opened, &config);
        hub.links.set_users(&config.users);
        hub.pipelines.configure(&config.pipelines)?;

        let (logs, subscriptions) = (hub.logs.clone(), hub.subscriptions.clone());
        let context = sql::Context {
            control: hub.clone(),
            audit: hub.audit.clone(),
            histories: hub.histories.clone(),
            logs,
            subscriptions,
        };
        let serve = |address| HttpServer::start(address, context.clone(), hub.server.clone());
        let http = config.http.as_ref().map(serve).transpose()?;
        let http_address = http.as_ref().map(HttpServer::address);
        *hub.monitor.lock() = Some(Monitor::start(&config, http_address, hub.clone())?);
        *hub.http.lock() = http;
        // Only now, so that a start which fails leaves the API what the file would have taken over.
        if config.has_unsaved_definitions() {
            config.save_definitions()?;
            *hub.config.write() = config.into();
        }
        opened.iter().for_each(Link::start);
        drop(turn);

        let server = hub.server.clone();
        std::thread::Builder::new()
            .name("listener".into())
            .spawn(move || server.listen(&listener, &context))?;
        Ok(hub)
    }

    fn running(&self) -> Arc<Config> {
        self.config.read().clone()
    }

    fn take_turn(&self) -> Result<MutexGuard<'_, bool>, Refusal> {
        let turn = Some(self.turn.lock()).filter(|has_stopped| !**has_stopped);
        turn.ok_or_else(|| Refusal::new(code::SERVER_SHUTDOWN, "the hub is shutting down"))
    }

    /// A link for each channel in `config`: the running one, or a new one that is still stopped.
    fn open_links(&self, config: &Config) -> anyhow::Result<Vec<Arc<Link>>> {
        let mut links: Vec<Arc<Link>> = Vec::new();
        for channel in &config.channels {
            match self.links.get(&channel.name).map_or_else(|| self.open_link(config, channel), Ok)
            {
                Ok(link) => links.push(link),
                Err(error) => {
                    self.close_unused(&links);
                    return Err(error);
                }
            }
        }
        Ok(links)
    }

    /// Closes those that were opened for a configuration which then failed.
    fn close_unused(&self, links: &[Arc<Link>]) {
        let unused = links.iter().filter(|link| self.links.get(&link.name).is_none());
        unused.for_each(|link| link.close());
    }

    fn open_link(&self, config: &Config, channel: &config::Channel) -> anyhow::Result<Arc<Link>> {
        Link::open(
            self.disk.clone(),
            &config.data_dir,
            channel.clone(),
            self.identity.clone(),
            &self.links,
        )
        .with_context(|| format!("cannot open channel '{}'", channel.name))
    }

    /// `links` are those of `all` that are new, or have new settings.
    fn install(&self, all: Vec<Arc<Link>>, links: &[Arc<Link>], config: &Config) {
        for link in links {
            self.logs.insert(&link.name, link.log.clone());
        }
        self.subscriptions.hold_logs();
        self.links.set(all);
        links.iter().for_each(|link| self.histories.open(&link.name, &link.log));
        for history in links.iter().filter_map(|link| self.histories.get(&link.name)) {
            self.cascades.open(&history);
            self.indexers.open(&history.channel, &history);
        }
        for link in links {
            if let Some((history, channel)) =
                self.histories.get(&link.name).zip(config.channel(&link.name))
            {
                self.archives.configure(link, &history, channel);
            }
        }
    }

    /// To be called every second or so.
    pub fn tidy(&self) {
        self.server.tidy();
        self.audit.retry();
        self.look_for_unmatched_patterns();
        for link in self.links.all() {
            link.log.enforce_retention(SystemTime::now());
            if link.state() == status::LinkState::Paused {
                link.log.give_way_to_full_disk(SystemTime::now());
            }
        }
    }

    /// Returns once all that was received is on disk.
    pub fn stop(&self) {
        // Out of Consul first, so that nobody is sent to a port that is closing.
        if let Some(monitor) = self.monitor.lock().take() {
            monitor.stop();
        }
        self.http.lock().take();
        let mut has_stopped = self.turn.lock();
        *has_stopped = true;
        self.pipelines.stop();
        self.subscriptions.stop();
        self.links.all().iter().for_each(|link| link.stop());
        self.archives.finish();
        self.links.all().iter().for_each(|link| link.close());
        self.server.stop();
        self.audit.retry();
    }
}
