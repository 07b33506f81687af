//! `stdio`: one upstream, for a client that launches its servers.

use tokio_util::sync::CancellationToken;

use super::{Failure, Options, Outcome, arguments};
use crate::Guard;
use crate::config::{Config, Needs};
use crate::identity::LocalAgent;
use crate::proxy::stdio::Front;
use crate::proxy::{self, Mounts, Served};

/// Guard one upstream on stdin and stdout, for a client that launches its servers
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcp-guard stdio files --agent assistant --config /home/me/mcp-guard.toml")]
pub(super) struct Command {
    /// The upstream's name in the config; a sole upstream needs none
    upstream: Option<String>,
    /// The agent that the client acts as [default: the config's stdio_agent]
    #[arg(long)]
    agent: Option<String>,
}

impl Command {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        // A client gives each server only its own variables, and there are no tokens on stdio.
        let needs = Needs { upstreams: true, notifications: true, ..Needs::POLICY };
        let needs = self.upstream.as_deref().map_or(needs, |name| needs.with_upstream(name));
        let config = Config::load_for(&options.config, needs)?;
        let settings = config.settings();
        let name = match &arguments::upstreams(self.upstream.as_slice(), settings)?[..] {
            [only] => &only.clone(),
            several => return Err(Failure::usage(format_args!("name the upstream to serve: {}", several.join(", ")))),
        };
        let agent =
            LocalAgent(if settings.enabled { arguments::agent(self.agent.as_deref(), settings)? } else { None });
        let shutdown = proxy::shutdown_on_signal()?;
        // An upstream that is added later, with variables of its own, must not make the file invalid here.
        let config = Config::load_for(&options.config, needs.with_upstream(name))?;
        let guard = Guard::open(config).await.map_err(Failure::failed)?;
        guard.share_others_doubt().await.map_err(Failure::failed)?;
        // The front ends its own streams.
        let mounts = Mounts::start(&guard, Served::ToOneClient { name: name.clone() }, &CancellationToken::new())?;

        let front = Front {
            service: mounts.service_of(name),
            agent,
            limits: settings.limits,
            mirrors_arguments: mounts.is_remote(name),
        };
        let outcome = front.run(tokio::io::stdin(), tokio::io::stdout(), &shutdown).await;

        let (flushed, ()) = tokio::join!(guard.close(), mounts.close());
        flushed.map_err(Failure::failed)?;
        Ok(outcome?)
    }
}
