//! What the hostile agent does, all at once.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::wire::{Outcomes, Request};

/// Stateless callers of one `command` upstream, more than it may have children.
pub(super) const USERS: u32 = 40;
/// Between one caller's requests, and between the first requests of two callers.
const PAUSE: Duration = Duration::from_millis(500);
const STAGGER: Duration = Duration::from_millis(5);
/// Longer than a client may leave a reply unread.
const PATIENT: Duration = Duration::from_secs(45);

struct Abuse {
    name: &'static str,
    callers: u32,
    request: Request,
    patience: Duration,
}

/// Keeps up each abuse whose name holds `only`, and says what came of its requests.
pub(super) async fn all(address: SocketAddr, length: Duration, only: &str) -> BTreeMap<&'static str, Outcomes> {
    let abuses = abuses().into_iter().filter(|abuse| abuse.name.contains(only));
    let mut by_name = BTreeMap::<_, Outcomes>::new();
    for (name, outcomes) in join_all(abuses.map(|abuse| abuse.keep_up(address, length))).await {
        for (outcome, count) in outcomes {
            *by_name.entry(name).or_default().entry(outcome).or_default() += count;
        }
    }
    by_name
}

fn abuses() -> Vec<Abuse> {
    let abuse = |name, callers, request| Abuse { name, callers, request, patience: PATIENT };
    let call = |upstream, tool| Request::call("bob", upstream, tool, json!({}));
    let large_call = |upstream, tool| Request::call("bob", upstream, tool, json!({ "text": "y".repeat(4_000_000) }));
    let mut abuses = vec![
        abuse("8 MiB replies", 50, call("hostile", "large")),
        abuse("8 MiB replies, healthy", 50, call("healthy", "large")),
        abuse("8 MiB replies, streamed", 50, call("hostile", "streamed")),
        abuse("8 MiB replies, unread", 100, call("hostile", "large").unread()),
        abuse("15 million numbers", 1, call("hostile", "numbers")),
        abuse("2.5 million secrets", 1, call("hostile", "secrets")),
        abuse("open calls of 4 MB", 80, large_call("hostile", "open")),
        abuse("tickets of 4 MB", 1, large_call("hostile", "held")),
        abuse("silent upstream", 600, call("hostile", "silent")),
        Abuse { patience: PAUSE, ..abuse("deaf child", 4, large_call("deaf-child", "deaf")) },
        abuse("junk from a child", 1, call("child", "junk")),
        abuse("8 MiB from a child", 8, call("child", "large")),
        abuse("sessions on children", 4, Request::initialize("bob", "child")),
        abuse("connections kept alive", 1000, call("healthy", "small").kept_alive()),
        abuse("bad lists", 32, call("lists", "unknown")),
        abuse("idle connections", 600, Request::none()),
    ];
    let user = |number| Request::call(&format!("user-{number}"), "child", "small", json!({}));
    abuses.extend((0..USERS).map(|number| abuse("users in turn on a child", 1, user(number))));
    abuses
}

impl Abuse {
    async fn keep_up(self, address: SocketAddr, length: Duration) -> (&'static str, Outcomes) {
        let outcomes = Mutex::new(Outcomes::new());
        let caller = async |number| {
            sleep(STAGGER * number).await;
            loop {
                let outcome = self.request.send(address, self.patience).await;
                *outcomes.lock().entry(outcome).or_default() += 1;
                sleep(PAUSE).await;
            }
        };
        let _: Result<Vec<()>, _> = timeout(length, join_all((0..self.callers).map(caller))).await;
        (self.name, outcomes.into_inner())
    }
}
