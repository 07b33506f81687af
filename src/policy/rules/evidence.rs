//! The answers that conditions gave, kept so that replay needs neither the arguments nor the claims.

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD as BASE64;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest as _, Sha256};

/// Each condition's answer for one call, under a digest of the condition. It holds no argument.
///
/// It is stored as base64 of six bytes an answer: a 46-bit digest, then two bits of [`Answer`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Evidence {
    answers: Vec<(Digest, Answer)>,
    guessed_from_arguments: bool,
    guessed_from_claims: bool,
}

/// A short name for some config.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(super) struct Digest(u64);

/// What a condition looks at, besides the agent and the tool.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Inputs {
    pub(super) arguments: bool,
    pub(super) claims: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Answer {
    No = 0,
    Yes = 1,
    Unreadable = 2,
    /// The digest stands for a rule and all before it, and none of them matched.
    Passed = 3,
}

const ENTRY_BYTES: usize = 6;

/// Past this many answers, rules that did not match are kept as one [`Answer::Passed`].
const MOST_ANSWERS: usize = 32;

/// Change this when conditions come to mean something else, so that older answers are not reused.
const VERSION: u8 = 1;

/// The question "does an argument name one of the guard's files?", which no config changes.
const OWN_FILE: Digest = Digest(0);

/// The question "does a path lead to one of them through a symlink?".
const LINK_TO_OWN_FILE: Digest = Digest(1);

impl Evidence {
    pub(crate) fn is_empty(&self) -> bool {
        self.answers.is_empty()
    }

    /// Since this was made or loaded, a condition with no answer here was tried on the arguments.
    pub(crate) fn guessed_from_arguments(&self) -> bool {
        self.guessed_from_arguments
    }

    /// Since this was made or loaded, a condition with no answer here was tried on the claims.
    pub(crate) fn guessed_from_claims(&self) -> bool {
        self.guessed_from_claims
    }

    /// The answer to `question` that is here, or else the one that `work_out` gives.
    pub(super) fn answer(
        &mut self,
        question: Digest,
        inputs: Inputs,
        work_out: impl FnOnce() -> Result<bool, String>,
    ) -> Result<bool, String> {
        match self.answers.iter().find(|(digest, _)| *digest == question) {
            Some((_, Answer::Unreadable)) => return Err("it could not read the call when that was made".into()),
            Some((_, answer)) => return Ok(*answer == Answer::Yes),
            None => {}
        }
        self.guessed_from_arguments |= inputs.arguments;
        self.guessed_from_claims |= inputs.claims;
        let result = work_out();
        let answer = match result {
            Ok(false) => Answer::No,
            Ok(true) => Answer::Yes,
            Err(_) => Answer::Unreadable,
        };
        if self.answers.is_empty() {
            self.answers.reserve(MOST_ANSWERS);
        }
        self.answers.push((question, answer));
        result
    }

    /// Only a yes is kept, so that most calls have no evidence at all. Redaction can't turn a no into one.
    pub(super) fn own_file(&mut self, work_out: impl FnOnce() -> bool) -> bool {
        let entry = (OWN_FILE, Answer::Yes);
        self.answers.contains(&entry) || work_out().then(|| self.answers.push(entry)).is_some()
    }

    /// A no is kept too, since the links may have changed by the time of a replay.
    pub(super) fn link_to_own_file(&mut self, work_out: impl FnOnce() -> bool) -> bool {
        self.answer(LINK_TO_OWN_FILE, Inputs::default(), || Ok(work_out())) == Ok(true)
    }

    /// How many answers an evaluation that starts now leaves as they are.
    pub(super) fn room(&self) -> usize {
        self.answers.len().max(MOST_ANSWERS)
    }

    /// Notes that no rule up to the end of `chain` matched, in place of the answers beyond `room`.
    pub(super) fn pass(&mut self, room: usize, chain: impl FnOnce() -> Digest) {
        if self.answers.len() > room {
            self.answers.truncate(room);
            self.answers.push((chain(), Answer::Passed));
        }
    }

    pub(super) fn passed(&self) -> Option<Digest> {
        self.answers.iter().find(|(_, answer)| *answer == Answer::Passed).map(|(chain, _)| *chain)
    }
}

impl Digest {
    pub(super) fn of(config: &impl Serialize) -> Self {
        let json = serde_json::to_vec(&(VERSION, config)).expect("settings are valid JSON");
        Self(big_endian(&Sha256::digest(json)[..ENTRY_BYTES]) >> 2)
    }

    /// Stands for both. The default digest adds nothing.
    pub(super) fn with(self, other: Self) -> Self {
        Self(self.0 ^ other.0)
    }
}

impl Serialize for Evidence {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::with_capacity(self.answers.len() * ENTRY_BYTES);
        for (digest, answer) in &self.answers {
            bytes.extend(&(digest.0 << 2 | *answer as u64).to_be_bytes()[8 - ENTRY_BYTES..]);
        }
        serializer.serialize_str(&BASE64.encode(bytes))
    }
}

impl<'de> Deserialize<'de> for Evidence {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)?;
        let (entries, []) = bytes.as_chunks::<ENTRY_BYTES>() else {
            return Err(serde::de::Error::custom("the evidence is cut short"));
        };
        let answers = entries.iter().map(|entry| big_endian(entry)).map(|entry| {
            (Digest(entry >> 2), [Answer::No, Answer::Yes, Answer::Unreadable, Answer::Passed][(entry & 3) as usize])
        });
        Ok(Self { answers: answers.collect(), ..Self::default() })
    }
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
