//! Each kind of event, ids, and bad input.

use std::sync::Arc;

use clawstore::openclaw::Install;
use clawstore::ops::ingest::{Event, Ingest, Message};
use clawstore::policy::Origin;

use super::*;
use crate::sandbox::{holders, message, transcript};

#[test]
fn a_run_becomes_a_chain_of_entries_and_updates_the_row() {
    let home = Sandbox::new();
    let call = json!([{"type": "toolCall", "id": "c1", "name": "read", "arguments": {}}]);
    let model = json!({"provider": "mock", "model": "small"});
    let answers = home.ingest(&[
        said(&direct("telegram", "1"), "Read it"),
        event(
            "assistant",
            with(
                model,
                json!({"content": call, "usage": {"input": 100, "output": 5}, "at": NOON_MS}),
            ),
        ),
    ]);
    assert_eq!(home.exported_row(MAIN)["status"], "running");
    home.ingest(&[
        event("toolResult", json!({"toolCallId": "c1", "text": "milk"})),
        event("assistant", json!({"text": "Milk.", "usage": {"input": 20, "output": 2, "cacheRead": 100, "cost": 0.5}, "at": NOON_MS + 900})),
    ]);

    let records = home.exported_log(&answers[0], ".jsonl");
    assert_eq!(records[0]["id"], answers[0]["sessionId"]);
    assert_eq!(
        column(&records[1..], "message/role"),
        json!(["user", "assistant", "toolResult", "assistant"])
    );
    assert_eq!(column(&records[2..], "parentId"), column(&records[1..4], "id"));
    assert_eq!(records[1].get("parentId"), Some(&Value::Null));
    assert_eq!(records[3]["message"]["toolName"], "unknown");
    let row = home.exported_row(MAIN);
    let expected = json!({
        "status": "done", "runtimeMs": 900, "model": "small", "inputTokens": 120, "outputTokens": 7,
        "totalTokens": 120, "estimatedCostUsd": 0.5, "lastChannel": "telegram", "lastTo": "1",
    });
    assert_eq!(with(row.clone(), expected), row);

    home.ingest(&[event(
        "assistant",
        json!({"text": "", "stopReason": "aborted", "usage": {"input": 130}}),
    )]);
    let row = home.exported_row(MAIN);
    assert_eq!(
        with(row.clone(), json!({"status": "killed", "abortedLastRun": true, "inputTokens": 130})),
        row
    );
    home.ok(&["verify"]);
}

#[test]
fn an_event_sent_again_is_stored_once_even_after_a_reset() {
    let home = Sandbox::new();
    home.config(json!({"session": {"dmScope": "main"}}));
    let named = |origin: &Value, text: &str, id: &str| with(said(origin, text), json!({"id": id}));
    let (first, second) = (direct("telegram", "1"), direct("telegram", "2"));
    let events = [
        event("notice", json!({"text": "a-notice", "id": "7"})),
        named(&first, "first-text", "7"),
        named(&first, "/new", "8"),
        // Another chat of the same session counts its messages by itself.
        named(&second, "second-text", "7"),
        json!({"type": "hook", "text": "hook-text", "id": "7"}),
        json!({"type": "cron", "jobId": "nightly", "text": "cron-text", "id": "7"}),
    ];
    let twice = home.ingest(&[events.clone(), events.clone()].concat());
    let repeated: Vec<_> =
        twice[..6].iter().map(|answer| with(answer.clone(), json!({"duplicate": true}))).collect();
    assert_eq!(twice[6..], repeated);
    assert_eq!(home.ingest(&events), repeated);

    let files = home.export();
    for text in ["a-notice", "first-text", "second-text", "hook-text", "cron-text"] {
        assert_eq!(holders(&files, text).len(), 1, "{text}");
    }
    home.ok(&["verify"]);
}

#[test]
fn each_cron_run_and_hook_has_a_session_of_its_own() {
    let home = Sandbox::new();
    let (cron, hook) = (
        json!({"type": "cron", "jobId": "Nightly", "text": "/new"}),
        json!({"type": "hook", "text": "push"}),
    );
    let answers = home.ingest(&[
        cron.clone(),
        cron,
        hook.clone(),
        hook.clone(),
        with(hook, json!({"hookId": "ci"})),
    ]);
    assert_eq!(home.keys().len(), 5);
    assert!(answers[0]["sessionKey"].as_str().unwrap().starts_with("agent:main:cron:nightly:run:"));
    assert_eq!(answers[4]["sessionKey"], "agent:main:hook:ci");
    assert_eq!(home.exported_log(&answers[0], ".jsonl")[1]["message"]["content"], "/new");
}

#[test]
fn trajectory_events_are_numbered_within_their_run_and_through_the_log() {
    let home = Sandbox::new();
    let step = |run: &str| {
        event("trajectory", json!({"event": {"type": "tool.call", "runId": run, "seq": 99}}))
    };
    home.ingest(&[step("a")]);
    let answers = home.ingest(&[step("a"), step("b")]);
    let events = home.exported_log(&answers[0], ".trajectory.jsonl");
    assert_eq!(
        (column(&events, "seq"), column(&events, "sourceSeq")),
        (json!([1, 2, 1]), json!([1, 2, 3]))
    );
    assert_eq!(
        (&events[0]["traceSchema"], &events[0]["sessionKey"]),
        (&json!("openclaw-trajectory"), &json!(MAIN))
    );
}

#[test]
fn a_patch_sets_and_clears_and_a_refused_one_changes_nothing() {
    let home = Sandbox::new();
    home.config(json!({"agents": {"defaults": {"models": {"mock/large": {"alias": "big"}}}}}));
    home.ingest(&[event(
        "patch",
        json!({"label": "Trip", "pinned": true, "model": "big", "at": NOON_MS}),
    )]);
    let row = home.exported_row(MAIN);
    assert_eq!(
        with(
            row.clone(),
            json!({"label": "Trip", "pinnedAt": NOON_MS, "providerOverride": "mock", "modelOverride": "large"})
        ),
        row
    );

    let bad = [
        json!({"label": "Other", "model": "mock/unlisted"}),
        json!({"lable": "x"}),
        json!({"pinned": "yes"}),
    ];
    let run = home.pipe(&["ingest"], &bad.map(|members| event("patch", members))).exits(1);
    assert_eq!(column(&json_lines(run.stdout), "ok"), json!([false, false, false]));
    assert_eq!(home.exported_row(MAIN), row);

    home.ingest(&[event("patch", json!({"label": null, "pinned": false, "model": null}))]);
    let row = home.exported_row(MAIN);
    assert!(
        ["label", "pinnedAt", "modelOverride"].iter().all(|member| row.get(member).is_none()),
        "{row}"
    );
}

#[test]
fn an_imported_transcript_is_continued_from_its_tip_and_read_from_its_compaction() {
    let home = Sandbox::new();
    home.session("main", "s1", 0, &[]);
    let more = [
        json!({"type": "compaction", "id": "k", "parentId": "m2", "summary": "So far", "firstKeptEntryId": "m2"}),
        json!({"type": "message", "id": "undone", "parentId": "k", "message": {"role": "user", "content": "Oops"}}),
        json!({"type": "leaf", "id": "l", "parentId": "undone", "targetId": "k"}),
        json!({"type": "novel", "id": "n", "parentId": "l"}),
    ];
    home.put(
        "s1.jsonl",
        more.iter().fold(transcript("s1", &["a", "b"]) + &message(2, "c"), |text, line| {
            format!("{text}{line}\n")
        }),
    );
    home.edit_index(|rows| rows[MAIN]["skillsSnapshot"] = json!({"prompt": "skill ".repeat(100)}));
    home.migrate();

    let answers = home.ingest(&[
        event("message", json!({"text": "d"})),
        event("context", json!({})),
        event("message", json!({"text": "e"})),
    ]);
    let context = answers[1]["context"].as_array().unwrap();
    assert_eq!(column(context, "id"), json!(["k", "m2", answers[0]["entryId"]]));
    assert_eq!(context[2]["parentId"], "k");
    assert_eq!(home.exported_row(MAIN)["skillsSnapshot"]["prompt"], "skill ".repeat(100));
}

#[test]
fn the_context_of_a_long_transcript_is_the_same_wherever_its_compaction_reaches_back_to() {
    for first_kept in [2900, 2000, 10] {
        let home = Sandbox::new();
        home.session("main", "s1", 0, &["x"; 3000]);
        let compaction = json!({"type": "compaction", "id": "k", "parentId": "m2999", "firstKeptEntryId": format!("m{first_kept}")});
        home.append("s1.jsonl", format!("{compaction}\n"));
        home.migrate();
        let context = home.ingest(&[event("context", json!({}))]).remove(0)["context"].take();
        let expected = ["k".to_owned()]
            .into_iter()
            .chain((first_kept..3000).map(|number| format!("m{number}")));
        assert_eq!(column(context.as_array().unwrap(), "id"), Value::from_iter(expected));
    }
}

#[test]
fn a_bad_line_is_answered_in_its_place_and_the_stream_goes_on() {
    let home = Sandbox::new();
    let bad = [
        json!([1]),
        json!({"type": "message", "text": "nowhere"}),
        event("mesage", json!({"text": "x"})),
        event("message", json!({"text": 5})),
        event("message", json!({"text": "x", "at": -1})),
        event("message", json!({"text": "x", "role": "system"})),
        event("message", json!({"text": "x", "sessionKey": "k".repeat(5000)})),
        event("message", json!({"text": "x", "sessionKey": "agent:nobody:main"})),
        event("assistant", json!({"text": "x", "usage": {"promptTokenCount": 5}})),
        event("assistant", json!({"text": "x", "sessionId": "never"})),
        event("toolResult", json!({"text": "x"})),
        event("notice", json!({"text": "n".repeat(300_000)})),
        event("context", json!({"sessionKey": "absent"})),
        said(&json!({"channel": "telegram", "peerId": "1"}), "x"),
    ];
    // JavaScript writes half an emoji like this.
    let good = r#"{"type":"message","sessionKey":"kept","text":"half \ud83d"}"#;
    let mut input: Vec<u8> = bad.iter().flat_map(|line| format!("{line}\n").into_bytes()).collect();
    input.extend([b"{\"type\":\n\xff\n", good.as_bytes()].concat());

    let answers = json_lines(feed(home.command(&["ingest"]), input).exits(1).stdout);
    let (last, refused) = answers.split_last().unwrap();
    assert_eq!(column(refused, "line"), json!(Vec::from_iter(1..=bad.len() + 2)));
    assert_eq!((&last["ok"], home.keys()), (&json!(true), vec!["kept".to_owned()]));
    assert_eq!(holders(&home.export(), r#""half \ud83d""#).len(), 1);
}

#[test]
fn a_line_past_the_limit_is_refused_and_the_next_is_stored() {
    let home = Sandbox::new();
    let input =
        format!("{}\n{}\n", "x".repeat((64 << 20) + 10), event("message", json!({"text": "next"})));
    let answers = json_lines(feed(home.command(&["ingest"]), input).exits(1).stdout);
    assert_eq!(column(&answers, "error/type"), json!(["too_large", null]));
}

#[test]
fn input_saved_on_windows_is_read_like_any_other() {
    let text = format!(
        "\u{feff}{}\r\n\r\n{}\r\n",
        event("message", json!({"text": "zażółć"})),
        event("context", json!({}))
    );
    for bytes in
        [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        let home = Sandbox::new();
        let answers = json_lines(feed(home.command(&["ingest"]), bytes).exits(0).stdout);
        assert_eq!(answers[1]["context"][0]["message"]["content"], "zażółć");
    }
}

#[test]
fn threads_that_share_an_ingest_build_one_unbroken_chain() {
    let home = Sandbox::new();
    let ingest = Ingest::open(&Arc::new(Install::at(home.path(".openclaw")).unwrap())).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for number in 0..20 {
                    let event = Event::new(Origin::direct("irc", "1"), Message::new("hello"));
                    ingest.record(event.with_id(number.to_string())).unwrap();
                }
            });
        }
    });
    let context = home.ingest(&[event("context", json!({}))]).remove(0);
    assert_eq!(context["context"].as_array().unwrap().len(), 20);
    assert_eq!(home.exported_log(&context, ".jsonl").len(), 21);
}

/// Every context of a batch used to be gathered before the first was printed.
#[test]
fn a_context_is_handed_over_before_later_events_are_taken() {
    let home = Sandbox::new();
    // More than a pipe holds, so `ingest` waits until the answer is read.
    home.ingest(&[event("message", json!({"text": "x".repeat(4 << 20)}))]);
    let mut runtime = home.runtime();
    let later = event("message", json!({"sessionKey": "later", "text": "x"}));
    let lines = format!("{}\n{later}\n", event("context", json!({})));
    runtime.child.stdin.as_ref().unwrap().write_all(lines.as_bytes()).unwrap();
    runtime.answers.fill_buf().unwrap();
    assert_eq!(home.keys(), ["main"]);
    drop(runtime.child.stdin.take());
    assert_eq!(runtime.answers.lines().count(), 2);
    assert!(runtime.child.wait().unwrap().success());
    assert_eq!(home.keys(), ["later", "main"]);
}

#[test]
fn a_time_in_seconds_is_refused() {
    let sandbox = Sandbox::new();
    let at = |at: i64| with(said(&direct("irc", "1"), "Hello"), json!({"at": at}));
    let run = sandbox.pipe(&["ingest"], &[at(sandbox.now_ms / 1000), at(sandbox.now_ms)]).exits(1);
    let answers = json_lines(&run.stdout);
    assert_eq!(column(&answers, "ok"), json!([false, true]));
    assert!(answers[0]["error"]["message"].as_str().unwrap().contains("seconds"));
}

#[test]
fn lone_lines_and_bursts_can_alternate_and_another_process_can_come_between() {
    let (home, mut count) = (Sandbox::new(), 0);
    let mut next = || {
        count += 1;
        event("message", json!({"text": count.to_string()}))
    };
    let (mut runtime, mut answer) = (home.runtime(), Value::Null);
    for _ in 0..3 {
        let burst = String::from_iter((0..200).map(|_| format!("{}\n", next())));
        runtime.child.stdin.as_ref().unwrap().write_all(burst.as_bytes()).unwrap();
        assert_eq!((&mut runtime.answers).lines().take(200).count(), 200);
        home.ingest(&[next()]);
        (0..40).for_each(|_| answer = runtime.ask(&next()));
    }
    runtime.finish().exits(0);
    let entries = &home.exported_log(&answer, ".jsonl")[1..];
    let said = Value::from_iter((1..=count).map(|number| number.to_string()));
    assert_eq!(column(entries, "message/content"), said);
    assert!(entries.windows(2).all(|pair| pair[1]["parentId"] == pair[0]["id"]));
}
