//! How fast ordinary text is scanned.

use std::hint::black_box;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use crate::secrets::{Detector, Exemptions};
use crate::{ALL_PERSONAL, detector, escaped};

const LENGTH: usize = 64 << 10;
/// How many strings take turns, so that the CPU can't learn one by heart.
const STRINGS: usize = 16;

pub(crate) fn measure(mut texts: Vec<PathBuf>) -> io::Result<()> {
    if texts.is_empty() {
        texts.extend(["src/guard", "docs", "Cargo.lock"].map(|path| Path::new(env!("CARGO_MANIFEST_DIR")).join(path)));
    }
    let values = Vec::from_iter((1..=10_000_u128).map(|n| format!("{:032x}", n.wrapping_mul(u128::MAX / 10_007))));
    let values = Vec::from_iter(values.iter().map(String::as_str));
    let detectors = [
        detector(&[], &[]),
        detector(&[], &values[..2]),
        detector(&[], &values),
        detector(&[("badge", "EMP-[0-9]{6}")], &[]),
        detector(&[], &[]).with_personal(ALL_PERSONAL),
    ];
    println!("| µs for 64 KiB | Built-in kinds | 2 configured secrets | 10,000 | One pattern | All of `pii` |");
    println!("|---|---|---|---|---|---|");
    for path in texts {
        let mut text = String::new();
        crate::each_text(&path, &mut |_, file| text.push_str(file))?;
        let piece = |number| {
            let rest = &text[text.floor_char_boundary(text.len() / STRINGS * number)..];
            let long = rest.to_owned() + &text.repeat(LENGTH / text.len().max(1) + 1);
            escaped(&long[..long.floor_char_boundary(LENGTH)])
        };
        let strings = Vec::from_iter((0..STRINGS).map(piece));
        let times = detectors.each_ref().map(|detector| format!("{:.0}", seconds(detector, &strings, 200) * 1e6));
        println!("| {} | {} |", path.file_name().unwrap_or_default().display(), times.join(" | "));
    }
    Ok(())
}

/// The time that one of `strings` takes, in the fastest of `rounds`: other processes can only add to it.
pub(crate) fn seconds(detector: &Detector, strings: &[String], rounds: usize) -> f64 {
    let round = |_| {
        let start = Instant::now();
        for raw in strings {
            black_box(detector.find_in_json_string(black_box(raw), Some("text"), &Exemptions::NONE));
        }
        start.elapsed().as_secs_f64() / strings.len() as f64
    };
    (0..rounds).map(round).fold(f64::INFINITY, f64::min)
}
