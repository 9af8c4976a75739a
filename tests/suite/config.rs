//! Finding the data as OpenClaw does: the environment, profiles and `openclaw.json`.

use clawstore::session::clock::DAY_MS;
use serde_json::json;

use crate::sandbox::{Run, Sandbox};

/// An index whose only key says where it is.
fn mark(sandbox: &Sandbox, index: &str) {
    sandbox.write(index, json!({index: {"updatedAt": 1}}).to_string());
}

fn marked(indexes: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    indexes.iter().for_each(|index| mark(&sandbox, index));
    sandbox
}

fn default_index(state_dir: &str, agent: &str) -> String {
    format!("{state_dir}/agents/{agent}/sessions/sessions.json")
}

fn list(sandbox: &Sandbox, env: &[(&str, &str)], args: &[&str]) -> Run {
    let mut command = sandbox.command(&["sessions", "--json"]);
    command.args(args).envs(env.iter().copied()).output().unwrap().into()
}

#[track_caller]
fn found(sandbox: &Sandbox, env: &[(&str, &str)], args: &[&str]) -> Vec<String> {
    list(sandbox, env, args).exits(0).each("sessions", "key")
}

#[test]
fn variables_win_over_the_profile_and_the_profile_over_the_default() {
    let [usual, work, named, moved] = [".openclaw", ".openclaw-work", "named", "moved/.openclaw"]
        .map(|dir| default_index(dir, "main"));
    let sandbox = marked(&[&usual, &work, &named, &moved]);
    for (env, args, expected) in [
        (&[][..], &[][..], &usual),
        (&[], &["--profile", "default"], &usual),
        (&[], &["--profile", "work"], &work),
        (&[("OPENCLAW_PROFILE", "work")], &[], &usual),
        (&[("OPENCLAW_STATE_DIR", " ")], &[], &usual),
        (&[("OPENCLAW_STATE_DIR", "~/named")], &["--profile", "work"], &named),
        (&[("OPENCLAW_STATE_DIR", "absent/../named")], &[], &named),
        (&[("OPENCLAW_HOME", "~/moved")], &[], &moved),
    ] {
        assert_eq!(found(&sandbox, env, args), [&**expected], "{env:?} {args:?}");
    }
    assert_printed!(list(&sandbox, &[], &["--profile", "../x"]).exits(1).stderr, @r#"error: "../x" is no profile name: use up to 64 letters, digits, `_` and `-`, starting with a letter or digit"#);
}

#[test]
fn the_older_names_count_only_without_the_newer() {
    let sandbox = marked(&[".clawdbot/sessions/sessions.json", "a.json", "b.json", "c.json"]);
    assert_eq!(found(&sandbox, &[], &[]), [".clawdbot/sessions/sessions.json"]);
    sandbox.write(".clawdbot/clawdbot.json", "{session: {store: '~/a.json'}}");
    assert_eq!(found(&sandbox, &[], &[]), ["a.json"]);
    sandbox.config(json!({"session": {"store": "~/b.json"}}));
    assert_eq!(found(&sandbox, &[], &[]), ["b.json"]);
    sandbox.write("other.json5", "{session: {store: 'c.json'}}");
    assert_eq!(found(&sandbox, &[("OPENCLAW_CONFIG_PATH", "other.json5")], &[]), ["c.json"]);
}

#[test]
fn the_config_is_json5_however_it_was_saved() {
    let sandbox = marked(&["é.json"]);
    let text = "// [[ isn't code\r\n{ /* \" */ session: {'store': '~/é.json',}, n: [0xff, +.5, Infinity], }\r\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1_comment = [b"// caf\xe9\n", text.as_bytes()].concat();
    for bytes in [text.into(), format!("\u{feff}{text}").into(), utf16, latin1_comment] {
        sandbox.write(".openclaw/openclaw.json", bytes);
        assert_eq!(found(&sandbox, &[], &[]), ["é.json"]);
    }
}

#[test]
fn without_a_configuration_any_agent_on_disk_can_be_listed() {
    let index = ".openclaw/agents/work/sessions/sessions.json";
    assert_eq!(found(&marked(&[index]), &[], &["--agent", "work"]), [index]);
}

#[test]
fn variables_come_from_the_process_then_dotenv_then_the_config() {
    let sandbox = marked(&["process.json", "dotenv.json", "config.json", "${NAME}${name}.json"]);
    sandbox.config(json!({"session": {"store": "~/${NAME}.json"}}));
    assert_printed!(list(&sandbox, &[], &[]).exits(3).stderr, @"error: ~/.openclaw/openclaw.json: session.store needs the environment variable NAME, which is not set; the defaults are used until it is mended [config_unreadable]");
    sandbox.config(json!({"env": {"NAME": "config"}, "session": {"store": "~/${NAME}.json"}}));
    assert_eq!(found(&sandbox, &[], &[]), ["config.json"]);
    sandbox.write(".openclaw/.env", "NAME=dotenv\r\n");
    assert_eq!(found(&sandbox, &[], &[]), ["dotenv.json"]);
    assert_eq!(found(&sandbox, &[("NAME", "process")], &[]), ["process.json"]);
    sandbox.config(json!({"session": {"store": "~/$${NAME}${name}.json"}}));
    assert_eq!(found(&sandbox, &[("name", "x")], &[]), ["${NAME}${name}.json"]);
}

#[test]
fn includes_merge_in_order_under_their_siblings() {
    let sandbox = Sandbox::new();
    sandbox.config(
        json!({"$include": ["parts/a.json5", "parts/b.json5"], "agents": {"list": [{"id": "c"}]}}),
    );
    sandbox.write(
        ".openclaw/parts/a.json5",
        "{agents: {list: [{id: 'a'}]}, session: {store: 'lost'}}",
    );
    sandbox.write(
        ".openclaw/parts/b.json5",
        "{agents: {list: [{id: 'b'}]}, session: {$include: 'session.json5'}}",
    );
    sandbox.write(".openclaw/parts/session.json5", "{store: '~/{agentId}.json'}");
    let expected =
        ["a.json", "b.json", "c.json"].map(|name| sandbox.path(name).display().to_string());
    assert_eq!(list(&sandbox, &[], &["--all-agents"]).exits(0).each("stores", "path"), expected);
}

#[test]
fn an_include_must_lie_under_a_root() {
    let sandbox = marked(&["a.json"]);
    sandbox.config(json!({"session": {"$include": "../outside/session.json5"}}));
    sandbox.write("outside/session.json5", "{store: '~/a.json'}");
    assert_printed!(list(&sandbox, &[], &[]).exits(3).stderr, @r#"error: ~/.openclaw/openclaw.json: $include "../outside/session.json5" lies outside the configuration's folder and OPENCLAW_INCLUDE_ROOTS; the defaults are used until it is mended [config_unreadable]"#);
    assert_eq!(found(&sandbox, &[("OPENCLAW_INCLUDE_ROOTS", "~/outside")], &[]), ["a.json"]);
}

#[test]
fn a_mistake_elsewhere_in_the_config_is_ignored() {
    let sandbox = marked(&["a.json"]);
    sandbox.config(json!({
        "session": {"store": "~/a.json"},
        "agents": {"list": [{"id": "main", "workspace": "${UNSET}"}]},
        "channels": {"$include": "absent.json5"},
        "gateway": 7,
    }));
    assert_eq!(found(&sandbox, &[], &[]), ["a.json"]);
    sandbox.migrate();
}

#[test]
fn with_an_unreadable_config_reads_use_the_defaults_and_changes_refuse() {
    let index = default_index(".openclaw", "main");
    let sandbox = marked(&[&index]);
    sandbox.write(".openclaw/openclaw.json", "{\n  session: {,\n}");
    let before = sandbox.files();
    let run = list(&sandbox, &[], &[]).exits(3);
    assert_eq!(run.each("sessions", "key"), [index]);
    assert_printed!(run.stderr, @"error: ~/.openclaw/openclaw.json: expected identifier at line 2 column 13; the defaults are used until it is mended [config_unreadable]");
    sandbox.run(&["doctor", "--fix"]).exits(1);
    assert_eq!(sandbox.files(), before);
}

#[test]
fn the_default_agent_follows_the_way_that_agents_are_declared() {
    let [a, b] = ["a", "night-shift"].map(|agent| default_index(".openclaw", agent));
    let sandbox = marked(&[&a, &b]);
    let explicit = json!({"systemAgent": {"agentId": "night-shift"}});
    for (agents, expected) in [
        (json!({"list": [{"id": "a"}, {"id": "Night Shift"}]}), &a),
        (json!({"list": [{"id": "a"}, {"id": "Night Shift", "default": true}]}), &b),
        (json!({"entries": {"night-shift": {}}, "list": [{"id": "a"}]}), &b),
        (json!({"entries": {"a": {}, "night-shift": {"default": true}}}), &b),
        (
            json!({"entries": {"a": {"default": true}, "night-shift": {}}, "ownership": "explicit", "defaults": explicit}),
            &b,
        ),
    ] {
        sandbox.config(json!({"agents": agents}));
        assert_eq!(found(&sandbox, &[], &[]), [&**expected], "{agents}");
    }

    sandbox.config(json!({"agents": {"entries": {"a": {}, "night-shift": {}}}}));
    assert_printed!(list(&sandbox, &[], &[]).exits(1).stderr, @r"
    error: several agents are configured (a, night-shift) and none is the default
    hint: choose with --agent or --all-agents
    ");
    assert_eq!(found(&sandbox, &[], &["--agent", " Night Shift"]), [&*b]);
    assert_eq!(found(&sandbox, &[], &["--all-agents"]), [a, b]);
    assert_printed!(list(&sandbox, &[], &["--agent", "c"]).exits(1).stderr, @"error: agent c is not configured; the configured agents are: a, night-shift");
}

#[test]
fn variables_come_from_the_files_that_openclaw_reads() {
    let sandbox = marked(&["my chats/O'Brien.json"]);
    sandbox.config(json!({"session": {"store": "~/${FOLDER}/${NAME}.${END}"}}));
    sandbox.write(".openclaw/.env", "\u{feff}NAME=O'Brien\r\nFOLDER=my chats\r\n");
    sandbox.write(".config/openclaw/gateway.env", "END=json\nNAME=overruled\n");
    assert_eq!(found(&sandbox, &[], &[]), ["my chats/O'Brien.json"]);
}

#[test]
fn a_cleanup_of_one_agent_spares_the_others_in_a_shared_store() {
    let sandbox = Sandbox::new();
    let store = sandbox.file("sessions.json");
    sandbox.config(
        json!({"agents": {"list": [{"id": "main"}, {"id": "ops"}]}, "session": {"store": store}}),
    );
    sandbox.session("hook:a", "a", 90 * DAY_MS, &["of main"]);
    sandbox.edit_index(|rows| rows["agent:ops:hook:b"] = json!({"sessionId": "b", "updatedAt": 1}));
    sandbox.ok(&["sessions", "cleanup", "--agent", "ops", "--enforce"]);
    assert_eq!(sandbox.keys(), ["hook:a"]);
    sandbox.ok(&["sessions", "cleanup", "--all-agents", "--enforce"]);
    assert_eq!(sandbox.keys(), [""; 0]);
}

#[test]
fn a_template_gives_each_agent_a_store_and_a_plain_path_is_shared() {
    let sandbox = marked(&["each/a.json", "each/b.json", "shared/all.json"]);
    for (store, indexes) in [
        ("~/each/{agentId}.json", &["each/a.json", "each/b.json"][..]),
        ("shared/all.json", &["shared/all.json"]),
    ] {
        sandbox.config(
            json!({"agents": {"list": [{"id": "a"}, {"id": "b"}]}, "session": {"store": store}}),
        );
        assert_eq!(found(&sandbox, &[], &["--all-agents"]), indexes);
        sandbox.take_over();
        for index in indexes {
            std::fs::remove_file(sandbox.path(index)).unwrap();
            assert_eq!(
                found(&sandbox, &[], &["--store", &index.replace(".json", ".clawstore")]),
                [*index]
            );
        }
        assert_eq!(found(&sandbox, &[], &["--all-agents"]), indexes);
    }
}
