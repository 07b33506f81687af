//! The memory that requests and replies take while they pass through: `limits.max_buffered_bytes`.

use std::time::Duration;

use bytes::Bytes;

use super::{Budget, Holder, Share};
use crate::mcp::room::{NoRoom, Room, SMALL};
use crate::telemetry::count_overload;

/// How long a request waits for room.
const PATIENCE: Duration = Duration::from_secs(10);
/// A reply's work is done and would be lost, so it waits for as long as clients do.
const PATIENCE_FOR_REPLY: Duration = Duration::from_secs(60);

/// The room that one message takes, charged to its caller and its server.
pub(crate) struct Buffer {
    share: Share,
    /// The limits on size decide which messages pass. One that needs more than this takes this much.
    most: usize,
    patience: Duration,
    was_refused: bool,
}

/// Bytes that count against the budget until the last clone of them is dropped.
struct Charged {
    bytes: Bytes,
    _share: Share,
}

impl Buffer {
    pub(crate) const LIMIT: &str = "limits.max_buffered_bytes";

    pub(crate) fn new(budget: &Budget, size: usize, caller: Holder, server: Holder) -> Self {
        let share = budget.share(size, caller, Some(server));
        Self { share, most: size - size / 8, patience: PATIENCE, was_refused: false }
    }

    pub(crate) fn was_refused(&self) -> bool {
        self.was_refused
    }

    pub(crate) fn for_reply(self) -> Self {
        Self { patience: PATIENCE_FOR_REPLY, ..self }
    }

    /// Hands `size` of the room over to `bytes`, which keep it wherever they go.
    pub(crate) fn attach(&mut self, bytes: Bytes, size: usize) -> Bytes {
        if size <= SMALL { bytes } else { Bytes::from_owner(Charged { bytes, _share: self.share.split_off(size) }) }
    }
}

impl Room for Buffer {
    async fn grow_to(&mut self, size: usize) -> Result<(), NoRoom> {
        let more = size.min(self.most).saturating_sub(self.size());
        if size > SMALL && more > 0 && Box::pin(self.share.grow_a_step(more, self.patience)).await.is_err() {
            count_overload(Self::LIMIT);
            self.was_refused = true;
            return Err(NoRoom);
        }
        Ok(())
    }

    fn shrink_to(&mut self, size: usize) {
        self.share.shrink_to(if size <= SMALL { 0 } else { size });
    }

    fn size(&self) -> usize {
        self.share.amount()
    }
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
