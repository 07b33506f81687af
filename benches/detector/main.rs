//! Measures the secret detector: its speed, its worst case, and what it masks in a folder.
//! docs/secret-detector.md has the method and the figures.

mod hostile;
mod scan;
// The detector is private to its crate, so its source is included here.
#[allow(dead_code, unused_imports, reason = "the included files serve more callers than this one")]
#[path = "../../src/secrets/mod.rs"]
mod secrets;
mod speed;
#[allow(dead_code, reason = "the detector's tests name it")]
#[path = "../../src/testing.rs"]
mod testing;

use std::io;
use std::path::{Path, PathBuf};

use clap::{Parser, Subcommand};

use self::secrets::{Detector, Personal};

const ALL_PERSONAL: [Personal; 5] = [Personal::Email, Personal::Phone, Personal::Card, Personal::Iban, Personal::Ssn];

#[derive(Parser)]
struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    /// Cargo passes this
    #[arg(long, hide = true, global = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Times the scan of JSON strings cut from each file or folder; by default, this repository's
    Speed { texts: Vec<PathBuf> },
    /// Times text that is made to be slow, at growing lengths
    Hostile,
    /// Counts the masks in the text files under a folder
    Scan {
        folder: PathBuf,
        /// Looks for personal data too
        #[arg(long)]
        pii: bool,
        /// Prints each find as a line of JSON, unmasked
        #[arg(long)]
        show: bool,
    },
}

fn main() -> io::Result<()> {
    match Options::parse().command.unwrap_or(Command::Speed { texts: Vec::new() }) {
        Command::Speed { texts } => speed::measure(texts),
        Command::Hostile => {
            hostile::measure(&detector(&[], &[]).with_personal(ALL_PERSONAL));
            Ok(())
        }
        Command::Scan { folder, pii, show } => {
            scan::count(&detector(&[], &[]).with_personal(ALL_PERSONAL.into_iter().filter(|_| pii)), &folder, show)
        }
    }
}

fn detector(patterns: &[(&str, &str)], literals: &[&str]) -> Detector {
    Detector::new(patterns, literals).expect("the patterns are valid")
}

/// Visits the UTF-8 files under `path`, in order. Links are not followed.
fn each_text(path: &Path, visit: &mut impl FnMut(&Path, &str)) -> io::Result<()> {
    let kind = path.symlink_metadata()?.file_type();
    if kind.is_dir() {
        let mut paths = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        paths.iter().try_for_each(|path| each_text(path, visit))?;
    } else if kind.is_file()
        && let Ok(text) = String::from_utf8(std::fs::read(path)?)
        && !text.contains('\0')
    {
        visit(path, &text);
    }
    Ok(())
}

/// `text` as it stands between the quotes of a JSON string, which is how the guard meets it.
fn escaped(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}
