//! Reads what stands between a name and its value, in the syntax of any config file or language.

use super::reader::{Reader, alnum, is_blank, is_quote};

/// How a name is tied to what follows it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operator {
    /// `=` with no space on either side.
    Tight,
    /// `:` as YAML and JSON have it.
    Colon,
    /// `=` between spaces, `:=`, `=>` and their like.
    Spaced,
    /// `,`, `(`, `==`, `||` or a call, after which only a quoted value counts.
    Argument,
    /// Only spaces, or the word `is`.
    Blank,
    /// The end of a start tag.
    Tag,
    /// The `:-` of `${NAME:-default}`.
    Default,
}

/// All that leads from a name up to its value.
pub(super) struct Lead {
    pub(super) operator: Operator,
    /// The name is in quotes, as a member of a JSON object is.
    pub(super) is_member: bool,
    /// The name is itself a value, beside a partner: `name: X` then `value: y`.
    pub(super) is_paired: bool,
    /// The quote that opens the value.
    pub(super) quote: Option<u8>,
}

impl Lead {
    /// Moves `reader` from the end of a name to the start of its value.
    pub(super) fn read(reader: &mut Reader<'_>) -> Option<Self> {
        let is_member = reader.pass(is_quote, 1) == 1;
        reader.eat(if is_member { "]" } else { "[] " });
        let is_paired = pass_to_partner(reader);
        let mut operator = operator(reader)?;
        if matches!(operator, Operator::Colon | Operator::Spaced) && pass_conversion(reader) {
            operator = Operator::Argument;
        }
        Some(Self { operator, is_member, is_paired, quote: opening_quote(reader) })
    }
}

/// Reads an operator, with the spaces around it.
fn operator(reader: &mut Reader<'_>) -> Option<Operator> {
    let spaces = reader.pass(is_blank, 40);
    let mut after = *reader;
    let operator = match after.next()? {
        b'=' if after.pass(|c| c == b'=', 2) > 0 => Operator::Argument,
        b'=' if after.eat(">") || spaces > 0 || after.peek().is_some_and(is_blank) => Operator::Spaced,
        b'=' => Operator::Tight,
        b':' if after.eat(":") => return None,
        b':' if after.eat("-") => Operator::Default,
        b':' if pass_type(&mut after) => Operator::Spaced,
        b':' => {
            // The end of a bold label in Markdown.
            after.eat("** ");
            Operator::Colon
        }
        b'?' if after.eat("=") => Operator::Spaced,
        b'?' | b'|' if after.pass(|c| matches!(c, b'?' | b'|'), 1) == 1 => Operator::Argument,
        b',' | b'(' => {
            // A list of arguments may have a line for each.
            after.pass(|c| matches!(c, b'\r' | b'\n'), 2);
            Operator::Argument
        }
        b'>' if spaces == 0 => {
            after.eat("<![CDATA[");
            Operator::Tag
        }
        _ if spaces == 0 => return None,
        b's' if after.eat("tring =") => Operator::Spaced,
        b'i' if after.eat("s ") || after.eat("s: ") => Operator::Blank,
        _ => return Some(Operator::Blank),
    };
    after.pass(is_blank, 40);
    *reader = after;
    Some(operator)
}

/// Passes the rest of `:=`, or of a declaration such as `: &'static str =`.
fn pass_type(reader: &mut Reader<'_>) -> bool {
    let mut ahead = *reader;
    let length = ahead.pass(|c| c.is_ascii_alphabetic() || b" &'[]?|".contains(&c), 24);
    let is_declaration = (length == 0 || { ahead }.back() == Some(b' ')) && ahead.eat("=");
    reader.move_to(is_declaration.then_some(ahead))
}

/// Passes the start of a call on a string, such as `String::from(` or `[]byte(`.
fn pass_conversion(reader: &mut Reader<'_>) -> bool {
    let mut ahead = *reader;
    ahead.eat("new ");
    let is_call = ahead.pass(|c| alnum(c) || b"_.:[]".contains(&c), 24) > 0 && ahead.eat("(");
    reader.move_to((is_call && ahead.peek().is_some_and(is_quote)).then_some(ahead))
}

/// Passes on to the word `value` of the next member, attribute or element.
fn pass_to_partner<'t>(reader: &mut Reader<'t>) -> bool {
    let after_value = |mut ahead: Reader<'t>| {
        let word = if ahead.eat("</key>") { "string" } else { "value" };
        ahead.pass(|c| !c.is_ascii_alphabetic() && !b"=(){}[];.".contains(&c), 60);
        ahead.eat(word).then(|| ahead.pass(is_quote, 1))?;
        ahead.peek().is_some_and(|c| b":=>".contains(&c)).then_some(ahead)
    };
    // A search's results have a file's name before each line.
    let after_margin = |mut ahead: Reader<'t>| ahead.eat("\n").then(|| ahead.pass(|c| c > b' ', 120)).map(|_| ahead);
    let start = Some(*reader).filter(|start| start.peek() != Some(b':'));
    reader.move_to(start.and_then(|start| after_value(start).or_else(|| after_value(after_margin(start)?))))
}

/// Passes a string's opening quotes, and a prefix such as the `b` of bytes.
fn opening_quote(reader: &mut Reader<'_>) -> Option<u8> {
    let mut ahead = *reader;
    ahead.pass(|c| b"brLu@".contains(&c), 1);
    let quote = ahead.next().filter(|&c| is_quote(c))?;
    ahead.eat(if quote == b'"' { "\"\"" } else { "''" });
    *reader = ahead;
    Some(quote)
}
