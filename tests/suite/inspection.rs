//! `sessions explain`, `status` and `security audit`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use clawstore::session::clock::{DAY_MS, HOUR_MS};
use serde_json::{Value, json};

use crate::ingest::{MAIN, NOON_MS, direct, group, said, with};
use crate::sandbox::{Sandbox, transcript};

fn explain(home: &Sandbox, key: &str, at_ms: i64) -> Value {
    home.ok(&["sessions", "explain", key, "--at", &at_ms.to_string(), "--json"]).json()
}

#[track_caller]
fn assert_has(found: Value, expected: Value) {
    assert_eq!(with(found.clone(), expected), found);
}

#[test]
fn explain_says_what_cleanup_then_does() {
    let home = Sandbox::new();
    home.config(json!({"session": {"mainKey": "home", "maintenance": {"maxEntries": 3}}}));
    let expected = [
        ("home", 90, "keep"),
        ("irc:group:1", 90, "keep"),
        ("hook:old", 40, "prune-stale"),
        ("hook:next", 2, "cap-overflow"),
        ("hook:new", 1, "keep"),
    ];
    for (number, (rest, age_days, _)) in expected.iter().enumerate() {
        home.session(rest, &format!("s{number}"), age_days * DAY_MS, &["Hello"]);
    }
    for migrated in [false, true] {
        let before = home.files();
        for (rest, age_days, action) in expected {
            let found = explain(&home, rest, home.now_ms);
            assert_eq!(
                (&found["cleanup"]["action"], &found["protected"]),
                (&json!(action), &json!(age_days == 90)),
                "{rest}"
            );
        }
        assert!(migrated || home.files() == before);
        home.migrate();
    }
    assert_printed!(home.ok(&["sessions", "explain", "hook:old"])
            .stdout, @r"
    Session:     agent:main:hook:old
    Class:       automated, such as a cron job, a webhook or a subagent
    Started:     [time] +00:00
    Interaction: [time] +00:00
    Updated:     [time] +00:00
    Cleanup:     with --enforce, would move it to the trash: pruneAfter ran out on [time] +00:00
    Reset rule:  none is configured
    Reset:       only by /new or /reset
    ");
    home.ok(&["sessions", "cleanup", "--enforce"]);
    assert_eq!(home.keys(), ["hook:new", "home", "irc:group:1"]);
    assert_printed!(home.run(&["sessions", "explain", "hook:old"]).exits(1).stderr, @r"
    error: there is no session hook:old
    hint: `clawstore sessions` lists the keys
    ");
}

#[test]
fn explain_names_the_instant_from_which_ingest_resets() {
    for (reset, rule) in [
        (json!({"atHour": 13, "idleMinutes": 90}), "daily"),
        (json!({"atHour": 13, "idleMinutes": 30}), "idle"),
    ] {
        let home = Sandbox::new();
        home.config(json!({"session": {"resetByChannel": {"irc": reset}}}));
        let at = |at_ms: i64| with(said(&direct("irc", "1"), "x"), json!({"at": at_ms}));
        home.ingest(&[at(NOON_MS)]);
        let found = explain(&home, MAIN, NOON_MS);
        assert_eq!(found["resetRule"]["setting"], "session.resetByChannel.irc");
        let next_ms = found["nextResetAt"].as_i64().unwrap();
        assert_has(
            explain(&home, MAIN, next_ms - 1),
            json!({"fresh": true, "dailyResetAt": NOON_MS - 23 * HOUR_MS}),
        );
        assert_has(explain(&home, MAIN, next_ms), json!({"fresh": false, "expiredBy": rule}));
        assert_eq!(home.ingest(&[at(next_ms)])[0]["reset"], rule);
    }
}

#[test]
fn a_providers_own_session_expires_only_by_a_configured_rule() {
    let home = Sandbox::new();
    home.index(json!({MAIN: {"sessionId": "s", "updatedAt": 1, "modelProvider": "cli", "cliSessionIds": {"cli": "x"}}}));
    assert_eq!(explain(&home, MAIN, NOON_MS)["resetRule"]["exemption"], "providerOwned");
    home.config(json!({"session": {"reset": {}}}));
    assert_eq!(explain(&home, MAIN, NOON_MS)["expiredBy"], "daily");
}

#[test]
fn status_follows_the_owner_and_has_openclaws_shape() {
    let home = Sandbox::new();
    for number in 0..12 {
        home.session(
            &format!("hook:{number}"),
            &format!("s{number}"),
            number * HOUR_MS,
            &["Hello"],
        );
    }
    home.edit_index(|rows| rows["agent:main:hook:0"]["totalTokens"] = json!(50_000));
    home.write(
        ".openclaw/agents/left-over/sessions/sessions.json",
        json!({"agent:left-over:main": {"updatedAt": 1}}).to_string(),
    );
    let (before, status) = (home.files(), || home.ok(&["status", "--json"]).json());
    let source_bytes: usize = before
        .iter()
        .filter(|(name, _)| name.contains("/main/"))
        .map(|(_, bytes)| bytes.len())
        .sum();

    let found = status();
    assert_eq!(home.files(), before);
    assert_has(
        found["stores"][0].clone(),
        json!({"owner": "openclaw", "bytes": source_bytes, "storeBytes": null, "count": 12}),
    );
    assert_eq!(
        (&found["sessions"]["count"], found["sessions"]["recent"].as_array().unwrap().len()),
        (&json!(13), 10)
    );
    assert_has(
        found["sessions"]["recent"][0].clone(),
        json!({"key": "agent:main:hook:0", "percentUsed": 25, "remainingTokens": 150_000, "flags": ["id:s0"]}),
    );
    assert_eq!(found["sessions"]["byAgent"][1]["agentId"], "left-over");

    home.take_over();
    assert_eq!(status()["stores"][0]["owner"], "clawstore");
    home.session("later", "later", 0, &["Back"]);
    assert_eq!(status()["stores"][0]["owner"], "openclaw");
}

fn checks(home: &Sandbox, code: i32) -> Vec<String> {
    home.run(&["security", "audit", "--json"]).exits(code).each("findings", "checkId")
}

#[test]
fn audit_judges_each_channels_direct_messages() {
    let (shared, several) =
        ("channels.irc.dm.scope_main_multiuser", "security.trust_model.multi_user_heuristic");
    for (irc, scope, code, expected) in [
        (json!({"allowFrom": ["a", "IRC:a"]}), "main", 0, vec![]),
        (json!({"allowFrom": ["a", "b"]}), "main", 0, vec![shared]),
        (json!({"allowFrom": ["a", "b"]}), "per-peer", 0, vec![]),
        (json!({"allowFrom": ["a", "b"], "enabled": false}), "main", 0, vec![]),
        (
            json!({"allowFrom": ["a", "b"], "dmPolicy": "disabled"}),
            "main",
            0,
            vec!["channels.irc.dm.disabled"],
        ),
        (json!({"accounts": {"x": {"allowFrom": ["*"]}}}), "main", 0, vec![shared, several]),
        (
            json!({"dm": {"policy": "open"}}),
            "main",
            1,
            vec!["channels.irc.dm.open", "channels.irc.dm.open_invalid", several],
        ),
    ] {
        let home = Sandbox::new();
        home.config(json!({"session": {"dmScope": scope}, "channels": {"irc": irc}}));
        assert_eq!(checks(&home, code), expected, "{irc}");
    }
}

#[test]
fn audit_counts_approved_pairings_and_fails_on_a_configuration_it_cannot_read() {
    let home = Sandbox::new();
    home.config(json!({"channels": {"irc": {"allowFrom": ["a"]}}}));
    home.write(
        ".openclaw/credentials/irc-default-allowFrom.json",
        "\u{feff}{\"allowFrom\": [\"b\"]}",
    );
    assert_eq!(checks(&home, 0), ["channels.irc.dm.scope_main_multiuser"]);
    home.write(".openclaw/openclaw.json", "{channels:");
    assert_eq!(home.run(&["security", "audit"]).exits(1).stdout, "");
}

#[test]
fn audit_finds_several_people_in_one_session_but_not_one_person_on_two_channels() {
    let home = Sandbox::new();
    home.config(
        json!({"session": {"dmScope": "main", "identityLinks": {"me": ["irc:a", "slack:b"]}}}),
    );
    let in_group =
        |sender: &str| with(said(&group("irc", "room"), "x"), json!({"senderId": sender}));
    home.ingest(&[
        said(&direct("irc", "a"), "x"),
        said(&direct("slack", "b"), "x"),
        in_group("c"),
        in_group("d"),
    ]);
    assert_eq!(checks(&home, 0), [""; 0]);
    home.ingest(&[said(&direct("irc", "b"), "x")]);
    assert_eq!(checks(&home, 0), ["sessions.shared.multiple_senders"]);
}

#[test]
fn audit_finds_recall_only_where_several_people_reach_the_agent() {
    let home = Sandbox::new();
    let recall = json!({"defaults": {"memorySearch": {"rememberAcrossConversations": true}}});
    let config = json!({"session": {"dmScope": "per-channel-peer"}, "agents": recall});
    home.config(config.clone());
    home.ingest(&[
        said(&direct("irc", "a"), "x"),
        said(&with(direct("irc", "a"), json!({"threadId": "1"})), "x"),
    ]);
    assert_eq!(checks(&home, 0), [""; 0]);
    home.config(with(config.clone(), json!({"channels": {"irc": {"allowFrom": ["a", "b"]}}})));
    assert_eq!(checks(&home, 0), ["sessions.recall.multiple_senders"]);
    home.config(config);
    home.ingest(&[said(&direct("irc", "b"), "x")]);
    assert_eq!(checks(&home, 0), ["sessions.recall.multiple_senders"]);
}

#[test]
fn audit_reads_the_senders_and_modes_of_openclaws_own_files() {
    let home = Sandbox::new();
    let from = |sender: &str| {
        format!(
            "Conversation info (untrusted metadata):\n```json\n{}\n```\n\nHi",
            json!({"sender_id": sender})
        )
    };
    home.session("main", "s1", 0, &[]);
    home.put("s1.jsonl", transcript("s1", &[&from("1"), "Hello", &from("2")]));
    let set_mode = |name: &str, mode| {
        fs::set_permissions(home.file(name), fs::Permissions::from_mode(mode)).unwrap()
    };
    set_mode("sessions.json", 0o600);
    set_mode("s1.jsonl", 0o640);
    assert_eq!(
        checks(&home, 0),
        ["sessions.shared.multiple_senders", "fs.sessions_store.perms_readable"]
    );
    set_mode("s1.jsonl", 0o600);
    assert_eq!(checks(&home, 0), ["sessions.shared.multiple_senders"]);
}
