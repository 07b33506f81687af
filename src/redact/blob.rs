//! The base64 of an image, a sound or a file. One that holds text is scanned as that text.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use crate::mcp::json::Json;
use crate::secrets::{Detector, Exemptions, masked};

/// Servers differ on padding.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Shorter data is also scanned as it is written: some keys are valid base64.
const SHORTEST_MEDIA: usize = 256;

/// A JSON string that its place and its characters mark as base64.
#[derive(Clone, Copy)]
pub(super) struct Blob<'a>(Json<'a>);

/// How a file spells its text.
#[derive(Clone, Copy)]
enum Encoding {
    Utf8,
    /// Stands for any encoding that extends ASCII: the other bytes come back as they were.
    Latin1,
    /// With a byte-order mark, as Windows PowerShell writes files.
    Utf16,
}

impl<'a> Blob<'a> {
    /// The member `key` of `object`, whose value is `value`, if it is a blob.
    pub(super) fn of(object: Json<'_>, key: &str, value: Json<'a>) -> Option<Self> {
        let labelled = match key {
            "data" => object.get_str("type").is_some_and(|kind| ["image", "audio", "blob"].contains(&&*kind)),
            "blob" => object.get("uri").is_some(),
            _ => false,
        };
        let is_base64 =
            |all, byte: u8| all & (byte.is_ascii_alphanumeric() | matches!(byte, b'+' | b'/' | b'=' | b'\\'));
        (labelled && value.raw_str()?.bytes().fold(true, is_base64)).then_some(Self(value))
    }

    /// Whether its base64 is to be left alone: in that much of it, chance spells the prefix of a key.
    pub(super) fn is_media(self) -> bool {
        self.0.raw_str().is_some_and(|raw| raw.len() >= SHORTEST_MEDIA)
    }

    /// If it is text with secrets in it: the bytes with those masked, and the number of masks.
    pub(super) fn masked(self, detector: &Detector, exempt: &Exemptions) -> Option<(Vec<u8>, usize)> {
        let decode = |most: usize| {
            let mut characters = self.0.as_str()?;
            if matches!(characters, Cow::Owned(_)) {
                characters.to_mut().retain(|c| !c.is_ascii_whitespace());
            }
            Encoding::read(BASE64.decode(&characters.as_bytes()[..most.min(characters.len())]).ok()?)
        };
        // Real media shows itself at its start, so little of it is ever decoded.
        let (encoding, text) = decode(SHORTEST_MEDIA).and_then(|_| decode(usize::MAX))?;
        let found = detector.find(&text, exempt);
        let Cow::Owned(masked) = masked(&text, &found) else { return None };
        drop(text);
        Some((encoding.write(masked), found.len()))
    }
}

impl Encoding {
    /// The text in `bytes`, unless they hold a control character that text doesn't have.
    fn read(bytes: Vec<u8>) -> Option<(Self, String)> {
        let (encoding, text) = if let ([[0xff, 0xfe], ..], []) = bytes.as_chunks() {
            let units = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes));
            (Self::Utf16, String::from_utf16_lossy(&units))
        } else {
            String::from_utf8(bytes).map_or_else(
                |error| (Self::Latin1, error.into_bytes().into_iter().map(char::from).collect()),
                |text| (Self::Utf8, text),
            )
        };
        let is_binary = |byte| byte < b' ' && !matches!(byte, 0x07..=0x0d | 0x1b);
        (!text.bytes().any(is_binary)).then_some((encoding, text))
    }

    fn write(self, text: String) -> Vec<u8> {
        match self {
            Self::Utf8 => text.into_bytes(),
            Self::Latin1 => text.chars().filter_map(|c| u8::try_from(c).ok()).collect(),
            Self::Utf16 => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        }
    }
}
