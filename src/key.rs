//! The guard's key, which lives outside the database, and the digests made with and without it.

use std::io::{self, Write};
use std::path::Path;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest as _, Sha256};

use crate::error::{Error, Result};

pub(crate) type Digest = [u8; 32];

/// It starts like a stored token, so that the detector masks the key wherever it turns up.
const FILE_PREFIX: &str = "mcpg_key1";

/// Separate keys for each use, all derived from the one in the key file.
#[derive(Clone)]
pub(crate) struct Key {
    master: hmac::Key,
    fingerprints: hmac::Key,
    trail: hmac::Key,
}

pub(crate) struct PartialFingerprint(hmac::Context);

impl PartialFingerprint {
    /// What [`Key::fingerprint`] gives for the earlier parts followed by these.
    pub(crate) fn finish(&self, parts: &[&[u8]]) -> String {
        hex::encode(finish(self.0.clone(), parts))
    }
}

impl Key {
    /// A key for a database that ends with the process.
    pub(crate) fn ephemeral() -> Self {
        Self::derive(&random())
    }

    /// The key in the file, or `None` if there is no such file.
    pub(crate) fn read(path: &Path) -> Result<Option<Self>> {
        let text = match std::fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(|error| failure(path, "can't be read", error))?,
        };
        let digits = text.trim_start_matches('\u{feff}').trim().strip_prefix(FILE_PREFIX).unwrap_or_default();
        let secret = hex::FromHex::from_hex(digits)
            .map_err(|_| failure(path, "is not a guard's key", "restore it from a backup"))?;
        Ok(Some(Self::derive(&secret)))
    }

    /// Makes the key file, private to its owner. Processes that race to do so all get the winner's key.
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let secret = random();
        let write = || {
            let folder = path.parent().unwrap_or(Path::new("."));
            std::fs::create_dir_all(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            writeln!(file, "{FILE_PREFIX}{}", hex::encode(secret))?;
            file.as_file().sync_all()?;
            file.persist_noclobber(path)?;
            // Not every platform can sync a folder.
            let _ = std::fs::File::open(folder).and_then(|folder| folder.sync_all());
            Ok::<_, io::Error>(())
        };
        match write() {
            Ok(()) => Ok(Self::derive(&secret)),
            Err(error) => Self::read(path)?.ok_or_else(|| failure(path, "can't be made", error)),
        }
    }

    /// Names the key without giving it away.
    pub(crate) fn id(&self) -> String {
        hex::encode(&mac(&self.master, &[b"id 2"])[..8])
    }

    /// Its name in a database whose state has not been sealed yet.
    pub(crate) fn unsealed_id(&self) -> String {
        hex::encode(&mac(&self.master, &[b"id"])[..8])
    }

    pub(crate) fn has_id(&self, id: &str) -> bool {
        id == self.id() || id == self.unsealed_id()
    }

    /// A digest that nobody without the key can test guesses against.
    pub(crate) fn fingerprint(&self, parts: &[&[u8]]) -> String {
        hex::encode(mac(&self.fingerprints, parts))
    }

    /// A fingerprint whose last parts are not known yet.
    pub(crate) fn begin_fingerprint(&self, parts: &[&[u8]]) -> PartialFingerprint {
        let mut context = hmac::Context::with_key(&self.fingerprints);
        feed(parts, |bytes| context.update(bytes));
        PartialFingerprint(context)
    }

    /// A digest that nobody without the key can make.
    pub(crate) fn seal(&self, parts: &[&[u8]]) -> Digest {
        mac(&self.trail, parts)
    }

    /// Format 1: the base64 of a random nonce, then AES-256-GCM of the text. It opens only for the same `purpose`.
    pub(crate) fn encrypt(&self, text: &str, purpose: &str) -> String {
        let (nonce, mut bytes) = (random(), text.as_bytes().to_vec());
        let sealed =
            self.cipher().seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(purpose), &mut bytes);
        sealed.expect("a request is far shorter than the cipher's limit");
        BASE64_STANDARD.encode([&nonce[..], &bytes].concat())
    }

    pub(crate) fn decrypt(&self, encrypted: &str, purpose: &str) -> Option<String> {
        let mut bytes = BASE64_STANDARD.decode(encrypted).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let text =
            self.cipher().open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(purpose), sealed).ok()?;
        str::from_utf8(text).ok().map(Into::into)
    }

    pub(crate) fn public_key(&self) -> String {
        hex::encode(self.signer().public_key())
    }

    pub(crate) fn sign(&self, message: &[u8]) -> String {
        hex::encode(self.signer().sign(message))
    }

    pub(crate) fn has_signed(&self, message: &[u8], signature: &str) -> bool {
        let signer = self.signer();
        let public = UnparsedPublicKey::new(&ED25519, signer.public_key());
        hex::decode(signature).is_ok_and(|signature| public.verify(message, &signature).is_ok())
    }

    fn derive(secret: &Digest) -> Self {
        let keyed = |key: &Digest| hmac::Key::new(hmac::HMAC_SHA256, key);
        let master = keyed(secret);
        Self {
            fingerprints: keyed(&mac(&master, &[b"fingerprints"])),
            trail: keyed(&mac(&master, &[b"trail"])),
            master,
        }
    }

    fn cipher(&self) -> LessSafeKey {
        let key = UnboundKey::new(&AES_256_GCM, &mac(&self.master, &[b"encryption"]));
        LessSafeKey::new(key.expect("any 32 bytes are a key"))
    }

    fn signer(&self) -> Ed25519KeyPair {
        Ed25519KeyPair::from_seed_unchecked(&mac(&self.master, &[b"checkpoints"])).expect("any 32 bytes are a seed")
    }
}

/// SHA-256 of several values.
pub(crate) fn digest(parts: &[&[u8]]) -> Digest {
    let mut hasher = Sha256::new();
    feed(parts, |bytes| hasher.update(bytes));
    hasher.finalize().into()
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system gives random bytes");
    bytes
}

fn mac(key: &hmac::Key, parts: &[&[u8]]) -> Digest {
    finish(hmac::Context::with_key(key), parts)
}

fn finish(mut context: hmac::Context, parts: &[&[u8]]) -> Digest {
    feed(parts, |bytes| context.update(bytes));
    context.sign().as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

/// Each part goes in after its length, so that no two lists of parts give the same bytes.
fn feed(parts: &[&[u8]], mut update: impl FnMut(&[u8])) {
    for part in parts {
        update(&(part.len() as u32).to_be_bytes());
        update(part);
    }
}

fn failure(path: &Path, what: &str, detail: impl std::fmt::Display) -> Error {
    Error::Key(format!("the key file {} {what}: {detail}", path.display()))
}
