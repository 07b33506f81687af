//! The bounded queue between a child and one HTTP response.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::SendTimeoutError;

use super::backlog::EventId;
use super::budgets::{Account, weight};
use crate::limits::Share;
use crate::mcp::{Overload, code};

/// Messages that may wait for a client to read them. Their bytes have a budget too.
const CAPACITY: usize = 4096;

/// A message for a client.
#[derive(Clone)]
pub(super) struct Delivery {
    pub(super) message: Bytes,
    pub(super) id: Option<EventId>,
    /// The id of the request that it answers, as the client wrote it.
    pub(super) answers: Option<String>,
    pub(super) error_code: Option<i32>,
    /// Its part of the budget, while it waits in an inbox.
    pub(super) room: Option<Arc<Share>>,
}

/// The sending end. By default it leads nowhere.
#[derive(Default)]
pub(super) struct Outlet(Option<(mpsc::Sender<Delivery>, Account)>);

/// The receiving end.
pub(super) struct Inbox {
    pub(super) stream: u64,
    missed: VecDeque<Delivery>,
    live: mpsc::Receiver<Delivery>,
}

/// A delivery and where it goes, to be made once the switchboard is unlocked.
pub(super) struct Parcel {
    stream: u64,
    to: mpsc::Sender<Delivery>,
    room: Share,
    delivery: Delivery,
}

impl Delivery {
    /// A request or a notification.
    pub(super) fn aside(message: String) -> Self {
        Self { message: message.into(), id: None, answers: None, error_code: None, room: None }
    }
}

impl Outlet {
    pub(super) fn is_connected(&self) -> bool {
        self.0.as_ref().is_some_and(|(sender, _)| !sender.is_closed())
    }

    pub(super) fn parcel(&self, stream: u64, delivery: Delivery) -> Option<Parcel> {
        let (to, account) = self.0.as_ref().filter(|_| self.is_connected())?;
        Some(Parcel { stream, to: to.clone(), room: account.output(), delivery })
    }
}

impl Inbox {
    pub(super) fn open(stream: u64, missed: VecDeque<Delivery>, account: Account) -> (Outlet, Self) {
        let (sender, live) = mpsc::channel(CAPACITY);
        (Outlet(Some((sender, account))), Self { stream, missed, live })
    }

    /// Dropping this future loses nothing.
    pub(super) async fn next(&mut self) -> Option<Delivery> {
        match self.missed.pop_front() {
            None => self.live.recv().await,
            missed => missed,
        }
    }

    /// Waits for the next delivery, and leaves it in place.
    pub(super) async fn peek(&mut self) -> Option<&Delivery> {
        let next = self.next().await?;
        self.missed.push_front(next);
        self.missed.front()
    }
}

impl Parcel {
    /// The error is the stream of a client that is there, but has not made room within `patience`.
    pub(super) async fn deliver(self, patience: Duration) -> Result<(), u64> {
        let Self { stream, to, mut room, mut delivery } = self;
        let weight = weight(&delivery.message);
        // Even the shortest timer would let a flood of stalled streams slow a child down.
        let may_wait = !patience.is_zero();
        if room.try_grow(weight).is_ok() || (may_wait && room.grow(weight, patience).await.is_ok()) {
            delivery.room = Some(room.into());
        } else {
            let reason = "The request ran, but its answer was dropped: too many others are waiting to be read.";
            let error = Overload::met("child_output", reason).message(Some(delivery.answers.as_deref().ok_or(stream)?));
            delivery = Delivery { message: error.into(), error_code: Some(code::INTERNAL_ERROR), ..delivery };
        }
        if to.capacity() == 0 && !may_wait {
            return Err(stream);
        }
        match to.send_timeout(delivery, patience).await {
            Err(SendTimeoutError::Timeout(_)) => Err(stream),
            Ok(()) | Err(SendTimeoutError::Closed(_)) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::budgets::Budgets;
    use super::*;
    use crate::identity::CallerId;
    use crate::settings::Limits;

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_does_not_read_loses_its_own_messages_and_nobody_elses() {
        let budgets = Budgets::new("up".into(), &Limits { max_message_bytes: 1 << 20, ..Limits::default() });
        let open = |caller| Inbox::open(1, VecDeque::new(), budgets.account(Some(CallerId([caller; 12]))));
        let large = Delivery::aside(" ".repeat(1 << 20));
        let send = async |to: &Outlet, delivery| to.parcel(1, delivery).unwrap().deliver(Duration::from_secs(10)).await;
        let (stalled, unread) = open(0);
        while send(&stalled, large.clone()).await.is_ok() {}
        assert!(unread.live.len() < 64);

        let answer = Delivery { answers: Some("7".into()), ..large };
        for (caller, error_code) in [(0, Some(code::INTERNAL_ERROR)), (1, None)] {
            let (outlet, mut inbox) = open(caller);
            send(&outlet, answer.clone()).await.unwrap();
            assert_eq!(inbox.next().await.unwrap().error_code, error_code);
        }
    }
}
