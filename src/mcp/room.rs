//! How a reader asks for memory before it takes any.

use super::json::Document;

/// A message of up to this size takes less memory than its connection does, and so needs no room.
pub(crate) const SMALL: usize = 8 << 10;

/// The memory set aside for one message.
pub(crate) trait Room: Send {
    fn size(&self) -> usize;

    /// Waits briefly if there is not that much.
    fn grow_to(&mut self, size: usize) -> impl Future<Output = Result<(), NoRoom>> + Send;

    fn shrink_to(&mut self, size: usize);

    /// Adds what it takes to parse, scan and rewrite a message of this length.
    fn grow_to_inspect(&mut self, length: usize) -> impl Future<Output = Result<(), NoRoom>> + Send {
        let more = if length <= SMALL { 0 } else { length + Document::largest_index(length) };
        self.grow_to(self.size() + more)
    }
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the guard has no room for it just now (limits.max_buffered_bytes)")]
pub(crate) struct NoRoom;

/// For a message that has its room already, or whose reader has no other caller to be fair to.
pub(crate) struct Unmetered;

impl Room for Unmetered {
    fn size(&self) -> usize {
        0
    }

    async fn grow_to(&mut self, _: usize) -> Result<(), NoRoom> {
        Ok(())
    }

    fn shrink_to(&mut self, _: usize) {}
}
