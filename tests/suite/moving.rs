//! Moving to a new machine: `backup` on one, and `restore --all --from` on the other.

use std::fs;

use serde_json::json;

use crate::sandbox::{Sandbox, read_tree, transcript};

const MEDIA: &str = ".openclaw/media/inbound";

fn reply(id: &str, cost: f64) -> String {
    let message = json!({"role": "assistant", "model": "m", "content": "ok", "usage": {"input": 1, "cost": {"total": cost}}});
    format!(
        "{}\n",
        json!({"type": "message", "id": id, "timestamp": "2026-01-02T00:00:00.000Z", "message": message})
    )
}

fn photo(name: &str) -> String {
    let media = json!({"media": [{"url": format!("media://inbound/{name}")}]});
    let message = json!({"role": "user", "content": "look", "__openclaw": media});
    format!("{}\n", json!({"type": "message", "id": name, "message": message}))
}

/// Has a current chat with a photo, an earlier generation, a deleted chat, a purged one and a
/// second agent. Its backup is in `b`.
fn old_machine() -> Sandbox {
    let old = Sandbox::new();
    old.config(json!({"agents": {"list": [{"id": "main"}, {"id": "work"}]}}));
    old.session("main", "s0", 0, &["current"]);
    old.append("s0.jsonl", reply("r0", 1.0) + &photo("cat.png"));
    old.edit_index(|rows| rows["agent:main:main"]["previousSessionId"] = "s-old".into());
    old.put(
        "s-old.jsonl.reset.2026-01-03T00-00-00.000Z",
        transcript("s-old", &["earlier"]) + &reply("r1", 2.0),
    );
    old.session("explicit:deleted", "s1", 0, &["thrown away"]);
    old.append("s1.jsonl", reply("r2", 4.0));
    old.session("explicit:purged", "s2", 0, &["private"]);
    old.append("s2.jsonl", reply("r3", 8.0) + &photo("private.png"));
    for name in ["cat.png", "private.png", "named-by-nobody.png"] {
        old.write(&format!("{MEDIA}/{name}"), name);
    }
    let work = ".openclaw/agents/work/sessions";
    old.write(
        &format!("{work}/sessions.json"),
        json!({"agent:work:main": {"sessionId": "w0", "updatedAt": old.now_ms}}).to_string(),
    );
    old.write(&format!("{work}/w0.jsonl"), transcript("w0", &["at work"]));
    old.migrate();
    old.ok(&["backup", "b"]);
    assert!(old.path("b/attachments/private.png").exists());

    old.ok(&["sessions", "delete", "explicit:deleted", "--yes"]);
    old.run(&["sessions", "purge", "explicit:purged", "--yes"]);
    // OpenClaw clears its media after a while.
    fs::remove_file(old.path(MEDIA).join("cat.png")).unwrap();
    old.ok(&["backup", "b"]);
    old
}

#[test]
fn a_backup_keeps_the_attachments_that_its_sessions_name_and_no_others() {
    let kept = read_tree(&old_machine().path("b/attachments"));
    assert_eq!(Vec::from_iter(kept.keys()), ["cat.png"]);
}

#[test]
fn a_purge_in_a_backup_shows_the_attachments_that_go() {
    let old = old_machine();
    let purge = |key, flag| old.ok(&["sessions", "purge", key, "--store", "b", flag]).stdout;
    assert!(!purge("agent:main:explicit:deleted", "--dry-run").contains("attachment"));
    let preview = purge("agent:main:main", "--dry-run");
    assert!(preview.contains("and 1 attachment") && preview.contains("cat.png"), "{preview}");
    assert!(old.path("b/attachments/cat.png").exists());
    assert!(purge("agent:main:main", "--yes").contains("cat.png"));
    assert!(!old.path("b/attachments/cat.png").exists());
}

#[test]
fn a_backup_needs_no_default_agent() {
    let old = old_machine();
    old.config(json!({"agents": {"entries": {"main": {}, "work": {}}}}));
    old.run(&["sessions"]).exits(1);
    old.ok(&["backup", "c"]);
    let new = Sandbox::new();
    let restored =
        new.ok(&["sessions", "restore", "--all", "--from", old.path("c").to_str().unwrap()]);
    assert!(restored.stdout.ends_with("Restored agent:main:main.\nRestored agent:work:main.\n"));
}

#[test]
fn a_backup_of_a_store_that_took_over_says_that_openclaw_lacks_its_sessions() {
    let old = old_machine();
    old.take_over();
    old.ok(&["backup", "b"]);
    let backup = old.path("b");
    let restore = ["sessions", "restore", "--all", "--from", backup.to_str().unwrap()];
    let beside_openclaw = Sandbox::new();
    beside_openclaw.session("explicit:fresh", "s9", 0, &["new machine"]);
    for (new, owned) in [(Sandbox::new(), &["main", "work"][..]), (beside_openclaw, &["work"])] {
        let said = new.ok(&restore).stdout;
        for (agent, file) in [("main", "s0.jsonl"), ("work", "w0.jsonl")] {
            let has_it = new.path(&format!(".openclaw/agents/{agent}/sessions/{file}")).exists();
            let is_said = said.contains(&format!("OpenClaw does not have agent {agent}'s"));
            assert_eq!([is_said, !has_it], [owned.contains(&agent); 2], "{agent}: {said}");
        }
    }
}

#[test]
fn a_restore_on_a_new_machine_brings_everything_and_can_be_repeated() {
    let old = old_machine();
    let backup = old.path("b");
    let restore = ["sessions", "restore", "--all", "--from", backup.to_str().unwrap()];
    let new = Sandbox::new();
    new.session("explicit:fresh", "s9", 0, &["new machine"]);
    let first = new.ok(&restore);
    insta::assert_snapshot!(first.stderr + &first.stdout, @r"
    warning: agent work is not configured here; OpenClaw uses its sessions after `openclaw agents add work`
    Took from the backup of agent main: 1 session, 1 earlier generation, 1 trash entry, 1 attachment.
    Took from the backup of agent work: 1 session.
    Restored agent:main:main.
    Restored agent:work:main.
    ");

    new.config(json!({"agents": {"list": [{"id": "main"}, {"id": "work"}]}}));
    for _ in 0..2 {
        assert!(fs::read_to_string(new.file("s0.jsonl")).unwrap().contains("current"));
        assert!(new.path(".openclaw/agents/work/sessions/w0.jsonl").exists());
        assert_eq!(fs::read(new.path(MEDIA).join("cat.png")).unwrap(), b"cat.png");
        assert_eq!(
            new.ok(&["sessions", "search", "earlier", "--json"]).each("hits", "key"),
            ["agent:main:main"]
        );
        assert_eq!(new.ok(&["sessions", "usage", "--json"]).json()["total"]["cost"], 15.0);
        assert_eq!(
            new.ok(&restore).stdout,
            "No session is lost, so nothing was restored. `clawstore sessions --trash` lists those that were removed.\n"
        );
    }
    new.ok(&["sessions", "restore", "explicit:deleted"]);
    assert!(fs::read_to_string(new.file("s1.jsonl")).unwrap().contains("thrown away"));
    new.ok(&["verify"]);
}

#[cfg(unix)]
#[test]
fn a_backup_of_legacy_files_goes_into_the_database_of_a_newer_release() {
    let (old, new) = (old_machine(), Sandbox::new());
    let backup = old.path("b");
    let restore =
        ["sessions", "restore", "--all", "--agent", "main", "--from", backup.to_str().unwrap()];
    let import = |index: &std::path::Path| {
        let state = new.path(".openclaw");
        let database = crate::agent_database::AgentDatabaseWriter::create(&state, "main", 23);
        crate::stand_in_import::import(&database, index);
        Some(0)
    };
    let said = new.run_importing(&restore, import).exits(0).stdout;
    assert!(said.contains("OpenClaw's database has the restored"), "{said}");
    assert!(!new.file("sessions.json").exists(), "that would keep the Gateway from starting");
    assert!(new.ok(&["sessions", "show", "main"]).stdout.contains("current"));
}

#[cfg(unix)]
#[test]
fn a_second_agent_without_a_database_is_staged_where_openclaw_gives_it_its_own() {
    use crate::agent_database::AgentDatabaseWriter;

    let sandbox = Sandbox::new();
    sandbox.config(json!({"agents": {"list": [{"id": "main"}, {"id": "work"}]}}));
    let new_database = || AgentDatabaseWriter::create(&sandbox.path(".openclaw"), "work", 23);
    let database = new_database();
    database.put_row(
        "agent:work:main",
        "w0",
        &json!({"sessionId": "w0", "updatedAt": 1}).to_string(),
    );
    transcript("w0", &["at work"]).lines().for_each(|event| database.append("w0", event));
    drop(database);
    sandbox.migrate();
    sandbox.ok(&["backup", "b"]);
    fs::remove_dir_all(sandbox.path(".openclaw/agents")).unwrap();

    let restore = ["sessions", "restore", "--all", "--from", "b"];
    let folder = sandbox.path(".openclaw/agents/work/sessions");
    // What a kill leaves there would keep the Gateway from starting, so the next command clears it.
    sandbox.run_importing(&restore, |_| None);
    sandbox.run(&["sessions", "--agent", "work"]).exits(3);
    assert!(read_tree(&folder).is_empty());

    let import = |index: &std::path::Path| {
        assert_eq!(index, folder.join("sessions.json"));
        crate::stand_in_import::import(&new_database(), index);
        Some(0)
    };
    // The stand-in that the kill left waiting has to take its answer first.
    crate::watching::eventually(|| !sandbox.path("answer").exists());
    sandbox.run_importing(&restore, import).exits(0);
    assert!(read_tree(&folder).is_empty());
    assert_eq!(sandbox.ok(&["sessions", "--agent", "work", "--json"]).json()["count"], 1);
}
