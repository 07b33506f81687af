//! A queue that is bounded in bytes. It takes an item of any size when it is empty.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

const MAX_BYTES: usize = 1 << 20;
/// What an item takes besides its text.
const OVERHEAD: usize = 128;

pub(super) struct Sender<T> {
    items: mpsc::UnboundedSender<(T, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
}

pub(super) struct Receiver<T>(mpsc::UnboundedReceiver<(T, OwnedSemaphorePermit)>);

pub(super) fn queue<T>() -> (Sender<T>, Receiver<T>) {
    let (items, receiver) = mpsc::unbounded_channel();
    (Sender { items, room: Semaphore::new(MAX_BYTES).into() }, Receiver(receiver))
}

impl<T> Sender<T> {
    /// Waits for room. With the receiver gone, the item is dropped.
    pub(super) async fn send(&self, item: T, bytes: usize) {
        let weight = (bytes + OVERHEAD).min(MAX_BYTES) as u32;
        if let Ok(room) = Arc::clone(&self.room).acquire_many_owned(weight).await {
            let _ = self.items.send((item, room));
        }
    }
}

impl<T> Receiver<T> {
    /// Dropping this future loses nothing.
    pub(super) async fn next(&mut self) -> Option<T> {
        self.0.recv().await.map(|(item, _)| item)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
