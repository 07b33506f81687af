//! The database: SQLite, PostgreSQL or MySQL through sea-orm.

mod connect;
pub(crate) mod entities;
mod migrate;
mod revisions;

use std::borrow::Cow;
use std::path::Path;
use std::time::Duration;

use futures_util::FutureExt;
use sea_orm::sea_query::{Expr, ExprTrait, OnConflict};
use sea_orm::{
    ColumnTrait, ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbBackend, EntityTrait, IntoActiveModel,
    Iterable, PrimaryKeyToColumn, QueryFilter, SqliteTransactionMode, TransactionOptions, TransactionTrait,
};

pub(crate) use self::connect::{Connections, is_in_memory, sqlite_file};
use self::entities::meta;
pub(crate) use self::revisions::{Revisions, Topic};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::key::Key;

/// The most bytes in the name of an agent, subject, tool or operator.
pub(crate) const LONGEST_NAME: usize = 255;

/// The database, with the key and the clock that go with all that is kept in it.
pub(crate) struct Store {
    connections: Connections,
    pub(crate) revisions: Revisions,
    pub(crate) key: Key,
    pub(crate) clock: Clock,
}

/// A transaction that has its topic to itself, across all processes. The trail commits it, with its events.
pub(crate) struct Change {
    pub(crate) transaction: DatabaseTransaction,
    topic: Topic,
    revision: i64,
}

impl Store {
    /// Without a key file, the key ends with the process.
    pub(crate) async fn open(connections: Connections, key_file: Option<&Path>, clock: Clock) -> Result<Self> {
        migrate::prepare(&connections).await?;
        let key = match key_file {
            Some(file) => key_of(&connections, file).await?,
            None => Key::ephemeral(),
        };
        let store = Self { connections, revisions: Revisions::default(), key, clock };
        store.refresh().await?;
        Ok(store)
    }

    pub(crate) fn read(&self) -> DatabaseConnection {
        self.connections.read.clone()
    }

    /// See [`Connections::fast`].
    pub(crate) fn fast(&self) -> DatabaseConnection {
        self.connections.fast.clone()
    }

    /// See [`Connections::synced`].
    pub(crate) fn synced(&self) -> DatabaseConnection {
        self.connections.synced.clone()
    }

    pub(crate) fn is_sqlite(&self) -> bool {
        self.connections.is_sqlite()
    }

    pub(crate) async fn close(&self) -> Result<()> {
        self.connections.close().await
    }

    pub(crate) async fn refresh(&self) -> Result<()> {
        self.revisions.refresh(&self.read()).await
    }

    pub(crate) async fn begin(&self, topic: Topic) -> Result<Change> {
        let transaction = begin(&self.connections.synced).await?;
        let name = <&str>::from(topic);
        let raise = meta::Entity::update_many().col_expr(meta::Column::Number, Expr::col(meta::Column::Number).add(1));
        raise.filter(meta::Column::Name.eq(name)).exec(&transaction).await?;
        let revision = meta::Entity::find_by_id(name).one(&transaction).await?.map_or(0, |row| row.number);
        Ok(Change { transaction, topic, revision })
    }

    pub(crate) async fn commit(&self, change: Change) -> Result<()> {
        change.transaction.commit().await?;
        self.revisions.raise(change.topic, change.revision);
        Ok(())
    }

    /// Moves SQLite's log into its file without holding up the writer.
    pub(crate) async fn checkpoint_log(&self) -> Result<()> {
        if self.connections.is_sqlite() {
            self.read().execute_unprepared("PRAGMA wal_checkpoint(PASSIVE)").await?;
        }
        Ok(())
    }
}

/// The key that this database was first used with. A new database gets the one in `file`, or a new one.
async fn key_of(connections: &Connections, file: &Path) -> Result<Key> {
    let recorded =
        async || Ok::<_, Error>(meta::Entity::find_by_id("key").one(&connections.read).await?.and_then(|row| row.text));
    let mut expected = recorded().await?;
    let key = match Key::read(file)? {
        Some(key) => Some(key),
        None if expected.is_none() => Some(Key::create(file)?),
        None => None,
    };
    if let (Some(key), None) = (&key, &expected) {
        let unset = meta::Column::Name.eq("key").and(meta::Column::Text.is_null());
        let set = meta::Entity::update_many().col_expr(meta::Column::Text, Expr::value(key.id()));
        set.filter(unset).exec(&connections.synced).await?;
        expected = recorded().await?;
    }
    let fault = if key.is_some() { "holds a different key from the one" } else { "is missing, and with it the key" };
    key.filter(|key| Some(key.id()) == expected).ok_or_else(|| {
        Error::Key(format!(
            "the key file {} {fault} that this database was set up with; copy it from another replica or a backup",
            file.display()
        ))
    })
}

/// A transaction that will write. SQLite can't wait for its lock if it is asked for any later.
pub(crate) async fn begin(database: &DatabaseConnection) -> Result<DatabaseTransaction> {
    let immediate = Some(SqliteTransactionMode::Immediate);
    let options = TransactionOptions { sqlite_transaction_mode: immediate, ..Default::default() };
    if database.get_database_backend() != DbBackend::MySql {
        return Ok(database.begin_with_options(options).await?);
    }
    // Dropped half-way, MySQL's driver returns the connection to its pool with the transaction open,
    // and what is written on it next is never committed. A task of its own can't be dropped half-way.
    let database = database.clone();
    let begun = tokio::spawn(async move { database.begin_with_options(options).await });
    Ok(begun.await.map_err(|error| Error::Database(error.to_string()))??)
}

/// Inserts rows, in place of any that have their keys.
pub(crate) async fn upsert<E>(database: &impl ConnectionTrait, rows: Vec<E::Model>) -> Result<()>
where
    E: EntityTrait<Model: IntoActiveModel<E::ActiveModel>, ActiveModel: Send>,
{
    let mut replace = OnConflict::columns(E::PrimaryKey::iter().map(PrimaryKeyToColumn::into_column));
    replace.update_columns(E::Column::iter().skip(1));
    insert::<E>(database, rows, Some(replace)).await
}

/// Inserts rows in order, few enough at a time for every database's limits.
pub(crate) async fn insert<E>(
    database: &impl ConnectionTrait,
    rows: Vec<E::Model>,
    on_conflict: Option<OnConflict>,
) -> Result<()>
where
    E: EntityTrait<Model: IntoActiveModel<E::ActiveModel>, ActiveModel: Send>,
{
    let mut rows = rows.into_iter();
    while rows.len() > 0 {
        let mut insert = E::insert_many(rows.by_ref().take(100).map(IntoActiveModel::into_active_model));
        if let Some(on_conflict) = &on_conflict {
            insert = insert.on_conflict(on_conflict.clone());
        }
        insert.exec_without_returning(database).await?;
    }
    Ok(())
}

/// Gives up on a database that has stopped answering, so that calls are refused and don't hang.
///
/// It is boxed, so that the many calls that never reach the database don't carry its size.
pub(crate) fn timely<T>(work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    let late = |_| Error::Database("it did not answer within 5 seconds".into());
    Box::pin(tokio::time::timeout(Duration::from_secs(5), work)).map(move |timed| timed.map_err(late)?)
}

/// Whether every database stores this name as it is.
pub(crate) fn fits(name: &str) -> bool {
    name.len() <= LONGEST_NAME && !name.contains('\0')
}

/// The first `length` bytes of `text`, without the one character that PostgreSQL refuses.
pub(crate) fn fitted(text: &str, length: usize) -> Cow<'_, str> {
    let text = &text[..text.floor_char_boundary(length)];
    if text.contains('\0') { text.replace('\0', "?").into() } else { text.into() }
}
