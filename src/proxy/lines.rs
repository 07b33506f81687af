//! The framing of MCP on stdio: one message to a line.

use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use crate::limits::Share;

/// Past this, a line takes a [`Turn`].
const LONG_LINE_BYTES: usize = 1 << 20;

/// Reads lines without ever holding more than the limit.
pub(super) struct Lines<R> {
    reader: BufReader<R>,
    line: Vec<u8>,
    /// The line being read was reported as too long, and the rest of it is dropped.
    skipping: bool,
    max_bytes: usize,
    turn: Option<Turn>,
}

/// One of a few turns to hold a long line, so that many readers can't each hold the longest at once.
/// It is kept until the next line is asked for.
pub(super) struct Turn {
    pub(super) share: Share,
    /// A line that gets no turn in this time counts as too long.
    pub(super) patience: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct TooLong;

impl<R: AsyncRead + Unpin> Lines<R> {
    pub(super) fn new(reader: R, max_bytes: usize) -> Self {
        Self {
            reader: BufReader::with_capacity(32 << 10, reader),
            line: Vec::new(),
            skipping: false,
            max_bytes,
            turn: None,
        }
    }

    pub(super) fn taking_turns(self, turn: Turn) -> Self {
        Self { turn: Some(turn), ..self }
    }

    /// The next line that is not blank, trimmed. A read error ends the input like a closed pipe.
    /// Dropping this future loses nothing.
    pub(super) async fn next(&mut self) -> Option<Result<Bytes, TooLong>> {
        loop {
            if let Some(turn) = self.turn.as_mut().filter(|_| self.line.is_empty()) {
                turn.share.shrink_to(0);
            }
            let chunk = self.reader.fill_buf().await.unwrap_or_default();
            if chunk.is_empty() {
                return self.take_line().map(Ok);
            }
            let newline = memchr::memchr(b'\n', chunk);
            let piece = &chunk[..newline.unwrap_or(chunk.len())];
            let length = self.line.len() + piece.len();
            let mut overflows = !self.skipping && length > self.max_bytes;
            if let Some(turn) = self.turn.as_mut().filter(|_| (self.line.len()..length).contains(&LONG_LINE_BYTES)) {
                overflows |= turn.share.grow(1, turn.patience).await.is_err();
            }
            if overflows {
                self.line = Vec::new();
            } else if !self.skipping {
                self.line.extend_from_slice(piece);
            }
            let read = piece.len() + usize::from(newline.is_some());
            self.reader.consume(read);
            self.skipping = (self.skipping || overflows) && newline.is_none();
            if overflows {
                return Some(Err(TooLong));
            }
            if newline.is_some()
                && let Some(line) = self.take_line()
            {
                return Some(Ok(line));
            }
        }
    }

    fn take_line(&mut self) -> Option<Bytes> {
        let line = Bytes::from(std::mem::take(&mut self.line));
        // PowerShell starts a pipe with a byte-order mark.
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        (!text.is_empty()).then(|| line.slice_ref(text))
    }
}

/// Valid JSON as one line. CR and LF can only be spacing in it, but some readers end a line at
/// either, and would run what follows as a message of its own.
pub(super) fn line(json: &str) -> Bytes {
    let mut line = Vec::with_capacity(json.len() + 1);
    line.extend(json.bytes().map(|byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }));
    line.push(b'\n');
    line.into()
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use futures_util::FutureExt;
    use proptest::prelude::*;
    use tokio::io::AsyncReadExt;

    use super::*;

    fn read_all(chunks: &[Vec<u8>], max_bytes: usize) -> Vec<Result<Bytes, TooLong>> {
        let empty: Box<dyn AsyncRead + Unpin> = Box::new(tokio::io::empty());
        let reader = chunks.iter().fold(empty, |reader, chunk| Box::new(reader.chain(Cursor::new(chunk.clone()))));
        let mut lines = Lines::new(reader, max_bytes);
        std::iter::from_fn(|| {
            let line = lines.next().now_or_never().unwrap();
            assert!(lines.line.len() <= max_bytes);
            line
        })
        .collect()
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let lines = read_all(&["\u{feff}{}\r\n\r\n [1] ".into()], 100);
        assert_eq!(lines, [Ok("{}".into()), Ok("[1]".into())]);
    }

    #[test]
    fn an_endless_line_is_refused_before_it_ends() {
        let refusal = Lines::new(tokio::io::repeat(b'x'), 100_000).next().now_or_never();
        assert_eq!(refusal, Some(Some(Err(TooLong))));
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_line_waits_for_its_turn_and_a_short_one_does_not() {
        let (turns, holder) = (crate::limits::Budget::default(), crate::limits::Holder::Upstream("up".into()));
        let text = format!("short\n{0}\n{0}\n", "x".repeat(2 * LONG_LINE_BYTES));
        let [mut first, mut second] = [(); 2].map(|()| {
            let turn = Turn { share: turns.share(1, holder.clone(), None), patience: Duration::from_secs(1) };
            Lines::new(text.as_bytes(), usize::MAX).taking_turns(turn)
        });
        let is_read = |line: Option<Result<Bytes, TooLong>>| line.unwrap().is_ok();
        assert!(is_read(first.next().await) && is_read(first.next().await));
        assert!(is_read(second.next().await) && !is_read(second.next().await));
        assert!(is_read(first.next().await) && first.next().await.is_none());
        assert!(is_read(second.next().await));
    }

    #[test]
    fn no_line_break_inside_a_message_survives() {
        assert_eq!(line("{\"a\":\r{}\r\n,\"b\":\"\\n\"}"), "{\"a\": {}  ,\"b\":\"\\n\"}\n");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn where_the_chunks_end_makes_no_difference(
            chunks in prop::collection::vec(
                prop::collection::vec(prop::sample::select(&b"ab{}\xff \r\n\n"[..]), 0..12),
                0..12,
            ),
            max_bytes in 0..12usize,
        ) {
            let expected: Vec<_> = chunks
                .concat()
                .split(|byte| *byte == b'\n')
                .filter(|line| line.len() > max_bytes || !line.trim_ascii().is_empty())
                .map(|line| if line.len() > max_bytes { Err(TooLong) } else { Ok(line.trim_ascii().to_vec().into()) })
                .collect();
            prop_assert_eq!(read_all(&chunks, max_bytes), expected);
        }
    }
}
