//! Server-sent events, split as they stream and passed on byte for byte.

use std::borrow::Cow;

use bytes::{Buf, Bytes, BytesMut};

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// Cuts a byte stream into whole events, wherever its chunks happen to end.
///
/// It is as lenient as the most lenient client, or a client could see what the guard did not.
pub(crate) struct Splitter {
    buffer: BytesMut,
    /// How much of `buffer` has been searched, and where its last line starts.
    searched: usize,
    line_start: usize,
    /// The last line ended in a CR at the end of a chunk, so a LF next still belongs to it.
    after_cr: bool,
    at_stream_start: bool,
    max_event_bytes: usize,
}

/// One event with its closing blank line. Comments and keep-alives are events with no data.
#[derive(Debug)]
pub(crate) struct Event(Bytes);

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("it is larger than {0} bytes (limits.max_message_bytes)")]
pub(crate) struct TooLarge(pub(crate) usize);

impl Splitter {
    pub(crate) fn new(max_event_bytes: usize) -> Self {
        Self {
            buffer: BytesMut::new(),
            searched: 0,
            line_start: 0,
            after_cr: false,
            at_stream_start: true,
            max_event_bytes,
        }
    }

    /// The most memory that it takes: a buffer grows by doubling.
    pub(crate) fn size(&self) -> usize {
        self.buffer.len() * 2
    }

    pub(crate) fn push(&mut self, chunk: &[u8]) {
        self.buffer.extend_from_slice(chunk);
    }

    /// The next complete event. What is left when the stream ends is no event: clients drop it too.
    pub(crate) fn next_event(&mut self) -> Result<Option<Event>, TooLarge> {
        while self.at_stream_start {
            if self.buffer.starts_with(BYTE_ORDER_MARK) {
                self.buffer.advance(BYTE_ORDER_MARK.len());
            } else if BYTE_ORDER_MARK.starts_with(&self.buffer) {
                return Ok(None);
            } else {
                self.at_stream_start = false;
            }
        }
        let end = self.end_of_event();
        if end.unwrap_or(self.buffer.len()) > self.max_event_bytes {
            return Err(TooLarge(self.max_event_bytes));
        }
        let Some(end) = end else { return Ok(None) };
        (self.searched, self.line_start) = (0, 0);
        let event = self.buffer.split_to(end);
        // What is left should not keep a large event's memory alive.
        if self.buffer.len() < end {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        Ok(Some(Event(event.freeze())))
    }

    fn end_of_event(&mut self) -> Option<usize> {
        if self.searched < self.buffer.len()
            && std::mem::take(&mut self.after_cr)
            && self.buffer[self.searched] == b'\n'
        {
            self.searched += 1;
            self.line_start = self.searched;
            // The event that this LF ends has gone ahead, and some clients are waiting for it.
            if self.searched == 1 {
                return Some(1);
            }
        }
        while let Some(offset) = memchr::memchr2(b'\r', b'\n', &self.buffer[self.searched..]) {
            let line_end = self.searched + offset;
            let blank = line_end == self.line_start;
            self.after_cr = &self.buffer[line_end..] == b"\r";
            self.searched = line_end + if self.buffer[line_end..].starts_with(b"\r\n") { 2 } else { 1 };
            self.line_start = self.searched;
            if blank {
                return Some(self.searched);
            }
        }
        self.searched = self.buffer.len();
        None
    }
}

impl Event {
    /// An event that carries `message`, which is one JSON text.
    pub(crate) fn message(message: &[u8]) -> Self {
        Self(Bytes::from_static(b"event: message\n")).with_data(message)
    }

    /// The event's data lines, joined. It is empty for a comment or a priming event.
    pub(crate) fn data(&self) -> Cow<'_, [u8]> {
        let mut values = self.values(b"data");
        let mut data = Cow::Borrowed(values.next().unwrap_or_default());
        for value in values {
            data.to_mut().push(b'\n');
            data.to_mut().extend_from_slice(value);
        }
        data
    }

    /// The value of a field such as `id`, `event` or `retry`. The last one counts.
    pub(crate) fn field(&self, name: &[u8]) -> Option<&[u8]> {
        self.values(name).last()
    }

    /// The lines that no MCP client acts on, such as comments.
    pub(crate) fn asides(&self) -> impl Iterator<Item = &[u8]> {
        lines(&self.0).filter(|line| is_aside(line))
    }

    /// This event with other data. Its `id` and other fields stay, and its asides go.
    pub(crate) fn with_data(&self, data: &[u8]) -> Self {
        let mut event = Vec::with_capacity(data.len() + 128);
        let fields = lines(&self.0).filter(|line| !is_aside(line) && name_and_value(line).0 != b"data");
        for (prefix, line) in fields.map(|line| ("", line)).chain(lines(data).map(|line| ("data: ", line))) {
            event.extend_from_slice(prefix.as_bytes());
            event.extend_from_slice(line);
            event.push(b'\n');
        }
        event.push(b'\n');
        Self(event.into())
    }

    /// The same, but this event's memory is freed first.
    pub(crate) fn replace_data(mut self, data: &[u8]) -> Self {
        self = self.with_data(b"");
        self.with_data(data)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn into_bytes(self) -> Bytes {
        self.0
    }

    fn values(&self, wanted: &[u8]) -> impl Iterator<Item = &[u8]> {
        lines(&self.0).map(name_and_value).filter(move |(name, _)| *name == wanted).map(|(_, value)| value)
    }
}

/// The lines that are not empty.
fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr2_iter(b'\r', b'\n', bytes)
        .chain([bytes.len()])
        .map(move |end| &bytes[std::mem::replace(&mut start, end + 1)..end])
        .filter(|line| !line.is_empty())
}

fn is_aside(line: &[u8]) -> bool {
    !matches!(name_and_value(line), (b"data" | b"id", _) | (b"event", b"message"))
        && !matches!(name_and_value(line), (b"retry", delay) if delay.iter().all(u8::is_ascii_digit))
}

fn name_and_value(line: &[u8]) -> (&[u8], &[u8]) {
    // Clients that decode chunk by chunk can drop a mark in mid-stream, and then see a field.
    let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
    let Some(colon) = memchr::memchr(b':', line) else { return (line, b"") };
    let value = &line[colon + 1..];
    (&line[..colon], value.strip_prefix(b" ").unwrap_or(value))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn split<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Vec<Event> {
        let mut splitter = Splitter::new(1024);
        let mut events = Vec::new();
        for chunk in chunks {
            splitter.push(chunk);
            events.extend(std::iter::from_fn(|| splitter.next_event().unwrap()));
        }
        events
    }

    fn messages(events: &[Event]) -> Vec<(String, String)> {
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
        events.iter().filter_map(|event| Some((text(event.field(b"id")?), text(&event.data())))).collect()
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn every_spelling_cut_at_every_byte_gives_the_same_messages(
            data in prop::collection::vec(prop::collection::vec("[a-z{}:é]{0,6}", 1..3), 1..4),
            ending in prop::sample::select(&["\n", "\r", "\r\n"][..]),
            space in prop::sample::select(&["", " "][..]),
            mark in prop::sample::select(&["", "\u{feff}"][..]),
        ) {
            let mut body = String::new();
            for (id, lines) in data.iter().enumerate() {
                body += &format!("id:{space}{id}{ending}: comment{ending}");
                body.extend(lines.iter().map(|line| format!("data:{space}{line}{ending}")));
                body += ending;
            }
            let expected: Vec<_> = data.iter().enumerate().map(|(id, lines)| (id.to_string(), lines.join("\n"))).collect();
            let stream = format!("{mark}{body}").into_bytes();
            let halves = (0..stream.len()).map(|cut| split([&stream[..cut], &stream[cut..]]));
            for events in halves.chain([split(stream.chunks(1))]) {
                prop_assert_eq!(&messages(&events), &expected);
                let passed: Vec<u8> = events.into_iter().flat_map(Event::into_bytes).collect();
                prop_assert_eq!(passed, body.as_bytes());
            }
        }
    }

    #[test]
    fn an_endless_event_is_refused_at_the_limit() {
        let mut splitter = Splitter::new(16);
        splitter.push(b"data: 0123456789");
        assert!(splitter.next_event().unwrap().is_none());
        splitter.push(b"0");
        assert!(splitter.next_event().is_err());
    }

    #[test]
    fn new_data_keeps_the_other_fields_and_cannot_add_any() {
        let events = split([&b"id: 7\r\nretry: 5\r\ndata: old\r\n\r\n"[..]]);
        let rewritten = events[0].with_data(b"{\r\rid: 8\n}").into_bytes();
        assert_eq!(rewritten, "id: 7\nretry: 5\ndata: {\ndata: id: 8\ndata: }\n\n");
    }
}
