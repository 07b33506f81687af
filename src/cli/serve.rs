//! `serve`: the HTTP proxy.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use tower::Layer;

use super::{Failure, Options, Outcome, arguments, console, telemetry};
use crate::Guard;
use crate::config::{Config, Needs};
use crate::proxy::{self, Gateway, Listener, Upstream};
use crate::settings::Settings;

/// Guard the config's upstreams behind one HTTP address
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcp-guard serve --config mcp-guard.toml")]
pub(super) struct Command {}

impl Command {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        let config = Config::load_for(&options.config, Needs::ALL)?;
        let settings = config.settings();
        check(settings)?;
        let shutdown = proxy::shutdown_on_signal()?;
        let upstreams = settings.upstreams.keys().map(|name| Ok((name, Upstream::new(&config, name)?)));
        let upstreams: BTreeMap<_, _> = upstreams.collect::<Outcome<_>>()?;
        let mut listener = Listener::bind(settings.serve.listen, &settings.limits)?;
        if let Some(tls) = &settings.serve.tls {
            listener = listener.with_tls(tls)?;
        }
        let metrics = telemetry::metrics(settings)?;
        let guard = Guard::open(config.clone()).await.map_err(Failure::failed)?;
        let (console, _saved_link) = console::beside_serve(&guard, settings).await?;

        let mut gateway = Gateway::new(settings, shutdown.clone());
        for (name, upstream) in &upstreams {
            gateway.mount(name, guard.upstream_layer(name).layer(upstream.clone()));
            tracing::info!("serving `{name}` at {}/mcp/{name}", listener.url());
        }
        let others = [console, metrics].into_iter().flatten().map(|(other, routes)| other.serve(routes, &shutdown));
        tokio::join!(listener.serve(gateway.into_service(), &shutdown), join_all(others));

        let (flushed, _) = tokio::join!(guard.close(), join_all(upstreams.values().map(Upstream::close)));
        flushed.map_err(Failure::failed)
    }
}

fn check(settings: &Settings) -> Outcome {
    arguments::upstreams(&[], settings)?;
    let listen = settings.serve.listen;
    let (fault, remedy) = match (settings.enabled, settings.agents.is_empty()) {
        _ if listen.ip().to_canonical().is_loopback() => return Ok(()),
        (true, false) => return Ok(()),
        (true, true) => ("no agents are defined", "define an agent under [agents]"),
        (false, _) => ("the guard is disabled", "enable the guard"),
    };
    Err(Failure::usage(format_args!(
        "serve.listen is {listen}, but {fault}, so anyone who can reach it could call every tool; \
         {remedy}, or listen on a loopback address such as 127.0.0.1"
    )))
}

impl From<proxy::SetupError> for Failure {
    fn from(error: proxy::SetupError) -> Self {
        Self::usage(error)
    }
}
