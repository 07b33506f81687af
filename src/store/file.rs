//! Whether SQLite's files are still the ones that are open. SQLite itself goes on writing to a file that has been
//! deleted or replaced, where nobody will find what it wrote.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub(super) struct OpenFiles {
    database: Opened,
    log: Option<Opened>,
}

#[derive(Clone)]
struct Opened {
    path: PathBuf,
    identity: Identity,
}

/// No other file can have it while this one is open.
type Identity = (u64, u64);

impl OpenFiles {
    /// The database that is at this path now.
    pub(super) fn at(path: &Path) -> io::Result<Self> {
        Ok(Self { database: Opened::at(path.into())?, log: None })
    }

    /// Adds the write-ahead log, for connections that keep it open.
    #[cfg(feature = "sqlite")]
    pub(super) fn with_log(self) -> io::Result<Self> {
        // SQLite keeps it beside the file that a link leads to.
        let mut log = self.database.path.canonicalize()?.into_os_string();
        log.push("-wal");
        Ok(Self { log: Opened::at(log.into()).ok(), ..self })
    }

    pub(super) fn path(&self) -> &Path {
        &self.database.path
    }

    pub(super) fn are_in_place(&self) -> bool {
        self.database.is_in_place() && self.log.as_ref().is_none_or(Opened::is_in_place)
    }

    /// Removes a log that its database has left behind. SQLite would apply it to the new file, and so corrupt that.
    pub(super) fn remove_stale_log(&self) -> io::Result<()> {
        let Some(log) = self.log.as_ref().filter(|log| log.is_in_place() && !self.database.is_in_place()) else {
            return Ok(());
        };
        // Other guards do the same, and none may remove the log that another has just begun.
        let folder = File::open(log.path.parent().unwrap_or(Path::new(".")))?;
        folder.try_lock()?;
        if log.is_in_place() {
            let index = log.path.to_string_lossy().strip_suffix("wal").map(|stem| format!("{stem}shm"));
            let _ = index.map(fs::remove_file);
            fs::remove_file(&log.path)?;
        }
        Ok(())
    }
}

impl Opened {
    fn at(path: PathBuf) -> io::Result<Self> {
        Ok(Self { identity: identity(&path)?, path })
    }

    fn is_in_place(&self) -> bool {
        identity(&self.path).is_ok_and(|identity| identity == self.identity)
    }
}

#[cfg(unix)]
fn identity(path: &Path) -> io::Result<Identity> {
    use std::os::unix::fs::MetadataExt;
    fs::metadata(path).map(|file| (file.dev(), file.ino()))
}

/// Elsewhere a file that is open can't be deleted or replaced.
#[cfg(not(unix))]
fn identity(path: &Path) -> io::Result<Identity> {
    fs::metadata(path).map(|_| Identity::default())
}
