//! On random installs: the preview equals the real run, and restoring the run undoes it.

use clawstore::ops::removal::{Cleanup, Restore, plan_for};
use clawstore::ops::{CleanupOptions, Scope};
use clawstore::policy::{Action, Glob, Selectors};
use clawstore::session::clock::DAY_MS;
use clawstore::session::{Row, Session};
use clawstore::store::{Options, Removal, Transaction};
use fastrand::Rng;
use serde_json::json;

use crate::agent_database::AgentDatabaseWriter;
use crate::sandbox::{Sandbox, transcript};

fn random_install(sandbox: &Sandbox, random: &mut Rng) {
    let shapes = [
        "cron:a:run:",
        "cron:b:run:",
        "hook:",
        "telegram:direct:",
        "slack:group:",
        "explicit:",
        "explicit:model-run-00000000-0000-0000-0000-0000000000",
    ];
    let mut rows = json!({"agent:main:main": {"sessionId": "s10"}});
    for number in 10..random.u32(12..30) {
        let (id, age_ms) = (format!("s{number}"), random.i64(0..60) * DAY_MS + DAY_MS / 2);
        let (has_row, mut put_one_in) =
            (random.u8(..5) > 0, |chance: u8, suffix: &str, text: String| {
                if random.u8(..chance) == 0 {
                    sandbox.put(&format!("{id}{suffix}"), text);
                    sandbox.age(&format!("{id}{suffix}"), age_ms);
                }
            });
        put_one_in(3, ".jsonl", transcript(&id, &[]));
        put_one_in(2, ".jsonl", transcript(&id, &["hello", &id]));
        put_one_in(6, ".jsonl", transcript(&id, &["torn"]) + "{\"type\":\"mess\n");
        put_one_in(3, ".trajectory.jsonl", format!("{}\n", json!({"sessionId": id})));
        put_one_in(4, ".trajectory-path.json", json!({"runtimeFile": id}).to_string());
        put_one_in(5, ".checkpoint.1.jsonl", transcript(&id, &["before"]));
        put_one_in(4, ".jsonl.reset.2026-01-01T00-00-00.000Z", transcript(&id, &["earlier"]));
        // Some rows share a transcript, or remember one of an earlier generation.
        let mut row = json!({"sessionId": format!("s{}", number - u32::from(random.u8(..6) == 0)), "updatedAt": sandbox.now_ms - age_ms});
        let extras = [
            ("pinnedAt", json!(1)),
            ("label", json!("same")),
            ("updatedAt", json!(null)),
            ("usageFamilySessionIds", json!([format!("s{}", number - 1)])),
            ("skillsSnapshot", json!({"prompt": "skill ".repeat(99)})),
        ];
        extras
            .into_iter()
            .filter(|_| random.u8(..5) == 0)
            .for_each(|(name, value)| row[name] = value);
        if has_row {
            rows[format!("agent:main:{}{number}", random.choice(shapes).unwrap())] = row;
        }
    }
    sandbox.index(rows);
    // Otherwise a restore gives old rows a new time, to keep OpenClaw from taking them again.
    sandbox.config(json!({"session": {"maintenance": {"mode": "warn", "maxEntries": random.u8(1..15), "pruneAfter": random.u8(5..70)}}}));
}

fn random_options(random: &mut Rng) -> CleanupOptions {
    let selectors = Selectors {
        pattern: random.bool().then(|| Glob::new("*o*")),
        older_than_ms: random.bool().then_some(9 * DAY_MS),
        keep_last: random.bool().then_some(1),
        include_durable: random.bool(),
    };
    CleanupOptions {
        enforce: random.u8(..8) > 0,
        fix_missing: random.u8(..3) == 0,
        fix_dm_scope: random.u8(..3) == 0,
        active_key: None,
        selectors: if random.u8(..4) == 0 { selectors } else { Selectors::default() },
    }
}

#[test]
fn the_preview_equals_the_real_run_and_restoring_the_run_exports_the_same_files() {
    let mut removed = 0;
    for seed in crate::seeds(30) {
        let (sandbox, mut random) = (Sandbox::new(), Rng::with_seed(seed));
        random_install(&sandbox, &mut random);
        let target = sandbox.target(&Options::default());
        // Legacy files; a store; and files that OpenClaw has written since the migration.
        if seed % 3 > 0 {
            target.migrate(&|_| {}).unwrap();
        }
        if seed % 3 == 2 {
            sandbox.session("hook:late", "late", 0, &["late"]);
        }
        let (files, keys) = (sandbox.export(), sandbox.keys());

        let preview = target.plan_cleanup(&random_options(&mut random), sandbox.now_ms).unwrap();
        let run = Removal::new("cleanup", sandbox.now_ms);
        let done = target.apply_cleanup(&preview, &run).unwrap();
        assert_eq!(done.removed, preview.removed, "seed {seed}");
        let stays = |key: &String| {
            preview.sessions().all(|(removed, _)| removed != format!("agent:main:{key}"))
        };
        assert_eq!(sandbox.keys(), Vec::from_iter(keys.into_iter().filter(stays)), "seed {seed}");

        removed += preview.removed.len();
        if preview.can_be_undone() {
            clawstore::ops::removal::restore(
                &target,
                &Restore::Run { id: run.run_id, skip_taken: false },
                sandbox.now_ms,
            )
            .unwrap();
        }
        let text = |files: crate::sandbox::Files| {
            Vec::from_iter(
                files.into_iter().map(|(name, bytes)| (name, String::from_utf8(bytes).unwrap())),
            )
        };
        let (after, before) = (text(sandbox.export()), text(files));
        let differing = |a: &[(String, String)], b: &[(String, String)]| {
            Vec::from_iter(a.iter().filter(|file| !b.contains(file)).cloned())
        };
        assert_eq!(differing(&after, &before), differing(&before, &after), "seed {seed}");
        assert_eq!(
            target.read(clawstore::ops::Scope::Rows, |view| view.trash()).unwrap(),
            [],
            "seed {seed}"
        );
        target
            .store()
            .unwrap()
            .iter()
            .for_each(|store| assert_eq!(store.verify().unwrap().problems, [], "seed {seed}"));
    }
    assert!(removed > 0);
}

#[test]
fn the_plan_for_one_session_agrees_with_the_plan_for_all() {
    let (mut capped, mut spared) = (0, 0);
    for seed in crate::seeds(12) {
        let (sandbox, mut random) = (Sandbox::new(), Rng::with_seed(seed));
        let kinds =
            ["hook:", "hook:", "irc:direct:", "dashboard:", "irc:group:", "explicit:model-run-"];
        let rows = Vec::from_iter((0..30).map(|number| {
            let key = format!("agent:main:{}{number}", random.choice(kinds).unwrap());
            let mut time = || sandbox.now_ms - random.i64(0..40) * DAY_MS;
            let mut row = json!({"sessionId": format!("s{number}"), "updatedAt": time(), "lastActivityAt": time()});
            if random.u8(..5) == 0 {
                row["delivery"] = json!({"kind": "external"});
            }
            (key, row)
        }));
        if seed % 2 == 0 {
            sandbox.index(rows.iter().cloned().collect());
        } else {
            let database = AgentDatabaseWriter::create(&sandbox.path(".openclaw"), "main", 23);
            for (key, row) in &rows {
                database.put_row(key, row["sessionId"].as_str().unwrap(), &row.to_string());
            }
        }
        let mut maintenance = json!({"maxEntries": random.u64(1..25), "maxDiskBytes": false});
        if random.bool() {
            maintenance["preserveRecent"] = "3d".into();
        }
        sandbox.config(json!({"session": {"maintenance": maintenance}}));
        sandbox.migrate();
        if seed % 4 == 2 {
            // The store gets rows of its own, and then OpenClaw comes back.
            let write_here = move |txn: &mut Transaction<'_>| {
                let group =
                    |number| Session::new(format!("agent:main:own:group:{number}"), Row::default());
                (0..20).try_for_each(|number| txn.put_session(&group(number)))
            };
            sandbox.targets()[0].store().unwrap().unwrap().write(write_here).unwrap();
            sandbox.session("hook:late", "late", 0, &["Back again"]);
        }

        let (target, now_ms) = (&sandbox.targets()[0], sandbox.now_ms);
        let all = target
            .plan_cleanup(&CleanupOptions { enforce: true, ..Default::default() }, now_ms)
            .unwrap();
        let sessions =
            target.read(Scope::Rows, |view| view.list(&Default::default())).unwrap().sessions;
        for session in sessions {
            let step_in = |plan: &Cleanup| {
                let step = plan.sessions().find(|(key, _)| *key == session.key);
                step.map(|(_, step)| (step.action, step.fate))
            };
            let own = step_in(&plan_for(target, &session, now_ms).unwrap());
            assert_eq!(own, step_in(&all), "CLAWSTORE_TEST_SEED={seed}: {}", session.key);
            capped += usize::from(own.is_some_and(|(action, _)| action == Action::CapOverflow));
            spared += usize::from(own.is_none());
        }
    }
    assert!(capped > 0 && spared > 0);
}
