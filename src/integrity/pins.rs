//! What is stored of a server's tools: the latest version of each, and those that are trusted.
//!
//! It is the same in every mode. The mode only says how much trust is enough.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter};
use serde::{Deserialize, Serialize};

use super::version::Version;
use crate::error::Result;
use crate::key::{self, Key};
use crate::policy::{Trust, is_default};
use crate::store::entities::baselines;
use crate::store::entities::pins::{Column, Entity, Model};
use crate::store::{BASELINE_PREFIX, Change, Sealed};

/// Enough for a rolling deploy and its rollback. Older versions need a new review.
const MOST_EARLIER: usize = 7;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Pin {
    /// The fingerprints' format.
    format: u8,
    pub(crate) latest: Version,
    /// The version that was trusted last.
    trusted: Option<Version>,
    trusted_by: Option<String>,
    /// Those that were trusted before it and still are, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier: Vec<Trusted>,
    /// The last fingerprint that a person rejected.
    pub(super) rejected: Option<String>,
    /// Only the guard's survey has seen it. The first client may be shown another version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) is_only_surveyed: bool,
}

/// A version, and who trusted it: nobody, if that was on first use.
type Trusted = (Version, Option<String>);

impl Pin {
    pub(super) fn new(latest: Version) -> Self {
        let (trusted, trusted_by, earlier, rejected, is_only_surveyed) = Default::default();
        Self { format: 1, latest, trusted, trusted_by, earlier, rejected, is_only_surveyed }
    }

    /// A pin that was forged or changed without the key trusts nothing, and has seen no version.
    pub(super) fn read(row: &Model, key: &Key) -> Result<Self> {
        Ok(if row.is_sealed_by(key) { serde_json::from_str(&row.pin)? } else { Self::new(Version::default()) })
    }

    pub(crate) fn trust(&self) -> Trust {
        self.trust_in(&self.latest)
    }

    pub(super) fn has_version(&self) -> bool {
        !self.latest.fingerprint.is_empty()
    }

    /// Whether a person who looks is shown an untrusted version.
    pub(super) fn awaits_review(&self) -> bool {
        self.has_version() && self.trust() == Trust::Untrusted
    }

    pub(super) fn trust_in(&self, version: &Version) -> Trust {
        let matching = self.trusted().filter(|(trusted, _)| trusted.is_same_as(version));
        let levels = matching.map(|(_, by)| if by.is_some() { Trust::Reviewed } else { Trust::FirstUse });
        levels.max().unwrap_or(Trust::Untrusted)
    }

    /// Newest first.
    pub(super) fn trusted(&self) -> impl Iterator<Item = (&Version, &Option<String>)> {
        let last = self.trusted.iter().map(|version| (version, &self.trusted_by));
        last.chain(self.earlier.iter().map(|(version, by)| (version, by)))
    }

    pub(super) fn trust_latest(&mut self, by: Option<&str>) {
        let others = self.trusted_but(&self.latest).take(MOST_EARLIER).collect();
        (self.trusted, self.trusted_by, self.earlier) = (Some(self.latest.clone()), by.map(Into::into), others);
        self.rejected.take_if(|rejected| *rejected == self.latest.fingerprint);
    }

    pub(super) fn reject(&mut self, version: &Version) {
        let mut others = Vec::from_iter(self.trusted_but(version)).into_iter();
        let (last, by) = others.next().unzip();
        (self.trusted, self.trusted_by, self.earlier) = (last, by.flatten(), others.collect());
        (self.rejected, self.is_only_surveyed) = (Some(version.fingerprint.clone()), false);
    }

    fn trusted_but(&self, version: &Version) -> impl Iterator<Item = Trusted> {
        self.trusted()
            .filter(|(trusted, _)| !trusted.is_same_as(version))
            .map(|(version, by)| (version.clone(), by.clone()))
    }
}

/// One server's pins.
pub(crate) struct Pins {
    pub(super) by_name: HashMap<String, Pin>,
    pub(super) baselines: Baselines,
    /// Hashes of the names that are untrusted, and of those trusted only on first use.
    names_by_trust: [u64; 2],
}

impl Pins {
    pub(super) async fn read(database: &impl ConnectionTrait, server: &str, key: &Key) -> Result<Self> {
        let rows = Model::without_definitions(Entity::find().filter(Column::Server.eq(server))).all(database).await?;
        let by_name = rows.into_iter().map(|row| Pin::read(&row, key).map(|pin| (row.tool, pin)));
        let by_name: HashMap<String, Pin> = by_name.collect::<Result<_>>()?;
        let names_by_trust = [Trust::Untrusted, Trust::FirstUse].map(|trust| {
            by_name.iter().filter(|(_, pin)| pin.trust() == trust).fold(0, |names, (name, _)| names ^ name_hash(name))
        });
        Ok(Self { by_name, baselines: Baselines::read(database, server, key).await?, names_by_trust })
    }

    /// Whether what is shown now is the first of its kind, and so trusted on first use.
    pub(crate) fn awaits(&self, baseline: Baseline) -> bool {
        self.baselines.0.number & baseline.bits() == 0
    }

    pub(crate) fn get(&self, tool: &str) -> Option<&Pin> {
        self.by_name.get(tool)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    /// Changes when `seed` does, or the set of tools whose trust `counts`.
    pub(crate) fn digest_of(&self, seed: &str, counts: impl Fn(Trust) -> bool) -> u64 {
        let levels = [Trust::Untrusted, Trust::FirstUse].into_iter().zip(self.names_by_trust);
        levels.filter(|(trust, _)| counts(*trust)).fold(name_hash(seed), |digest, (_, names)| digest ^ names)
    }
}

fn name_hash(name: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(name)
}

pub(super) fn row_id(server: &str, tool: &str) -> String {
    hex::encode(key::digest(&[server.as_bytes(), tool.as_bytes()]))
}

/// Something that is trusted the first time that it is seen whole.
#[derive(Clone, Copy)]
pub(crate) enum Baseline {
    Tools,
    Instructions,
}

impl Baseline {
    /// Schema 1 set one of the low 32 for each set of capabilities that had listed the tools.
    fn bits(self) -> i64 {
        match self {
            Self::Tools => u32::MAX.into(),
            Self::Instructions => 1 << 32,
        }
    }
}

/// Which of them have been seen.
pub(super) struct Baselines(baselines::Model);

impl Baselines {
    async fn read(database: &impl ConnectionTrait, server: &str, key: &Key) -> Result<Self> {
        let name = format!("{BASELINE_PREFIX}{}", row_id(server, ""));
        Ok(Self(match baselines::Entity::find_by_id(&name).one(database).await? {
            None => baselines::Model { name, ..Default::default() },
            Some(row) if row.is_sealed_by(key) => row,
            // A changed row must not bring back the first use.
            Some(row) => baselines::Model { number: !0, ..row },
        }))
    }

    pub(super) async fn add(mut self, baseline: Baseline, change: &mut Change<'_>) -> Result<()> {
        self.0.number |= baseline.bits();
        change.put(&mut self.0).await
    }
}
