//! Durations and sizes as OpenClaw's settings spell them.

use crate::session::clock::{DAY_MS, HOUR_MS, MINUTE_MS};

const DURATION_UNITS: [(&str, i64); 5] =
    [("ms", 1), ("s", 1000), ("m", MINUTE_MS), ("h", HOUR_MS), ("d", DAY_MS)];

/// Reads `30d`, `1.5h` or `1d12h30m`. A bare number means days.
///
/// ```
/// use clawstore::policy::parse_duration_ms;
///
/// assert_eq!(parse_duration_ms(" 1H30m "), Some(5_400_000));
/// assert_eq!(parse_duration_ms("1h30"), None);
/// ```
pub fn parse_duration_ms(text: &str) -> Option<i64> {
    let text = text.trim().to_ascii_lowercase();
    if let (days, "", "") = term(&text)? {
        return whole(days * DAY_MS as f64);
    }
    let (mut rest, mut total_ms) = (text.as_str(), 0.0);
    while !rest.is_empty() {
        let (amount, unit, after) = term(rest)?;
        let (_, unit_ms) = DURATION_UNITS.iter().find(|(name, _)| *name == unit)?;
        (rest, total_ms) = (after, total_ms + amount * *unit_ms as f64);
    }
    whole(total_ms)
}

/// Reads `500mb` or `1.5g`, in powers of 1024. A bare number means bytes.
pub(super) fn parse_size_bytes(text: &str) -> Option<i64> {
    let text = text.trim().to_ascii_lowercase();
    let (amount, unit, "") = term(&text)? else { return None };
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|prefix| *prefix == unit.strip_suffix('b').unwrap_or(unit))?;
    whole(amount * (1_u64 << (10 * power)) as f64)
}

/// A number, the letters after it, and the rest.
fn term(text: &str) -> Option<(f64, &str, &str)> {
    let (number, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (unit, rest) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_lowercase()).unwrap_or(rest.len()));
    Some((number.parse().ok()?, unit, rest))
}

fn whole(amount: f64) -> Option<i64> {
    // Small enough to be added to any time.
    (amount < (1_u64 << 60) as f64).then(|| amount.round() as i64)
}
