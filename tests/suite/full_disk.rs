//! Cleanup and purge free space on a disk that has not one byte of it.

use std::ops::Range;
use std::path::Path;

use clawstore::Result;
use clawstore::ops::admin::verify;
use clawstore::ops::read::Spending;
use clawstore::ops::removal::purge;
use clawstore::ops::{CleanupOptions, Scope, Target};
use clawstore::session::Findings;
use clawstore::session::clock::DAY_MS;
use clawstore::store::{Disk, Removal};
use serde_json::json;

use crate::cleanup::noise;
use crate::purging::unpacked;
use crate::sandbox::{Files, SESSIONS, Sandbox, holders};
use crate::scenes::{Stage, text_of};
use crate::sim_disk::{Fate, Fault, SimDisk};

const SESSION_BYTES: usize = 150_000;

/// Every other session is one that the disk budget takes. A segment has more of the others than the
/// reserve has room for.
fn install(count: u64) -> Sandbox {
    let sandbox = Sandbox::new();
    for number in 0..count {
        let rest = if number % 2 == 0 { "hook" } else { "slack:group" };
        let text = format!("mark{number}x {}", noise(number, SESSION_BYTES));
        sandbox.session(&format!("{rest}:{number}"), &format!("s{number:02}"), DAY_MS, &[&text]);
    }
    sandbox.config(json!({"session": {"maintenance": {"maxDiskBytes": 1}}}));
    sandbox
}

fn target(stage: &Stage) -> Target {
    target_reporting_to(stage, &Findings::default())
}

fn target_reporting_to(stage: &Stage, findings: &Findings) -> Target {
    let mut options = stage.disk.options();
    (options.segment_bytes, options.tail_bytes) = (32 << 20, 1 << 20);
    stage.sandbox.target_reporting_to(&options, findings)
}

fn in_store(sandbox: &Sandbox) -> Stage<'_> {
    let stage = Stage { sandbox, disk: SimDisk::new(&sandbox.path(".openclaw/agents/main")) };
    target(&stage).migrate(&|_| {}).unwrap();
    std::fs::remove_dir_all(sandbox.path(SESSIONS)).unwrap();
    target(&stage).owner().unwrap();
    stage.on(stage.disk.copy())
}

fn used_bytes(stage: &Stage) -> usize {
    stage.disk.files().values().map(Vec::len).sum()
}

fn files_of(stage: &Stage) -> Files {
    let files = stage.disk.files().into_iter();
    unpacked(files.map(|(path, bytes)| (path.display().to_string(), bytes)).collect())
}

fn clean(stage: &Stage) -> Result<usize> {
    let (target, now_ms) = (target(stage), stage.sandbox.now_ms);
    let plan =
        target.plan_cleanup(&CleanupOptions { enforce: true, ..Default::default() }, now_ms)?;
    Ok(target.apply_cleanup(&plan, &Removal::new("", now_ms))?.removed.len())
}

fn hooks(numbers: Range<u64>) -> Vec<String> {
    numbers.step_by(2).map(|number| format!("agent:main:hook:{number}")).collect()
}

fn groups(stage: &Stage) -> Vec<(String, Option<String>)> {
    let sessions = stage.see().unwrap().sessions.into_iter();
    sessions.filter(|(key, _)| key.contains("group")).map(|(key, (_, text))| (key, text)).collect()
}

#[test]
fn cleanup_frees_space_in_a_store_and_a_power_cut_meanwhile_loses_nothing() {
    let sandbox = install(80);
    let stage = in_store(&sandbox);
    let (before, kept) = (used_bytes(&stage), groups(&stage));
    let reader = target(&stage).store().unwrap().unwrap().snapshot().unwrap();
    let read_all = || {
        let names = (1..80).step_by(2).map(|number| format!("s{number:02}"));
        let names = names.map(|id| clawstore::session::LogName::for_session(&id));
        Vec::from_iter(names.map(|name| text_of(&reader, &name).unwrap()))
    };
    let read_before = read_all();

    stage.disk.set_free_bytes(0);
    assert_eq!(clean(&stage).unwrap(), 40);
    assert!(used_bytes(&stage) < before * 65 / 100, "{} of {before}", used_bytes(&stage));
    assert!(read_all() == read_before, "a reader who came before it");

    let steps = stage.disk.steps();
    for seed in crate::seeds(4) {
        let step = fastrand::Rng::with_seed(seed).usize(..=steps);
        let cut = stage.on(stage.disk.after_power_cut(step, Fate::Mixed(seed)));
        let what = format!("CLAWSTORE_TEST_SEED={seed}: step {step} of {steps}");
        assert_eq!(verify(&target(&cut)).unwrap().unwrap().problems, [], "{what}");
        assert!(groups(&cut) == kept, "{what}");
    }
    assert_eq!(verify(&target(&stage)).unwrap().unwrap().problems, []);
    assert!(groups(&stage) == kept);
}

#[test]
fn a_purge_frees_space_in_a_store_and_leaves_a_reserve_for_the_next() {
    let sandbox = install(40);
    let stage = in_store(&sandbox);
    let kept = groups(&stage);
    for numbers in [0..20, 20..40] {
        let before = used_bytes(&stage);
        stage.disk.set_free_bytes(0);
        purge(&target(&stage), &hooks(numbers.clone())).unwrap();
        assert!(
            used_bytes(&stage) < before - 5 * SESSION_BYTES,
            "{} of {before}",
            used_bytes(&stage)
        );
        let files = files_of(&stage);
        assert_eq!(holders(&files, &format!("mark{}x", numbers.start)), [""; 0]);
    }
    let found = verify(&target(&stage)).unwrap().unwrap();
    assert_eq!((found.problems, found.unfinished_purge), (Vec::new(), false));
    assert!(groups(&stage) == kept);
}

fn add_calls(sandbox: &Sandbox, session: usize, count: usize) {
    let usage = json!({"role": "assistant", "content": "", "model": "m", "usage": {"input": 1}});
    let ids = (0..count).map(|number| format!("c{session}-{number}"));
    let calls = ids.map(|id| json!({"type": "message", "id": id, "message": usage}));
    let lines = String::from_iter(calls.map(|call| format!("{call}\n")));
    sandbox.append(&format!("s{session:02}.jsonl"), lines);
}

fn install_with_a_large_ledger() -> Sandbox {
    let sandbox = install(40);
    // Every page of the ledger has a call of a session that goes.
    (0..40).for_each(|session| add_calls(&sandbox, session, 1 + session % 2 * 2_000));
    sandbox
}

#[test]
fn so_does_one_that_has_no_room_to_take_its_keys_out_of_the_ledger_first() {
    let sandbox = install_with_a_large_ledger();
    let stage = in_store(&sandbox);
    let kept = groups(&stage);
    stage.disk.remove(&target(&stage).store_dir().join("reserve")).unwrap();
    stage.disk.set_free_bytes(200_000);
    let before = used_bytes(&stage);
    purge(&target(&stage), &hooks(0..40)).unwrap();
    assert!(used_bytes(&stage) < before - 5 * SESSION_BYTES, "{} of {before}", used_bytes(&stage));
    let files = files_of(&stage);
    assert_eq!([holders(&files, "mark0x"), holders(&files, "main:hook:0")], [[""; 0]; 2]);
    assert_eq!(verify(&target(&stage)).unwrap().unwrap().problems, []);
    assert!(groups(&stage) == kept);
}

#[test]
fn cleanup_and_purge_free_space_in_legacy_files_that_have_no_store() {
    let changes: [fn(&Stage); 2] = [
        |stage| assert_eq!(clean(stage).unwrap(), 20),
        |stage| {
            assert_eq!(purge(&target(stage), &hooks(0..40)).unwrap().log_count, 20);
        },
    ];
    for change in changes {
        let sandbox = install(40);
        (0..40).for_each(|session| add_calls(&sandbox, session, 1));
        let stage = Stage::new(&sandbox);
        let (before, kept) = (used_bytes(&stage), groups(&stage));
        stage.disk.set_free_bytes(0);
        change(&stage);
        assert!(used_bytes(&stage) < before * 65 / 100, "{} of {before}", used_bytes(&stage));
        assert!(groups(&stage) == kept);
        let listed = target(&stage).read(Scope::Rows, |view| view.list(&Default::default()));
        assert_eq!(listed.unwrap().total_count, 20);
        assert_eq!(Spending::default().add_up(&[target(&stage)]).unwrap().total.calls, 40);
    }
}

#[test]
fn a_purge_that_fails_while_it_makes_room_says_what_another_run_could_not() {
    let sandbox = install_with_a_large_ledger();
    sandbox.session("explicit:fork", "fork", 0, &[&format!("mark0x {}", noise(0, SESSION_BYTES))]);
    let start = in_store(&sandbox);
    start.disk.remove(&target(&start).store_dir().join("reserve")).unwrap();
    let [trial, stage] = [(); 2].map(|()| start.on(start.disk.copy()));
    [&trial, &stage].iter().for_each(|stage| stage.disk.set_free_bytes(30_000));
    purge(&target(&trial), &hooks(0..40)).unwrap();
    stage.disk.set_fault(Some((trial.disk.steps() / 4, Fault::Io)));
    let findings = Findings::default();
    let warnings = || format!("{:?}", findings.take());

    purge(&target_reporting_to(&stage, &findings), &hooks(0..40)).unwrap_err();
    assert!(warnings().contains("also in agent:main:explicit:fork"));
    let stage = stage.on(stage.disk.copy());
    assert!(stage.see().unwrap().sessions.contains_key("agent:main:hook:0"));
    assert!(verify(&target(&stage)).unwrap().unwrap().unfinished_purge);

    purge(&target_reporting_to(&stage, &findings), &hooks(0..40)).unwrap();
    assert!(warnings().contains("purge_resumed"));
    assert_eq!(holders(&files_of(&stage), "mark2x"), [""; 0]);
}

#[test]
fn a_segment_that_was_being_cut_when_the_power_failed_is_sound_and_can_be_backed_up() {
    let sandbox = install(40);
    let stage = in_store(&sandbox);
    let copy = sandbox.path(".openclaw/agents/main/copy");
    let back_up = |stage: &Stage| target(stage).store().unwrap().unwrap().backup(&copy).unwrap();
    back_up(&stage);
    let stage = stage.on(stage.disk.copy());
    let (before, kept) = (stage.disk.files(), groups(&stage));
    let segments = target(&stage).store_dir().join("segments");
    stage.disk.remove(&segments.with_file_name("reserve")).unwrap();
    stage.disk.set_free_bytes(SESSION_BYTES);
    purge(&target(&stage), &hooks(0..40)).unwrap();

    let has_cut = |step: &usize| {
        stage.disk.after_power_cut(*step, Fate::Kept).files().iter().any(|(path, now)| {
            let was_longer = |then: &Vec<u8>| now.len() + SESSION_BYTES / 2 < then.len();
            path.starts_with(&segments) && before.get(path).is_some_and(was_longer)
        })
    };
    let steps = Vec::from_iter((0..stage.disk.steps()).step_by(3).filter(has_cut));
    for seed in crate::seeds(4) {
        let step = *fastrand::Rng::with_seed(seed).choice(&steps).unwrap();
        let cut = stage.on(stage.disk.after_power_cut(step, Fate::Mixed(seed)));
        assert!(groups(&cut) == kept, "CLAWSTORE_TEST_SEED={seed}");
        assert_eq!(back_up(&cut).problems, [], "CLAWSTORE_TEST_SEED={seed}");
        let bytes_in = |dir: &Path| -> usize {
            let files = cut.disk.files().into_iter();
            files.filter(|(path, _)| path.starts_with(dir)).map(|(_, bytes)| bytes.len()).sum()
        };
        assert!(bytes_in(&copy.join("segments")) <= bytes_in(&segments));
    }
}
