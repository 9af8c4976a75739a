use super::*;
use crate::sandbox::holders;

fn wedged() -> String {
    let mut lost = user("after a lost line HALF");
    lost["parentId"] = "gone".into();
    let mut two_calls = call("c1", json!({}));
    two_calls["content"].as_array_mut().unwrap().push(call("c2", json!({}))["content"][0].take());
    let lines = [
        user("hi"),
        result("stray", "orphaned"),
        two_calls,
        result("c2", "fine"),
        lost,
        call("c3", json!({})),
    ];
    entries("s1", &lines).split_once('\n').unwrap().1.replace("HALF", r"\ud83d")
}

#[test]
fn a_dry_run_names_each_fault_and_changes_nothing() {
    for install in everywhere(|install| install.start("main", "s1", json!({}), &wedged())) {
        let before = install.export();
        let expected = [
            "header_missing",
            "tool_result_unmatched",
            "tool_call_unanswered",
            "parent_broken",
            "text_broken",
            "tool_call_unanswered",
        ];
        assert_eq!(
            each(&install.sessions_json("repair main --dry-run")["mends"], "code"),
            expected
        );
        assert_eq!(install.export(), before);
    }
}

#[test]
fn a_repair_writes_a_sound_generation_and_keeps_the_old_one() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s1", 0, &[]);
    sandbox.put("s1.jsonl", wedged());
    sandbox.migrate();
    assert_printed!(sandbox.ok(&arguments("repair main")).stdout, @r"
    Mended 6 faults in agent:main:main:
      record 1: the transcript lacks its header line; one is added
      record 2: a tool result has no call; it is taken out
      record 3: a tool call has no result; one is added that says it may not have run
      record 5: the entry that it follows is missing or out of order; it is linked to the one before it
      record 5: a character is not valid Unicode; it becomes U+FFFD
      record 6: a tool call has no result; one is added that says it may not have run
    The transcript as it was is kept as s1.jsonl.bak.[time].
    ");
    assert_printed!(sandbox.ok(&arguments("repair main")).stdout, @"agent:main:main needs no repair.");
    sandbox.migrate();
    sandbox.ok(&["verify"]);

    let files = sandbox.export();
    let [old] = holders(&files, "orphaned")[..] else { panic!("{:?}", files.keys()) };
    assert!(old.starts_with("s1.jsonl.bak.") && files[old] == wedged().as_bytes());
    let lines = files["s1.jsonl"].split_inclusive(|&byte| byte == b'\n');
    let lines: Vec<Value> = lines.map(|line| serde_json::from_slice(line).unwrap()).collect();
    assert_eq!((&lines[0]["type"], &lines[0]["id"]), (&json!("session"), &json!("s1")));
    assert!(lines[1..].windows(2).all(|pair| pair[1]["parentId"] == pair[0]["id"]), "{lines:#?}");
    let answered: Vec<_> =
        lines.iter().filter_map(|line| line["message"]["toolCallId"].as_str()).collect();
    assert_eq!(answered, ["c1", "c2", "c3"]);
}

#[test]
fn a_rewind_to_an_unanswered_call_leads_to_its_new_result() {
    let lines =
        [call("c", json!({})), user("abandoned"), json!({"type": "leaf", "targetId": "e0"})];
    let sandbox = Sandbox::new();
    sandbox.session("main", "s1", 0, &[]);
    sandbox.put("s1.jsonl", entries("s1", &lines));
    sandbox.migrate();
    sandbox.ok(&arguments("repair main"));
    let shown = sandbox.ok(&arguments("show main")).stdout;
    assert!(shown.contains("tool exec failed") && !shown.contains("abandoned"), "{shown}");
}

#[test]
fn a_session_that_is_repaired_or_trimmed_leaves_its_cli_history_which_is_named() {
    for change in [&["repair", "main"][..], &["compact", "main", "--max-lines", "2"]] {
        let sandbox = Sandbox::new();
        sandbox.session("main", "s", 0, &["one", "two", "three"]);
        let without_header = String::from_iter((0..3).map(|n| crate::sandbox::message(n, "said")));
        if change[0] == "repair" {
            sandbox.put("s.jsonl", without_header);
        }
        sandbox
            .edit_index(|rows| rows["agent:main:main"]["claudeCliSessionId"] = "native-1".into());
        sandbox.write(".claude/projects/-work/native-1.jsonl", "");
        let said = sandbox.ok(&[&["sessions"], change].concat()).stderr;
        assert!(said.contains("-work/native-1.jsonl"), "{said}");
        let index = std::fs::read_to_string(sandbox.file("sessions.json")).unwrap();
        assert!(!index.contains("native-1"), "{index}");
    }
}
