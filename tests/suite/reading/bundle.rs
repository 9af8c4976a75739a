use super::*;
use crate::sandbox::{holders, read_tree};

const EXPORTS: &str = "ws/.openclaw/trajectory-exports";

fn run_with_secrets(install: &Install) {
    let skill = install.path("ws/skills/deploy/SKILL.md");
    install.write("ws/notes.md", "");
    let mut kept = user("mail SECRET@example.com");
    kept["parentId"] = "e1".into();
    let lines = [
        call("c", json!({"path": skill, "apiKey": "SECRET"})),
        result("c", "A_TOKEN=SECRET"),
        user("abandoned"),
        kept,
    ];
    install.start("main", "s1", json!({}), &entries("s1", &lines));
    let tools = json!([{"parameters": {"properties": {"token": {"type": "string"}}}}]);
    let events = [
        event(
            "s1",
            0,
            "trace.metadata",
            json!({"skills": {"entries": [{"filePath": skill}, {"filePath": "/other.md"}]}}),
        ),
        "not JSON\n".to_owned(),
        event(
            "s1",
            1,
            "context.compiled",
            json!({"systemPrompt": "Bearer SECRETSECRET", "tools": tools}),
        ),
        event("elsewhere", 2, "prompt.submitted", json!({"prompt": "of another session"})),
        event("s1", 9, "session.ended", json!({"status": "success"})),
    ];
    install.add_events("s1", &events.concat());
}

#[test]
fn a_bundle_holds_the_branch_and_the_events_in_order_and_no_secret() {
    for install in everywhere(run_with_secrets) {
        let answer = install
            .sessions_json("export-trajectory --session-key main --workspace ws --output a/b");
        assert_eq!([&answer["runtimeEventCount"], &answer["transcriptEventCount"]], [3, 4]);
        let files = read_tree(&install.path(EXPORTS).join("a/b"));
        assert_eq!((files.len(), answer["files"].as_array().unwrap().len()), (8, 8));
        for hidden in [
            "SECRET",
            "abandoned",
            "another session",
            install.path("ws").parent().unwrap().to_str().unwrap(),
        ] {
            assert_eq!(holders(&files, hidden), [""; 0], "{hidden}");
        }
        let parsed = |name: &str| serde_json::from_slice::<Value>(&files[name]).unwrap();
        let events =
            serde_json::Deserializer::from_slice(&files["events.jsonl"]).into_iter::<Value>();
        let events: Value = events.map(Result::unwrap).collect();
        let expected = "trace.metadata context.compiled assistant.message tool.call tool.result user.message session.ended";
        assert_eq!(
            (each(&events, "type").join(" "), &events[6]["seq"]),
            (expected.to_owned(), &json!(7))
        );
        assert_eq!(each(&parsed("session-branch.json")["entries"], "id"), ["e0", "e1", "e3"]);
        assert_eq!(parsed("tools.json")[0]["parameters"]["properties"]["token"]["type"], "string");
        let skills = json!([
            {"filePath": "$WORKSPACE_DIR/skills/deploy/SKILL.md", "invoked": true},
            {"filePath": "/other.md", "invoked": false},
        ]);
        assert_eq!(parsed("metadata.json")["skills"]["entries"], skills);

        let manifest = parsed("manifest.json");
        assert_eq!(
            (&manifest["leafId"], &manifest["warnings"][0]["rows"]),
            (&json!("e3"), &json!([2]))
        );
        for listed in manifest["contents"].as_array().unwrap() {
            assert_eq!(listed["bytes"], files[listed["path"].as_str().unwrap()].len());
        }
    }
}

#[cfg(unix)]
#[test]
fn a_bundle_is_private_and_never_lands_outside_the_exports() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let sandbox = Sandbox::new();
    sandbox.session("main", "s1", 0, &["hi"]);
    ["ws/x", "linked/x", "outside/x"].iter().for_each(|file| sandbox.write(file, ""));
    let export = |workspace: &str, name: &str| {
        sandbox.run(&arguments(&format!(
            "export-trajectory --session-key main --workspace {workspace} --output={name}"
        )))
    };
    export("ws", "first").exits(0);
    let mode = |path: &str| {
        sandbox.path(EXPORTS).join(path).metadata().unwrap().permissions().mode() & 0o777
    };
    assert_eq!((mode("first"), mode("first/events.jsonl")), (0o700, 0o600));

    symlink(sandbox.path("outside"), sandbox.path(EXPORTS).join("link")).unwrap();
    symlink(sandbox.path("outside"), sandbox.path("linked/.openclaw")).unwrap();
    let (before, absolute) = (sandbox.files(), sandbox.path("outside/b"));
    for name in
        ["first", "", ".", "..", "a/../../b", "~/b", "link", "link/b", absolute.to_str().unwrap()]
    {
        export("ws", name).exits(1);
    }
    export("linked", "b").exits(1);
    export("absent", "b").exits(1);
    assert_eq!(sandbox.files(), before);
    assert_eq!(std::fs::read_dir(sandbox.path("outside")).unwrap().count(), 1);
}
