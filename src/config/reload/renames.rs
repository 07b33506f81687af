//! Telling a file that was renamed into place from one that was written there.
//!
//! A file's metadata can't: an editor that moves the old file away and writes a new one also makes a new inode.
//! So the kernel is asked. Where it can't be, no plain file counts as renamed.

use std::path::{Path, PathBuf};

use self::kernel::Folders;

pub(super) struct Renames {
    folders: Option<Folders>,
    place: Option<Place>,
    /// Whether the last thing that happened to the file was a rename, or the swap of a link to it.
    renamed: bool,
}

struct Place {
    /// The name that the guard opens, in its real folder. It may be a link.
    entry: PathBuf,
    target: PathBuf,
}

impl Renames {
    pub(super) fn new(file: &Path) -> Self {
        let mut renames = Self { folders: Folders::new(), place: None, renamed: false };
        renames.follow(file);
        renames
    }

    /// Takes in what has happened since the last time.
    pub(super) fn follow(&mut self, file: &Path) {
        let Some(place) = Place::of(file) else { return };
        // A link was swapped, as Kubernetes does, unless a file has been written where the link was.
        if let Some(before) = self.place.as_ref().filter(|before| before.target != place.target) {
            self.renamed = place.target != before.entry;
        }
        if let Some(folders) = &mut self.folders {
            self.renamed = folders.was_renamed(&place).unwrap_or(self.renamed);
        }
        self.place = Some(place);
    }

    /// A rename vouches for one save.
    pub(super) fn take(&mut self) -> bool {
        std::mem::take(&mut self.renamed)
    }
}

impl Place {
    fn of(file: &Path) -> Option<Self> {
        let entry = file.parent()?.canonicalize().ok()?.join(file.file_name()?);
        Some(Self { entry, target: file.canonicalize().ok()? })
    }
}

#[cfg(target_os = "linux")]
mod kernel {
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, Reader, WatchFlags};

    use super::Place;

    pub(super) struct Folders(OwnedFd);

    impl Folders {
        pub(super) fn new() -> Option<Self> {
            let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
            inotify.inspect_err(|error| tracing::warn!(%error, "a rename of the config can't be seen")).ok().map(Self)
        }

        /// Whether the last event of the file was a rename. `None` if it has had none since the last call.
        pub(super) fn was_renamed(&mut self, place: &Place) -> Option<bool> {
            self.watch_folder_of(&place.entry);
            let Some(folder) = self.watch_folder_of(&place.target) else { return Some(false) };
            let name = place.target.file_name().map(OsStrExt::as_bytes);
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let (mut events, mut renamed) = (Reader::new(&self.0, &mut buffer), None);
            while let Ok(event) = events.next() {
                let is_ours = event.wd() == folder && event.file_name().map(|name| name.to_bytes()) == name;
                if is_ours || event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                    renamed = Some(event.events().contains(ReadFlags::MOVED_TO));
                }
            }
            renamed
        }

        /// A folder that is watched already keeps its number.
        fn watch_folder_of(&self, file: &Path) -> Option<i32> {
            inotify::add_watch(&self.0, file.parent()?, WatchFlags::MOVED_TO | WatchFlags::CREATE | WatchFlags::MODIFY)
                .ok()
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod kernel {
    pub(super) enum Folders {}

    impl Folders {
        pub(super) fn new() -> Option<Self> {
            None
        }

        pub(super) fn was_renamed(&mut self, _: &super::Place) -> Option<bool> {
            match *self {}
        }
    }
}
