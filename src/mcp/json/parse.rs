//! The strict JSON parser.

use super::strings::skip_valid;
use super::{Document, Kind, Node, keys, sparse};

/// What the parser refuses beyond malformed JSON and repeated keys.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Strictness {
    max_depth: usize,
    unique_keys: bool,
    /// Refuse what servers are known to read in different ways.
    unambiguous: bool,
}

impl Strictness {
    /// The highest depth limit that config may set. It bounds every recursion over a document.
    pub(crate) const DEEPEST: usize = 256;

    /// For JSON that the guard wrote or has read before. Masking can make two keys the same.
    pub(crate) const STORED: Self = Self { max_depth: Self::DEEPEST, unique_keys: false, unambiguous: false };

    pub(crate) const fn request(max_depth: usize) -> Self {
        Self { max_depth, unique_keys: true, unambiguous: true }
    }

    /// Allows half a surrogate pair: JavaScript servers send one whenever they cut a string short.
    pub(crate) const fn reply(max_depth: usize) -> Self {
        Self { max_depth, unique_keys: true, unambiguous: false }
    }
}

/// Why a text was refused. It never quotes the text, which may hold secrets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SyntaxError {
    #[error("it is not valid JSON (at byte {0})")]
    Malformed(usize),
    #[error("it is not UTF-8")]
    NotUtf8,
    #[error("the object that starts at byte {0} repeats a key")]
    RepeatedKey(usize),
    #[error("the key at byte {0} has a special meaning to some JSON parsers")]
    ReservedKey(usize),
    #[error("it has half a surrogate pair at byte {0}")]
    LoneSurrogate(usize),
    #[error("it nests deeper than {0} levels (limits.max_depth)")]
    TooDeep(usize),
}

impl<'a> Document<'a> {
    pub(crate) fn from_bytes(bytes: &'a [u8], strictness: Strictness) -> Result<Self, SyntaxError> {
        Self::parse(simdutf8::basic::from_utf8(bytes).map_err(|_| SyntaxError::NotUtf8)?, strictness)
    }

    pub(crate) fn parse(text: &'a str, strictness: Strictness) -> Result<Self, SyntaxError> {
        // A vector may have room for twice what it holds.
        Self::parse_within(text, strictness, SMALL_INDEX.max(text.len() / 2) / size_of::<Node>() / 2)
    }

    /// The most memory that the parsed form of a text of this length takes.
    pub(crate) fn largest_index(length: usize) -> usize {
        length.saturating_mul(size_of::<Node>()).min(SMALL_INDEX).max(length / 2)
    }

    pub(super) fn parse_within(text: &'a str, strictness: Strictness, most_nodes: usize) -> Result<Self, SyntaxError> {
        // Nodes hold positions as `u32`.
        u32::try_from(text.len()).map_err(|_| SyntaxError::Malformed(u32::MAX as usize))?;
        let nodes = Vec::with_capacity(32);
        let mut parser = Parser { text, at: 0, nodes, most_nodes, is_sparse: false, strictness };
        parser.value(0)?;
        if parser.peek().is_some() {
            return Err(parser.malformed());
        } else if !parser.is_sparse {
            return Ok(Self { text, nodes: parser.nodes, is_sparse: false });
        }
        drop(parser);
        let document = Self { text, nodes: sparse::index(text), is_sparse: true };
        match strictness.unique_keys.then(|| keys::find_repeat(document.root())).flatten() {
            Some(at) => Err(SyntaxError::RepeatedKey(at)),
            None => Ok(document),
        }
    }
}

/// serde_json replaces an object that has such a key with the JSON inside its value.
const RESERVED_KEY_PREFIX: &str = "$serde_json::private::";

/// A text of any size may have this many bytes of nodes.
const SMALL_INDEX: usize = 2 << 20;

struct Parser<'a> {
    text: &'a str,
    at: usize,
    nodes: Vec<Node>,
    most_nodes: usize,
    /// There were too many nodes, so those of finished values are no longer kept.
    is_sparse: bool,
    strictness: Strictness,
}

impl Parser<'_> {
    fn value(&mut self, depth: usize) -> Result<(), SyntaxError> {
        let first = self.peek().ok_or(self.malformed())?;
        let start = self.at;
        match first {
            b'"' => return self.string(),
            b'{' => return self.container(Kind::Object, b'}', depth + 1),
            b'[' => return self.container(Kind::Array, b']', depth + 1),
            b't' => self.word("true")?,
            b'f' => self.word("false")?,
            b'n' => self.word("null")?,
            _ => self.number()?,
        }
        let kind = match first {
            b't' | b'f' => Kind::Bool,
            b'n' => Kind::Null,
            _ => Kind::Number,
        };
        self.push(kind, start, false);
        Ok(())
    }

    fn container(&mut self, kind: Kind, close: u8, depth: usize) -> Result<(), SyntaxError> {
        if depth > self.strictness.max_depth {
            return Err(SyntaxError::TooDeep(self.strictness.max_depth));
        }
        let index = self.nodes.len();
        self.push(kind, self.at, false);
        self.at += 1;
        let mut count = 0;
        while self.peek() != Some(close) {
            if count > 0 {
                self.expect(b',')?;
            }
            if kind == Kind::Object {
                self.key()?;
            }
            self.value(depth)?;
            count += 1;
            self.is_sparse |= self.nodes.len() > self.most_nodes;
            if self.is_sparse {
                self.nodes.truncate(index + 1);
            }
        }
        self.at += 1;
        self.nodes[index].end = self.at as u32;
        self.nodes[index].next = self.nodes.len() as u32;
        let checks_keys = self.strictness.unique_keys && !self.is_sparse;
        if kind == Kind::Object && count > 1 && checks_keys && self.repeats_a_key(index, count) {
            return Err(SyntaxError::RepeatedKey(self.nodes[index].start as usize));
        }
        Ok(())
    }

    fn key(&mut self) -> Result<(), SyntaxError> {
        if self.peek() != Some(b'"') {
            return Err(self.malformed());
        }
        let (start, index) = (self.at, self.nodes.len());
        self.string()?;
        if self.strictness.unambiguous && self.nodes[index].decoded(self.text).starts_with(RESERVED_KEY_PREFIX) {
            return Err(SyntaxError::ReservedKey(start));
        }
        self.expect(b':')
    }

    fn repeats_a_key(&self, object: usize, count: usize) -> bool {
        let next_key = |key: &usize| self.nodes.get(key + 1).map(|value| value.next as usize);
        let keys = std::iter::successors(Some(object + 1), next_key).take(count).map(|key| self.nodes[key]);
        if count <= keys::FEW && keys.clone().all(|key| !key.escaped) {
            let mut seen = [""; keys::FEW];
            return keys.enumerate().any(|(position, key)| {
                seen[position] = key.between_quotes(self.text);
                seen[..position].contains(&seen[position])
            });
        }
        keys::has_repeat(keys.map(|key| key.decoded(self.text)), count)
    }

    fn string(&mut self) -> Result<(), SyntaxError> {
        let start = self.at;
        let mut escaped = false;
        self.at += 1;
        loop {
            let (skipped, has_escape) = skip_valid(&self.text.as_bytes()[self.at..]);
            (self.at, escaped) = (self.at + skipped, escaped || has_escape);
            match self.byte(0) {
                Some(b'"') => break,
                Some(b'\\') => self.escape()?,
                _ => return Err(self.malformed()),
            }
            escaped = true;
        }
        self.at += 1;
        self.push(Kind::String, start, escaped);
        Ok(())
    }

    fn escape(&mut self) -> Result<(), SyntaxError> {
        if let Some(b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') = self.byte(1) {
            self.at += 2;
            return Ok(());
        }
        match self.code_unit(self.at).ok_or(self.malformed())? {
            0xD800..=0xDBFF if matches!(self.code_unit(self.at + 6), Some(0xDC00..=0xDFFF)) => self.at += 12,
            0xD800..=0xDFFF if self.strictness.unambiguous => return Err(SyntaxError::LoneSurrogate(self.at)),
            _ => self.at += 6,
        }
        Ok(())
    }

    /// The value of a `\uXXXX` escape.
    fn code_unit(&self, at: usize) -> Option<u32> {
        let digits = self.text.as_bytes().get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, &digit| Some(unit * 16 + char::from(digit).to_digit(16)?))
    }

    fn number(&mut self) -> Result<(), SyntaxError> {
        self.skip(b"-");
        if !self.skip(b"0") {
            self.digits()?;
        }
        if self.skip(b".") {
            self.digits()?;
        }
        if self.skip(b"eE") {
            self.skip(b"+-");
            self.digits()?;
        }
        Ok(())
    }

    fn digits(&mut self) -> Result<(), SyntaxError> {
        let count = self.text.as_bytes()[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err(self.malformed()) } else { Ok(()) }
    }

    fn word(&mut self, word: &str) -> Result<(), SyntaxError> {
        if !self.text.as_bytes()[self.at..].starts_with(word.as_bytes()) {
            return Err(self.malformed());
        }
        self.at += word.len();
        Ok(())
    }

    fn skip(&mut self, any_of: &[u8]) -> bool {
        let found = self.byte(0).is_some_and(|byte| any_of.contains(&byte));
        self.at += usize::from(found);
        found
    }

    fn expect(&mut self, byte: u8) -> Result<(), SyntaxError> {
        if self.peek() != Some(byte) {
            return Err(self.malformed());
        }
        self.at += 1;
        Ok(())
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        while let Some(b' ' | b'\t' | b'\n' | b'\r') = self.byte(0) {
            self.at += 1;
        }
        self.byte(0)
    }

    fn byte(&self, ahead: usize) -> Option<u8> {
        self.text.as_bytes().get(self.at + ahead).copied()
    }

    fn push(&mut self, kind: Kind, start: usize, escaped: bool) {
        let next = self.nodes.len() as u32 + 1;
        self.nodes.push(Node { kind, escaped, start: start as u32, end: self.at as u32, next });
    }

    fn malformed(&self) -> SyntaxError {
        SyntaxError::Malformed(self.at)
    }
}
