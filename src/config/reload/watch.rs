//! Noticing that the config file has been saved, and how.

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::renames::Renames;
use crate::config::ConfigError;
use crate::config::source::Source;

/// What is known of whether a saved file is whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Arrival {
    /// Nothing: it was written where the guard reads it.
    InPlace,
    /// It was written elsewhere, and then put in place in one step.
    Renamed,
    /// An operator says so.
    Confirmed,
}

pub(crate) struct Watch {
    file: PathBuf,
    renames: Renames,
    last_look: Option<Stamp>,
    /// `None` until the first read, since the file may have changed after it was loaded.
    last_read: Option<Option<Stamp>>,
}

/// It differs after every save.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    modified: Option<SystemTime>,
    length: u64,
    /// The inode and the time of its last change, for tools that preserve `modified`.
    #[cfg(unix)]
    inode: (u64, i64, i64),
}

impl Watch {
    pub(crate) fn new(file: &Path) -> Self {
        Self { file: file.into(), renames: Renames::new(file), last_look: None, last_read: None }
    }

    /// The file, once it has changed and then held still from one look to the next.
    pub(crate) fn settled(&mut self) -> Option<(Result<Source, ConfigError>, Arrival)> {
        let stamp = self.look();
        if std::mem::replace(&mut self.last_look, stamp) != stamp || self.last_read == Some(stamp) {
            return None;
        }
        let source = Source::read(&self.file);
        // What is known of the arrival must be about the very text that was read.
        if self.look() != stamp {
            return None;
        }
        self.last_read = Some(stamp);
        Some((source, if self.renames.take() { Arrival::Renamed } else { Arrival::InPlace }))
    }

    fn look(&mut self) -> Option<Stamp> {
        self.renames.follow(&self.file);
        std::fs::metadata(&self.file).ok().as_ref().map(Stamp::of)
    }
}

impl Stamp {
    fn of(about: &Metadata) -> Self {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        Self {
            modified: about.modified().ok(),
            length: about.len(),
            #[cfg(unix)]
            inode: (about.ino(), about.ctime(), about.ctime_nsec()),
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::fs::{create_dir, remove_file, rename, write};
    use std::io;
    use std::os::unix::fs::symlink;

    use super::*;

    /// `config.toml` is a plain file, and `linked.toml` leads through `data` to `v1/linked.toml`.
    fn arrival(watched: &str, save: impl FnOnce(&dyn Fn(&str) -> PathBuf) -> io::Result<()>) -> Arrival {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        ["v1", "v2"].into_iter().try_for_each(|name| create_dir(at(name))).unwrap();
        ["config.toml", "v1/linked.toml"].into_iter().try_for_each(|name| write(at(name), "old")).unwrap();
        symlink("v1", at("data")).and(symlink("data/linked.toml", at("linked.toml"))).unwrap();
        let mut watch = Watch::new(&at(watched));
        save(&at).unwrap();
        assert!(watch.settled().is_none());
        let (source, arrival) = watch.settled().unwrap();
        assert_eq!(source.unwrap().text(), "saved");
        assert!(watch.settled().is_none());
        arrival
    }

    #[test]
    fn a_file_that_was_put_in_place_in_one_step_is_whole() {
        let arrivals = [
            arrival("config.toml", |at| write(at("next"), "saved").and(rename(at("next"), at("config.toml")))),
            arrival("linked.toml", |at| write(at("next"), "saved").and(rename(at("next"), at("v1/linked.toml")))),
            arrival("linked.toml", |at| {
                write(at("v2/linked.toml"), "saved").and(symlink("v2", at("next"))).and(rename(at("next"), at("data")))
            }),
        ];
        assert_eq!(arrivals, [Arrival::Renamed; 3]);
    }

    #[test]
    fn a_new_inode_alone_proves_nothing() {
        let arrivals = [
            arrival("config.toml", |at| write(at("config.toml"), "saved")),
            arrival("config.toml", |at| remove_file(at("config.toml")).and(write(at("config.toml"), "saved"))),
            arrival("config.toml", |at| rename(at("config.toml"), at("backup")).and(write(at("config.toml"), "saved"))),
            arrival("config.toml", |at| {
                write(at("next"), "whole")?;
                rename(at("next"), at("config.toml")).and(write(at("config.toml"), "saved"))
            }),
            arrival("linked.toml", |at| write(at("linked.toml"), "saved")),
            arrival("linked.toml", |at| remove_file(at("linked.toml")).and(write(at("linked.toml"), "saved"))),
        ];
        assert_eq!(arrivals, [Arrival::InPlace; 6]);
    }
}
