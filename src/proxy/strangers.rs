//! Connections on which nobody has been served yet. They are kept few, so that whoever can reach the port
//! cannot use up the files and memory that known callers need. Nor can a known caller, by leaving connections idle.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::header::CONNECTION;
use http::{HeaderValue, Method, Request, Response};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::identity::{CallerId, Recognition};
use crate::limits::{OpenRequests, Slot};
use crate::mcp::reply::is_event_stream;
use crate::telemetry::count_overload;

const MOST: usize = 512;
/// Any more of one caller's connections are served, and then closed.
const MOST_KEPT_ALIVE: usize = 512;
/// Every connection has this long to make its first request, however many arrive together.
const GRACE: Duration = Duration::from_secs(1);
const BETWEEN_LOOKS: Duration = Duration::from_millis(5);

/// Those that are not in the middle of a request, oldest first.
#[derive(Default)]
pub(super) struct Strangers {
    idle: Idle,
    admitted: AtomicU64,
    kept_alive: OpenRequests,
}

type Idle = Arc<Mutex<BTreeMap<(Instant, u64), Arc<Notify>>>>;

/// Whether one connection is a stranger's.
pub(super) struct Standing {
    idle: Idle,
    key: (Instant, u64),
    dismissed: Arc<Notify>,
    is_idle: AtomicBool,
    kept_alive: OpenRequests,
    /// Set once it is a known caller's. Without a slot, it closes after its response.
    known: OnceLock<Option<Slot>>,
}

/// A request that has no response yet. A stranger's connection is not dismissed meanwhile.
pub(super) struct Visit {
    stranger: Option<(Arc<Standing>, Recognition)>,
    /// Anyone may get a success to other requests, such as a health check.
    is_message: bool,
}

impl Strangers {
    pub(super) fn admit(&self) -> Arc<Standing> {
        let key = (Instant::now(), self.admitted.fetch_add(1, Ordering::Relaxed));
        let standing = Standing {
            idle: Arc::clone(&self.idle),
            key,
            dismissed: Arc::default(),
            is_idle: true.into(),
            kept_alive: self.kept_alive.clone(),
            known: OnceLock::new(),
        };
        standing.become_idle();
        standing.into()
    }

    /// Returns when there is room for one more.
    pub(super) async fn make_room(&self) {
        while self.idle.lock().len() >= MOST {
            self.dismiss_oldest().await;
        }
    }

    /// Dismisses the oldest, or waits a little for its grace to end. `false` if there are none.
    pub(super) async fn dismiss_oldest(&self) -> bool {
        let due = match self.idle.lock().first_entry() {
            Some(oldest) => (oldest.key().0.elapsed() >= GRACE).then(|| oldest.remove()),
            None => return false,
        };
        if let Some(dismissed) = due {
            dismissed.notify_one();
            count_overload("idle_connections");
            tokio::task::yield_now().await;
        } else {
            sleep(BETWEEN_LOOKS).await;
        }
        true
    }
}

impl Standing {
    pub(super) async fn dismissed(&self) {
        self.dismissed.notified().await;
        // A request may have begun just as it was dismissed.
        while !self.is_idle.load(Ordering::Relaxed) {
            self.dismissed.notified().await;
        }
    }

    pub(super) fn visit<B>(self: &Arc<Self>, request: &mut Request<B>) -> Visit {
        let stranger = self.known.get().is_none().then(|| {
            self.is_idle.store(false, Ordering::Relaxed);
            self.idle.lock().remove(&self.key);
            (Arc::clone(self), request.extensions_mut().get_or_insert_default::<Recognition>().clone())
        });
        Visit { stranger, is_message: request.method() == Method::POST && request.uri().path() != "/healthz" }
    }

    fn become_idle(&self) {
        self.is_idle.store(true, Ordering::Relaxed);
        self.idle.lock().insert(self.key, Arc::clone(&self.dismissed));
    }
}

impl Drop for Standing {
    fn drop(&mut self) {
        self.idle.lock().remove(&self.key);
    }
}

impl Visit {
    pub(super) fn end<B>(self, response: &mut Response<B>) {
        let Some((stranger, recognition)) = self.stranger else { return };
        if response.status().is_success() && (self.is_message || is_event_stream(response.headers())) {
            let caller = recognition.0.get().copied().unwrap_or(CallerId([0; _]));
            if stranger.known.get_or_init(|| stranger.kept_alive.open(caller, MOST_KEPT_ALIVE)).is_none() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
        } else {
            stranger.become_idle();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_idle_strangers_give_way_and_only_after_their_grace() {
        let (strangers, start) = (Strangers::default(), Instant::now());
        let [known, busy, refused, prober, silent] = std::array::from_fn(|_| strangers.admit());
        let post = |path| Request::post(path).body(()).unwrap();
        let status = |status| Response::builder().status(status).body(()).unwrap();
        known.visit(&mut post("/mcp")).end(&mut status(200));
        let _open = busy.visit(&mut post("/mcp"));
        refused.visit(&mut post("/mcp")).end(&mut status(401));
        prober.visit(&mut post("/healthz")).end(&mut status(200));

        let mut flood = Vec::new();
        for _ in 0..MOST * 2 {
            strangers.make_room().await;
            flood.push(strangers.admit());
        }
        assert!(start.elapsed() >= GRACE);
        let is_dismissed = |standing: Arc<Standing>| standing.dismissed().now_or_never().is_some();
        assert_eq!([known, busy, refused, prober, silent].map(is_dismissed), [false, false, true, true, true]);
        drop(flood);
        assert!(!strangers.dismiss_oldest().await);
    }

    #[tokio::test]
    async fn a_caller_with_many_connections_has_the_next_closed_and_others_do_not() {
        let strangers = Strangers::default();
        let serve = |caller| {
            let (mut request, mut response) = (Request::post("/mcp").body(()).unwrap(), Response::new(()));
            let standing = strangers.admit();
            let visit = standing.visit(&mut request);
            request.extensions().get::<Recognition>().unwrap().0.set(CallerId([caller; _])).unwrap();
            visit.end(&mut response);
            (standing, response.headers().contains_key(CONNECTION))
        };
        let mut kept = Vec::from_iter((0..MOST_KEPT_ALIVE).map(|_| serve(1)));
        assert!(kept.iter().all(|(_, is_closed)| !is_closed));
        assert_eq!([serve(1).1, serve(2).1], [true, false]);
        kept.pop();
        assert!(!serve(1).1);
    }
}
