//! All of one server's pins, and whether its first use is over.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter};

use super::pin::Pin;
use super::size::Size;
use crate::error::Result;
use crate::key::{self, Key};
use crate::policy::Trust;
use crate::store::entities::baselines;
use crate::store::entities::pins::{Column, Entity, Model};
use crate::store::{BASELINE_PREFIX, Change, Sealed};

const LESSER_TRUST: [Trust; 2] = [Trust::Untrusted, Trust::FirstUse];

/// A copy is cheap, and shares its pins with the original.
#[derive(Clone)]
pub(crate) struct Pins {
    /// By name. A later layer overrides an earlier one and is under half its size, so a long list is never copied
    /// once for each of its pages.
    layers: Vec<Arc<HashMap<String, Pin>>>,
    pub(super) size: Size,
    pub(super) baselines: Baselines,
    /// Hashes of the names that have each of [`LESSER_TRUST`].
    names_by_trust: [u64; 2],
}

impl Pins {
    pub(super) async fn read(database: &impl ConnectionTrait, server: &str, key: &Key) -> Result<Self> {
        let rows = Model::without_definitions(Entity::find().filter(Column::Server.eq(server))).all(database).await?;
        let by_name = rows.into_iter().map(|row| Pin::read(&row, key).map(|pin| (row.tool, pin)));
        let baselines = Baselines::read(database, server, key).await?;
        let mut pins = Self { layers: Vec::new(), size: Size::default(), baselines, names_by_trust: [0; 2] };
        pins.extend(by_name.collect::<Result<_>>()?);
        Ok(pins)
    }

    pub(super) fn extend(&mut self, mut layer: HashMap<String, Pin>) {
        for (name, pin) in &layer {
            let old = self.get(name).map(|old| (old.trust(), old.bytes));
            self.size = self.size.plus(Size::of_growth(old.map(|(_, bytes)| bytes), pin.bytes));
            for (trust, names) in LESSER_TRUST.into_iter().zip(&mut self.names_by_trust) {
                if (pin.trust() == trust) != old.is_some_and(|(old, _)| old == trust) {
                    *names ^= name_hash(name);
                }
            }
        }
        while let Some(earlier) = self.layers.pop_if(|earlier| earlier.len() <= 2 * layer.len()) {
            let later = std::mem::replace(&mut layer, Arc::unwrap_or_clone(earlier));
            layer.extend(later);
        }
        self.layers.push(layer.into());
    }

    /// Whether what is shown now is the first of its kind, and so trusted on first use.
    pub(crate) fn awaits(&self, baseline: Baseline) -> bool {
        self.baselines.awaits(baseline)
    }

    pub(crate) fn get(&self, tool: &str) -> Option<&Pin> {
        self.layers.iter().rev().find_map(|layer| layer.get(tool))
    }

    pub(super) fn has_disposable(&self) -> bool {
        self.names().any(|tool| self.get(tool).is_some_and(|pin| self.baselines.can_spare(tool, pin)))
    }

    /// Some may come twice.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.layers.iter().flat_map(|layer| layer.keys().map(String::as_str))
    }

    /// Changes when `seed` does, or the set of tools whose trust `counts`.
    pub(crate) fn digest_of(&self, seed: &str, counts: impl Fn(Trust) -> bool) -> u64 {
        let levels = LESSER_TRUST.into_iter().zip(self.names_by_trust);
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
    pub(super) fn of(tool: &str) -> Self {
        if tool == super::INSTRUCTIONS { Self::Instructions } else { Self::Tools }
    }

    /// Schema 1 set one of the low 32 for each set of capabilities that had listed the tools.
    fn bits(self) -> i64 {
        match self {
            Self::Tools => u32::MAX.into(),
            Self::Instructions => 1 << 32,
        }
    }
}

/// Which of them have been seen.
#[derive(Clone)]
pub(super) struct Baselines(baselines::Model);

impl Baselines {
    pub(super) async fn read(database: &impl ConnectionTrait, server: &str, key: &Key) -> Result<Self> {
        let name = format!("{BASELINE_PREFIX}{}", row_id(server, ""));
        Ok(Self(match baselines::Entity::find_by_id(&name).one(database).await? {
            None => baselines::Model { name, ..Default::default() },
            Some(row) if row.is_sealed_by(key) => row,
            // A changed row must not bring back the first use.
            Some(row) => baselines::Model { number: !0, ..row },
        }))
    }

    pub(super) fn awaits(&self, baseline: Baseline) -> bool {
        self.0.number & baseline.bits() == 0
    }

    pub(super) fn has_any(&self) -> bool {
        self.0.number != 0
    }

    pub(super) fn can_spare(&self, tool: &str, pin: &Pin) -> bool {
        pin.is_disposable(self.awaits(Baseline::of(tool)))
    }

    pub(super) async fn add(&mut self, baseline: Baseline, change: &mut Change<'_>) -> Result<()> {
        self.0.number |= baseline.bits();
        change.put(&mut self.0).await
    }

    /// Brings back the first use.
    pub(super) async fn clear(&mut self, change: &mut Change<'_>) -> Result<()> {
        self.0.number = 0;
        change.put(&mut self.0).await
    }
}
