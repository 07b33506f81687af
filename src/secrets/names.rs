//! The names that credentials go by, for the detector, the trail, the config's own values and `init`.

use std::sync::LazyLock;

use super::{kind::Kind, randomness::pieces, reader::alnum};

/// What a name says about its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// A person may have chosen it, so it can be any word.
    Password,
    /// `pass` or `pwd`: a password, unless it is a test's result or a folder.
    Abbreviation,
    /// A secret, or a key that is always one, such as an API key.
    Secret,
    /// A credential if a machine made it. Parsers and language models have tokens too.
    Token,
    /// `STRIPE_KEY`, `consumer_key`, `auth` and the like: a credential if a machine made it.
    Key,
    /// A key of something unknown: a credential in `stripeKey = "..."`, but an id in an API's `"threadKey"`.
    OtherKey,
    /// `key` alone, which mostly names an entry of a map.
    BareKey,
    /// A token that an agent must hand back and that opens nothing, such as that of the next page.
    Handle,
}

/// Only a name's end is read, which bounds the work for each.
pub(super) const LONGEST: usize = 64;

/// How names end, without case or separators. The first that fits counts.
#[rustfmt::skip]
const ENDINGS: &[(&str, Role)] = &[
    ("password", Role::Password), ("passwd", Role::Password), ("passphrase", Role::Password),
    ("dbpass", Role::Abbreviation), ("requirepass", Role::Abbreviation), ("storepass", Role::Abbreviation),
    ("secret", Role::Secret), ("secretkey", Role::Secret), ("apikey", Role::Secret), ("accesskey", Role::Secret),
    ("privatekey", Role::Secret), ("encryptionkey", Role::Secret), ("signingkey", Role::Secret),
    ("masterkey", Role::Secret),
    ("token", Role::Token), ("authorization", Role::Token), ("cookie", Role::Token), ("credential", Role::Token),
    ("credentials", Role::Token),
    ("accountkey", Role::Key), ("appkey", Role::Key), ("authkey", Role::Key), ("licensekey", Role::Key),
    ("apikeys", Role::Key),
];

/// These count only as a whole word: `bypass` and `monkey` are none.
#[rustfmt::skip]
const LAST_WORDS: &[(&str, Role)] = &[
    ("pass", Role::Abbreviation), ("pwd", Role::Abbreviation), ("pw", Role::Abbreviation),
    ("key", Role::OtherKey), ("auth", Role::Key), ("pat", Role::Key), ("salt", Role::Key),
];

/// After a credential's name, these say which one it is: `SECRET_KEY_BASE`, `apiKeyProd`.
const QUALIFIERS: &[&str] =
    &["b", "base", "confirmation", "dev", "hex", "live", "prod", "production", "staging", "test", "v", "value"];

/// After a credential's name, these make it the name of something about the credential.
#[rustfmt::skip]
const DESCRIPTIONS: &[&str] = &[
    "address", "alg", "algorithm", "arn", "chars", "checksum", "const", "dir", "domain", "endpoint", "file", "fingerprint",
    "format", "guid", "hash", "header", "host", "id", "ids", "method", "mode", "name", "oid", "path", "pattern",
    "prefix", "ref", "regex", "sha", "sid", "sock", "type", "uri", "url", "user", "username", "uuid", "version",
];

/// The words before `token` that make it a [`Role::Handle`].
#[rustfmt::skip]
const HANDLES: &[&str] = &[
    "after", "authenticity", "backward", "before", "cancel", "cancellation", "change", "confirm", "confirmation", "continuation", "continue", "csrf", "cursor",
    "delta", "folder", "forward", "idempotency", "lock", "next", "page", "pagination", "paging", "prev", "progress",
    "request", "resume", "resumption", "scroll", "skip", "sync", "task", "xsrf",
];

/// The words before `key` that make it a credential's name.
#[rustfmt::skip]
const SECRET_KEYS: &[&str] = &[
    "account", "admin", "aes", "application", "client", "consumer", "deploy", "developer", "hmac", "jwt", "role",
    "server", "service", "session", "shared", "subscription", "webhook", "write",
];

/// The words before `pass` that make it a step, or the result of a test.
const PASSES: &[&str] = &["first", "last", "multi", "next", "num", "render", "second", "single", "tests", "total"];

/// The words before `key` that make it the key to a table, or one that anybody may see.
#[rustfmt::skip]
const OPEN_KEYS: &[&str] = &[
    "bucket", "cache", "column", "dedup", "deduplication", "entity", "field", "file", "foreign", "gpg", "group", "hash",
    "host", "idempotency", "index", "issue", "item", "lock", "lookup", "meta", "node", "object", "parent", "partition",
    "pgp", "project", "range", "record", "registry", "routing", "row", "s", "search", "shard", "site", "sort", "start",
    "socket", "unique", "websocket",
];

/// Anywhere in the name of a key or token, these say that it is meant to be seen.
const PUBLIC: &[&str] = &["pub", "public", "publishable"];

/// The names that give a secret a kind of its own.
const KINDS: &[(&str, Kind)] = &[
    ("authorization", Kind::AuthorizationHeader),
    ("secretaccesskey", Kind::AwsSecretKey),
    ("secretkey", Kind::AwsSecretKey),
    ("awssecret", Kind::AwsSecretKey),
    ("sessiontoken", Kind::AwsSessionToken),
    ("accountkey", Kind::AzureStorageKey),
    ("sharedaccesskey", Kind::AzureStorageKey),
    ("clientsecret", Kind::OauthClientSecret),
    ("refreshtoken", Kind::OauthRefreshToken),
    ("authtoken", Kind::AuthToken),
    ("vaulttoken", Kind::VaultToken),
    ("vaultclienttoken", Kind::VaultToken),
];

impl Role {
    /// The role of a variable, key, header or flag, in any case and with any separators.
    pub(crate) fn of(name: impl AsRef<[u8]>) -> Option<Self> {
        let name = name.as_ref();
        let name = &name[name.len().saturating_sub(LONGEST)..];
        let (before, last) = may_be_known(name).then(|| split_last_word(name))??;
        Self::by_ending(name)
            .or_else(|| if is_among(last, QUALIFIERS) { Self::of(before) } else { Self::within_variable(name) })
    }

    /// Whether the name alone is reason enough not to store its value.
    pub(crate) fn is_never_stored(self) -> bool {
        matches!(self, Self::Password | Self::Secret | Self::Token | Self::Handle)
    }

    fn by_ending(name: &[u8]) -> Option<Self> {
        let (before, last) = split_last_word(name)?;
        let as_word = || LAST_WORDS.iter().find(|(word, _)| last.eq_ignore_ascii_case(word.as_bytes()));
        let role = by_ending(&name[..before.len() + last.len()], ENDINGS).or_else(|| Some(as_word()?.1))?;
        let follows = |words| split_last_word(before).is_some_and(|(_, word)| is_among(word, words));
        let is_joined_handle =
            || last.len().checked_sub("token".len()).is_some_and(|end| is_among(&last[..end], HANDLES));
        let is_public = || pieces(before).any(|word| is_among(word, PUBLIC));
        match role {
            Self::Token if follows(HANDLES) || is_joined_handle() || is_public() => Some(Self::Handle),
            Self::Abbreviation if follows(PASSES) => None,
            Self::Key | Self::OtherKey if follows(OPEN_KEYS) || is_public() => None,
            Self::OtherKey if split_last_word(before).is_none() => Some(Self::BareKey),
            Self::OtherKey if follows(SECRET_KEYS) || is_variable(name) => Some(Self::Key),
            role => Some(role),
        }
    }

    /// People add words of their own to a variable's name, as in `GITHUB_TOKEN_WORK`.
    fn within_variable(name: &[u8]) -> Option<Self> {
        let (before, last) = split_last_word(name).filter(|_| is_variable(name))?;
        match Self::by_ending(before) {
            _ if is_among(last, DESCRIPTIONS) => None,
            Some(Self::Password | Self::Secret | Self::Token) => Some(Self::Key),
            _ => Self::within_variable(before),
        }
    }
}

/// The kind of secret that goes by the name with which `text` ends, if that has one of its own.
#[inline]
pub(super) fn kind(text: &[u8]) -> Option<Kind> {
    by_ending(text, KINDS)
}

/// Whether a credential's name is anywhere in `name`, which is not that of an id or the like: `OPENAIKEY`, `AUTH_CODE`.
pub(super) fn mentions_credential(name: &[u8]) -> bool {
    let has = |word: &str| name.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()));
    ENDINGS.iter().chain(LAST_WORDS).any(|(word, _)| has(word))
        && !split_last_word(name).is_some_and(|(_, last)| is_among(last, DESCRIPTIONS))
        && !pieces(name).any(|word| is_among(word, PUBLIC) || is_among(word, OPEN_KEYS))
}

/// Whether `name` is spelled as environment variables are.
pub(super) fn is_variable(name: &[u8]) -> bool {
    name.iter().all(|c| matches!(c, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
}

/// Whether the letters and digits of `text` end in those of `ending`, in any case.
pub(super) fn ends_in(text: &[u8], ending: &[u8]) -> bool {
    let mut letters = text.iter().rev().take(LONGEST).filter(|&&c| alnum(c));
    ending.iter().rev().filter(|&&c| alnum(c)).all(|c| letters.next().is_some_and(|it| it.eq_ignore_ascii_case(c)))
}

pub(super) fn is_among(word: &[u8], words: &[&str]) -> bool {
    words.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()))
}

/// Rules out most keys of a JSON document at once, by their last three letters.
#[inline]
fn may_be_known(name: &[u8]) -> bool {
    static TAILS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let words = ENDINGS.iter().chain(LAST_WORDS).map(|(word, _)| word).chain(QUALIFIERS);
        words.filter_map(|word| tail(word.as_bytes())).collect()
    });
    fn tail(name: &[u8]) -> Option<u32> {
        let &[a, b, c] = name.last_chunk().filter(|tail| tail.iter().all(u8::is_ascii_lowercase))?;
        Some(u32::from_le_bytes([a, b, c, 0]))
    }
    tail(name).is_none_or(|tail| TAILS.contains(&tail))
}

#[inline]
fn by_ending<T: Copy>(text: &[u8], table: &[(&str, T)]) -> Option<T> {
    let last = text.last()?.to_ascii_lowercase();
    let mut fitting = table.iter().filter(|(ending, _)| ending.as_bytes().last() == Some(&last));
    fitting.find(|(ending, _)| ends_in(text, ending.as_bytes())).map(|&(_, meaning)| meaning)
}

/// The last word of `name`, and what comes before it. Digits and separators after it are dropped.
fn split_last_word(name: &[u8]) -> Option<(&[u8], &[u8])> {
    let name = &name[..=name.iter().rposition(u8::is_ascii_alphabetic)?];
    let run = |class: fn(&u8) -> bool| name.iter().rev().take_while(|c| class(c)).count();
    let length = match run(u8::is_ascii_lowercase) {
        0 => run(u8::is_ascii_uppercase),
        small => small + usize::from(name[..name.len() - small].last().is_some_and(u8::is_ascii_uppercase)),
    };
    Some(name.split_at(name.len() - length))
}
