//! `sessions compact` on a store.

use clawstore::session::{Entry, Json, LogName, Tree};
use clawstore::store::Store;
use serde_json::{Value, json};

use crate::sandbox::{Run, STORE, Sandbox, holders, message, transcript};
use crate::stand_in::{Reply, StandIn, completion};

const COMPACT: &[&str] = &["sessions", "compact", "agent:main:main", "--json"];

/// A question, two calls, their results in the other order, and an answer, for each turn.
pub fn turns_with_tools(session_id: &str, turns: usize) -> String {
    let messages = (0..turns).flat_map(|turn| {
        let call = |name: &str| json!({"type": "toolCall", "id": format!("{name}{turn}"), "name": name, "arguments": {"path": format!("{name}.txt")}});
        let result = |name: &str| json!({"role": "toolResult", "toolCallId": format!("{name}{turn}"), "toolName": name, "content": [{"type": "text", "text": "done"}]});
        [
            json!({"role": "user", "content": format!("question {turn}")}),
            json!({"role": "assistant", "content": [call("read"), call("edit")]}),
            result("edit"),
            result("read"),
            json!({"role": "assistant", "content": [{"type": "text", "text": format!("answer {turn}")}], "usage": {"totalTokens": 900}}),
        ]
    });
    messages.enumerate().fold(transcript(session_id, &[]), |lines, (number, said)| {
        let mut record: Value = serde_json::from_str(&message(number, "")).unwrap();
        record["message"] = said;
        lines + &format!("{record}\n")
    })
}

fn migrated(text: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.put("s1.jsonl", text);
    sandbox.index(json!({"agent:main:main": {"sessionId": "s1", "updatedAt": 5, "inputTokens": 7, "totalTokens": 900}}));
    sandbox.take_over();
    sandbox
}

/// Each message is estimated at 100 tokens.
fn long_talk(count: usize) -> String {
    let texts: Vec<String> =
        (0..count).map(|number| format!("<{number}> {:.<400}", "")[..400].to_owned()).collect();
    transcript("s1", &Vec::from_iter(texts.iter().map(String::as_str)))
}

fn records(sandbox: &Sandbox) -> Vec<Value> {
    let text = String::from_utf8(sandbox.export().remove("s1.jsonl").unwrap()).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn row(sandbox: &Sandbox) -> Value {
    serde_json::from_slice::<Value>(&sandbox.export()["sessions.json"]).unwrap()["agent:main:main"]
        .take()
}

fn context_ids(records: &[Value]) -> Vec<&str> {
    let mut tree = Tree::default();
    records
        .iter()
        .for_each(|record| tree.push(Json::parse(record.to_string().as_bytes()).unwrap()));
    tree.context().into_iter().map(|at| records[at]["id"].as_str().unwrap()).collect()
}

fn trim(sandbox: &Sandbox, max_lines: usize) -> Run {
    sandbox.ok(&[COMPACT, &["--max-lines", &max_lines.to_string()]].concat())
}

fn prompts(model: &StandIn) -> Vec<String> {
    let last = |request: &Value| {
        request["body"]["messages"].as_array().unwrap().last().unwrap()["content"].clone()
    };
    model.requests().iter().map(|request| last(request).as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_trim_at_any_line_leaves_a_whole_branch_and_keeps_the_old_transcript() {
    let text = turns_with_tools("s1", 2);
    for (max_lines, kept) in [(1, 1), (2, 2), (3, 2), (4, 2), (5, 5), (8, 7)] {
        let sandbox = migrated(&text);
        let answer = trim(&sandbox, max_lines).json();
        let records = records(&sandbox);
        assert_eq!(
            (&answer["kept"], records.len()),
            (&json!(kept), kept),
            "--max-lines {max_lines}"
        );
        assert_eq!(records[0]["type"], "session");
        assert_eq!(
            context_ids(&records),
            Vec::from_iter((11 - kept..10).map(|number| format!("m{number}")))
        );
        assert!(records.get(1).is_none_or(|first| first["parentId"].is_null()));
        assert_eq!(sandbox.export()[answer["archived"].as_str().unwrap()], text.as_bytes());
        assert_eq!(
            (row(&sandbox).get("totalTokens"), &row(&sandbox)["sessionId"]),
            (None, &json!("s1"))
        );
    }
}

#[test]
fn a_kept_summary_and_a_shared_transcript_follow_the_trim() {
    let summary = json!({"type": "compaction", "id": "k", "parentId": "m3", "summary": "s", "firstKeptEntryId": "m1"});
    let sandbox = Sandbox::new();
    sandbox.put("s1.jsonl", format!("{}{summary}\n", transcript("s1", &["a", "b", "c", "d"])));
    sandbox.index(
        json!({"agent:main:main": {"sessionId": "s1"}, "agent:main:twin": {"sessionId": "s1"}}),
    );
    sandbox.migrate();
    trim(&sandbox, 4);
    assert_eq!(context_ids(&records(&sandbox)), ["m2", "m3", "k"]);
    let again = sandbox.ok(&["sessions", "compact", "twin", "--max-lines", "4"]);
    assert_eq!(again.stdout, "No compaction needed for session agent:main:twin.\n");
    sandbox.ok(&["verify"]);
}

#[test]
fn what_cannot_be_compacted_fails_and_changes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s1", 0, &["a", "b"]);
    sandbox.migrate();
    let before = sandbox.export();
    assert_printed!(sandbox
            .run(&["sessions", "compact", "nobody", "--max-lines", "1"])
            .exits(1)
            .stderr, @r"
    error: there is no session nobody
    hint: `clawstore sessions` lists the keys
    ");
    assert_printed!(sandbox.run(COMPACT).exits(1).stderr, @r"
    error: no model is configured to write a summary: models.providers has no provider named `openai`
    hint: add a provider there and name its model in agents.defaults.compaction.model, or use --max-lines
    ");
    sandbox.run(&["sessions", "compact", "global"]).exits(2);
    sandbox.run(&["sessions", "compact", "main", "--max-lines", "0"]).exits(2);
    assert_eq!(sandbox.export(), before);
}

#[test]
fn a_summary_is_appended_and_stands_for_all_but_the_tail() {
    let model = StandIn::model(|_| completion("<think>hm</think> Notes.", "stop"));
    let (text, sandbox) = (turns_with_tools("s1", 3), migrated(&turns_with_tools("s1", 3)));
    // The budget is reached between a call and its result, so the tail starts after both.
    sandbox.config(model.as_provider("openai-completions", 200_000, 4));
    let result = sandbox.ok(COMPACT).json()["result"].take();
    assert_eq!(
        result,
        json!({"summary": "Notes.", "firstKeptEntryId": "m14", "tokensBefore": 900, "tokensAfter": 4})
    );

    let head = model.requests()[0]["head"].as_str().unwrap().to_owned();
    assert!(
        head.starts_with("post /v1/chat/completions ")
            && head.contains("authorization: bearer model-key")
    );
    assert!(prompts(&model)[0].contains("question 2") && !prompts(&model)[0].contains("answer 2"));
    assert!(sandbox.export()["s1.jsonl"].starts_with(text.as_bytes()));
    let last = records(&sandbox).pop().unwrap();
    assert_eq!(last["parentId"], "m14");
    assert_eq!(last["details"], json!({"readFiles": ["read.txt"], "modifiedFiles": ["edit.txt"]}));
    let row = row(&sandbox);
    assert_eq!(
        (&row["compactionCount"], &row["totalTokens"], row.get("inputTokens")),
        (&json!(1), &json!(4), None)
    );

    assert_eq!(sandbox.ok(COMPACT).json()["compacted"], false);
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn anthropic_is_asked_in_its_own_way_and_a_second_summary_builds_on_the_first() {
    let model = StandIn::model(|_| {
        let content = json!([{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "First notes."}]);
        (200, "", json!({"content": content, "stop_reason": "end_turn"}))
    });
    let sandbox = migrated(&long_talk(10));
    for (tail_tokens, line) in [(500, "(1000 → 503 tokens)"), (200, "(503 → 203 tokens)")] {
        sandbox.config(model.as_provider("anthropic-messages", 200_000, tail_tokens));
        assert_eq!(
            sandbox.ok(&COMPACT[..3]).stdout,
            format!(
                "Compacted session agent:main:main {line}.\nTo undo: clawstore sessions undo agent:main:main\n"
            )
        );
    }
    let request = &model.requests()[0];
    for expected in ["post /v1/messages ", "x-api-key: model-key", "anthropic-version: 2023-06-01"]
    {
        assert!(request["head"].as_str().unwrap().contains(expected), "{expected}");
    }
    assert!(request["body"]["max_tokens"].is_u64() && request["body"]["system"].is_string());
    let second = &prompts(&model)[1];
    assert_eq!(
        ["First notes.", "<4>", "<5>", "<8>"].map(|text| second.contains(text)),
        [true, false, true, false]
    );
}

#[test]
fn a_history_beyond_the_window_is_summarised_in_parts_even_if_the_window_is_overstated() {
    let mut number = 0;
    let model = StandIn::model(move |request| match request["body"].to_string().len() {
        3000.. => {
            (400, "", json!({"error": {"code": "context_length_exceeded", "message": "too long"}}))
        }
        _ => {
            number += 1;
            completion(&format!("notes {number}."), "stop")
        }
    });
    let sandbox = migrated(&long_talk(40));
    sandbox.config(model.as_provider("openai-completions", 2000, 100));
    let summary = sandbox.ok(COMPACT).json()["result"]["summary"].take();
    let parts = prompts(&model).split_off(1);
    assert_eq!(summary, format!("notes {}.", parts.len()));
    assert!((1..parts.len()).all(|number| parts[number].contains(&format!("notes {number}."))));
    assert!((0..39).all(|number| parts.concat().matches(&format!("<{number}>")).count() == 1));
}

#[test]
fn passing_failures_are_retried_within_bounds_and_others_change_nothing() {
    let error = |status, headers, code: &str| -> Reply {
        (status, headers, json!({"error": {"code": code, "message": "no, model-key"}}))
    };
    let soon = "retry-after-ms: 1\r\n";
    let sandbox = migrated(&long_talk(4));
    let before = sandbox.export();
    let run = |replies: Vec<Reply>| {
        let mut replies = replies.into_iter().cycle();
        let model = StandIn::model(move |_| replies.next().unwrap());
        sandbox.config(model.as_provider("openai-completions", 200_000, 100));
        (sandbox.run(&[COMPACT, &["--verbose"]].concat()), model.requests().len())
    };
    for (reply, requests, why) in [
        (completion(" \n", "stop"), 1, "empty"),
        (completion("Half a", "length"), 1, "cut off"),
        (completion("I cannot", "content_filter"), 1, "content_filter"),
        ((200, "", json!("<html>")), 1, "no finished answer"),
        (error(401, "", "invalid_api_key"), 1, "HTTP 401"),
        (error(307, "location: /elsewhere\r\n", ""), 1, "HTTP 307"),
        (error(429, soon, "insufficient_quota"), 1, "HTTP 429"),
        (error(429, "retry-after: 3600\r\n", ""), 1, "pause of 3600s"),
        (error(503, soon, ""), 4, "tried 4 times"),
    ] {
        let (failed, made) = run(vec![reply]);
        assert_eq!(
            (failed.code, made, &failed.json()["ok"]),
            (1, requests, &json!(false)),
            "{why}"
        );
        assert!(
            failed.stderr.contains(why) && !format!("{failed:?}").contains("model-key"),
            "{failed:?}"
        );
    }
    assert_eq!(sandbox.export(), before);
    let (done, made) =
        run(vec![error(429, soon, ""), error(529, soon, ""), completion("Notes.", "stop")]);
    assert_eq!((done.code, made), (0, 3));
}

/// Appends `record` while the model is at work.
fn compact_beside(record: String) -> (Sandbox, Run) {
    let sandbox = migrated(&long_talk(4));
    let store = sandbox.path(STORE);
    let model = StandIn::model(move |_| {
        let record = record.clone();
        let store = Store::open(&store).unwrap();
        store
            .write(move |txn| txn.append(&LogName::for_session("s1"), record.as_bytes(), 9))
            .unwrap();
        completion("Notes.", "stop")
    });
    sandbox.config(model.as_provider("openai-completions", 200_000, 100));
    let run = sandbox.run(COMPACT);
    (sandbox, run)
}

#[test]
fn a_message_that_arrives_meanwhile_is_kept_and_a_rewind_voids_the_summary() {
    let (sandbox, run) = compact_beside(message(4, "meanwhile"));
    run.exits(0);
    assert_eq!(context_ids(&records(&sandbox))[..2], ["m3", "m4"]);

    let (sandbox, run) =
        compact_beside(format!("{}\n", json!({"type": "leaf", "id": "l", "targetId": "m0"})));
    assert_printed!(run.exits(1).stderr, @r"
    error: agent:main:main was reset, rewound, scrubbed or compacted while the model worked
    hint: nothing was changed; try again
    ");
    assert!(holders(&sandbox.export(), "Notes.").is_empty());
}

#[test]
fn a_scrub_while_the_model_works_voids_the_summary_which_may_repeat_the_secret() {
    let sandbox = std::sync::Arc::new(migrated(&long_talk(4).replace("<0>", "hunter2-secret")));
    let beside = sandbox.clone();
    let model = StandIn::model(move |_| {
        let scrub = beside.command(&["sessions", "scrub", "--yes"]);
        crate::ingest::feed(scrub, "hunter2-secret").exits(0);
        completion("The password is hunter2-secret.", "stop")
    });
    sandbox.config(model.as_provider("openai-completions", 200_000, 100));
    insta::assert_snapshot!(sandbox.run(COMPACT).exits(1).stderr, @r"
    error: agent:main:main was reset, rewound, scrubbed or compacted while the model worked
    hint: nothing was changed; try again
    ");
    assert_eq!(holders(&sandbox.export(), "hunter2-secret"), [""; 0]);
}

#[test]
fn a_model_that_never_answers_is_given_up() {
    let (_keep_waiting, never) = crossbeam_channel::bounded(0);
    let model = StandIn::model(move |_| never.recv().unwrap_or(completion("Late.", "stop")));
    let sandbox = migrated(&long_talk(4));
    sandbox.config(model.as_provider("openai-completions", 200_000, 100));
    assert!(
        sandbox.run(&[COMPACT, &["--timeout", "50"]].concat()).exits(1).stderr.contains("in time")
    );
    let last = records(&sandbox).pop().unwrap().to_string();
    assert_eq!(Entry::of(Json::parse(last.as_bytes()).unwrap()).kind(), "message");
}

#[test]
fn an_excluded_message_reaches_neither_the_summariser_nor_a_context() {
    let excluded = r#""excludeFromContext":true,"content":[{"type":"text","text":"<2>"#;
    let sandbox =
        migrated(&long_talk(12).replace(r#""content":[{"type":"text","text":"<2>"#, excluded));
    let context = json!({"type": "context", "sessionKey": "main"});
    let context = sandbox.ingest(&[context])[0].to_string();
    let model = StandIn::model(|_| completion("A summary.", "stop"));
    sandbox.config(model.as_provider("openai-completions", 100_000, 200));
    sandbox.ok(COMPACT);
    for sent in [context, Value::from(model.requests()).to_string()] {
        assert!(sent.contains("<1>") && !sent.contains("<2>") && sent.contains("<3>"));
    }
}

#[test]
fn each_api_is_asked_in_its_own_words() {
    let said = json!([{"type": "reasoning"}, {"type": "message", "content": [{"type": "output_text", "text": "notes"}]}]);
    for (name, api, response, asked) in [
        (
            "local",
            "ollama",
            json!({"message": {"content": "notes"}, "done_reason": "stop"}),
            ("/options/num_ctx", json!(3000)),
        ),
        (
            "openai",
            "openai-responses",
            json!({"status": "completed", "output": said, "error": null}),
            ("/store", json!(false)),
        ),
        (
            "mistral",
            "openai-completions",
            json!({"choices": [{"message": {"content": "notes"}, "finish_reason": "stop"}]}),
            ("/max_tokens", json!(500)),
        ),
    ] {
        let mut is_first = true;
        let model = StandIn::model(move |_| {
            if std::mem::take(&mut is_first) {
                (422, "", json!({"message": "the maximum context length is 2000 tokens"}))
            } else {
                (200, "", response.clone())
            }
        });
        let (sandbox, models) = (
            migrated(&long_talk(12)),
            json!([{"id": "m", "contextWindow": 9000, "contextTokens": 3000}]),
        );
        sandbox.config(json!({
            "models": {"providers": {name: {"baseUrl": format!("http://127.0.0.1:{}", model.port), "api": api, "apiKey": "MY_API_KEY", "maxTokens": 500, "models": models}}},
            "agents": {"defaults": {"models": {format!("{name}/m"): {"alias": "small"}}, "compaction": {"model": "small", "keepRecentTokens": 200}}},
        }));
        Run::from(sandbox.command(COMPACT).env("MY_API_KEY", "k3y").output().unwrap()).exits(0);
        let request = model.requests().pop().unwrap();
        assert_eq!(request["body"].pointer(asked.0), Some(&asked.1), "{request}");
        assert!(request.to_string().contains("bearer k3y"), "{request}");
        assert_eq!(records(&sandbox).pop().unwrap()["summary"], "notes");
    }
}

#[test]
fn ollama_is_asked_for_the_configured_window_and_never_for_all_that_the_model_has() {
    for (listed, expected) in [
        (json!({"id": "m", "contextWindow": 262_144}), 8192),
        (json!({"id": "m", "contextWindow": 4096}), 4096),
        (json!({"id": "m", "contextTokens": 30_000, "params": {"num_ctx": 16_384}}), 16_384),
    ] {
        let answer = json!({"message": {"content": "notes"}, "done_reason": "stop"});
        let model = StandIn::model(move |_| (200, "", answer.clone()));
        let sandbox = migrated(&long_talk(12));
        let url = format!("http://127.0.0.1:{}", model.port);
        sandbox.config(json!({
            "models": {"providers": {"ollama": {"baseUrl": url, "models": [listed]}}},
            "agents": {"defaults": {"compaction": {"model": "ollama/m", "keepRecentTokens": 200}}},
        }));
        sandbox.ok(COMPACT);
        assert_eq!(model.requests()[0]["body"]["options"]["num_ctx"], expected);
    }
}
