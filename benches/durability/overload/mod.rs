//! One agent and one upstream do their worst, while another agent calls a healthy upstream.

mod abuse;
pub(crate) mod upstream;
mod wire;

use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;
use tempfile::TempDir;
use tokio::time::sleep;

use self::wire::{Outcomes, Request};

const CAP_KIB: u32 = 512 << 10;
const QUIET: Duration = Duration::from_secs(5);
const BETWEEN_CALLS: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The `mcp-guard` to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_mcp-guard"))]
    guard: PathBuf,
    /// How long the abuse lasts
    #[arg(long, default_value_t = 60)]
    seconds: u64,
    /// Only the abuses whose names hold this
    #[arg(long, default_value = "")]
    only: String,
}

/// `serve` with default limits, under the cap. Nobody reads its log. It is killed when this is dropped.
struct Serve {
    process: Child,
    address: SocketAddr,
    _folder: TempDir,
}

/// How the well-behaved agent's calls went.
#[derive(Default)]
struct Calls {
    outcomes: Outcomes,
    times: Vec<Duration>,
}

pub(crate) async fn measure(options: Options) -> ExitCode {
    let mut serve = Serve::start(&options.guard).await;
    let (address, length) = (serve.address, Duration::from_secs(options.seconds));
    let quiet = call_politely(address, QUIET).await;
    let (loaded, abuses) = tokio::join!(call_politely(address, length), abuse::all(address, length, &options.only));

    for (name, outcomes) in abuses {
        println!("{name:>24}  {outcomes:?}");
    }
    println!("\nThe other agent, quiet:  {}\nThe other agent, loaded: {}", quiet.summary(), loaded.summary());
    let Some(peak) = serve.peak_mib() else {
        println!("FAILED: serve has ended. {}", serve.last_words());
        return ExitCode::FAILURE;
    };
    println!("Peak memory: {peak} MiB");
    if [quiet, loaded].iter().all(|calls| calls.outcomes.keys().eq(["ok"])) {
        return ExitCode::SUCCESS;
    }
    println!("FAILED: not all of the other agent's calls succeeded.");
    ExitCode::FAILURE
}

/// One call at a time, each on a new connection, from a thread that the abuse does not share.
async fn call_politely(address: SocketAddr, length: Duration) -> Calls {
    on_own_thread(async move {
        let (mut calls, end) = (Calls::default(), Instant::now() + length);
        let request = Request::call("ann", "healthy", "small", json!({}));
        while Instant::now() < end {
            let start = Instant::now();
            let outcome = request.send(address, PATIENCE).await;
            calls.times.push(start.elapsed());
            *calls.outcomes.entry(outcome).or_default() += 1;
            sleep(BETWEEN_CALLS).await;
        }
        calls.times.sort();
        calls
    })
    .await
    .unwrap()
}

fn on_own_thread<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> tokio::sync::oneshot::Receiver<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::spawn(|| drop(sender.send(crate::rig::block_on(work))));
    receiver
}

impl Calls {
    fn summary(&self) -> String {
        let [p50, p99, slowest] = [50, 99, 100].map(|percent| self.times[(self.times.len() - 1) * percent / 100]);
        format!("p50 {p50:.1?}, p99 {p99:.1?}, slowest {slowest:.1?}, {:?}", self.outcomes)
    }
}

impl Serve {
    async fn start(guard: &Path) -> Self {
        let (folder, healthy, hostile) = (TempDir::new().unwrap(), upstream::start(), upstream::start());
        let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let user = |number| format!("agents.user-{number} = {{ token = 'token-of-user-{number}', allow = ['*'] }}\n");
        let users = String::from_iter((0..abuse::USERS).map(user));
        let config = format!(
            "serve.listen = '{address}'
            agents.ann = {{ token = 'token-of-ann', allow = ['*'] }}
            agents.bob = {{ token = 'token-of-bob', allow = ['*'] }}
            approval.tools.held.requires_approval = true
            upstreams.healthy.url = 'http://{healthy}/'
            upstreams.hostile.url = 'http://{hostile}/'
            upstreams.child = {{ command = {harness:?}, args = ['child'] }}
            upstreams.deaf-child = {{ command = {harness:?}, args = ['child'] }}
            upstreams.lists.url = 'http://{hostile}/lists'
            {users}",
            harness = std::env::current_exe().unwrap(),
        );
        std::fs::write(folder.path().join("mcp-guard.toml"), config).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", &format!("ulimit -d {CAP_KIB} && ulimit -Sn 1024 && exec \"$0\" serve")]);
        command.arg(std::path::absolute(guard).unwrap()).current_dir(folder.path()).env_clear();
        command.env("TOKIO_WORKER_THREADS", "2").stdin(Stdio::null()).stderr(Stdio::piped());
        let mut serve = Self { process: command.spawn().unwrap(), address, _folder: folder };
        while tokio::net::TcpStream::connect(address).await.is_err() {
            assert!(serve.peak_mib().is_some(), "serve did not start. {}", serve.last_words());
            sleep(BETWEEN_CALLS).await;
        }
        serve
    }

    /// `None` if it has ended.
    fn peak_mib(&self) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).ok()?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
        Some(kib.trim().parse::<u64>().ok()? >> 10)
    }

    fn last_words(&mut self) -> String {
        let mut log = Vec::new();
        self.process.stderr.take().unwrap().read_to_end(&mut log).unwrap();
        format!("{}:\n{}", self.process.wait().unwrap(), String::from_utf8_lossy(&log[log.len().saturating_sub(500)..]))
    }
}

impl Drop for Serve {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
