//! Durations, sizes, times and globs, against regular expressions. The input's first line is each
//! of them, and the rest is a key for the glob.

#![no_main]

use std::sync::LazyLock;

use clawstore::policy::{Glob, Retention, parse_duration_ms};
use clawstore::session::{clock, key};
use regex::Regex;
use serde_json::json;

const NUMBER: &str = r"([0-9]+\.?[0-9]*|\.[0-9]+)";
const LIMIT: f64 = (1_u64 << 60) as f64;

static TERM: LazyLock<Regex> = LazyLock::new(|| regex(&format!("{NUMBER}(ms|s|m|h|d)?")));
static DURATION: LazyLock<Regex> =
    LazyLock::new(|| regex(&format!("^(?:{NUMBER}|(?:{NUMBER}(?:ms|s|m|h|d))+)$")));
static SIZE: LazyLock<Regex> = LazyLock::new(|| regex(&format!("^{NUMBER}([kmgt]?)b?$")));

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (text, key) = input.split_once('\n').unwrap_or((input, ""));
    let plain = text.trim().to_ascii_lowercase();
    assert_eq!(parse_duration_ms(text), duration_ms(&plain));

    let retention = Retention::new(&json!({"maintenance": {"maxDiskBytes": text}}), None).ok();
    let budget = retention.map(|retention| retention.budget);
    assert_eq!(budget.map(|budget| budget.map_or(0, |b| b.max_bytes as i64)), size_bytes(&plain));
    assert!(budget.flatten().is_none_or(|b| (1..=b.max_bytes).contains(&b.high_water_bytes)));

    if let Some(at_ms) = clock::from_iso(text) {
        let again = clock::from_iso(&clock::to_iso(at_ms));
        assert_eq!(again, Some(at_ms.clamp(0, 253_402_300_799_999)));
    }
    if !key.is_empty() && text.len() < 100 {
        check_glob(text, key);
    }
});

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).unwrap()
}

fn whole(amount: f64) -> Option<i64> {
    (amount < LIMIT).then(|| amount.round() as i64)
}

fn duration_ms(text: &str) -> Option<i64> {
    let terms = TERM.captures_iter(DURATION.find(text)?.as_str()).map(|term| {
        let unit_ms = match term.get(2).map(|unit| unit.as_str()) {
            Some("ms") => 1e0,
            Some("s") => 1e3,
            Some("m") => 6e4,
            Some("h") => 36e5,
            _ => 864e5,
        };
        term[1].parse::<f64>().unwrap() * unit_ms
    });
    whole(terms.sum())
}

fn size_bytes(text: &str) -> Option<i64> {
    let size = SIZE.captures(text)?;
    let power = ["", "k", "m", "g", "t"].iter().position(|unit| **unit == size[2])?;
    whole(size[1].parse::<f64>().unwrap() * 1024_f64.powi(power as i32))
}

fn check_glob(pattern: &str, key: &str) {
    let escaped = String::from_iter(pattern.trim().to_lowercase().chars().map(|c| match c {
        '*' => ".*".to_owned(),
        '?' => ".".to_owned(),
        _ => format!(r"\x{{{:x}}}", u32::from(c)),
    }));
    let expected = regex(&format!("(?s)^{escaped}$"));
    let matches = |text: &str| expected.is_match(&text.to_lowercase());
    let expected = matches(key) || key::split(key).is_some_and(|(_, rest)| matches(rest));
    assert_eq!(Glob::new(pattern).matches_key(key), expected);
}
