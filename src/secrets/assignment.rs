//! Reads what is assigned to a name, in the syntax of any config file, command line or language.
//!
//! Nothing here knows which language it reads, or where a line starts. So the same code serves a
//! file, a diff of it, a numbered listing and a log line that quotes it.

use std::ops::Range;

use super::{
    names,
    reader::{Reader, alnum, base64url, token68},
};

/// A value is judged by this many characters, so saying no takes bounded time.
const LONGEST_JUDGED: usize = 96;

/// How surely the syntax makes a value a literal, rather than code or prose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Syntax {
    /// It only stands beside the name: `login(token, x)`, `ENV TOKEN x`.
    Loose,
    /// A quoted string, a flag's argument, or the rest of a line of YAML or INI.
    Setting,
    /// An environment variable, or a part of a connection string or of a query.
    Environment,
}

/// The value that follows a name.
#[derive(Clone, Copy)]
pub(super) struct Assignment<'t> {
    pub(super) syntax: Syntax,
    start: Reader<'t>,
    end: End,
}

/// What ends a value, besides the end of its line.
#[derive(Clone, Copy, PartialEq)]
enum End {
    /// This quote, or the `<` of a closing tag.
    Closer(u8),
    /// A space, a quote, or this character, which parts the settings in a string.
    Delimiter(u8),
    /// A space, a quote, or punctuation that leads on to something else.
    Word,
    /// Any character that tokens don't have.
    Token,
}

#[derive(Clone, Copy, PartialEq)]
enum Operator {
    /// `=` with no space on either side.
    Tight,
    /// `:`, or `=` between spaces, and their like.
    Spaced,
    /// `,`, `(`, `==` or `||`, after which only a quoted value counts.
    Argument,
    /// Only spaces.
    Blank,
    /// The end of a start tag.
    Tag,
    /// The `:-` of `${NAME:-default}`.
    Default,
}

impl<'t> Assignment<'t> {
    /// What is assigned to the name at `name` in `text`.
    pub(super) fn after(text: &'t [u8], name: Range<usize>) -> Option<Self> {
        let mut reader = Reader::new(text, name.end);
        let is_quoted_name = reader.pass(is_quote, 1) == 1;
        reader.pass(|c| is_quoted_name && c == b']', 1);
        let is_paired = pass_to_paired_value(&mut reader);
        let operator = operator(&mut reader)?;
        let quote = opening_quote(&mut reader);

        let mut behind = Reader::new(text, name.start);
        let before = behind.back().unwrap_or(b'\n');
        let (is_variable, is_flag) = (names::is_variable(&text[name.clone()]), text[name.start] == b'-');
        let value = |syntax, end| Self { syntax, start: reader, end };
        let in_line = |syntax, end| Some(value(syntax, end)).filter(|value| value.ends_line());
        let loose = value(Syntax::Loose, End::Token);

        Some(match (operator, quote) {
            (Operator::Tag, _) if before == b'<' || before == b':' || is_quoted_name || is_paired => {
                value(Syntax::Setting, End::Closer(b'<'))
            }
            (Operator::Tag, _) => return None,
            (Operator::Default, None) => value(Syntax::Environment, End::Delimiter(b'}')),
            // Spring writes a default as `${NAME:default}`.
            (Operator::Spaced, None) if text[..name.start].ends_with(b"${") => {
                Some(value(Syntax::Setting, End::Delimiter(b'}'))).filter(|_| reader.peek() != Some(b'?'))?
            }
            (Operator::Argument | Operator::Blank, Some(quote)) if !is_flag => value(Syntax::Loose, End::Closer(quote)),
            (Operator::Argument, None) => return None,
            (_, Some(quote)) => {
                let is_set = is_variable
                    && !is_quoted_name
                    && (operator == Operator::Tight || is_paired || { text[name.end..].starts_with(b":") });
                let in_environment = in_line(Syntax::Environment, End::Closer(quote)).filter(|_| is_set);
                in_environment.unwrap_or(value(Syntax::Setting, End::Closer(quote)))
            }
            (Operator::Blank, None) if is_flag => value(Syntax::Setting, End::Word),
            (Operator::Blank, None) => loose,
            (Operator::Tight, None) => match before {
                b'?' | b'&' => value(Syntax::Environment, End::Delimiter(b'&')),
                b';' => value(Syntax::Environment, End::Delimiter(b';')),
                b'(' | b',' => loose,
                _ if value(Syntax::Loose, End::Word).is_argument() => loose,
                _ if is_variable || before == b' ' && follows_setting(behind) => value(Syntax::Environment, End::Word),
                _ if value(Syntax::Loose, End::Word).leads_to_setting() => value(Syntax::Environment, End::Word),
                _ if is_flag => value(Syntax::Setting, End::Word),
                _ => in_line(Syntax::Setting, End::Word).unwrap_or(loose),
            },
            // YAML wants a space here, which minified code lacks.
            (Operator::Spaced, None) if { reader }.back() == Some(b':') => loose,
            (Operator::Spaced, None) => {
                let is_yaml_variable = is_variable && (is_paired || text[name.end..].starts_with(b":"));
                in_line(if is_yaml_variable { Syntax::Environment } else { Syntax::Setting }, End::Word)
                    .unwrap_or(loose)
            }
        })
    }

    /// All of `text`, which is the value of a JSON member.
    pub(super) fn whole(text: &'t [u8]) -> Self {
        Self { syntax: Syntax::Setting, start: Reader::new(text, 0), end: End::Closer(b'\n') }
    }

    /// The rest of a word on a command line.
    pub(super) fn argument(start: Reader<'t>) -> Self {
        Self { syntax: Syntax::Setting, start, end: End::Word }
    }

    /// Whether quotes or tags show the value to be no expression.
    pub(super) fn is_enclosed(self) -> bool {
        matches!(self.end, End::Closer(_))
    }

    /// The start of the value, unless it is part of something larger, as in `token = hash(x)`.
    pub(super) fn sample(self) -> Option<Vec<u8>> {
        let (length, end) = self.measure(LONGEST_JUDGED);
        let is_whole = match (self.end, end.peek()) {
            _ if length == LONGEST_JUDGED => true,
            (End::Closer(b'\n'), next) => next.is_none_or(|_| end.take(3).count() < 3),
            (End::Closer(closer), next) => next.is_none_or(|next| next == closer),
            (End::Token, next) => next.is_none_or(|next| !b"([{<:$*".contains(&next)),
            _ => true,
        };
        (is_whole && length > 0).then(|| self.start.take(length).collect())
    }

    pub(super) fn range(self) -> Range<usize> {
        self.start.at..self.measure(usize::MAX).1.at
    }

    /// How many characters the value has, up to `most`, and the place after them.
    fn measure(self, most: usize) -> (usize, Reader<'t>) {
        let (mut length, mut end, mut ahead) = (0, self.start, self.start);
        while length < most
            && let Some(c) = ahead.next().filter(|&c| c >= b' ')
        {
            let ends = match self.end {
                End::Closer(closer) => c == closer,
                End::Delimiter(delimiter) => c == delimiter || c == b' ' || is_quote(c),
                End::Word => c == b' ' || is_quote(c) || b",;&\\".contains(&c) && leads_on(c, ahead),
                End::Token => !token68(c) || c == b'.' && !ahead.peek().is_some_and(token68),
            };
            if ends {
                break;
            }
            (length, end) = (length + 1, ahead);
        }
        (length, end)
    }

    /// Whether only a comment follows on the value's line, or in the string that holds the line.
    fn ends_line(self) -> bool {
        let (length, mut end) = self.measure(LONGEST_JUDGED);
        end.pass(|c| self.end == End::Closer(c), 1);
        end.pass(is_blank, 40);
        match length {
            // Minified code has no line ends, and only tokens are this long.
            LONGEST_JUDGED => self.is_enclosed() || self.start.take(length).all(|c| token68(c) || b"%$:".contains(&c)),
            _ => end.peek().is_none_or(|c| c < b' ' || is_quote(c) || b"#\\".contains(&c)),
        }
    }

    fn is_argument(self) -> bool {
        self.measure(LONGEST_JUDGED).1.peek() == Some(b',')
    }

    /// Whether the value is the first of a connection string's, as in `Password=a;Server=b`.
    fn leads_to_setting(self) -> bool {
        let mut end = self.measure(LONGEST_JUDGED).1;
        end.next().is_some_and(|c| matches!(c, b';' | b'&') && is_setting(c, end))
    }
}

/// Reads the operator after a name, with the spaces around it.
fn operator(reader: &mut Reader<'_>) -> Option<Operator> {
    let spaces = reader.pass(is_blank, 40);
    let mut after = *reader;
    let operator = match after.next()? {
        b'=' if after.pass(|c| c == b'=', 2) > 0 => Operator::Argument,
        b'=' if after.eat(">") || spaces > 0 || after.peek().is_some_and(is_blank) => Operator::Spaced,
        b'=' => Operator::Tight,
        b':' if after.eat(":") => return None,
        b':' if after.eat("-") => Operator::Default,
        b':' => {
            pass_type(&mut after);
            Operator::Spaced
        }
        b'?' if after.eat("=") => Operator::Spaced,
        b'?' | b'|' if after.pass(|c| matches!(c, b'?' | b'|'), 1) == 1 => Operator::Argument,
        b',' | b'(' => Operator::Argument,
        b'>' if spaces == 0 => Operator::Tag,
        _ if spaces == 0 => return None,
        _ if after.back().is_some() && after.eat("string =") => Operator::Spaced,
        _ => return Some(Operator::Blank),
    };
    after.pass(is_blank, 40);
    *reader = after;
    Some(operator)
}

/// Passes the rest of `:=`, or of a declaration such as `: &'static str =`.
fn pass_type(reader: &mut Reader<'_>) {
    let mut ahead = *reader;
    ahead.pass(|c| c.is_ascii_alphabetic() || b" &'[]?|".contains(&c), 24);
    let is_declaration = { ahead }.back() == Some(b' ') || ahead.at == reader.at;
    if is_declaration && ahead.eat("=") {
        *reader = ahead;
    }
}

/// Where the name is itself a value, passes on to its partner: `name: X` then `value: y`, or `key="X" value="y"`.
fn pass_to_paired_value<'t>(reader: &mut Reader<'t>) -> bool {
    let after_value = |mut ahead: Reader<'t>| {
        ahead.pass(|c| !c.is_ascii_alphabetic() && !b"=(){}[];.".contains(&c), 60);
        ahead.eat("value").then(|| ahead.pass(is_quote, 1))?;
        ahead.peek().is_some_and(|c| b":=>".contains(&c)).then_some(ahead)
    };
    // A search's results have a file's name before each line.
    let after_margin = |mut ahead: Reader<'t>| ahead.eat("\n").then(|| ahead.pass(|c| c > b' ', 120)).map(|_| ahead);
    let paired = after_value(*reader).or_else(|| after_value(after_margin(*reader)?));
    paired.filter(|_| reader.peek() != Some(b':')).map(|paired| *reader = paired).is_some()
}

/// Passes a string's opening quote, and a prefix such as the `b` of bytes.
fn opening_quote(reader: &mut Reader<'_>) -> Option<u8> {
    let mut ahead = *reader;
    ahead.pass(|c| b"brLu@".contains(&c), 1);
    let quote = ahead.next().filter(|&c| is_quote(c))?;
    *reader = ahead;
    Some(quote)
}

/// Whether the punctuation `c`, with `rest` after it, ends a word instead of being part of a password.
fn leads_on(c: u8, rest: Reader<'_>) -> bool {
    rest.peek().is_none_or(|next| next <= b' ' || is_quote(next)) && c != b'&' || is_setting(c, rest)
}

/// Whether `name=` follows the `delimiter` before `reader`. Connection strings have names such as `User Id`.
fn is_setting(delimiter: u8, mut reader: Reader<'_>) -> bool {
    reader.pass(|c| base64url(c) || c == b' ' && delimiter == b';', 32) >= 2 && reader.eat("=")
}

/// Whether a word such as `user=app` comes before, as in PostgreSQL's connection strings.
fn follows_setting(mut behind: Reader<'_>) -> bool {
    let mut word = std::iter::from_fn(|| behind.back()).take(64).take_while(|&c| c > b' ' && !is_quote(c));
    word.next().is_some_and(|last| alnum(last) || last == b';') && word.any(|c| c == b'=')
}

fn is_quote(c: u8) -> bool {
    matches!(c, b'"' | b'\'' | b'`')
}

fn is_blank(c: u8) -> bool {
    matches!(c, b' ' | b'\t')
}
