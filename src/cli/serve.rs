//! `serve`: the HTTP proxy.

use futures_util::future::join_all;

use super::{Failure, Options, Outcome, arguments, console, telemetry};
use crate::Guard;
use crate::config::{Config, Needs};
use crate::proxy::{self, Gateway, Hangups, Listener, Mounts, Served};

/// Guard the config's upstreams behind one HTTP address
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcp-guard serve --config mcp-guard.toml")]
pub(super) struct Command {}

impl Command {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        let config = Config::load_for(&options.config, Needs::ALL)?;
        let settings = config.settings();
        arguments::upstreams(&[], settings)?;
        if let Some(exposure) = settings.exposure() {
            return Err(Failure::usage(exposure));
        }
        proxy::raise_open_file_limit();
        let shutdown = proxy::shutdown_on_signal()?;
        let hangups = Hangups::listen()?;
        let mut listener = Listener::bind(settings.serve.listen, &settings.limits)?;
        if let Some(tls) = &settings.serve.tls {
            listener = listener.with_tls(tls)?;
        }
        let metrics = telemetry::metrics(settings)?;
        let guard = Guard::open(config.clone()).await.map_err(Failure::failed)?;
        let (console, _saved_link) = console::beside_serve(&guard, settings).await?;
        tokio::spawn(reload_on(hangups, guard.clone()));

        let mounts = Mounts::start(&guard, Served::All { url: listener.url() }, &shutdown)?;
        let gateway = Gateway::new(&guard, &mounts);
        let others = [console, metrics].into_iter().flatten().map(|(other, routes)| other.serve(routes, &shutdown));
        tokio::join!(listener.serve(gateway.into_service(), &shutdown), join_all(others));

        let (flushed, ()) = tokio::join!(guard.close(), mounts.close());
        flushed.map_err(Failure::failed)
    }
}

async fn reload_on(mut hangups: Hangups, guard: Guard) {
    while hangups.next().await {
        // A failure has been logged and recorded.
        let _ = guard.reload_as(Some("SIGHUP")).await;
    }
}

impl From<proxy::SetupError> for Failure {
    fn from(error: proxy::SetupError) -> Self {
        Self::usage(error)
    }
}
