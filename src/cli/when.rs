//! Times given on the command line.

use clawstore::policy::parse_duration_ms;
use clawstore::session::clock::{self, DAY_MS};

/// Any smaller number is a count of days.
const EARLIEST_EPOCH_MS: i64 = 100_000_000_000;
/// The end of the year 9999.
const LATEST_MS: i64 = 253_402_300_799_999;

/// The first instant that `text` stands for.
pub fn since(text: &str) -> Result<i64, &'static str> {
    span(text.trim()).map(|(first_ms, _)| first_ms)
}

/// The last one, so that a date includes its day.
pub fn until(text: &str) -> Result<i64, &'static str> {
    span(text.trim()).map(|(first_ms, len_ms)| first_ms.saturating_add(len_ms))
}

/// A time that may lie ahead, so no age.
pub fn instant(text: &str) -> Result<i64, &'static str> {
    let text = text.trim();
    (text.parse().ok().or_else(|| Some(calendar(text)?.0)))
        .filter(|at_ms| (0..=LATEST_MS).contains(at_ms))
        .ok_or("it must be a date such as 2026-07-01, a time such as 2026-07-01T12:00:00Z, or milliseconds since 1970")
}

/// The start and the length of a date or a time.
fn calendar(text: &str) -> Option<(i64, i64)> {
    [("T00:00:00Z", DAY_MS - 1), ("", 0), ("Z", 0), (":00Z", 0)]
        .into_iter()
        .find_map(|(rest, len_ms)| Some((clock::from_iso(&format!("{text}{rest}"))?, len_ms)))
}

fn span(text: &str) -> Result<(i64, i64), &'static str> {
    let counted = || {
        (text.parse().ok().filter(|&at_ms| at_ms >= EARLIEST_EPOCH_MS))
            .or_else(|| Some(clock::now_ms().saturating_sub(parse_duration_ms(text)?)))
    };
    calendar(text).or_else(|| Some((counted()?, 0)))
        .ok_or("it must be an age such as 2h or 7d, a date such as 2026-07-01, or a time such as 2026-07-01T12:00:00Z")
}

/// To the second, in UTC.
pub fn shown(at_ms: Option<i64>) -> String {
    let to_the_second =
        |at_ms| format!("{}Z", &clock::to_iso(at_ms)[.."2026-01-02T03:04:05".len()]);
    at_ms.map_or("undated".to_owned(), to_the_second)
}
