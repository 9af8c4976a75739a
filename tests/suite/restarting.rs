//! `--restart`, with a script in the place of `openclaw` whose "Gateway" is a lock file.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::ingest::feed;
use crate::sandbox::{Run, Sandbox, holders};

const LOCK: &str = ".openclaw/tmp/openclaw-0/gateway.state.lock";
const SCRIPT: &str = r#"#!/bin/sh
PATH=/usr/bin:/bin
lock=$OPENCLAW_STATE_DIR/tmp/openclaw-0/gateway.state.lock
echo "$*" >> "$HOME/calls"
case "$*" in
  "gateway stop") echo "re-run with --force" >&2; exit 1 ;;
  "gateway stop --force") mv "$lock" "$HOME/lock" ;;
  "gateway start") [ ! -e "$HOME/broken" ] || { echo "no such unit" >&2; exit 1; }; mv "$HOME/lock" "$lock" ;;
esac
"#;

impl Sandbox {
    /// Makes it seem that a Gateway runs, which the `openclaw` in `bin` can stop and start.
    pub fn pretend_a_gateway_service(&self) {
        self.write("bin/openclaw", SCRIPT);
        fs::set_permissions(self.path("bin/openclaw"), fs::Permissions::from_mode(0o755)).unwrap();
        self.write(LOCK, json!({"pid": std::process::id()}).to_string());
    }

    /// The arguments of each call of that `openclaw`.
    pub fn calls_of_openclaw(&self) -> Vec<String> {
        let calls = fs::read_to_string(self.path("calls")).unwrap_or_default();
        calls.lines().map(str::to_owned).collect()
    }
}

const STOP_AND_START: [&str; 3] = ["gateway stop", "gateway stop --force", "gateway start"];

fn running() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s", 0, &["my wifi is hunter2horse"]);
    sandbox.pretend_a_gateway_service();
    sandbox
}

fn scrub(sandbox: &Sandbox, flags: &[&str]) -> Run {
    let mut command = sandbox.command(&[&["sessions", "scrub"], flags].concat());
    command.env("PATH", sandbox.path("bin"));
    feed(command, "hunter2horse\n")
}

#[test]
fn the_gateway_is_stopped_for_the_work_and_started_after_it() {
    let sandbox = running();
    scrub(&sandbox, &["--yes"]).exits(1);
    scrub(&sandbox, &["--restart", "--dry-run"]).exits(0);
    scrub(&sandbox, &["--restart"]).exits(1);
    assert_eq!(sandbox.calls_of_openclaw(), [""; 0], "nobody has agreed to anything yet");

    scrub(&sandbox, &["--restart", "--yes"]).exits(0);
    assert_eq!(sandbox.calls_of_openclaw(), STOP_AND_START);
    assert_eq!(holders(&sandbox.files(), "hunter2horse"), [""; 0]);
    assert!(sandbox.path(LOCK).exists());
}

#[test]
fn the_way_back_from_a_restart_can_be_pasted() {
    let sandbox = running();
    sandbox.session("chat", "c", 0, &["one", "ok", "two", "ok"]);
    let run = |line: &str| {
        let mut command = sandbox.command(&Vec::from_iter(line.split_whitespace()));
        command.env("PATH", sandbox.path("bin"));
        feed(command, "").exits(0).stdout
    };
    let mut said = run("sessions rewind chat --turns 1 --restart");
    for _ in 0..2 {
        said = run(said.split_once(": clawstore ").unwrap().1);
    }
    assert_eq!(sandbox.calls_of_openclaw(), STOP_AND_START.repeat(3));
}

#[test]
fn it_is_started_after_work_that_fails() {
    let sandbox = running();
    sandbox.migrate();
    let _in_the_way = clawstore::store::Store::open(sandbox.path(crate::sandbox::STORE)).unwrap();
    scrub(&sandbox, &["--restart", "--yes", "--lock-timeout", "0.05"]).exits(4);
    assert_eq!(sandbox.calls_of_openclaw(), STOP_AND_START);
}

#[test]
fn one_that_was_not_running_is_not_started() {
    let sandbox = running();
    fs::remove_file(sandbox.path(LOCK)).unwrap();
    scrub(&sandbox, &["--restart", "--yes"]).exits(0);
    assert_eq!(sandbox.calls_of_openclaw(), [""; 0]);
}

#[test]
fn one_that_does_not_come_back_is_no_success() {
    let sandbox = running();
    sandbox.write("broken", "");
    let said = scrub(&sandbox, &["--restart", "--yes"]).exits(3).stderr;
    assert_printed!(said, @"error: ~/.openclaw: `openclaw gateway start` failed: no such unit (exit status: 1); the Gateway is still stopped, so start it as you usually do [gateway_not_started]");
}
