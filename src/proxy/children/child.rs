//! One child: the task that runs its process, and starts it again after a crash.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::{Mutex, MutexGuard};
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::headers::Declared;
use super::launcher::{Launcher, Process};
use super::stream::{Inbox, Parcel};
use super::switchboard::Switchboard;
use super::{Rejection, roots};
use crate::mcp::json::{Document, Edits, Strictness};
use crate::mcp::reply::Reply;
use crate::mcp::request::Message;
use crate::proxy::lines::{Lines, TooLong, line};
use crate::proxy::platform::ProcessGroup;

/// Lines that may wait for the process to read them. Past this, their senders wait.
const QUEUE: usize = 256;
/// How long the output of a process that has exited may take to end, and the reverse.
const LAST_WORDS: Duration = Duration::from_millis(500);
const INITIALIZED: &[u8] = b"{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n";

pub(super) struct Child {
    launcher: Arc<Launcher>,
    /// A request is entered here and queued under the one lock. So when the open requests are
    /// failed and the queue is emptied, none that was called failed can still run.
    switchboard: Mutex<Switchboard>,
    queue: mpsc::Sender<Bytes>,
    declared: Mutex<Declared>,
    usage: Mutex<Usage>,
    stop: CancellationToken,
}

struct Usage {
    leases: usize,
    last_ended: Instant,
}

/// Keeps a child from counting as idle.
pub(super) struct Lease(Arc<Child>);

impl Child {
    /// Its process starts with the first message.
    pub(super) fn new(launcher: Arc<Launcher>, stop: CancellationToken) -> Arc<Self> {
        let (queue, queued) = mpsc::channel(QUEUE);
        let child = Arc::new(Self {
            switchboard: Mutex::new(Switchboard::new(launcher.limits.max_open_streams)),
            launcher,
            queue,
            declared: Mutex::default(),
            usage: Mutex::new(Usage { leases: 0, last_ended: Instant::now() }),
            stop,
        });
        tokio::spawn(Arc::clone(&child).supervise(queued));
        child
    }

    pub(super) fn lease(self: &Arc<Self>) -> Lease {
        self.usage.lock().leases += 1;
        Lease(Arc::clone(self))
    }

    pub(super) fn idle_for(&self) -> Option<Duration> {
        let usage = self.usage.lock();
        (usage.leases == 0).then(|| usage.last_ended.elapsed())
    }

    pub(super) fn stop(&self) {
        self.stop.cancel();
    }

    pub(super) fn switchboard(&self) -> MutexGuard<'_, Switchboard> {
        self.switchboard.lock()
    }

    pub(super) fn declared(&self) -> MutexGuard<'_, Declared> {
        self.declared.lock()
    }

    /// Sends a request with `edits` made to it.
    pub(super) async fn ask(&self, request: &Message<'_>, edits: Edits) -> Result<Inbox, Rejection> {
        let place = self.queue.reserve().await.or(Err(Rejection::NoSuchSession))?;
        let mut switchboard = self.switchboard();
        if self.stop.is_cancelled() {
            return Err(Rejection::NoSuchSession);
        }
        let (line, inbox) = switchboard.open(request, edits)?;
        place.send(line);
        Ok(inbox)
    }

    /// Sends a notification or an answer.
    pub(super) async fn tell(&self, message: &Message<'_>) -> Result<(), Rejection> {
        let place = self.queue.reserve().await.or(Err(Rejection::NoSuchSession))?;
        if let Some(line) = self.switchboard().pass(message) {
            place.send(line);
        }
        Ok(())
    }

    /// Cancels the request behind `inbox`, unless it has been answered.
    pub(super) fn abandon(&self, inbox: &Inbox) {
        if let Some(cancellation) = self.switchboard().abandon(inbox) {
            // A process that is this far behind in its reading would learn of it too late anyway.
            let _ = self.queue.try_send(cancellation);
        }
    }

    async fn supervise(self: Arc<Self>, mut queued: mpsc::Receiver<Bytes>) {
        while let Some(Some(first)) = self.stop.run_until_cancelled(queued.recv()).await {
            match self.stop.run_until_cancelled(self.launcher.launch()).await {
                Some(Ok(process)) => self.run(process, first, &mut queued).await,
                Some(Err(error)) => self.fail(&format!("could not be started: {error}"), &mut queued).await,
                None => {}
            }
        }
        queued.close();
        self.fail("was stopped", &mut queued).await;
        self.switchboard().hang_up();
    }

    async fn run(&self, process: Process<'_>, first: Bytes, queued: &mut mpsc::Receiver<Bytes>) {
        let Process { mut group, stdin, stdout, place } = process;
        let answered = Notify::new();
        let fault = tokio::select! {
            biased;
            () = self.stop.cancelled() => "was stopped".into(),
            fault = self.read_until_exit(stdout, &mut group, &answered) => fault,
            () = async {
                let _ = self.write(stdin, first, queued, &answered).await;
                sleep(LAST_WORDS * 2).await;
            } => "closed its input".into(),
        };
        tokio::join!(self.fail(&fault, queued), group.stop());
        drop(place);
    }

    async fn write(
        &self,
        mut stdin: ChildStdin,
        first: Bytes,
        queued: &mut mpsc::Receiver<Bytes>,
        answered: &Notify,
    ) -> std::io::Result<()> {
        // A session outlives a crash: the new process is greeted as the first one was.
        let greeting = self.switchboard().greeting();
        if let Some(greeting) = greeting {
            stdin.write_all(&greeting).await?;
            answered.notified().await;
            stdin.write_all(INITIALIZED).await?;
        }
        stdin.write_all(&first).await?;
        while let Some(line) = queued.recv().await {
            stdin.write_all(&line).await?;
        }
        Ok(())
    }

    async fn read_until_exit(&self, stdout: Lines<ChildStdout>, group: &mut ProcessGroup, answered: &Notify) -> String {
        let mut reading = std::pin::pin!(self.read(stdout, answered));
        let status = tokio::select! {
            () = &mut reading => timeout(LAST_WORDS, group.wait()).await.ok().flatten(),
            status = group.wait() => {
                // A daemon that left the group may hold the pipe open for ever.
                let _ = timeout(LAST_WORDS, reading).await;
                status
            }
        };
        status.map_or("closed its output".into(), |status| format!("ended ({status})"))
    }

    async fn read(&self, mut stdout: Lines<ChildStdout>, answered: &Notify) {
        while let Some(next) = stdout.next().await {
            let parcels = match next {
                Ok(next) => self.sort(&next, answered),
                Err(TooLong) => self.give_up("sent a message that is too large (limits.max_message_bytes)"),
            };
            for parcel in parcels {
                self.deliver(parcel).await;
            }
        }
    }

    fn sort(&self, text: &Bytes, answered: &Notify) -> Vec<Parcel> {
        let document = Document::from_bytes(text, Strictness::STORED);
        let message = match &document {
            Ok(document) if document.root().get("jsonrpc").is_some() => document.root(),
            // There is no telling whose answer this was, and nobody should wait for it in vain.
            Err(error) if text.starts_with(b"{") && memchr::memmem::find(text, b"\"jsonrpc\"").is_some() => {
                return self.give_up(&format!("sent a message that cannot be read: {error}"));
            }
            _ => {
                tracing::warn!("{}: dropped a line of output that is not a JSON-RPC message", self.launcher.name);
                return Vec::new();
            }
        };
        if let Some(refusal) = roots::refusal(message).filter(|_| !self.launcher.settings.allow_roots) {
            let _ = self.queue.try_send(line(&refusal));
            return Vec::new();
        }
        let reply = Reply::new(message);
        self.declared().learn(reply, &self.launcher);
        if reply.is_answer() {
            answered.notify_one();
        }
        self.switchboard().route(message).into_iter().collect()
    }

    fn give_up(&self, fault: &str) -> Vec<Parcel> {
        let reason = self.report(fault);
        self.switchboard().fail_all(&reason)
    }

    async fn fail(&self, fault: &str, queued: &mut mpsc::Receiver<Bytes>) {
        let reason = self.report(fault);
        let parcels = {
            let mut switchboard = self.switchboard();
            while queued.try_recv().is_ok() {}
            switchboard.fail_all(&reason)
        };
        join_all(parcels.into_iter().map(|parcel| self.deliver(parcel))).await;
    }

    async fn deliver(&self, parcel: Parcel) {
        if let Err(stalled) = parcel.deliver().await {
            tracing::warn!("{}: closed the stream of a client that had stopped reading", self.launcher.name);
            self.switchboard().disconnect(stalled);
        }
    }

    fn report(&self, fault: &str) -> String {
        let reason = format!("The upstream `{}` {fault}.", self.launcher.name);
        if !self.stop.is_cancelled() {
            tracing::warn!("{reason}");
        }
        reason
    }
}

impl Deref for Lease {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut usage = self.usage.lock();
        *usage = Usage { leases: usage.leases - 1, last_ended: Instant::now() };
    }
}
