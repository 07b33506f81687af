//! A SQLite connection on a thread of its own, for the trail's writer alone.
//!
//! Through a pool, a commit passes between two threads several times, which costs more than its rows do.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, OpenFlags, Statement, params_from_iter};
use sea_orm::Value;
use tokio::sync::{mpsc, oneshot};

use super::connect::PATIENCE;
use crate::error::{Error, Result};

/// SQLite's lock has no queue, so the one that calls wait for tries often.
const BETWEEN_TRIES: Duration = Duration::from_micros(500);

#[derive(Clone)]
pub(super) struct Scribe(mpsc::Sender<Job>);

enum Job {
    /// The values go back with the answer: memory is freed most cheaply by the thread that allocated it.
    Execute(Arc<str>, Vec<Value>, oneshot::Sender<(rusqlite::Result<()>, Vec<Value>)>),
    Close,
}

impl Scribe {
    /// The thread ends with the last clone, or on [`Self::close`].
    pub(super) async fn open(file: PathBuf, pragmas: String) -> Result<Self> {
        let ((queue, mut jobs), (done, opened)) = (mpsc::channel(1), oneshot::channel());
        let work = move || match connect(&file, &pragmas) {
            Ok(connection) => {
                let _ = done.send(Ok(()));
                serve(&connection, &mut jobs);
                drop(connection);
            }
            Err(error) => _ = done.send(Err(error)),
        };
        std::thread::Builder::new().name("trail".into()).spawn(work).map_err(failure)?;
        opened.await.map_err(failure)?.map(|()| Self(queue)).map_err(failure)
    }

    pub(super) async fn execute(&self, sql: &Arc<str>, values: Vec<Value>) -> Result<()> {
        let (done, executed) = oneshot::channel();
        self.0.send(Job::Execute(Arc::clone(sql), values, done)).await.map_err(|_| failure("it has been closed"))?;
        executed.await.map_err(|_| failure("it has been closed"))?.0.map_err(failure)
    }

    /// Resolves once the connection has let go of its files.
    pub(super) async fn close(&self) {
        let _ = self.0.send(Job::Close).await;
        self.0.closed().await;
    }
}

fn connect(file: &Path, pragmas: &str) -> rusqlite::Result<Connection> {
    #[allow(unused_mut, reason = "only some versions of rusqlite need it")]
    let mut connection =
        Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_handler(Some(|tries: i32| {
        std::thread::sleep(BETWEEN_TRIES);
        BETWEEN_TRIES * tries.unsigned_abs() < PATIENCE
    }))?;
    connection.execute_batch(pragmas)?;
    Ok(connection)
}

fn serve(connection: &Connection, jobs: &mut mpsc::Receiver<Job>) {
    let mut prepared = HashMap::<Arc<str>, Statement<'_>>::new();
    while let Some(Job::Execute(sql, values, done)) = jobs.blocking_recv() {
        let execute = || -> rusqlite::Result<()> {
            let statement = match prepared.entry(sql) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let statement = connection.prepare(new.key())?;
                    new.insert(statement)
                }
            };
            statement.execute(params_from_iter(values.iter().map(Bound))).map(drop)
        };
        if !done.is_closed() {
            let _ = done.send((execute(), values));
        }
    }
}

struct Bound<'v>(&'v Value);

impl rusqlite::ToSql for Bound<'_> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match self.0 {
            Value::BigInt(Some(number)) => ValueRef::Integer(*number),
            Value::String(Some(text)) => ValueRef::Text(text.as_bytes()),
            Value::Bytes(Some(bytes)) => ValueRef::Blob(bytes),
            Value::BigInt(None) | Value::String(None) => ValueRef::Null,
            _ => return Err(rusqlite::Error::InvalidQuery),
        }))
    }
}

fn failure(cause: impl ToString) -> Error {
    Error::Database(cause.to_string())
}
