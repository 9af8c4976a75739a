//! Numbers as people read them.

use clawstore::session::clock::MINUTE_MS;

/// Rounds at each step, as OpenClaw does.
pub fn age(now_ms: i64, at_ms: Option<i64>) -> String {
    let Some(age_ms) = at_ms.map(|at_ms| now_ms.saturating_sub(at_ms)) else {
        return "unknown".to_owned();
    };
    let rounded = |amount: i64, unit: i64| amount.saturating_add(unit / 2) / unit;
    let minutes = rounded(rounded(age_ms, 1000) * 1000, MINUTE_MS);
    match (minutes, rounded(minutes, 60)) {
        (..1, _) => "just now".to_owned(),
        (..60, _) => format!("{minutes}m ago"),
        (_, hours @ ..48) => format!("{hours}h ago"),
        (_, hours) => format!("{}d ago", rounded(hours, 24)),
    }
}

/// In powers of 1024, like the sizes in the configuration.
pub fn bytes(count: u64) -> String {
    let units = ["KiB", "MiB", "GiB", "TiB"];
    match (count.max(1).ilog2() / 10).min(4) as usize {
        0 => format!("{count} B"),
        power => {
            format!("{:.1} {}", count as f64 / (1_u64 << (10 * power)) as f64, units[power - 1])
        }
    }
}

/// `1 row`, `2 rows`.
pub fn count(number: u64, noun: &str) -> String {
    match (number, noun.strip_suffix('y').filter(|stem| !stem.ends_with('e'))) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{number} {stem}ies"),
        (_, None) => format!("{number} {noun}s"),
    }
}
