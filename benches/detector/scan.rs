//! What the detector masks in a folder.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde_json::json;

use crate::secrets::{Detector, Exemptions, Finding};

pub(crate) fn count(detector: &Detector, folder: &Path, show: bool) -> io::Result<()> {
    let (mut bytes, mut files, mut masked_files, mut kinds) = (0, 0, 0, BTreeMap::new());
    crate::each_text(folder, &mut |path, text| {
        let found = detector.find(text, &Exemptions::NONE);
        (bytes, files, masked_files) = (bytes + text.len(), files + 1, masked_files + u32::from(!found.is_empty()));
        for Finding { range, kind } in found {
            *kinds.entry(kind).or_insert(0) += 1;
            if show {
                let before = &text[text.floor_char_boundary(range.start.saturating_sub(60))..range.start];
                let (file, start) = (path.display().to_string(), range.start);
                println!(
                    "{}",
                    json!({ "file": file, "start": start, "kind": kind, "before": before, "text": text[range] })
                );
            }
        }
    })?;
    let (megabytes, masks) = (bytes as f64 / 1e6, kinds.values().sum::<u32>());
    kinds.iter().for_each(|(kind, count)| eprintln!("{count:8} {kind}"));
    eprintln!("{masks} masks in {megabytes:.1} MB: {:.2} per 10 MB", f64::from(masks) * 10.0 / megabytes);
    eprintln!("{masked_files} of {files} files: {:.1} in 1,000", f64::from(masked_files) * 1e3 / f64::from(files));
    Ok(())
}
