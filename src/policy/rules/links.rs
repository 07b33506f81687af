//! Where a path leads once its symlinks are followed. Nothing else in the rules looks at the disk.
//!
//! Only a `command` upstream shares the guard's disk. Whatever is decided from what is found here
//! goes into the call's evidence, so that replay does not look again.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use super::Flaw;
use super::arguments::Found;
use super::path::{self, Base, Reading, Start, has_drive, is_file_uri};
use crate::settings::{Table, UpstreamSettings};

/// As on Linux. More than that is a loop.
const MOST_LINKS: usize = 40;
/// How many names are looked up for one call: enough for thousands of paths.
const MOST_LOOKUPS: usize = 32_768;

/// The disk as each `command` upstream sees it.
#[derive(Debug)]
pub(super) struct Disks(BTreeMap<String, Disk>);

#[derive(Debug)]
pub(super) struct Disk {
    /// Where its relative paths start, with no link on the way.
    pub(super) folder: PathBuf,
    /// Without a `path_root` they may also start at a folder among its arguments.
    pub(super) other_folders: Vec<PathBuf>,
    pub(super) home: Option<PathBuf>,
    /// Has `folder` as its root.
    pub(super) base: Base,
}

/// Follows the links in one call's paths, within a budget.
pub(super) struct Follower {
    lookups_left: usize,
}

impl Disks {
    pub(super) fn new(upstreams: &Table<UpstreamSettings>) -> Self {
        let disk = |upstream: &UpstreamSettings| {
            let folder = upstream.path_root.as_deref().map(Path::new).or(upstream.cwd.as_deref());
            if folder.and_then(Path::to_str).is_some_and(is_foreign) {
                return None;
            }
            let folder = Follower::new().follow(&std::path::absolute(folder.unwrap_or(".".as_ref())).ok()?).ok()?;
            let home = upstream.env.get("HOME").map(|home| home.expose().into()).or_else(std::env::home_dir);
            let named = upstream.args.iter().filter(|_| upstream.path_root.is_none());
            let other_folders = named
                .filter_map(|arg| Follower::new().follow(&folder.join(arg)).ok())
                .filter(|it| it.is_dir())
                .collect();
            Some(Disk { base: Base::at(&folder.to_string_lossy()), folder, other_folders, home })
        };
        let local = upstreams.iter().filter(|(_, upstream)| upstream.command.is_some());
        Self(local.filter_map(|(name, upstream)| Some((name.clone(), disk(upstream)?))).collect())
    }

    pub(super) fn of(&self, server: &str) -> Option<&Disk> {
        self.0.get(server)
    }

    /// The absolute path pattern `pattern` with the links in its first folders followed, if there
    /// are any. A project under a linked `/home` or `/tmp` is still that project.
    pub(super) fn real_pattern(&self, pattern: &str) -> Option<String> {
        real_pattern(pattern).filter(|_| !self.0.is_empty())
    }
}

pub(super) fn real_pattern(pattern: &str) -> Option<String> {
    let plain = pattern.find(['*', '?', '[', '{']).map_or(pattern.len(), |at| pattern[..at].rfind('/').unwrap_or(0));
    let (folder, rest) = pattern.split_at(pattern[..plain].trim_end_matches('/').len());
    let folder = Some(Path::new(folder)).filter(|folder| folder.is_absolute())?;
    let real = Follower::new().follow(folder).ok().filter(|real| real != folder)?;
    Some(globset::escape(real.to_str()?) + rest)
}

impl Disk {
    pub(super) fn folders(&self) -> impl Iterator<Item = &Path> + Clone {
        [&self.folder].into_iter().chain(&self.other_folders).map(PathBuf::as_path)
    }

    /// Whether it is the top, the home folder, or one above that.
    pub(super) fn is_wide(&self, folder: &Path) -> bool {
        folder.parent().is_none() || self.home.as_ref().is_some_and(|home| home.starts_with(folder))
    }
}

impl Follower {
    pub(super) fn new() -> Self {
        Self { lookups_left: MOST_LOOKUPS }
    }

    /// Adds the places that the path argument `found` leads to.
    pub(super) fn read(
        &mut self,
        found: Found<'_>,
        base: &Base,
        disk: &Disk,
        targets: &mut Vec<Reading<'static>>,
    ) -> Result<(), Flaw> {
        // Some servers take out `..` first. The system goes up from where the link before it leads.
        let as_written = (found.text.contains("..") && !is_file_uri(&found.text)).then(|| found.text.to_string());
        let (is_source, mut readings) = (found.is_source, Vec::new());
        // Whoever needs the path's other readings reports why it has none.
        let _ = path::read(Found { text: found.text.clone(), ..found }, base, &mut readings);
        let known = readings.iter().filter(|it| it.start != Start::Unknown || !found.text.contains(".."));
        for path in known.map(Reading::text).chain(as_written.as_deref()) {
            if is_foreign(path) {
                targets.extend(Reading::absolute(path));
                continue;
            }
            let in_home = path.strip_prefix("~/").zip(disk.home.as_ref()).map(|(path, home)| home.join(path));
            let target = self.follow(&in_home.unwrap_or_else(|| disk.folder.join(path)))?;
            targets.extend(Reading::absolute(&target.to_string_lossy()).map(|it| it.moved_if(is_source)));
        }
        Ok(())
    }

    /// Unlike `canonicalize`, this takes a file that is yet to be written, also through a dangling link.
    pub(super) fn follow(&mut self, path: &Path) -> Result<PathBuf, Flaw> {
        let (mut real, mut rest) = (PathBuf::new(), path.to_owned());
        'path: for _ in 0..=MOST_LINKS {
            // Below a name that does not exist, there is nothing to look up.
            let mut missing = 0_usize;
            let mut names = rest.components();
            while let Some(name) = names.next() {
                match name {
                    Component::CurDir => {}
                    Component::ParentDir => missing = missing.saturating_sub(usize::from(real.pop())),
                    Component::Prefix(_) | Component::RootDir => real.push(name),
                    Component::Normal(name) if missing > 0 => {
                        real.push(name);
                        missing += 1;
                    }
                    Component::Normal(name) => {
                        self.lookups_left =
                            self.lookups_left.checked_sub(1).ok_or("is one of too many to look up on the disk")?;
                        match real.join(name).read_link() {
                            Ok(target) => {
                                rest = target.join(names.as_path());
                                continue 'path;
                            }
                            Err(error) => missing = usize::from(!is_no_link(&error)),
                        }
                        real.push(name);
                    }
                }
            }
            return Ok(real);
        }
        Err("leads through a loop of symlinks")
    }
}

/// A program that takes `C:/a` on Unix runs on another system, as under WSL.
fn is_foreign(path: &str) -> bool {
    has_drive(path) && !cfg!(windows)
}

/// Whether `read_link` failed on something that is there. Windows has an error of its own for that.
fn is_no_link(error: &std::io::Error) -> bool {
    const NOT_A_REPARSE_POINT: i32 = 4390;
    error.kind() == ErrorKind::InvalidInput || cfg!(windows) && error.raw_os_error() == Some(NOT_A_REPARSE_POINT)
}
