//! One of a few turns to hold a long line, so that many children can't each make the guard hold the longest at once.

use std::time::Duration;

use crate::limits::Share;
use crate::mcp::room::{NoRoom, Room};

/// A line of up to this length needs no turn.
const SHORT: usize = 1 << 20;

pub(super) struct Turn {
    pub(super) share: Share,
    pub(super) patience: Duration,
}

impl Room for Turn {
    fn size(&self) -> usize {
        if self.share.amount() == 0 { SHORT } else { usize::MAX }
    }

    async fn grow_to(&mut self, size: usize) -> Result<(), NoRoom> {
        if size > self.size() { self.share.grow(1, self.patience).await.map_err(|_| NoRoom) } else { Ok(()) }
    }

    fn shrink_to(&mut self, size: usize) {
        self.share.shrink_to((size > SHORT).into());
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;
    use crate::limits::{Budget, Holder};
    use crate::proxy::lines::{Lines, TooLong};

    #[tokio::test(start_paused = true)]
    async fn a_long_line_waits_for_its_turn_and_a_short_one_does_not() {
        let (turns, holder) = (Budget::default(), Holder::Upstream("up".into()));
        let text = format!("short\n{0}\n{0}\n", "x".repeat(2 * SHORT));
        let [mut first, mut second] = [(); 2].map(|()| {
            let turn = Turn { share: turns.share(1, holder.clone(), None), patience: Duration::from_secs(1) };
            Lines::within(text.as_bytes(), usize::MAX, turn)
        });
        let is_read = |line: Option<Result<Bytes, TooLong>>| line.unwrap().is_ok();
        assert!(is_read(first.next().await) && is_read(first.next().await));
        assert!(is_read(second.next().await) && !is_read(second.next().await));
        assert!(is_read(first.next().await) && first.next().await.is_none());
        assert!(is_read(second.next().await));
    }
}
