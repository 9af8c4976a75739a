//! What each method of `gateway run` answers.

use clawstore::session::clock::DAY_MS;
use serde_json::{Value, json};

use super::keys;
use super::served::{RUN, Served, TOKEN, Wire};
use crate::sandbox::{Sandbox, holders, transcript};

fn serve(sandbox: &Sandbox) -> (Served, Wire) {
    let server = Served::ours(&mut sandbox.command(RUN));
    let wire = Wire::admin(server.port);
    (server, wire)
}

#[track_caller]
fn refusal(wire: &mut Wire, method: &str, params: Value) -> String {
    wire.call(method, params)["error"]["message"].as_str().unwrap().to_owned()
}

#[test]
fn a_listing_is_bounded_paged_and_filtered_with_pins_first() {
    let sandbox = Sandbox::new();
    let mut rows = json!({
        "global": {}, "unknown": {}, "agent:main:cron:j:run:1": {"status": "running"},
        "agent:main:shelved": {"archivedAt": 1}, "agent:main:undated": {"spawnedBy": "agent:main:n0"},
        "agent:main:pin1": {"updatedAt": 9, "pinnedAt": 1, "label": "Trip"}, "agent:main:pin2": {"updatedAt": 8, "pinnedAt": 2},
    });
    (0..110).for_each(|n| {
        rows[format!("agent:main:n{n}")] = json!({"updatedAt": sandbox.now_ms - n * DAY_MS})
    });
    rows["agent:main:n1"]["status"] = "running".into();
    sandbox.index(rows);
    let (_server, mut wire) = serve(&sandbox);
    let mut list = |params: Value| wire.ok("sessions.list", params);

    let first = list(json!({}));
    assert_eq!(keys(&first)[..5], ["pin2", "pin1", "n0", "n1", "n2"]);
    let paging = |page: &Value| {
        json!([page["count"], page["totalCount"], page["nextOffset"], page["hasMore"]])
    };
    assert_eq!(paging(&first), json!([100, 113, 100, true]));
    let last = list(json!({"offset": 111, "limit": 5}));
    assert_eq!(
        (keys(&last), paging(&last)),
        (vec!["n109", "undated"], json!([2, 113, null, false]))
    );
    // A search reads every row, where the others go by the indexes.
    assert_eq!(list(json!({"search": "AGENT"}))["sessions"], first["sessions"]);

    for (params, expected) in [
        (json!({"activeMinutes": 36 * 60}), &["n0", "n1"][..]),
        (json!({"archived": true}), &["shelved"]),
        (json!({"label": "Trip"}), &["pin1"]),
        (json!({"search": "trip"}), &["pin1"]),
        (json!({"spawnedBy": "agent:main:n0"}), &["undated"]),
        (
            json!({"offset": 112, "includeGlobal": true, "archived": "all"}),
            &["shelved", "undated", "global"],
        ),
    ] {
        assert_eq!(keys(&list(params.clone())), expected, "{params}");
    }
    assert_printed!(refusal(&mut wire, "sessions.list", json!({"bogus": 1})), @"invalid sessions.list params: unknown field `bogus`, expected one of `limit`, `offset`, `activeMinutes`, `agentId`, `configuredAgentsOnly`, `includeGlobal`, `includeUnknown`, `archived`, `label`, `spawnedBy`, `search`, `includeDerivedTitles`, `includeLastMessage`");
    assert_printed!(refusal(&mut wire, "sessions.list", json!({"limit": 0})), @"invalid sessions.list params: invalid value: integer `0`, expected a nonzero usize");
    assert_eq!(wire.ok("health", json!({}))["sessions"]["count"], 117);
}

#[test]
fn a_repeated_listing_shows_each_change_whoever_made_it() {
    let sandbox = Sandbox::new();
    let mut rows = json!({"agent:main:a": {"updatedAt": 2}, "agent:main:b": {"updatedAt": 1}});
    sandbox.index(rows.clone());
    let (_server, mut wire) = serve(&sandbox);
    let expect = |wire: &mut Wire, expected: &[&str]| {
        for _ in 0..2 {
            assert_eq!(keys(&wire.ok("sessions.list", json!({}))), expected);
        }
    };
    expect(&mut wire, &["a", "b"]);
    wire.ok("sessions.patch", json!({"key": "agent:main:b", "pinned": true}));
    expect(&mut wire, &["b", "a"]);
    sandbox.ok(&["sessions", "delete", "agent:main:a", "--yes"]);
    expect(&mut wire, &["b"]);
    rows["agent:main:c"] = json!({"updatedAt": 3});
    sandbox.index(rows);
    // OpenClaw is back, and its rows are the truth.
    expect(&mut wire, &["c", "a", "b"]);
    let other = json!({"agent:other:d": {"updatedAt": 1}});
    sandbox.write(".openclaw/agents/other/sessions/sessions.json", other.to_string());
    expect(&mut wire, &["c", "a", "b", "agent:other:d"]);
}

#[cfg(unix)]
#[test]
fn agents_on_disk_are_served_unless_a_link_leads_out_of_their_folder() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s1", 0, &["First  words\nhere", "Last words"]);
    let index = |agent: &str| json!({format!("agent:{agent}:main"): {"updatedAt": 1}}).to_string();
    sandbox.write(".openclaw/agents/retired/sessions/sessions.json", index("retired"));
    sandbox.write("outside/sessions/sessions.json", index("outside"));
    for (link, to) in [
        ("a", ""),
        ("b/sessions", "sessions"),
        ("c/sessions/sessions.json", "sessions/sessions.json"),
    ] {
        let link = sandbox.path(".openclaw/agents").join(link);
        std::fs::create_dir_all(link.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(sandbox.path("outside").join(to), link).unwrap();
    }
    let (_server, mut wire) = serve(&sandbox);
    let all =
        wire.ok("sessions.list", json!({"includeDerivedTitles": true, "includeLastMessage": true}));
    assert_eq!(
        (keys(&all), &all["path"]),
        (vec!["main", "agent:retired:main"], &json!("(multiple)"))
    );
    let row = &all["sessions"][0];
    assert_eq!(
        [&row["derivedTitle"], &row["lastMessagePreview"]],
        ["First words here", "Last words"]
    );
    assert_eq!(keys(&wire.ok("sessions.list", json!({"configuredAgentsOnly": true}))), ["main"]);
    assert_eq!(
        keys(&wire.ok("sessions.list", json!({"agentId": "retired"}))),
        ["agent:retired:main"]
    );
    let event = json!({"type": "message", "sessionKey": "agent:b:main", "text": "x"});
    assert_printed!(refusal(&mut wire, "sessions.ingest", event), @"agent b is not configured; the configured agents are: main");
    assert!(!sandbox.path(".openclaw/agents/b/clawstore").exists());
}

#[test]
fn events_history_patches_and_resets_meet_in_one_session() {
    let sandbox = Sandbox::new();
    let (_server, mut wire) = serve(&sandbox);
    let say =
        |text: &str| json!({"type": "message", "sessionKey": "chat", "text": text, "id": text});
    let first = wire.ok("sessions.ingest", say("one"));
    let batch = wire.ok(
        "sessions.ingest",
        json!({"events": [say("two"), {"type": "nonsense"}, say("one"), say("three")]}),
    );
    let outcomes = batch["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(|result| json!([result["ok"], result["duplicate"]]));
    assert_eq!(
        outcomes.collect::<Value>(),
        json!([[true, null], [false, null], [true, true], [true, null]])
    );

    let history = |wire: &mut Wire, mut params: Value| {
        params["sessionKey"] = "chat".into();
        let page = wire.ok("chat.history", params);
        let texts =
            page["messages"].as_array().unwrap().iter().map(|message| message["content"].clone());
        json!([texts.collect::<Value>(), page["nextOffset"]])
    };
    assert_eq!(history(&mut wire, json!({"limit": 2, "maxChars": 3})), json!([["two", "thr…"], 2]));
    assert_eq!(history(&mut wire, json!({"offset": 2})), json!([["one"], null]));

    assert_eq!(
        wire.ok("sessions.patch", json!({"key": "chat", "label": "Trip"}))["entry"]["label"],
        "Trip"
    );
    assert_eq!(
        refusal(&mut wire, "sessions.patch", json!({"key": "other", "label": "Trip"})),
        "label already in use: Trip"
    );
    assert_printed!(refusal(&mut wire, "sessions.patch", json!({"key": "chat", "sessionId": "mine"})), @"invalid sessions.patch params: sessionId is unknown; use label, pinned, archived, model, status, thinkingLevel or another member that can be patched");
    let entry = wire.ok("sessions.reset", json!({"key": "chat", "reason": "new"}))["entry"].take();
    assert!(entry["label"] == "Trip" && entry["sessionId"] != first["sessionId"]);
    assert_eq!(history(&mut wire, json!({})), json!([[], null]));
    assert!(holders(&sandbox.export(), "three")[0].contains(".reset."));
}

#[test]
fn paging_back_gives_each_message_once_and_follows_an_append() {
    let sandbox = Sandbox::new();
    let texts = Vec::from_iter((0..100).map(|number| number.to_string()));
    sandbox.session("main", "s1", 0, &Vec::from_iter(texts.iter().map(String::as_str)));
    let (_server, mut wire) = serve(&sandbox);
    let (mut offset, mut places) = (Some(0), Vec::new());
    while let Some(given) = offset {
        let page =
            wire.ok("chat.history", json!({"sessionKey": "main", "limit": 3, "offset": given}));
        let messages = page["messages"].as_array().unwrap().iter().rev();
        places.extend(messages.map(|message| message["__openclaw"]["seq"].as_u64().unwrap()));
        offset = page["nextOffset"].as_u64();
        if offset == Some(30) {
            wire.ok(
                "sessions.ingest",
                json!({"type": "message", "sessionKey": "main", "text": "new"}),
            );
            offset = Some(31);
        }
    }
    assert_eq!(places, Vec::from_iter((1..=100).rev()));
}

#[test]
fn an_entry_without_its_message_does_not_end_the_history() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s1", 0, &["said"; 9]);
    sandbox.append(
        "s1.jsonl",
        "{\"type\":\"message\",\"id\":\"x\",\"parentId\":\"m8\",\"message\":null}\n",
    );
    let (_server, mut wire) = serve(&sandbox);
    for (limit, count) in [(3, 3), (200, 9)] {
        let page = wire.ok("chat.history", json!({"sessionKey": "main", "limit": limit}));
        assert_eq!(page["messages"].as_array().unwrap().len(), count);
        assert_eq!(page["hasMore"], count < 9);
    }
}

#[test]
fn history_starts_at_a_reset_entry_with_what_that_kept() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s1", 0, &[]);
    let reset = json!({"type": "reset", "id": "r", "parentId": "m2", "firstKeptEntryId": "m2"});
    sandbox.put("s1.jsonl", format!("{}{reset}\n", transcript("s1", &["a", "b", "c"])));
    let messages =
        serve(&sandbox).1.ok("chat.history", json!({"sessionKey": "main"}))["messages"].take();
    assert_eq!(
        (messages.as_array().unwrap().len(), &messages[0]["__openclaw"]["id"]),
        (1, &json!("m2"))
    );
}

#[test]
fn starting_removes_nothing_and_what_the_methods_remove_can_be_restored() {
    let sandbox = Sandbox::new();
    sandbox.config(json!({"session": {"maintenance": {"mode": "enforce", "maxEntries": 2}}}));
    for (rest, age_days) in [("main", 0), ("scratch", 1), ("other", 2), ("hook:old", 90)] {
        sandbox.session(rest, &format!("s{age_days}"), age_days * DAY_MS, &["a", "b", "c"]);
    }
    let (mut server, mut wire) = serve(&sandbox);
    assert_eq!(wire.ok("sessions.list", json!({}))["totalCount"], 4);

    assert_printed!(refusal(&mut wire, "sessions.delete", json!({"key": "main"})), @"Cannot delete the main session (agent:main:main).");
    let stale =
        wire.call("sessions.delete", json!({"key": "scratch", "expectedSessionUpdatedAt": 1}));
    assert_eq!(stale["error"]["details"]["reason"], "session-changed");
    let deleted = wire.ok("sessions.delete", json!({"key": "scratch", "expectedSessionId": "s1"}));
    assert!(deleted["archived"][0].as_str().unwrap().starts_with("s1.jsonl.deleted."));
    assert_eq!(wire.ok("sessions.delete", json!({"key": "scratch"}))["deleted"], false);
    let cleaned = wire.ok("sessions.cleanup", json!({}));
    assert_eq!(
        json!([cleaned["pruned"], cleaned["appliedCount"], cleaned["removedKeys"]]),
        json!([1, 2, ["agent:main:hook:old"]])
    );

    let url = server.url();
    let there = |args: &[&str]| {
        sandbox.run(&[&["sessions"], args, &["--url", &url, "--token", TOKEN, "--json"]].concat())
    };
    let archived =
        there(&["compact", "main", "--max-lines", "2"]).exits(0).json()["archived"].take();
    assert_printed!(there(&["compact", "main"]).exits(1).stderr, @r"
    Compaction failed for session agent:main:main: no model is configured to write a summary: models.providers has no provider named `openai`.
    hint: no summary was written, so the session is as it was; try again, name another model in agents.defaults.compaction.model, or use --max-lines, which needs no model
    ");
    there(&["compact", "nobody"]).exits(1);
    there(&["delete", "nobody", "--yes"]).exits(1);
    there(&["delete", "other", "--dry-run"]).exits(0);
    assert_eq!(
        there(&["delete", "other", "--yes"]).exits(0).each("results", "status"),
        ["deleted"]
    );
    assert_eq!(server.stop(), Some(0));

    let archived = archived.as_str().unwrap();
    assert!(sandbox.ok(&["sessions", "show", archived, "--json"]).stdout.contains("m0"));
    sandbox.ok(&["sessions", "restore", archived, "--as", "untrimmed"]);
    sandbox.ok(&["sessions", "restore", "scratch", "other", "hook:old"]);
    assert_eq!(sandbox.keys().len(), 5);
}

#[test]
fn writes_stop_when_openclaw_takes_the_sessions_back() {
    let sandbox = Sandbox::new();
    sandbox.session("hook:old", "s1", 90 * DAY_MS, &["a", "b"]);
    let (_server, mut wire) = serve(&sandbox);
    sandbox.session("main", "s2", 0, &["a"]);
    for (method, params) in [
        ("sessions.cleanup", json!({"enforce": true})),
        ("sessions.delete", json!({"key": "hook:old"})),
        ("sessions.compact", json!({"key": "hook:old", "maxLines": 1})),
        ("sessions.reset", json!({"key": "main"})),
    ] {
        assert!(refusal(&mut wire, method, params).contains("belong to OpenClaw"), "{method}");
    }
    assert_eq!(keys(&wire.ok("sessions.list", json!({}))), ["main", "hook:old"]);
}

#[test]
fn history_names_the_sender_and_a_context_is_not_served_in_a_batch() {
    let sandbox = Sandbox::new();
    let (_server, mut wire) = serve(&sandbox);
    let said = json!({"type": "message", "sessionKey": "main", "text": "x", "senderId": "7"});
    let context = json!({"type": "context", "sessionKey": "main"});
    let results = wire.ok("sessions.ingest", json!({"events": [said, context]}))["results"].take();
    let history = wire.ok("chat.history", json!({"sessionKey": "main"}));
    let more = &history["messages"][0]["__openclaw"];
    assert_eq!(
        json!([more["senderId"], more["id"], results[1]["ok"]]),
        json!(["7", results[0]["entryId"], false])
    );
    assert_eq!(wire.ok("sessions.ingest", context)["context"][0]["id"], more["id"]);
}

#[test]
fn a_search_leaves_out_other_keys_and_says_when_there_is_more() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "a", 0, &["a tulip", "two tulips"]);
    sandbox.session("hook:1", "b", 0, &["the last tulip"]);
    let (_server, mut wire) = serve(&sandbox);
    let mut search = |params: Value| wire.call("sessions.search", params)["payload"].take();
    let (some, own) = (
        search(json!({"query": "tulip", "limit": 2})),
        search(json!({"query": "tulip", "sessionKeys": ["hook:*"]})),
    );
    assert_eq!((some["results"].as_array().unwrap().len(), &some["truncated"]), (2, &json!(true)));
    assert_eq!(
        (own["results"].as_array().unwrap().len(), &own["results"][0]["sessionKey"]),
        (1, &json!("agent:main:hook:1"))
    );
    let recalled = wire.call("sessions.recall", json!({"query": "tulip", "sessionKey": "main"}));
    assert_eq!(recalled["payload"]["status"], "off");
}
