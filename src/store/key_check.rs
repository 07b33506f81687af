//! Which key a database belongs to. It knows the key by an id, which also says whether its state is sealed.
//!
//! Nobody without the key can make the id of an unsealed database, and so have a guard seal what they wrote.

use std::path::Path;

use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter};

use super::entities::meta;
use super::{Change, Connections, Store, Topic};
use crate::error::{Error, Result};
use crate::key::Key;

/// The key that this database was first used with. A new database gets the one in `file`, or a new one.
pub(super) async fn key_of(connections: &Connections, file: &Path) -> Result<Key> {
    let key = match Key::read(file)? {
        Some(key) => key,
        None if recorded(&connections.read).await?.is_none() => Key::create(file)?,
        None => Key::read(file)?.ok_or_else(|| mismatch(file, "is missing, and with it the key"))?,
    };
    match fits(connections, &key).await? {
        true => Ok(key),
        false => Err(mismatch(file, "holds a different key from the one")),
    }
}

/// Whether the database is this key's. A new one becomes so.
pub(super) async fn fits(connections: &Connections, key: &Key) -> Result<bool> {
    if recorded(&connections.read).await?.is_none() {
        replace(&connections.synced, meta::Column::Text.is_null(), key).await?;
    }
    Ok(recorded(&connections.read).await?.is_some_and(|id| key.has_id(&id)))
}

impl Store {
    /// The change in which to seal a database from schema 1. Of all guards that open it, one gets that.
    pub(crate) async fn begin_sealing(&self) -> Result<Option<Change<'_>>> {
        let unsealed = self.key.unsealed_id();
        if recorded(&self.read()).await? != Some(unsealed.clone()) {
            return Ok(None);
        }
        let change = self.begin(Topic::Tokens).await?;
        Ok(replace(&change.transaction, meta::Column::Text.eq(unsealed), &self.key).await?.then_some(change))
    }
}

async fn recorded(database: &impl ConnectionTrait) -> Result<Option<String>> {
    Ok(meta::Entity::find_by_id("key").one(database).await?.and_then(|row| row.text))
}

async fn replace(database: &impl ConnectionTrait, old: Expr, key: &Key) -> Result<bool> {
    let set = meta::Entity::update_many().col_expr(meta::Column::Text, Expr::value(key.id()));
    Ok(set.filter(meta::Column::Name.eq("key").and(old)).exec(database).await?.rows_affected == 1)
}

fn mismatch(file: &Path, fault: &str) -> Error {
    Error::Key(format!(
        "the key file {} {fault} that this database was set up with; copy it from another replica or a backup",
        file.display()
    ))
}
