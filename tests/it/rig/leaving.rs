//! A caller that disconnects at a chosen point.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

/// Lets `request` be woken this many times, and then drops it where it waits. `None` if it had not finished.
///
/// With `unheard`, it is dropped only after its next waking, so that what it waited for has come and is never taken.
pub async fn leave_after<T>(wakings: usize, unheard: bool, request: impl Future<Output = T>) -> Option<T> {
    let (mut request, mut polls) = (pin!(request), 0);
    poll_fn(|cx| {
        polls += 1;
        if polls > wakings + 1 {
            return Poll::Ready(None);
        }
        match request.as_mut().poll(cx) {
            Poll::Pending if polls > wakings && !unheard => Poll::Ready(None),
            polled => polled.map(Some),
        }
    })
    .await
}
