//! The HTTP port. Every route is read-only.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Context;
use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use tokio::sync::oneshot;

use super::listener::Listener;
use super::snapshot::Snapshot;
use super::{api, health, metrics};
use crate::config::Address;
use crate::net::descriptors;
use crate::status::Control;

const IDLE_TIMEOUT: Duration = Duration::from_secs(20);

/// The status page's files: path, media type and content.
const PAGE: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/page.css", "text/css; charset=utf-8", include_str!("page/page.css")),
    ("/page.js", SCRIPT, include_str!("page/page.js")),
    ("/channel.js", SCRIPT, include_str!("page/channel.js")),
    ("/chart.js", SCRIPT, include_str!("page/chart.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/format.js", SCRIPT, include_str!("page/format.js")),
    ("/tables.js", SCRIPT, include_str!("page/tables.js")),
    ("/topology.js", SCRIPT, include_str!("page/topology.js")),
];
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The browser itself refuses anything from elsewhere, and any markup made from a string.
const CONTENT_POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; \
                              require-trusted-types-for 'script'";

type Hub = State<Arc<dyn Control>>;

/// Serves until it is dropped.
pub(super) struct Server {
    address: SocketAddr,
    _stop: oneshot::Sender<()>,
}

impl Server {
    pub fn start(address: &Address, control: Arc<dyn Control>) -> anyhow::Result<Self> {
        let socket = TcpListener::bind((address.host.as_str(), address.port)).map_err(|error| {
            anyhow::anyhow!(
                "cannot serve HTTP on {address}: {error}; set `http` to a free port of this machine"
            )
        })?;
        let server = Self::serve(socket, control).context("cannot start the HTTP server")?;
        tracing::info!("status page and metrics at http://{}/", server.address);
        Ok(server)
    }

    fn serve(socket: TcpListener, control: Arc<dyn Control>) -> std::io::Result<Self> {
        let address = socket.local_addr()?;
        socket.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(2)
            .thread_name("http-status")
            .build()?;
        let listener = {
            let _inside = runtime.enter();
            let places = descriptors::http_connections(descriptors::limit());
            Listener::new(tokio::net::TcpListener::from_std(socket)?, places, IDLE_TIMEOUT)
        };
        let (stop, stopped) = oneshot::channel();
        thread::Builder::new().name("http".into()).spawn(move || {
            runtime.spawn(axum::serve(listener, routes(control)).into_future());
            let _ = runtime.block_on(stopped);
        })?;
        Ok(Self { address, _stop: stop })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

fn routes(control: Arc<dyn Control>) -> Router {
    let page = PAGE.iter().fold(Router::new(), |router, &(path, media_type, content)| {
        router.route(path, get(([(header::CONTENT_TYPE, media_type)], content)))
    });
    let paths = "not found; there are /, /metrics, /healthz, /readyz and /api/status\n";
    page.route("/healthz", get("ok\n"))
        .route("/readyz", get(|hub, uri| ask(hub, move |hub| readiness(hub, &uri))))
        .route("/metrics", get(|hub| ask(hub, scrape)))
        .route("/api/status", get(|hub| ask(hub, |hub| Json(api::status(hub)))))
        .fallback((StatusCode::NOT_FOUND, paths))
        .layer(middleware::map_response(add_headers))
        .with_state(control)
}

/// Answers off the thread that keeps connections alive, since [`Control`] may block.
async fn ask<T: IntoResponse>(
    State(control): Hub,
    answer: impl FnOnce(&dyn Control) -> T + Send + 'static,
) -> Response {
    let answered = tokio::task::spawn_blocking(move || answer(&*control).into_response()).await;
    answered.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

async fn add_headers(mut response: Response) -> Response {
    response.headers_mut().extend([
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
        (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(CONTENT_POLICY)),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
    ]);
    response
}

fn scrape(control: &dyn Control) -> Response {
    let text = metrics::render(&Snapshot::take(control));
    ([(header::CONTENT_TYPE, metrics::MEDIA_TYPE)], text).into_response()
}

/// `/readyz`, with the options `channel=NAME` and `max_lag=10s`.
fn readiness(control: &dyn Control, uri: &Uri) -> (StatusCode, String) {
    let mistake = |message| (StatusCode::BAD_REQUEST, format!("{message}\n"));
    let (mut channels, mut named, mut max_lag) = (control.channels(), Vec::new(), None);
    for (key, value) in url::form_urlencoded::parse(uri.query().unwrap_or("").as_bytes()) {
        match &*key {
            "channel" if channels.iter().any(|known| known.name == value) => named.push(value),
            "channel" => return mistake(format!("there is no channel named '{value}'")),
            "max_lag" => match humantime::parse_duration(&value) {
                Ok(lag) => max_lag = Some(lag),
                Err(_) => {
                    return mistake(format!("'{value}' is not a length of time, such as 10s"));
                }
            },
            _ => return mistake(format!("unknown option '{key}'; there are channel and max_lag")),
        }
    }
    channels.retain(|channel| named.is_empty() || named.iter().any(|name| *name == channel.name));
    let reasons: Vec<_> =
        channels.iter().filter_map(|channel| health::not_ready(channel, max_lag)).collect();
    match reasons.is_empty() {
        true => (StatusCode::OK, "ready\n".into()),
        false => (StatusCode::SERVICE_UNAVAILABLE, reasons.join("\n") + "\n"),
    }
}
