//! `clawstore protect`, with scripts in the place of `openclaw` and `systemctl`.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use serde_json::json;

use crate::sandbox::{Run, STORE, Sandbox, read_tree};
use crate::watching::eventually;

const INSTALLED: &str = ".openclaw/clawstore/plugin";
const GATEWAY_LOCK: &str = ".openclaw/tmp/openclaw-0/gateway.state.lock";

/// As the real one does, it leaves a switched-off entry behind when it uninstalls.
const OPENCLAW: &str = r#"#!/bin/sh
PATH=/usr/bin:/bin
entry() { echo "{plugins: {$2 entries: {clawstore: {enabled: $1}}}}" > "$OPENCLAW_CONFIG_PATH"; }
link="load: {paths: ['$OPENCLAW_STATE_DIR/clawstore/plugin']},"
case "$1 $2" in
  "--version ") cat "$HOME/release" ;;
  "plugins install") if grep -qs false "$OPENCLAW_CONFIG_PATH"; then entry false "$link"; else entry true "$link"; fi ;;
  "plugins enable") entry true "$link" ;;
  "plugins reload") echo "$3" >> "$HOME/reloaded" ;;
  "plugins inspect") cat "$HOME/inspection" ;;
  "plugins uninstall") rm -rf "$OPENCLAW_STATE_DIR/extensions/clawstore"; entry false ;;
  "config set") echo "$3 $4" > "$HOME/set" ;;
  "config unset") [ "$3" = plugins ] && echo '{}' > "$OPENCLAW_CONFIG_PATH" ;;
esac
"#;

/// Runs the unit's command until it is disabled. The pipe ends the watcher if the test fails first.
const SYSTEMCTL: &str = r#"#!/bin/sh
PATH=/usr/bin:/bin
[ ! -e "$HOME/no-bus" ] || { echo "Failed to connect to bus" >&2; exit 1; }
case "$2" in
  restart)
    touch "$HOME/running"
    command=$(sed -n 's/^ExecStart=://p' "$HOME/.config/systemd/user/$3.service")
    (while [ -e "$HOME/running" ]; do sleep 0.1; done | eval "$command --stdin") >/dev/null 2>&1 & ;;
  disable) rm "$HOME/running" ;;
esac
"#;

fn install(release: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s0", 0, &["hello"]);
    sandbox.config(json!({}));
    for (name, script) in [("bin/openclaw", OPENCLAW), ("bin/systemctl", SYSTEMCTL)] {
        sandbox.write(name, script);
        fs::set_permissions(sandbox.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    sandbox.write("release", format!("OpenClaw {release} (abcdef0)"));
    sandbox.write("inspection", json!({"plugin": {"status": "loaded"}}).to_string());
    sandbox
}

fn protect(sandbox: &Sandbox, flags: &[&str]) -> Run {
    let mut command = sandbox.command(&[&["protect"], flags].concat());
    command.env("PATH", sandbox.path("bin")).output().unwrap().into()
}

fn is_watched(sandbox: &Sandbox) -> bool {
    sandbox.ok(&["status", "--json"]).json()["watching"] == true
}

#[test]
fn the_plugin_is_installed_once_and_goes_without_a_trace() {
    let sandbox = install("2026.9.6");
    sandbox.ok(&["backup", "nightly"]);
    let mut said = protect(&sandbox, &["--backup", "nightly"]).exits(0).stdout;
    said += &protect(&sandbox, &[]).exits(0).stdout;
    let files = read_tree(&sandbox.path(INSTALLED));
    let mut in_repository = Vec::from_iter(read_tree("plugin".as_ref()).into_keys());
    in_repository.retain(|name| !name.ends_with(".d.ts"));
    assert_eq!(Vec::from_iter(files.keys().cloned()), in_repository);
    let settings = json!({
        "binary": fs::canonicalize(env!("CARGO_BIN_EXE_clawstore")).unwrap(),
        "watchArgs": ["--backup", sandbox.path("nightly")],
    });
    assert_eq!(files["settings.js"], format!("export default {settings};\n").as_bytes());
    assert_eq!(sandbox.ok(&["sessions", "--store", "nightly", "--json"]).json()["count"], 1);

    for _ in 0..2 {
        said += &protect(&sandbox, &["--off"]).exits(0).stdout;
    }
    assert_eq!(fs::read_to_string(sandbox.path(".openclaw/openclaw.json")).unwrap(), "{}\n");
    assert!(!sandbox.path(INSTALLED).exists() && sandbox.path(STORE).exists());
    insta::assert_snapshot!(said.replace(sandbox.path("").to_str().unwrap(), "~/"), @r"
    The store has 1 session.
    Installed the plug-in in OpenClaw.
    Once the Gateway starts, each turn is copied as it happens.
    The backup in ~/nightly is brought up to date every hour.
    If a chat forgets, type /undo in it.
    The store has 1 session.
    OpenClaw has the plug-in already.
    Once the Gateway starts, each turn is copied as it happens.
    The backup in ~/nightly is brought up to date every hour.
    If a chat forgets, type /undo in it.
    Removed the plug-in from OpenClaw.
    The stores and backups are kept.
    There was nothing to remove.
    ");
}

#[test]
fn a_running_gateway_reloads_the_plugin_so_that_every_agent_has_it() {
    let sandbox = install("2026.9.6");
    protect(&sandbox, &[]).exits(0);
    assert!(!sandbox.path("reloaded").exists());

    sandbox.write(GATEWAY_LOCK, json!({"pid": std::process::id()}).to_string());
    let mut command = sandbox.command(&["watch", "--stdin"]);
    let mut watcher = command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    protect(&sandbox, &[]).exits(0);
    assert_eq!(fs::read_to_string(sandbox.path("reloaded")).unwrap(), "clawstore\n");
    drop(watcher.stdin.take());
    assert!(watcher.wait().unwrap().success());
}

#[test]
fn protect_is_not_advised_while_the_plugin_waits_for_a_stopped_gateway() {
    let sandbox = install("2026.9.6");
    let advised = || {
        [&["doctor", "--fix"][..], &["status"]]
            .map(|args| sandbox.ok(args).stdout.contains("`clawstore protect`."))
    };
    assert_eq!(advised(), [true; 2]);
    protect(&sandbox, &[]).exits(0);
    assert_eq!(advised(), [false; 2]);
    assert!(sandbox.ok(&["status"]).stdout.contains("Watcher:   starts with the Gateway"));

    sandbox.write(GATEWAY_LOCK, json!({"pid": std::process::id()}).to_string());
    assert_eq!(advised(), [true; 2], "the Gateway runs, and has started no watcher");
    fs::remove_file(sandbox.path(GATEWAY_LOCK)).unwrap();
    fs::remove_dir_all(sandbox.path(INSTALLED)).unwrap();
    assert_eq!(advised(), [true; 2], "only the configuration has the plug-in");
}

#[test]
fn the_backup_of_a_run_that_failed_is_remembered() {
    let sandbox = install("2026.7.1");
    sandbox.write("no-bus", "");
    protect(&sandbox, &["--backup", "nightly"]).exits(1);
    sandbox.write("release", "OpenClaw 2026.9.6 (abcdef0)");
    fs::remove_file(sandbox.path("no-bus")).unwrap();
    let backup = protect(&sandbox, &["--json"]).exits(0).json()["backup"].take();
    assert_eq!(backup, json!(sandbox.path("nightly")));
}

#[test]
fn the_plugins_place_on_another_machine_is_taken_out_of_the_configuration() {
    let sandbox = install("2026.9.6");
    let paths = [sandbox.path("old/.openclaw/clawstore/plugin"), "theirs".into()];
    sandbox.config(json!({"plugins": {"load": {"paths": paths}}}));
    protect(&sandbox, &[]).exits(0);
    let set = fs::read_to_string(sandbox.path("set")).unwrap();
    assert_eq!(set, "plugins.load.paths [\"theirs\"]\n");
}

#[test]
fn a_plugin_that_came_as_a_package_is_replaced_or_removed() {
    const PACKAGED: &str = ".openclaw/extensions/clawstore/package.json";
    for flags in [&[][..], &["--off"]] {
        let sandbox = install("2026.9.6");
        sandbox.write(PACKAGED, "{}");
        protect(&sandbox, flags).exits(0);
        assert!(!sandbox.path(PACKAGED).exists());
        assert_eq!(sandbox.path(INSTALLED).exists(), flags.is_empty());
    }
}

#[test]
fn a_plugin_that_was_switched_off_is_switched_on_and_one_that_will_not_load_is_a_failure() {
    let sandbox = install("2026.10.1");
    sandbox.config(json!({"plugins": {"entries": {"clawstore": {"enabled": false}}}}));
    protect(&sandbox, &[]).exits(0);
    assert!(fs::read_to_string(sandbox.path(".openclaw/openclaw.json")).unwrap().contains("true"));

    let blocked = json!({"plugin": {"status": "disabled", "error": "blocked by denylist"}});
    sandbox.write("inspection", blocked.to_string());
    assert_printed!(protect(&sandbox, &[]).exits(1).stderr, @r"
    error: the watcher could not be set to run in the background: OpenClaw does not load the plug-in: blocked by denylist
    hint: if this user has no service manager, have your own supervisor run `clawstore watch`; otherwise mend that, and run `clawstore protect` again
    ");
}

#[test]
fn an_older_release_gets_a_service_until_it_is_upgraded() {
    let sandbox = install("2026.9.4");
    let units = || read_tree(&sandbox.path(".config/systemd/user")).len();
    sandbox.write("no-bus", "");
    assert_printed!(protect(&sandbox, &[]).exits(1).stderr, @r"
    error: the watcher could not be set to run in the background: `systemctl --user daemon-reload` failed: Failed to connect to bus
    hint: if this user has no service manager, have your own supervisor run `clawstore watch`; otherwise mend that, and run `clawstore protect` again
    ");
    assert_eq!(units(), 0);

    fs::remove_file(sandbox.path("no-bus")).unwrap();
    assert_eq!(protect(&sandbox, &["--json"]).exits(0).json()["installed"]["kind"], "service");
    assert!(is_watched(&sandbox) && units() == 1);

    sandbox.write("release", "OpenClaw 2026.9.6");
    protect(&sandbox, &[]).exits(0);
    assert_eq!(units(), 0);
    eventually(|| !is_watched(&sandbox));
}

#[test]
fn the_plugins_watcher_ends_when_nobody_reads_its_output() {
    let sandbox = install("2026.9.6");
    let mut command = sandbox.command(&["plugin", "watch"]);
    let mut watcher =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    watcher.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    eventually(|| is_watched(&sandbox));
    drop(watcher.stdout.take());
    assert!(watcher.wait().unwrap().success());
}
