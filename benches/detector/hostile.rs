//! Whether the time stays linear on text that repeats what the searches react to.

use crate::escaped;
use crate::secrets::Detector;
use crate::speed::seconds;

#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    "", " ", "\n", "\\", "\"", "=", ":", ";", "&", ".", "-", "_", "@", "/", "(", "a", "A", "1", "é", "q7Zx", "\\u0041",
    "key", "KEY=", "PASSWORD=", "PASSWORD=\"", "password: ", "--token ", "<secret>", "token value:", "A_KEY_V_", " -u a:",
    "Authorization: ", "Bearer ", "://a:", "ghp_", "sk-", "AKIA", "EAAA", ".ey", "eyJ", "1:AAE", "[REDACTED:", "EXAMPLE",
    "-----BEGIN ", "PRIVATE KEY-----", "?X-Amz-Credential=", "a@b.cd", "+1 ", "4111 ", "DE89", "phone 1234567",
];

const LENGTHS: [usize; 3] = [32 << 10, 512 << 10, 4 << 20];
/// How many of the slowest mixtures, and of those that grow fastest, are tried at every length.
const FINALISTS: usize = 5;

pub(crate) fn measure(detector: &Detector) {
    let nanoseconds_a_byte = |unit: &str, length: usize| {
        let text = unit.repeat(length / unit.len());
        seconds(detector, &[escaped(&text)], 3) * 1e9 / text.len() as f64
    };
    let pairs = FRAGMENTS.iter().flat_map(|first| FRAGMENTS[1..].iter().map(move |second| format!("{first}{second}")));
    let mut timed = Vec::from_iter(pairs.map(|unit| {
        let (short, long) = (nanoseconds_a_byte(&unit, LENGTHS[0] / 8), nanoseconds_a_byte(&unit, LENGTHS[0]));
        (unit, [long, long / short])
    }));
    println!("| Of {} mixtures, ns a byte | 32 KiB | 512 KiB | 4 MiB |\n|---|---|---|---|", timed.len());
    for measure in 0..2 {
        timed.sort_by(|(_, a), (_, b)| b[measure].total_cmp(&a[measure]));
        for (unit, _) in &timed[..FINALISTS] {
            let times = LENGTHS.map(|length| format!("{:.0}", nanoseconds_a_byte(unit, length)));
            println!("| {unit:?} | {} |", times.join(" | "));
        }
    }
}
