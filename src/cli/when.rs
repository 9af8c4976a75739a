//! Times given on the command line.

use clawstore::policy::parse_duration_ms;
use clawstore::session::clock::{self, DAY_MS};

/// Any smaller number is a count of days.
const EARLIEST_EPOCH_MS: i64 = 100_000_000_000;

/// The first instant that `text` stands for.
pub fn since(text: &str) -> Result<i64, &'static str> {
    span(text.trim()).map(|(first_ms, _)| first_ms)
}

/// The last one, so that a date includes its day.
pub fn until(text: &str) -> Result<i64, &'static str> {
    span(text.trim()).map(|(first_ms, len_ms)| first_ms.saturating_add(len_ms))
}

fn span(text: &str) -> Result<(i64, i64), &'static str> {
    let day = clock::from_iso(&format!("{text}T00:00:00Z")).map(|at_ms| (at_ms, DAY_MS - 1));
    let instant = || {
        (["", "Z", ":00Z"].iter().find_map(|rest| clock::from_iso(&format!("{text}{rest}"))))
            .or_else(|| text.parse().ok().filter(|&at_ms| at_ms >= EARLIEST_EPOCH_MS))
            .or_else(|| Some(clock::now_ms().saturating_sub(parse_duration_ms(text)?)))
    };
    day.or_else(|| Some((instant()?, 0)))
        .ok_or("it must be an age such as 2h or 7d, a date such as 2026-07-01, or a time such as 2026-07-01T12:00:00Z")
}

/// To the second, in UTC.
pub fn shown(at_ms: Option<i64>) -> String {
    let to_the_second =
        |at_ms| format!("{}Z", &clock::to_iso(at_ms)[.."2026-01-02T03:04:05".len()]);
    at_ms.map_or("undated".to_owned(), to_the_second)
}
