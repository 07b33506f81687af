//! The lines that wait for a child to read them.

use std::collections::VecDeque;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::limits::Share;

#[derive(Default)]
pub(super) struct Outbox {
    letters: Mutex<VecDeque<Letter>>,
    posted: Notify,
}

pub(super) struct Letter {
    pub(super) line: Bytes,
    /// The stream that awaits its answer, if it is a request.
    stream: Option<u64>,
    _room: Share,
}

impl Outbox {
    pub(super) fn post(&self, line: Bytes, stream: Option<u64>, room: Share) {
        self.letters.lock().push_back(Letter { line, stream, _room: room });
        self.posted.notify_one();
    }

    /// Takes back a request, and says whether it was still here.
    pub(super) fn withdraw(&self, stream: u64) -> bool {
        let mut letters = self.letters.lock();
        letters.iter().position(|letter| letter.stream == Some(stream)).and_then(|at| letters.remove(at)).is_some()
    }

    pub(super) fn clear(&self) {
        self.letters.lock().clear();
    }

    pub(super) async fn wait_for_letter(&self) {
        while self.letters.lock().is_empty() {
            self.posted.notified().await;
        }
    }

    pub(super) async fn next(&self) -> Letter {
        loop {
            if let Some(letter) = self.letters.lock().pop_front() {
                return letter;
            }
            self.wait_for_letter().await;
        }
    }
}
