//! What looks like a credential, and is meant to be seen.

use std::ops::Range;

use super::{names, placeholder, reader::Reader};

/// A piece of each key that its vendor or standard prints as an example, and of other look-alikes.
const EXAMPLES: &[&str] = &[
    // AWS marks all of its examples.
    "EXAMPLE",
    // The claims of jwt.io's tokens and of Supabase's local stack, and the signature in RFC 7519.
    ".eyJzdWIiOiIxMjM0NTY3ODkwIi",
    "eyJpc3MiOiJzdXBhYmFzZS1kZW1vIi",
    "dBjftJeZ4CVP-mB92K27",
    // Stripe's and GitHub's references.
    "4eC39HqLyjWDarjt",
    "BQokikJOvBiI2HlW",
    "16C7e42F292c6912",
    // The fixed keys of the emulators for Azure Storage and Cosmos DB.
    "Eby8vdM02xNOcqFl",
    "ob0N8A7Cgv30VRDJ",
    // RFC 6749, RFC 6750 and RFC 7617.
    "2YotnFZFEjr1zCsi",
    "tGzv3JOkF0XG5Qx2",
    "7Fjfp0ZBr1KtDRbn",
    "czZCaGRSa3F0Mzp",
    "mF_9.B5f-4.1JqM",
    "QWxhZGRpbjpvcGVu",
    // The name of a signing scheme, where an `Authorization` header has its credentials.
    "-HMAC-SHA",
    // A body that was blanked out.
    "xxxxxxxxxxxx",
    "XXXXXXXXXXXX",
];

/// How keys begin that are made to be put in a web page, or to be shown to others.
const PUBLIC_PREFIXES: &[&str] = &[
    "pk_live_",
    "pk_test_",
    "pk.eyJ",
    "phc_",
    "sb_publishable_",
    // RSA and P-256 public keys, in DER.
    "MIIBIjANBgkq",
    "MFkwEwYHKoZI",
];

/// A presigned link is useless without these, and they are useless without a key that is not in it.
const PRESIGNED_PARAMETERS: &[&str] =
    &["X-Amz-Credential", "X-Amz-Security-Token", "X-Goog-Credential", "AWSAccessKeyId"];

/// Whether what was found at `range` in `text` is public by design.
pub(super) fn is_public(text: &[u8], range: Range<usize>) -> bool {
    let value = &text[range.clone()];
    EXAMPLES.iter().any(|piece| placeholder::holds(value, piece))
        || PUBLIC_PREFIXES.iter().any(|prefix| value.starts_with(prefix.as_bytes()))
        // A badge in a README.
        || text[..range.start].ends_with(b".svg?token=")
        || is_in_presigned_link(text, range.start)
}

/// Whether a value of one of the [`PRESIGNED_PARAMETERS`] starts at `at`.
pub(super) fn is_in_presigned_link(text: &[u8], at: usize) -> bool {
    let mut behind = Reader::new(text, at);
    let name = match text[..at].strip_suffix(b"%3D") {
        Some(name) => name,
        None if behind.back() == Some(b'=') => &text[..behind.at],
        None => return false,
    };
    PRESIGNED_PARAMETERS.iter().any(|parameter| {
        let Some(start) = name.len().checked_sub(parameter.len()) else { return false };
        let is_in_query = matches!(Reader::new(text, start).back(), Some(b'?' | b'&' | b';'))
            || name[..start].ends_with(b"%26")
            || name[..start].ends_with(b"%3F");
        is_in_query && names::is_among(&name[start..], &[parameter])
    })
}
