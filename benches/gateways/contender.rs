//! Setting up, starting and checking what is measured.

use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
use base64::prelude::*;
use serde_json::json;
use tempfile::TempDir;
use tower::Layer;
use tower::util::BoxCloneSyncService;
use tower_mcp_guard::{Config, Guard, Migrator, Query, Status};

use crate::load::{Endpoint, Load, Transport, Until};
use crate::process::Process;
use crate::upstream::Upstream;
use crate::workload::{Ask, Script, Workload};
use crate::{Options, Result, policy};

#[derive(Clone, PartialEq)]
pub(crate) enum Kind {
    Direct,
    Nginx(PathBuf),
    McpProxy(PathBuf),
    Peer(PathBuf),
    Serve,
    ServeWithJwts,
    ServeOnPostgres(String),
    BareService,
    Layer { trail: bool },
}

/// Something to measure, warmed up, with an upstream of its own.
pub(crate) struct Contender {
    pub(crate) load: Load,
    pub(crate) endpoint: Endpoint,
    pub(crate) folder: TempDir,
    kind: Kind,
    ask: Ask,
    upstream: Arc<Upstream>,
    process: Option<Process>,
    guard: Option<Guard>,
}

impl Contender {
    pub(crate) async fn start(kind: Kind, workload: Workload, options: &Options, text: &str) -> Result<Self> {
        let (script, folder) = (Script::new(workload, text), TempDir::new()?);
        let (upstream, address) = (Upstream::new(script.clone()), TcpListener::bind("127.0.0.1:0")?.local_addr()?);
        let (origin, at) = (upstream.listen()?, folder.path());
        let (url, config_file) = (format!("http://{origin}/mcp"), at.join("mcp-guard.toml"));
        let mut tokens = Vec::from_iter((0..workload.agents).map(policy::token));
        let (mut transport, mut process, mut guard) = (Transport::Http(address), None, None);
        match &kind {
            Kind::Direct => transport = Transport::Http(origin),
            Kind::BareService => transport = Transport::InProcess(upstream.service()),
            Kind::Nginx(nginx) => {
                std::fs::write(at.join("nginx.conf"), nginx_config(address, origin))?;
                process = Some(Process::start(nginx, &["-p", ".", "-c", "nginx.conf", "-e", "stderr"], at)?);
            }
            Kind::McpProxy(proxy) => {
                std::fs::write(at.join("proxy.toml"), mcp_proxy_config(address, &url, &tokens, workload))?;
                process = Some(Process::start(proxy, &["--config", "proxy.toml"], at)?);
            }
            Kind::Peer(peer) => process = Some(Process::start(peer, &[&address.port().to_string(), &url], at)?),
            Kind::Layer { trail } => {
                std::fs::write(&config_file, format!("audit.enabled = {trail}\n{}", policy::everything_on(workload)))?;
                let layer = guard.insert(Guard::open(Config::load(&config_file)?).await?).layer();
                transport = Transport::InProcess(BoxCloneSyncService::new(layer.layer(upstream.service())));
            }
            Kind::Serve | Kind::ServeWithJwts | Kind::ServeOnPostgres(_) => {
                let mut config = format!("serve.listen = '{address}'\nupstreams.files.url = '{url}'\n");
                if kind == Kind::ServeWithJwts {
                    tokens = issue_jwts(workload.agents, &at.join("issuer.pem"))?;
                    config += "jwt = { issuer = 'issuer', audience = 'guard', public_key_file = 'issuer.pem' }\n";
                }
                if let Kind::ServeOnPostgres(url) = &kind {
                    let database = sea_orm::Database::connect(url).await?;
                    for _ in Migrator::list() {
                        Migrator::roll_back(&database).await?;
                    }
                    Migrator::migrate(&database).await?;
                    config += &format!("database_url = '{url}'\n");
                }
                std::fs::write(&config_file, config + &policy::everything_on(workload))?;
                process = Some(Process::start(&options.guard, &["serve"], at)?);
            }
        }
        if process.is_some() {
            await_listener(address, at).await?;
        }
        let credentials =
            tokens.iter().map(|token| format!("Bearer {token}").parse()).collect::<std::result::Result<_, _>>()?;
        let (path, tool_prefix) = if matches!(kind, Kind::McpProxy(_)) { ("/", "files/") } else { ("/mcp", "") };
        let endpoint = Endpoint { transport, path, tool_prefix, credentials };
        let mut load = Load::new(script, endpoint.clone());
        // Every agent calls each of its tools once, so that pins and labels are in place.
        load.run(Until::Calls(4 * workload.agents as u64)).await?;
        load.run(Until::Time(Instant::now() + Duration::from_millis(300))).await?;
        Ok(Self { load, endpoint, folder, kind, ask: workload.ask, upstream, process, guard })
    }

    /// The process that does the work. Without a gateway, that is the benchmark itself.
    pub(crate) fn process_id(&self) -> u32 {
        self.process.as_ref().map_or(std::process::id(), |process| process.0.id())
    }

    /// Checks that the tool ran once for each call, and that the trail has one record for each and verifies.
    pub(crate) async fn finish(&mut self) -> Result {
        self.process.as_mut().map(Process::stop).transpose()?;
        let (ran, recorded, status) = match self.ask {
            Ask::Call { .. } => (self.load.sent, self.load.sent, Status::Allowed),
            Ask::Refused => (0, self.load.sent, Status::Denied),
            Ask::List => (0, 0, Status::Allowed),
        };
        expect("the tool's runs", self.upstream.calls(), ran)?;
        let config_file = self.folder.path().join("mcp-guard.toml");
        if config_file.exists() && self.kind != (Kind::Layer { trail: false }) {
            let guard = match self.guard.take() {
                Some(guard) => guard,
                None => Guard::open(Config::load(config_file)?).await?,
            };
            expect("the trail's calls", guard.count(&Query::new()).await?, recorded)?;
            expect("the calls with the right status", guard.count(&Query::new().status(status)).await?, recorded)?;
            guard.verify().await?.is_intact().then_some(()).ok_or("the trail does not verify")?;
            guard.close().await?;
        }
        Ok(())
    }
}

fn expect(what: &str, found: u64, expected: u64) -> Result {
    (found == expected).then_some(()).ok_or(format!("{what} are {found}, not {expected}").into())
}

async fn await_listener(address: SocketAddr, folder: &Path) -> Result {
    for _ in 0..1000 {
        if tokio::net::TcpStream::connect(address).await.is_ok() {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Err(format!("a gateway did not start:\n{}", std::fs::read_to_string(folder.join("log"))?).into())
}

fn nginx_config(address: SocketAddr, upstream: SocketAddr) -> String {
    format!(
        r#"daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; client_max_body_size 8m; client_body_buffer_size 8m; keepalive_requests 1000000000;
            client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
            upstream mcp {{ server {upstream}; keepalive 64; keepalive_requests 1000000000; }}
            server {{
                listen {address};
                location / {{
                    proxy_pass http://mcp; proxy_http_version 1.1; proxy_set_header Connection "";
                    proxy_buffering off; proxy_buffer_size 128k; proxy_buffers 4 128k;
                }}
            }}
        }}"#
    )
}

fn mcp_proxy_config(address: SocketAddr, url: &str, tokens: &[String], workload: Workload) -> String {
    let (port, tools) = (address.port(), Vec::from_iter((0..workload.tools).map(|number| format!("tool_{number}"))));
    format!(
        r#"proxy = {{ name = "peer", listen = {{ host = "127.0.0.1", port = {port} }}, rate_limit = {{ requests = 100000000, period_seconds = 60 }} }}
        auth = {{ type = "bearer", tokens = {tokens:?} }}
        backends = [{{ name = "files", transport = "http", url = "{url}", expose_tools = {tools:?} }}]
        observability = {{ audit = true, log_level = "info,mcp::audit=info" }}"#
    )
}

/// An RS256 token for each agent, from a new key whose public half goes to `key_file`.
fn issue_jwts(agents: usize, key_file: &Path) -> Result<Vec<String>> {
    let key = KeyPair::generate(KeySize::Rsa2048)?;
    let public = BASE64_STANDARD.encode(key.public_key().as_der()?.as_ref());
    std::fs::write(key_file, format!("-----BEGIN PUBLIC KEY-----\n{public}\n-----END PUBLIC KEY-----\n"))?;
    let expiry = jiff::Timestamp::now().as_second() + 3600;
    let issue = |agent| {
        let claims = json!({ "iss": "issuer", "aud": "guard", "sub": format!("agent-{agent}"), "exp": expiry });
        let signed =
            [json!({ "alg": "RS256" }), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; key.public_modulus_len()];
        key.sign(&RSA_PKCS1_SHA256, &aws_lc_rs::rand::SystemRandom::new(), signed.as_bytes(), &mut signature)?;
        Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    };
    (0..agents).map(issue).collect()
}
