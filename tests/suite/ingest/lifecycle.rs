//! Resets, and the three times.

use clawstore::session::clock::{DAY_MS, HOUR_MS, MINUTE_MS, from_iso};

use super::*;
use crate::sandbox::holders;

fn at(at_ms: i64) -> Value {
    with(said(&direct("telegram", "1"), &format!("said at {at_ms}")), json!({"at": at_ms}))
}

fn configured(session: Value) -> Sandbox {
    let home = Sandbox::new();
    home.config(json!({"session": session}));
    home
}

#[test]
fn nothing_resets_unless_it_is_configured() {
    let answers = Sandbox::new().ingest(&[at(NOON_MS), at(NOON_MS + 400 * DAY_MS)]);
    assert_eq!(
        (&answers[1]["sessionId"], &answers[1]["reset"]),
        (&answers[0]["sessionId"], &Value::Null)
    );
}

#[test]
fn a_reset_keeps_the_old_generation_and_choices_and_drops_counters_and_notices() {
    let home = configured(json!({"reset": {"mode": "daily"}}));
    let noon = |members: Value| with(members, json!({"at": NOON_MS}));
    let answers = home.ingest(&[
        at(NOON_MS),
        event("assistant", noon(json!({"text": "Hi", "usage": {"input": 9}}))),
        event(
            "patch",
            noon(json!({"label": "Home", "pinned": true, "model": "a/b", "sendPolicy": "deny"})),
        ),
        event("notice", noon(json!({"text": "stale-notice"}))),
        at(NOON_MS + DAY_MS),
        event("notice", json!({"text": "fresh-notice", "at": NOON_MS + DAY_MS})),
        at(NOON_MS + DAY_MS + 1),
        at(NOON_MS + DAY_MS + 2),
    ]);
    assert_eq!(column(&answers[4..], "reset"), json!(["daily", null, null, null]));
    assert_eq!(column(&answers[4..], "notices/0/text"), json!([null, null, "fresh-notice", null]));
    assert_eq!(home.exported_log(&answers[0], ".jsonl.reset.").len(), 3);
    assert!(holders(&home.export(), "stale-notice").is_empty());

    let row = home.exported_row(MAIN);
    let kept = json!({
        "label": "Home", "pinnedAt": NOON_MS, "modelOverride": "b", "sessionStartedAt": NOON_MS + DAY_MS,
        "totalTokens": 0, "usageFamilySessionIds": [answers[0]["sessionId"], answers[4]["sessionId"]],
    });
    assert_eq!(with(row.clone(), kept), row);
    assert!(
        ["inputTokens", "status", "sendPolicy"].iter().all(|member| row.get(member).is_none()),
        "{row}"
    );
    home.ok(&["verify"]);
}

#[test]
fn only_a_person_keeps_a_session_alive() {
    let home = configured(json!({"idleMinutes": 10}));
    let later = |minutes: i64| json!({"at": NOON_MS + minutes * MINUTE_MS, "text": "tick"});
    let automatic =
        |trigger: &str, minutes| with(at(0), with(later(minutes), json!({"trigger": trigger})));
    let answers = home.ingest(&[
        at(NOON_MS),
        automatic("heartbeat", 9),
        event("assistant", later(9)),
        event("notice", later(9)),
        automatic("cron", 15),
        automatic("exec", 16),
    ]);
    assert!(answers.iter().all(|answer| answer["reset"].is_null()));
    let row = home.exported_row(MAIN);
    let times = json!({"sessionStartedAt": NOON_MS, "lastInteractionAt": NOON_MS, "updatedAt": later(16)["at"]});
    assert_eq!(with(row.clone(), times), row);
    assert_eq!(home.ingest(&[at(NOON_MS + 17 * MINUTE_MS)])[0]["reset"], "idle");
}

#[test]
fn a_heartbeat_does_not_renew_an_old_row_that_has_only_updated_at() {
    let home = configured(json!({"idleMinutes": 10}));
    home.index(json!({MAIN: {"sessionId": "s1", "updatedAt": NOON_MS}}));
    home.migrate();
    let heartbeat = with(at(NOON_MS + HOUR_MS), json!({"trigger": "heartbeat"}));
    assert_eq!(
        column(&home.ingest(&[heartbeat, at(NOON_MS + HOUR_MS + 1)]), "reset"),
        json!([null, "idle"])
    );
}

#[test]
fn a_message_that_arrives_late_resets_nothing_and_moves_no_time_back() {
    let home = configured(json!({"reset": {"mode": "daily", "idleMinutes": 10}}));
    assert_eq!(
        column(
            &home.ingest(&[at(NOON_MS), at(NOON_MS - 5), at(NOON_MS + 5), at(NOON_MS)]),
            "reset"
        ),
        json!([null, null, null, null])
    );
    assert_eq!(home.exported_row(MAIN)["lastInteractionAt"], NOON_MS + 5);
}

#[test]
fn the_daily_hour_is_local_and_comes_once_when_the_clocks_change() {
    let central_europe = "CET-1CEST,M3.5.0,M10.5.0/3";
    // Two o'clock is skipped in March, and struck twice in October.
    for (day, times) in [
        ("2025-03-30", ["00:00", "00:59", "01:00", "02:00"]),
        ("2025-10-25", ["22:00", "23:59", "24:00", "25:00"]),
    ] {
        let home = configured(json!({"reset": {"atHour": 2}}));
        let midnight_ms = from_iso(&format!("{day}T00:00:00Z")).unwrap();
        let line = |time: &str| {
            let (hour, minute) =
                (time[..2].parse::<i64>().unwrap(), time[3..].parse::<i64>().unwrap());
            format!("{}\n", at(midnight_ms + hour * HOUR_MS + minute * MINUTE_MS))
        };
        let mut command = home.command(&["ingest"]);
        command.env("TZ", central_europe);
        let answers = json_lines(feed(command, times.map(line).concat()).exits(0).stdout);
        assert_eq!(column(&answers, "reset"), json!([null, null, "daily", null]), "{day}");
    }
}

#[test]
fn the_channel_overrules_the_type_and_the_type_the_base() {
    let home = configured(json!({
        "reset": {"mode": "daily"},
        "resetByType": {"dm": {"mode": "idle", "idleMinutes": 5}},
        "resetByChannel": {"slack": {"mode": "none"}},
        "dmScope": "per-channel-peer",
    }));
    let origins = [direct("irc", "1"), group("irc", "1"), direct("Slack", "1")];
    let round = |at_ms: i64| {
        origins
            .iter()
            .map(|origin| with(said(origin, "x"), json!({"at": at_ms})))
            .collect::<Vec<_>>()
    };
    home.ingest(&round(NOON_MS));
    assert_eq!(
        column(&home.ingest(&round(NOON_MS + DAY_MS)), "reset"),
        json!(["idle", "daily", null])
    );
}

#[test]
fn a_session_that_is_locked_to_its_model_is_never_reset() {
    let home = configured(json!({"idleMinutes": 1}));
    home.ingest(&[at(NOON_MS), event("patch", json!({"modelSelectionLocked": true}))]);
    let events =
        [at(NOON_MS + DAY_MS), said(&direct("telegram", "1"), "/new"), event("reset", json!({}))];
    let answers = json_lines(home.pipe(&["ingest"], &events).exits(1).stdout);
    assert_eq!(column(&answers, "reset"), json!([null, null, null]));
    assert_eq!(
        (&answers[1]["command"]["refused"], &answers[2]["ok"]),
        (&json!(true), &json!(false))
    );
}

#[test]
fn a_reply_that_a_reset_overtook_goes_to_its_own_generation() {
    let home = Sandbox::new();
    let old = home.ingest(&[at(NOON_MS), event("reset", json!({}))]).remove(0);
    let late = event(
        "assistant",
        json!({"text": "late", "sessionId": old["sessionId"], "usage": {"input": 50}}),
    );
    assert_eq!(home.ingest(&[late, event("context", json!({}))])[1]["context"], json!([]));
    assert_eq!(home.exported_log(&old, ".jsonl.reset.")[2]["parentId"], old["entryId"]);
    let row = home.exported_row(MAIN);
    assert_eq!((&row["totalTokens"], &row["lastTo"]), (&json!(0), &json!("1")));
}

#[test]
fn resetting_one_of_two_keys_that_share_a_transcript_leaves_the_other_its_own() {
    let home = Sandbox::new();
    home.session("main", "shared", 0, &["earlier"]);
    home.session("twin", "shared", 0, &["earlier"]);
    home.migrate();
    let twin = event("message", json!({"sessionKey": "twin", "text": "later"}));
    let context = event("context", json!({"sessionKey": "twin"}));
    let answers = home.ingest(&[twin.clone(), event("reset", json!({})), twin, context]);
    assert_eq!(answers[3]["context"].as_array().unwrap().len(), 3);
    assert_eq!(json_lines(&home.export()["shared.jsonl"]).len(), 4);
    home.ok(&["verify"]);
}
