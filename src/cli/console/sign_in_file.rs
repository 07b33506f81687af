//! Where `serve` leaves its sign-in link when it has no terminal to show it on.
//!
//! Guards that share a key share this file, with a line each. So it has one name, which all of them keep tools from.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// One guard's line in the file. Dropping it takes the line out, and the file goes with its last line.
pub(in crate::cli) struct SavedLink {
    file: PathBuf,
    link: String,
}

impl SavedLink {
    /// It replaces any link to the same console, which a guard that was killed has left behind.
    pub(super) fn save(file: &Path, link: String) -> io::Result<Self> {
        edit(file, |links| {
            links.retain(|old| console_of(old) != console_of(&link));
            links.push(link.clone());
        })?;
        Ok(Self { file: file.into(), link })
    }
}

impl Drop for SavedLink {
    fn drop(&mut self) {
        // The link stops working with this process, so one that can't be removed does no harm.
        let _ = edit(&self.file, |links| links.retain(|link| *link != self.link));
    }
}

fn console_of(link: &str) -> Option<&str> {
    link.split('#').next()
}

/// The file is always written anew, so it is private whatever was there before.
fn edit(file: &Path, change: impl FnOnce(&mut Vec<String>)) -> io::Result<()> {
    let folder = file.parent().unwrap_or(Path::new("."));
    // A lock on the file would not outlast its replacement. Where a folder can't be locked, a race may lose a link.
    let _turn = File::open(folder).and_then(|folder| folder.lock().map(|()| folder));
    let mut links = Vec::from_iter(fs::read_to_string(file).unwrap_or_default().lines().map(String::from));
    change(&mut links);
    if links.is_empty() {
        return fs::remove_file(file);
    }
    let mut private = NamedTempFile::new_in(folder)?;
    writeln!(private, "{}", links.join("\n"))?;
    Ok(private.persist(file).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_running_guard_has_one_line_and_the_last_takes_the_file_away() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("links");
        fs::write(&file, "http://a/#token=stale\n").unwrap();
        let [a, b] =
            ["http://a/#token=1", "http://b/#token=2"].map(|link| SavedLink::save(&file, link.into()).unwrap());
        assert_eq!(fs::read_to_string(&file).unwrap(), "http://a/#token=1\nhttp://b/#token=2\n");
        assert!(!crate::proxy::others_can_open(&file));
        drop(a);
        assert_eq!(fs::read_to_string(&file).unwrap(), "http://b/#token=2\n");
        drop(b);
        assert!(!file.exists());
    }
}
