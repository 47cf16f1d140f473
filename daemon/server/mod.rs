//! The daemon: the actor tree behind an HTTP API.

mod app;
mod approvals;
mod audits;
mod blocking;
mod browser;
mod connections;
mod control;
mod events;
mod extract;
mod forwarding;
mod guard;
mod heap;
mod hosts;
mod inputs;
mod jobs;
mod journal;
mod logs;
mod mcp;
mod members;
mod metrics;
mod models;
mod overview;
mod panes;
mod peers;
mod permissions;
mod plugins;
mod replies;
mod roles;
mod routes;
mod schedules;
mod servers;
mod sessions;
mod sign_in;
mod socket;
mod spans;
mod starts;
mod tls;
mod tokens;
mod tools;
mod web;
mod workspaces;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use axum::Router;
use axum::extract::DefaultBodyLimit;
use relume_actors::{ErrorKind, Postgres, Tree};
use relume_clients::home::{Address, Home, own_program, random_hex};
use relume_clients::systemd::Unit;
use relume_clients::wire::ALREADY_RUNS;
use relume_clients::{config, exit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, Semaphore, watch};

// The modules of the routes import these from here.
use self::app::App;
use self::blocking::blocking;
use self::connections::Listener;
use self::extract::{Body, Path, Query, RequiredBody, WaitQuery, wait_of};
use self::replies::{ApiResult, Effect, JsonResult, Problem, single_page};
use self::routes::{Routes, routes};
use self::tokens::Caller;

/// How long the last answers have to leave, so that a stalled client cannot keep the daemon running.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);

/// There is one worker, since a step is a chain of short messages, and waking a second thread for each costs
/// more than it saves.
pub fn runtime() -> tokio::runtime::Builder {
    heap::configure();
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(1);
    builder
}

/// Runs until it is asked to stop. A `detached` daemon closes stderr to tell its parent that it is ready.
pub async fn run(home: Home, detached: bool) -> anyhow::Result<()> {
    if detached {
        rustix::process::setsid().context("cannot leave the terminal's session")?;
    }
    home.create()?;
    let config::Config { warnings, network, journal, .. } = config::load(&home).map_err(exit::usage)?;
    let Some(_lock) = home.lock()? else {
        let pid = home.last_holder().map(|pid| format!(" (pid {pid})")).unwrap_or_default();
        bail!("{ALREADY_RUNS} on {}{pid}; stop it with `relume daemon stop`", home.path().display());
    };
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    logs::start(&home, !detached)?;
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    raise_descriptor_limit();
    let public = match &network {
        Some(network) => {
            Some(listen_publicly(network).await.map_err(|error| exit::usage(format!("{error:#}")))?)
        }
        None => None,
    };
    let mut database = config::journal::database_for(&home, journal.as_ref())?;
    let mut for_peers = None;
    if let Some(postgres) = &mut database {
        let (socket, address) = peers::listen(postgres, journal.and_then(|journal| journal.address)).await?;
        (for_peers, postgres.address) = (Some(socket), Some(address.to_string()));
    }
    if let Err(error) = Unit::record_own(&home) {
        tracing::warn!(%error, "clients cannot be told whether systemd runs this daemon");
    }
    if let Err(error) = starts::record(&home) {
        tracing::warn!(%error, "this start will not be marked in the inspector");
    }

    let tree = open_tree(&home, database).await?;
    let first_position = tree.inspector()?.position();
    spans::start(&tree, &home, first_position);
    let (listener, mut address) = listen(&home).await?;
    let mut peers = None;
    if let Some((cluster, socket)) = tree.cluster()?.zip(for_peers) {
        // Clients' tokens and browsers' cookies are signed with this, so they hold on every daemon.
        address.token = String::from_utf8(cluster.shared("token", address.token.into()).await?)?;
        let sharing = home.clone();
        if let Err(error) = blocking(move || config::project_store::share(&sharing)).await? {
            tracing::warn!(error, "the rules of projects on hosts are not shared with the other daemons");
        }
        let (others, tls) = peers::Peers::of(&*cluster).await?;
        peers = Some((Arc::new(others), Listener::public(socket, Some(tls::Tls::fixed(tls)))));
    }
    let (peers, for_peers) = peers.unzip();
    let app = App {
        tree: tree.clone(),
        home: home.clone(),
        public_origin: network.map(|network| network.public_url.origin().ascii_serialization().into()),
        peers,
        stop: Arc::default(),
        tokens: Arc::new(tokens::Tokens::new(home.clone(), &address.token)),
        browsers: Arc::new(browser::Browsers::new(&address.token)),
        layout: watch::Sender::new(()),
        sockets: Semaphore::new(socket::MOST_SOCKETS).into(),
        renderers: Semaphore::new(panes::MOST_RENDERERS).into(),
        mcp: Arc::default(),
        metrics: Arc::default(),
        first_position,
    };
    let (drain, draining) = watch::channel(());
    let ended = Arc::new(Notify::new());
    tokio::spawn(overview::keep_searchable(tree.clone()));
    tokio::spawn(heap::keep_trimmed(tree.clone(), ended.clone()));
    let routes = all_routes();
    let for_peers = for_peers.map(|listener| (listener, router_for_peers(routes.clone(), app.clone())));
    let router = router_for_clients(routes, app.clone());
    let public = public.map(|listener| {
        (listener, router.clone().layer(axum::middleware::map_response(guard::keep_cookie_secure)))
    });
    let serve = |(listener, router)| {
        tokio::spawn(connections::serve(listener, router, ended.clone(), draining.clone()))
    };
    let serving = futures::future::join_all(
        public.into_iter().chain(for_peers).chain([(Listener::local(listener), router)]).map(serve),
    );

    home.set_stopped(false)?;
    home.write_private("daemon.json", &(serde_json::to_string(&address)? + "\n"))?;
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(pid = address.pid, url = address.url, version, "the daemon is ready");
    if detached {
        rustix::stdio::dup2_stderr(std::fs::File::create("/dev/null")?)?;
    }

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = app.stop.notified() => {}
    }
    tracing::info!("stopping; kernels and servers run on");
    if let Err(error) = home.set_stopped(true) {
        tracing::warn!(%error, "waiting clients cannot be told that this stop is meant");
    }
    // A handover may wait for calls, and until then the other daemons pass requests here.
    let drain = app.peers.as_ref().map(|_| drain);
    tree.shut_down().await;
    drop(drain);
    let _ = tokio::time::timeout(DRAIN_TIMEOUT, serving).await;
    Ok(())
}

async fn open_tree(home: &Home, database: Option<Postgres>) -> anyhow::Result<Tree> {
    let (config_home, project_home, rules_home) = (home.clone(), home.clone(), home.clone());
    let mut tree = Tree::builder(home.path())
        .toolbox(own_program()?, relume_toolbox::definitions())
        .settings(move || config::load(&config_home).map(|config| config.settings))
        .project_settings(move |folder, settings| {
            config::projects::Project::at(&rules_home, folder, &settings.hooks)?.settings(settings)
        })
        .project_servers(move |folder, servers| {
            let file = config::checkout::servers_file(&project_home, folder);
            config::project::add_servers(&project_home, &file, servers);
            config::editor::add_servers(&project_home, &file, servers);
        });
    if let Some(postgres) = database {
        tree = tree.postgres(postgres);
    }
    tree.open().await.map_err(|error| match error.kind() {
        ErrorKind::Damaged => anyhow!(
            "{error}; `relume journal verify` says what is lost, and `relume journal salvage` keeps the rest"
        ),
        _ => error.into(),
    })
}

async fn listen_publicly(network: &config::network::Network) -> anyhow::Result<Listener> {
    let tls = network.tls.clone().map(tls::Tls::load).transpose()?;
    let socket = TcpListener::bind(network.listen)
        .await
        .with_context(|| format!("cannot listen on {}", network.listen))?;
    Ok(Listener::public(socket, tls))
}

/// Reuses the last daemon's token, and its port if that is free, so that clients need not look them up again.
async fn listen(home: &Home) -> anyhow::Result<(TcpListener, Address)> {
    let last = home.address().filter(|last| !last.token.is_empty());
    let last_port = last.as_ref().and_then(|last| reqwest::Url::parse(&last.url).ok()?.port());
    let listener = match TcpListener::bind((Ipv4Addr::LOCALHOST, last_port.unwrap_or(0))).await {
        Ok(listener) => listener,
        Err(_) => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on 127.0.0.1")?,
    };
    let token = last.map_or_else(|| random_hex(32), |last| Ok(last.token))?;
    let url = format!("http://{}", listener.local_addr()?);
    Ok((listener, Address { pid: std::process::id(), url, token }))
}

fn all_routes() -> Router<App> {
    sessions::routes()
        .merge(inputs::routes())
        .merge(approvals::routes())
        .merge(schedules::routes())
        .merge(jobs::routes())
        .merge(overview::routes())
        .merge(permissions::routes())
        .merge(workspaces::routes())
        .merge(hosts::routes())
        .merge(events::routes())
        .merge(servers::routes())
        .merge(tools::routes())
        .merge(plugins::routes())
        .merge(sign_in::routes())
        .merge(audits::routes())
        .merge(socket::routes())
        .merge(control::routes())
        .merge(members::routes())
        .merge(journal::routes())
        .merge(panes::routes())
        .merge(models::routes())
        .merge(web::routes())
        .into_router()
}

fn router_for_clients(routes: Router<App>, app: App) -> Router {
    routes
        .layer(axum::middleware::from_fn_with_state(app.clone(), forwarding::forward))
        .layer(axum::middleware::map_request(connections::limit_body_time))
        .layer(DefaultBodyLimit::max(extract::MAX_BODY_BYTES))
        .layer(axum::middleware::from_fn_with_state(app.clone(), guard::guard))
        .layer(axum::middleware::map_response(guard::add_security_headers))
        .with_state(app)
}

fn router_for_peers(routes: Router<App>, app: App) -> Router {
    routes
        .route(members::DELTAS_ROUTE, axum::routing::get(members::send_deltas))
        .layer(DefaultBodyLimit::max(extract::MAX_BODY_BYTES))
        .layer(axum::middleware::from_fn_with_state(app.clone(), forwarding::receive))
        .with_state(app)
}

/// Each kernel and each client takes a descriptor, and the usual soft limit is 256 or 1,024.
fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    const WANTED: u64 = 10_240;
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < WANTED) {
        let current = Some(limit.maximum.map_or(WANTED, |maximum| maximum.min(WANTED)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }
}
