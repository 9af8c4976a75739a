//! The cells that tables of sessions share, as OpenClaw prints them.

use clawstore::session::Row;

use crate::cli::output::Style;

const LEVELS: [(&str, &str); 7] = [
    ("think", "thinkingLevel"),
    ("verbose", "verboseLevel"),
    ("trace", "traceLevel"),
    ("reasoning", "reasoningLevel"),
    ("elev", "elevatedLevel"),
    ("usage", "responseUsage"),
    ("activation", "groupActivation"),
];

pub fn flags(row: &Row) -> (Style, String) {
    let valued = |(flag, member): (&str, &str)| Some(format!("{flag}:{}", row.text(member)?));
    let set = [("system", "systemSent"), ("aborted", "abortedLastRun")]
        .into_iter()
        .filter(|(_, member)| row.flag(member));
    let flags = LEVELS
        .into_iter()
        .filter_map(valued)
        .chain(set.map(|(flag, _)| flag.to_owned()))
        .chain(valued(("id", "sessionId")));
    (Style::Dim, flags.collect::<Vec<_>>().join(" "))
}

/// `45k/128k (35%)`
pub fn tokens(total: Option<i64>, window: i64) -> (Style, String) {
    let thousands = |count: i64| match count {
        ..10_000 => format!("{:.1}k", (count as f64 / 100.0).round() / 10.0),
        _ => format!("{}k", (count as f64 / 1000.0).round()),
    };
    let percent = percent_used(total, window);
    let style = match percent {
        Some(95..) => Style::Danger,
        Some(80..) => Style::Warning,
        Some(_) => Style::Plain,
        None => Style::Dim,
    };
    let (total, percent) = (
        total.map_or("unknown".to_owned(), thousands),
        percent.map_or("?".to_owned(), |percent| percent.to_string()),
    );
    (style, format!("{total}/{} ({percent}%)", thousands(window)))
}

pub fn percent_used(total: Option<i64>, window: i64) -> Option<i64> {
    total
        .filter(|_| window > 0)
        .map(|total| (total as f64 * 100.0 / window as f64).round().min(999.0) as i64)
}
