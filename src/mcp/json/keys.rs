//! Finding an object that repeats a key, which two parsers could read differently.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};

use super::{Json, Kind};

/// Up to this many keys, comparing each pair is quicker than hashing them.
pub(super) const FEW: usize = 12;

/// Whether two of these `count` keys are the same.
///
/// Many keys are compared by their hashes, since a set of them would take several times their size. The hashes are
/// keyed at random, so the worst that a collision can do, once in millions of the largest texts, is to refuse one.
pub(super) fn has_repeat<'a>(keys: impl Iterator<Item = Cow<'a, str>>, count: usize) -> bool {
    if count <= FEW {
        let keys = Vec::from_iter(keys);
        return keys.iter().enumerate().any(|(position, key)| keys[..position].contains(key));
    }
    let (hasher, mut hashes) = (RandomState::new(), Vec::with_capacity(count));
    hashes.extend(keys.map(|key| hasher.hash_one(key)));
    hashes.sort_unstable();
    hashes.array_windows().any(|[hash, next]| hash == next)
}

/// Where an object in `value` that repeats a key starts.
pub(super) fn find_repeat(value: Json<'_>) -> Option<usize> {
    if value.kind() == Kind::Array {
        return value.items().find_map(find_repeat);
    }
    let mut count = 0;
    let inner = value.entries().inspect(|_| count += 1).find_map(|(_, member)| find_repeat(member));
    inner.or_else(|| (count > 1 && has_repeat(value.members().map(|(key, _)| key), count)).then(|| value.span().start))
}
