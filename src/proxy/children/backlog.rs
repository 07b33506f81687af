//! A session's latest events, for a client that comes back with `Last-Event-ID`.

use std::collections::VecDeque;
use std::fmt;
use std::str::FromStr;

use super::Rejection;
use super::budgets::{Account, weight};
use super::stream::Delivery;
use crate::limits::Share;

const MAX_EVENTS: usize = 256;
const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct EventId {
    pub(super) stream: u64,
    /// Rises across all the streams of a session.
    pub(super) position: u64,
}

#[derive(Default)]
pub(super) struct Backlog {
    events: VecDeque<(Delivery, Share)>,
    bytes: usize,
    position: u64,
}

impl Backlog {
    /// Gives the delivery its id. The newest is kept whatever its size, if the budget has room for it.
    pub(super) fn keep(&mut self, stream: u64, delivery: &mut Delivery, account: &Account) {
        self.position += 1;
        delivery.id = Some(EventId { stream, position: self.position });
        let bytes = delivery.message.len();
        while (self.events.len() >= MAX_EVENTS || self.bytes + bytes > MAX_BYTES) && self.drop_oldest() {}
        let mut room = account.backlog();
        while room.try_grow(weight(&delivery.message)).is_err() {
            if !self.drop_oldest() {
                return;
            }
        }
        self.bytes += bytes;
        self.events.push_back((delivery.clone(), room));
    }

    fn drop_oldest(&mut self) -> bool {
        self.events.pop_front().map(|(oldest, _)| self.bytes -= oldest.message.len()).is_some()
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    /// What followed `last` on its stream.
    pub(super) fn after(&self, last: EventId) -> VecDeque<Delivery> {
        let follows = |id: EventId| id.stream == last.stream && id.position > last.position;
        self.events.iter().map(|(event, _)| event).filter(|event| event.id.is_some_and(follows)).cloned().collect()
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.stream, self.position)
    }
}

impl FromStr for EventId {
    type Err = Rejection;

    fn from_str(text: &str) -> Result<Self, Rejection> {
        let parsed = text.split_once('-').and_then(|(stream, position)| stream.parse().ok().zip(position.parse().ok()));
        parsed.map(|(stream, position)| Self { stream, position }).ok_or(Rejection::NothingToResume)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept_after(sizes: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut backlog = Backlog::default();
        let limits = crate::settings::Limits::default();
        let account = super::super::budgets::Budgets::new("up".into(), &limits).account(None);
        sizes.into_iter().for_each(|size| backlog.keep(1, &mut Delivery::aside(" ".repeat(size)), &account));
        backlog.after(EventId { stream: 1, position: 0 }).iter().map(|event| event.message.len()).collect()
    }

    #[test]
    fn the_oldest_events_give_way() {
        assert_eq!(kept_after(0..1000), Vec::from_iter(1000 - MAX_EVENTS..1000));
        assert_eq!(kept_after([1, MAX_BYTES - 2, 2]), [MAX_BYTES - 2, 2]);
        assert_eq!(kept_after([1, MAX_BYTES + 1]), [MAX_BYTES + 1]);
    }
}
