//! Reads text as if its backslash escapes were decoded, however often it was escaped.
//!
//! A run of backslashes counts as one, so a line break, `\n` and `\\n` all read alike. That lets
//! one matcher serve plain text, a JSON string and JSON inside a JSON string. Positions fall only
//! between whole escapes, so a mask leaves each of those layers valid.

/// A position in text. Characters beyond ASCII read as one or more bytes above 127.
#[derive(Clone, Copy)]
pub(super) struct Reader<'t> {
    text: &'t [u8],
    pub(super) at: usize,
}

/// A set of characters.
pub(super) type Alphabet = fn(u8) -> bool;

const SAMPLE: usize = 64;

impl<'t> Reader<'t> {
    pub(super) fn new(text: &'t [u8], at: usize) -> Self {
        Self { text, at }
    }

    pub(super) fn peek(mut self) -> Option<u8> {
        self.next()
    }

    /// Passes `word`, in any case, if it comes next.
    pub(super) fn eat(&mut self, word: &str) -> bool {
        let mut ahead = *self;
        let found = word.bytes().all(|c| ahead.next().is_some_and(|next| next.eq_ignore_ascii_case(&c)));
        if found {
            *self = ahead;
        }
        found
    }

    /// Moves to `place`, if there is one.
    pub(super) fn move_to(&mut self, place: Option<Self>) -> bool {
        *self = place.unwrap_or(*self);
        place.is_some()
    }

    /// Passes up to `most` characters of `alphabet`, and counts them.
    pub(super) fn pass(&mut self, alphabet: impl Fn(u8) -> bool, most: usize) -> usize {
        let mut ahead = *self;
        let mut count = 0;
        while count < most && ahead.next().is_some_and(&alphabet) {
            *self = ahead;
            count += 1;
        }
        count
    }

    /// Passes all that follows of `alphabet`, but for full stops at its end: they end a sentence.
    pub(super) fn pass_value(&mut self, alphabet: Alphabet) {
        let mut ahead = *self;
        while let Some(c) = ahead.next().filter(|&c| alphabet(c)) {
            if c != b'.' {
                *self = ahead;
            }
        }
    }

    /// The start of what follows of `alphabet`: enough to judge it by, at a bounded cost.
    pub(super) fn sample(self, alphabet: impl Fn(u8) -> bool) -> Vec<u8> {
        let mut sample = Vec::with_capacity(SAMPLE);
        sample.extend(self.take(SAMPLE).take_while(|&c| alphabet(c)));
        sample
    }

    /// Steps back over one character.
    pub(super) fn back(&mut self) -> Option<u8> {
        let before = self.text.get(..self.at)?;
        let escape = [2, 6].into_iter().find_map(|len| {
            let spelling = before.get(before.len().checked_sub(len)?..)?.strip_prefix(b"\\")?;
            unescape(spelling).filter(|&(_, read)| read == spelling.len())
        });
        let (c, len) = escape.or_else(|| Some((*before.last()?, 1)))?;
        self.at -= len;
        if escape.is_some() || c == b'\\' {
            self.at -= backslashes(before[..self.at].iter().rev());
        }
        Some(c)
    }

    /// Whether a word can begin here: no letter or digit comes before, except as the end of a
    /// percent escape or of a terminal's colour code.
    pub(super) fn starts_word(mut self) -> bool {
        let before = &self.text[..self.at];
        if matches!(*before, [.., b'%', high, low] if hex(high) && hex(low)) {
            return true;
        }
        match self.back() {
            Some(b'm') => {
                let mut code = std::iter::from_fn(|| self.back()).take(16);
                code.find(|c| !matches!(c, b'0'..=b'9' | b';')) == Some(b'[')
            }
            previous => !previous.is_some_and(alnum),
        }
    }
}

impl Iterator for Reader<'_> {
    type Item = u8;

    #[inline]
    fn next(&mut self) -> Option<u8> {
        let c = *self.text.get(self.at)?;
        self.at += 1;
        if c != b'\\' {
            return Some(c);
        }
        self.at += backslashes(self.text[self.at..].iter());
        let (c, len) = unescape(&self.text[self.at..]).unwrap_or((b'\\', 0));
        self.at += len;
        Some(c)
    }
}

pub(super) fn alnum(c: u8) -> bool {
    c.is_ascii_alphanumeric()
}

pub(super) fn is_quote(c: u8) -> bool {
    matches!(c, b'"' | b'\'' | b'`')
}

pub(super) fn is_blank(c: u8) -> bool {
    matches!(c, b' ' | b'\t')
}

pub(super) fn hex(c: u8) -> bool {
    c.is_ascii_hexdigit()
}

pub(super) fn base64(c: u8) -> bool {
    alnum(c) || matches!(c, b'+' | b'/' | b'=')
}

pub(super) fn base64url(c: u8) -> bool {
    alnum(c) || matches!(c, b'-' | b'_')
}

pub(super) fn dotted(c: u8) -> bool {
    base64url(c) || c == b'.'
}

/// The characters of a bearer token (RFC 6750), which cover those of every other token.
pub(super) fn token68(c: u8) -> bool {
    dotted(c) || base64(c) || c == b'~'
}

/// The UTF-16 unit spelled by the four hex digits that `digits` starts with.
pub(super) fn code_unit(digits: &[u8]) -> Option<u32> {
    digits.get(..4)?.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)?))
}

/// The character that `spelling` starts with when it follows a backslash, and its length.
pub(super) fn unescape(spelling: &[u8]) -> Option<(u8, usize)> {
    match spelling {
        [b'n', ..] => Some((b'\n', 1)),
        [b'r', ..] => Some((b'\r', 1)),
        [b't', ..] => Some((b'\t', 1)),
        [b'b', ..] => Some((0x08, 1)),
        [b'f', ..] => Some((0x0c, 1)),
        [b'u', digits @ ..] => Some((u8::try_from(code_unit(digits)?).unwrap_or(u8::MAX), 5)),
        [c, ..] if !alnum(*c) => Some((*c, 1)),
        _ => None,
    }
}

fn backslashes<'t>(bytes: impl Iterator<Item = &'t u8>) -> usize {
    bytes.take_while(|&&c| c == b'\\').count()
}
