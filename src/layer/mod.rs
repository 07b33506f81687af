//! The Tower layer.

mod service;

use std::fmt;
use std::sync::Arc;

use tokio::sync::OnceCell;

pub use self::service::McpGuard;
use crate::config::Config;
use crate::error::Result;
use crate::guard::{Guard, Server};

/// Puts a [`Guard`] in front of an MCP server.
///
/// Every request that reaches it is governed, whatever its path. Add other routes after the
/// layer, or list them in `unguarded_paths`.
///
/// ```
/// # use tower_mcp_guard::{Config, McpGuardLayer};
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let my_mcp_service = axum::routing::post(async || -> () { unreachable!() });
/// let config = Config::from_toml(r#"agents.assistant = { token = "a-long-random-token", allow = ["orders.*"] }"#)?;
/// let app: axum::Router = axum::Router::new().nest_service("/mcp", my_mcp_service).layer(McpGuardLayer::new(config));
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct McpGuardLayer(Arc<Lazy>);

/// A router clones its layers for every route, so all state lives here, once.
struct Lazy {
    config: Config,
    opened: OnceCell<(Guard, Arc<Server>)>,
}

impl McpGuardLayer {
    /// Opens the database on first use, and refuses requests while it can't. For errors at
    /// start-up, open a [`Guard`] and take [`Guard::layer`].
    pub fn new(config: Config) -> Self {
        Self(Arc::new(Lazy { config, opened: OnceCell::new() }))
    }

    /// The guard behind this layer, opened now if it is not yet.
    pub async fn guard(&self) -> Result<Guard> {
        Ok(self.opened().await?.0.clone())
    }

    async fn opened(&self) -> Result<&(Guard, Arc<Server>)> {
        if let Some(opened) = self.0.opened.get() {
            return Ok(opened);
        }
        let open = || async {
            let guard = Guard::open(self.0.config.clone()).await?;
            let server = guard.server(&self.0.config.settings().server);
            Ok((guard, server))
        };
        Box::pin(self.0.opened.get_or_try_init(open)).await
    }

    /// A guard that is switched off needs no database.
    fn may_ask_clients(&self) -> bool {
        self.0.opened.get().is_some_and(|(guard, _)| guard.config().settings().approval.ask_client)
    }

    fn is_idle(&self) -> bool {
        !self.0.opened.initialized() && !self.0.config.settings().enabled
    }
}

impl Guard {
    /// The layer for the host's own server.
    pub fn layer(&self) -> McpGuardLayer {
        self.upstream_layer(&self.config().settings().server)
    }

    pub(crate) fn upstream_layer(&self, name: &str) -> McpGuardLayer {
        McpGuardLayer(Arc::new(Lazy { config: self.config(), opened: (self.clone(), self.server(name)).into() }))
    }
}

impl<S> tower::Layer<S> for McpGuardLayer {
    type Service = McpGuard<S>;

    fn layer(&self, inner: S) -> McpGuard<S> {
        McpGuard { layer: self.clone(), inner }
    }
}

impl fmt::Debug for McpGuardLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpGuardLayer").finish_non_exhaustive()
    }
}
