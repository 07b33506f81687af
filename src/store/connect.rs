//! Connections to each kind of database.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sea_orm::{ConnectOptions, ConnectionTrait, Database, DatabaseConnection, DbBackend, Statement, Value, Values};
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use super::file::OpenFiles;
use crate::error::{Error, Result};
use crate::settings::Settings;

/// How long to wait for a free connection, or for SQLite's write lock.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);

/// Apart, so that a queue for a lock or a long export never keeps a call from being recorded.
/// A host's own pool serves as all three.
#[derive(Clone)]
pub(crate) struct Connections {
    /// For what each call writes. A commit survives a killed process, and reaches the disk within a second.
    pub(crate) fast: DatabaseConnection,
    /// For approvals, tokens, pins and labels. A commit has reached the disk.
    pub(crate) synced: DatabaseConnection,
    pub(crate) read: DatabaseConnection,
    /// Tells these apart from the connections to a file that they have replaced.
    pub(crate) serial: u64,
    pub(super) files: Option<OpenFiles>,
    #[cfg(feature = "sqlite")]
    scribe: Option<super::scribe::Scribe>,
}

impl Connections {
    pub(super) fn new(read: DatabaseConnection, fast: DatabaseConnection, synced: DatabaseConnection) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            fast,
            synced,
            read,
            serial: NEXT.fetch_add(1, Ordering::Relaxed),
            files: None,
            #[cfg(feature = "sqlite")]
            scribe: None,
        }
    }

    /// A host's own pool.
    pub(crate) async fn borrow(pool: DatabaseConnection) -> Result<Self> {
        let connections = Self::from(pool);
        if !connections.is_sqlite() {
            return Ok(connections);
        }
        let main =
            Statement::from_string(DbBackend::Sqlite, "SELECT file FROM pragma_database_list WHERE name = 'main'");
        let path = connections.read.query_one_raw(main).await?.and_then(|row| row.try_get_by_index::<String>(0).ok());
        Ok(Self { files: path.and_then(|path| OpenFiles::at(path.as_ref()).ok()), ..connections })
    }

    /// Commits one statement as [`Self::fast`] would, at less cost. It is for the trail's writer alone.
    pub(crate) async fn write_records(&self, sql: &Arc<str>, values: Vec<Value>) -> Result<()> {
        #[cfg(feature = "sqlite")]
        if let Some(scribe) = &self.scribe {
            return scribe.execute(sql, values).await;
        }
        let (sql, db_backend) = (sql.to_string(), self.fast.get_database_backend());
        self.fast.execute_raw(Statement { sql, values: Some(Values(values)), db_backend }).await?;
        Ok(())
    }

    /// How long the file at SQLite's path is now, if there is one.
    pub(crate) fn file_length(&self) -> Option<u64> {
        Some(self.files.as_ref()?.path().metadata().ok()?.len())
    }

    pub(crate) async fn open(settings: &Settings) -> Result<Self> {
        let url = settings.database_url.expose();
        if url.starts_with("sqlite:") {
            #[cfg(feature = "sqlite")]
            return sqlite::open(url, settings.audit.fsync).await;
            #[cfg(not(feature = "sqlite"))]
            return Err(Error::Database("this build lacks the `sqlite` feature".into()));
        }
        super::server::open(url).await
    }

    pub(crate) async fn close(&self) -> Result<()> {
        #[cfg(feature = "sqlite")]
        if let Some(scribe) = &self.scribe {
            scribe.close().await;
        }
        for pool in [&self.read, &self.fast, &self.synced] {
            pool.close_by_ref().await?;
        }
        Ok(())
    }

    pub(crate) fn is_sqlite(&self) -> bool {
        self.fast.get_database_backend() == DbBackend::Sqlite
    }
}

impl From<DatabaseConnection> for Connections {
    fn from(pool: DatabaseConnection) -> Self {
        Self::new(pool.clone(), pool.clone(), pool)
    }
}

/// The file that a SQLite URL names. Other URLs, and databases in memory, have none.
pub(crate) fn sqlite_file(url: &str) -> Option<PathBuf> {
    let rest = url.strip_prefix("sqlite://").or_else(|| url.strip_prefix("sqlite:"))?;
    let path = percent_encoding::percent_decode_str(rest.split('?').next()?).decode_utf8_lossy();
    (!is_in_memory(url)).then(|| PathBuf::from(&*path))
}

pub(crate) fn is_in_memory(url: &str) -> bool {
    url.starts_with("sqlite:") && (url.contains(":memory:") || url.contains("mode=memory"))
}

pub(super) fn options(url: &str) -> ConnectOptions {
    let mut options = ConnectOptions::new(url);
    options.sqlx_logging(false).acquire_timeout(PATIENCE).test_before_acquire(false);
    options
}

/// The drivers put the URL, password and all, into their spans and some of their errors.
pub(super) async fn connect(options: ConnectOptions) -> Result<DatabaseConnection> {
    let url = options.get_url().to_owned();
    let connected = Database::connect(options).with_subscriber(NoSubscriber::default()).await;
    connected.map_err(|error| {
        let cause = error.to_string().replace(&url, "database_url");
        Error::Database(format!("can't connect ({cause}); check `database_url`, and that this build has its feature"))
    })
}

#[cfg(feature = "sqlite")]
mod sqlite {
    use std::path::Path;

    use sqlx::sqlite::{SqliteJournalMode, SqliteSynchronous};

    use super::*;
    use crate::settings::Fsync;
    use crate::store::scribe::Scribe;

    /// Upkeep moves the log into the file between calls. This is only the backstop that lets it restart.
    const PAGES_IN_LOG: &str = "8000";
    /// Writes append, and long reads pass each page once, so a larger cache would only take memory.
    const PAGES_IN_CACHE: &str = "128";

    pub(super) async fn open(url: &str, fsync: Fsync) -> Result<Connections> {
        let Some(file) = sqlite_file(url) else {
            let mut options = options("sqlite::memory:");
            options.max_connections(1).idle_timeout(None).max_lifetime(None);
            return connect(options).await.map(Connections::from);
        };
        let unopened = |error| Error::Database(format!("can't open {}: {error}", file.display()));
        let files = create_privately(&file).and_then(|()| OpenFiles::at(&file)).map_err(unopened)?;
        let pool = |size, synchronous| {
            let file = file.clone();
            let mut options = options("sqlite:");
            options.max_connections(size).idle_timeout(None).max_lifetime(None);
            options.acquire_timeout(2 * PATIENCE).map_sqlx_sqlite_opts(move |sqlite| {
                let sqlite = sqlite.filename(&file).busy_timeout(PATIENCE).statement_cache_capacity(200);
                // Each time this buffer fills, two threads change places.
                let sqlite = sqlite.row_buffer_size(1024);
                sqlite
                    .journal_mode(SqliteJournalMode::Wal)
                    .synchronous(synchronous)
                    .pragma("wal_autocheckpoint", PAGES_IN_LOG)
                    .pragma("cache_size", PAGES_IN_CACHE)
            });
            connect_patiently(options)
        };
        let fast = if fsync == Fsync::Always { SqliteSynchronous::Full } else { SqliteSynchronous::Normal };
        let pragmas = format!(
            "PRAGMA synchronous = {fast:?}; PRAGMA wal_autocheckpoint = {PAGES_IN_LOG}; PRAGMA cache_size = {PAGES_IN_CACHE}"
        );
        let (read, fast) = (pool(4, SqliteSynchronous::Normal).await?, pool(1, fast).await?);
        let connections = Connections::new(read, fast, pool(1, SqliteSynchronous::Full).await?);
        // The first read opens the log.
        connections.fast.execute_unprepared("PRAGMA schema_version").await?;
        let files = Some(files.with_log().map_err(unopened)?);
        Ok(Connections { files, scribe: Some(Scribe::open(file, pragmas).await?), ..connections })
    }

    /// When two processes switch a new file to its log at once, SQLite refuses one without waiting.
    async fn connect_patiently(options: ConnectOptions) -> Result<DatabaseConnection> {
        let deadline = tokio::time::Instant::now() + PATIENCE;
        loop {
            match connect(options.clone()).await {
                Err(error) if error.to_string().contains("locked") && tokio::time::Instant::now() < deadline => {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
                connected => return connected,
            }
        }
    }

    /// SQLite gives its log the permissions of this file.
    fn create_privately(file: &Path) -> std::io::Result<()> {
        // Opening and closing a file that exists would drop this process's locks on it.
        if file.exists() {
            return Ok(());
        }
        let folder = file.parent().unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder)?;
        match tempfile::NamedTempFile::new_in(folder)?.into_temp_path().persist_noclobber(file) {
            Err(lost) if lost.error.kind() != std::io::ErrorKind::AlreadyExists => Err(lost.error),
            _ => Ok(()),
        }
    }
}
