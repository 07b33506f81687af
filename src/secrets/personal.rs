//! Finds personal data, on request: by its form, then by its checksum or the words before it.

use std::sync::LazyLock;

use regex::Regex;

use super::{
    Search,
    kind::Kind,
    names,
    randomness::pieces,
    reader::{self, Reader, alnum},
};

/// A kind of personal data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Personal {
    Email,
    Phone,
    Card,
    Iban,
    Ssn,
}

static EMAIL: LazyLock<Regex> =
    LazyLock::new(|| regex(r"[\p{Latin}0-9_][\p{Latin}0-9_.%+-]*@(?:[\p{Latin}0-9-]+\.)+[A-Za-z]{2,}"));
static PHONE: LazyLock<Regex> = LazyLock::new(|| regex(r"\(?\+?[0-9](?:(?:[ .-]?\(|\)[ .-]?|[ ./-])?[0-9]){6,}"));
static DIGIT_GROUPS: LazyLock<Regex> = LazyLock::new(|| regex(r"[0-9](?:[ -]?[0-9]){8,}"));
static IBAN: LazyLock<Regex> = LazyLock::new(|| regex(r"[A-Z]{2}[0-9]{2} ?[A-Z0-9]{4}"));

/// The countries that have IBANs, by the length of those.
#[rustfmt::skip]
const IBAN_LENGTHS: &[(usize, &str)] = &[
    (15, "NO"), (16, "BE"), (18, "DK FI FK FO GL NL SD"), (19, "MK SI"), (20, "AT BA EE KZ LT LU MN XK"),
    (21, "CH HR LI LV"), (22, "BG BH CR DE GB GE IE ME RS VA"), (23, "AE GI IL IQ OM SO TL"),
    (24, "AD CZ ES MD PK RO SA SE SK TN VG"), (25, "LY PT ST"), (26, "IS TR"), (27, "BI DJ FR GR IT MC MR SM"),
    (28, "AL AZ BY CY DO GT HN HU LB NI PL SV"), (29, "BR EG PS QA UA"), (30, "JO KW MU YE"), (31, "MT SC"),
    (32, "LC"), (33, "RU"),
];

const PHONE_LABELS: &[&str] = &["call", "cell", "fax", "mobile", "phone", "tel", "telefon", "telephone", "whatsapp"];
const CARD_LABELS: &[&str] = &["card", "cc", "pan", "visa"];
const SSN_LABELS: &[&str] = &["ssn", "social"];

impl Personal {
    /// `key` names the JSON member whose value `text` is.
    pub(super) fn search(self, text: &str, key: Option<&str>, search: &mut Search<'_>) {
        let (kind, candidates) = match self {
            Self::Email => (Kind::Email, &EMAIL),
            Self::Phone => (Kind::Phone, &PHONE),
            Self::Card => (Kind::Card, &DIGIT_GROUPS),
            Self::Iban => (Kind::Iban, &IBAN),
            Self::Ssn => (Kind::Ssn, &DIGIT_GROUPS),
        };
        for range in candidates.find_iter(text).map(|candidate| candidate.range()) {
            let candidate = Candidate { text: text.as_bytes(), key, start: range.start, end: range.end };
            let mut report = |found: Candidate<'_>| search.report(kind, found.start..found.end);
            match self {
                Self::Email => candidate.email().into_iter().for_each(report),
                Self::Phone if candidate.is_phone() => report(candidate),
                Self::Phone => candidate.words().filter(|word| word.is_phone()).for_each(report),
                Self::Card => candidate.words().filter_map(Candidate::card).for_each(report),
                Self::Iban => candidate.iban().into_iter().for_each(report),
                Self::Ssn if candidate.is_ssn() => report(candidate),
                Self::Ssn => candidate.words().filter(|word| word.is_ssn()).for_each(report),
            }
        }
    }
}

/// A place in a text that has the rough form of personal data.
#[derive(Clone, Copy)]
struct Candidate<'t> {
    text: &'t [u8],
    key: Option<&'t str>,
    start: usize,
    end: usize,
}

impl<'t> Candidate<'t> {
    fn email(mut self) -> Option<Self> {
        const NOT_DOMAINS: &[&str] =
            &["css", "gif", "jpeg", "jpg", "js", "png", "service", "socket", "svg", "ts", "webp"];
        // In JSON within a string, the `n` of `\n` is not part of the address.
        if self.before().ends_with(b"\\") {
            self.start += reader::unescape(self.bytes()).map_or(0, |(_, length)| length);
        }
        let word =
            self.before().iter().rev().take(128).take_while(|c| c.is_ascii_graphic() && !b"/\"'".contains(c)).count();
        let is_login = self.text[..self.start - word].ends_with(b"://") || self.bytes().starts_with(b"git@");
        let is_file = names::is_among(self.bytes().rsplit(|&c| c == b'.').next()?, NOT_DOMAINS);
        let is_code = matches!(self.text.get(self.end), Some(b'(' | b'_' | b'0'..=b'9'));
        (!is_login && !is_file && !is_code && !self.bytes().starts_with(b"@")).then_some(self)
    }

    /// A number with its country's code, one grouped as in North America, or any after a word such as `phone`.
    fn is_phone(self) -> bool {
        const AMERICAN: &[&str] = &["(###) ###-####", "(###)###-####", "###-###-####", "###.###.####"];
        let (number, count) = (self.bytes(), self.digits().count());
        let is_international = || {
            let is_decimal = number.iter().filter(|&&c| c == b'.').count() == 1;
            matches!(number, [b'+', b'1'..=b'9', ..] | [b'(', b'+', b'1'..=b'9', ..]) && count >= 10 && !is_decimal
        };
        let local =
            [&b"1-"[..], b"1 ", b"1.", b"001-"].iter().find_map(|code| number.strip_prefix(*code)).unwrap_or(number);
        let is_american =
            || AMERICAN.iter().any(|form| has_form(local, form)) && self.digits().nth(count - 10) >= Some(2);
        let is_date = has_form(&number[..number.len().min(10)], "####-##-##");
        let has_extension = matches!(self.text[self.end..], [b'x', b'0'..=b'9', ..]);
        (7..=15).contains(&count)
            && (self.stands_alone() || has_extension && Reader::new(self.text, self.start).starts_word())
            && !is_date
            && (is_international() || is_american() || self.is_labelled(PHONE_LABELS))
    }

    /// The card number that starts here. Others may follow it in a row of numbers, such as its expiry date.
    fn card(self) -> Option<Self> {
        #[rustfmt::skip]
        const FORMS: &[&str] = &[
            "#### #### #### #### ###", "#### #### #### ####", "#### ###### #####", "#### ###### ####",
            "####-####-####-####-###", "####-####-####-####", "####-######-#####", "####-######-####",
        ];
        let rest = &self.text[self.start..];
        let grouped = FORMS.iter().filter(|form| rest.get(..form.len()).is_some_and(|start| has_form(start, form)));
        // Ids and times are often 13 or 19 digits long, and one in ten passes the check.
        let is_plain = self.bytes().iter().all(u8::is_ascii_digit)
            && (matches!(self.bytes().len(), 14..=16) || self.is_labelled(CARD_LABELS));
        let ends = grouped.map(|form| self.start + form.len()).chain(is_plain.then_some(self.end));
        ends.map(|end| Self { end, ..self }).find(|card| card.is_issued() && card.passes_luhn() && card.stands_alone())
    }

    /// Whether a card network issues numbers with this start and length.
    fn is_issued(self) -> bool {
        let start = self.digits().take(4).fold(0, |number, digit| number * 10 + digit);
        matches!(
            (start, self.digits().count()),
            (4000..=4999, 13 | 16 | 19) // Visa
                | (2200..=2204 | 2221..=2720 | 5000..=5899, 16) // Mir, Mastercard, Maestro
                | (3400..=3499 | 3700..=3799, 15) // American Express
                | (3000..=3059 | 3600..=3699 | 3800..=3999, 14 | 16) // Diners Club
                | (3500..=3599 | 6000..=6799, 16 | 19) // JCB, Discover, UnionPay, RuPay
        )
    }

    fn passes_luhn(self) -> bool {
        let doubled = |(place, digit)| if place % 2 == 0 { digit } else { digit * 2 % 10 + digit / 5 };
        self.digits().rev().enumerate().map(doubled).sum::<u32>() % 10 == 0
    }

    fn iban(self) -> Option<Self> {
        let country = self.bytes().get(..2)?;
        let (length, _) = IBAN_LENGTHS.iter().find(|(_, all)| all.split(' ').any(|it| it.as_bytes() == country))?;
        let places = (self.start..self.text.len()).take(length * 5 / 4 + 1).filter(|&at| self.text[at] != b' ');
        let iban = Self { end: places.clone().nth(length - 1)? + 1, ..self };
        // ISO 7064: with its first four characters moved to the end, it leaves 1 when divided by 97.
        let mut turned = places.clone().take(*length).skip(4).chain(places.take(4));
        let remainder = turned.try_fold(0, |remainder, at| {
            let value = char::from(self.text[at]).to_digit(36)?;
            Some((remainder * if value < 10 { 10 } else { 100 } + value) % 97)
        })?;
        (remainder == 1 && iban.stands_alone()).then_some(iban)
    }

    /// A US Social Security number has no checksum, but some groups are never issued.
    fn is_ssn(self) -> bool {
        let has = |form| has_form(self.bytes(), form);
        let group = |from, length| self.digits().skip(from).take(length).fold(0, |number, digit| number * 10 + digit);
        (has("###-##-####") || (has("#########") || has("### ## ####")) && self.is_labelled(SSN_LABELS))
            && !matches!(group(0, 3), 0 | 666 | 900..)
            && group(3, 2) != 0
            && group(5, 4) != 0
            && self.stands_alone()
    }

    /// Whether this is no part of a longer word, id or decimal number.
    fn stands_alone(self) -> bool {
        let joins =
            |joint: u8, next: u8| matches!(joint, b'-' | b'_') && alnum(next) || joint == b'.' && next.is_ascii_digit();
        Reader::new(self.text, self.start).starts_word()
            && !matches!(*self.before(), [.., next, joint] if joins(joint, next))
            && !matches!(self.text[self.end..], [joint, next, ..] if joins(joint, next))
            && !self.text.get(self.end).copied().is_some_and(alnum)
    }

    /// Whether one of `labels` is among the three words before this, or in its key.
    fn is_labelled(self, labels: &[&str]) -> bool {
        let near = self.key.filter(|_| self.start == 0).map_or(self.before(), str::as_bytes);
        let near = &near[near.len().saturating_sub(32)..];
        // Escapes are decoded, so that `\nphone` has the word `phone`.
        let near: Vec<u8> = Reader::new(near, 0).collect();
        let words: Vec<_> = pieces(&near).filter(|piece| alnum(piece[0])).collect();
        words
            .iter()
            .rev()
            .take(3)
            .take_while(|word| !word[0].is_ascii_digit())
            .any(|word| names::is_among(word, labels))
    }

    /// The parts of this between spaces.
    fn words(self) -> impl Iterator<Item = Self> {
        self.bytes().split(|&c| c == b' ').scan(self.start, move |start, word| {
            let range = *start..*start + word.len();
            *start = range.end + 1;
            Some(Self { start: range.start, end: range.end, ..self })
        })
    }

    fn digits(self) -> impl DoubleEndedIterator<Item = u32> {
        self.bytes().iter().filter_map(|&c| char::from(c).to_digit(10))
    }

    fn bytes(self) -> &'t [u8] {
        &self.text[self.start..self.end]
    }

    fn before(self) -> &'t [u8] {
        &self.text[..self.start]
    }
}

/// Whether `text` is `form` with a digit for each `#`.
fn has_form(text: &[u8], form: &str) -> bool {
    let fits = |(&c, wanted): (&u8, u8)| if wanted == b'#' { c.is_ascii_digit() } else { c == wanted };
    text.len() == form.len() && text.iter().zip(form.bytes()).all(fits)
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}
