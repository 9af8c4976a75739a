use serde_json::{Value, json};

use super::units::parse_size_bytes;
use super::*;
use crate::session::clock::{DAY_MS, HOUR_MS};
use crate::session::{Row, Session, SourceFormat};

fn retention(maintenance: Value) -> crate::Result<Retention> {
    Retention::new(&json!({"maintenance": maintenance, "mainKey": "Home"}), None)
}

fn session(rest: &str, row: Value) -> Session {
    Session::new(format!("agent:main:{rest}"), Row::parse(row.to_string().as_bytes()).unwrap())
}

#[test]
fn durations_and_sizes_take_every_documented_spelling() {
    for (text, ms) in [
        ("2", 2 * DAY_MS),
        ("0.5d", 12 * HOUR_MS),
        ("1d12h", 36 * HOUR_MS),
        ("1500MS", 1500),
        ("1m1ms", 60_001),
    ] {
        assert_eq!(parse_duration_ms(text), Some(ms), "{text}");
    }
    for text in ["", "2w", "1h30", "-1d", "d", "1.2.3d", "1e9d", &"9".repeat(400)] {
        assert_eq!(parse_duration_ms(text), None, "{text}");
    }
    assert_eq!(
        ["10", "1.5K", "2mb", "1 gb", "1bb"].map(parse_size_bytes),
        [Some(10), Some(1536), Some(2 << 20), None, None]
    );
}

#[test]
fn a_setting_that_cannot_be_read_is_named() {
    for (name, value) in [
        ("mode", json!("on")),
        ("pruneAfter", json!(0)),
        ("maxEntries", json!(1.5)),
        ("maxDiskBytes", json!(true)),
        ("resetArchiveRetention", json!("2w")),
    ] {
        assert!(retention(json!({name: value})).unwrap_err().to_string().contains(name));
    }
}

#[test]
fn the_high_water_marks_leave_slack() {
    let entries = |cap: u64| retention(json!({"maxEntries": cap})).unwrap().high_water_entries();
    assert_eq!([1, 49, 50, 500].map(entries), [2, 50, 75, 550]);
    let bytes =
        |settings| retention(settings).unwrap().budget.map(|budget| budget.high_water_bytes);
    assert_eq!(bytes(json!({"maxDiskBytes": 100})), Some(80));
    assert_eq!(bytes(json!({"maxDiskBytes": 100, "highWaterBytes": "1k"})), Some(100));
    assert_eq!(bytes(json!({"maxDiskBytes": 0})), None);
}

#[test]
fn settings_and_the_installs_release_widen_protection() {
    let (now_ms, direct) = (100 * DAY_MS, session("telegram:direct:1", json!({"updatedAt": 0})));
    let rules = retention(json!({"preserveRecent": "7d"})).unwrap();
    let recent = json!({"updatedAt": now_ms - DAY_MS});
    assert_eq!(rules.protection(&session("home", json!({})), now_ms), Some(Protection::InUse));
    assert_eq!(
        rules.protection(&session("explicit:x", recent.clone()), now_ms),
        Some(Protection::InUse)
    );
    assert_eq!(rules.protection(&session("hook:x", recent), now_ms), None);
    assert_eq!(rules.protection(&direct, now_ms), None);

    let later = Retention::new(&Value::Null, Some(SourceFormat::Sqlite { schema: 23 })).unwrap();
    assert_eq!(
        (later.max_entries, later.protection(&direct, now_ms)),
        (5000, Some(Protection::DirectChat))
    );
}
