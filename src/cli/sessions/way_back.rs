//! What the commands that change sessions say about getting things back.

use clawstore::openclaw::{Install, is_plugin_enabled};
use clawstore::ops::Target;
use clawstore::ops::removal::{Cleanup, Place};
use clawstore::policy::Fate;
use clawstore::session::{LogName, key};
use clawstore::store::Removal;

use crate::cli::failure::Outcome;
use crate::cli::output::{Output, for_a_shell, safe};

/// A `clawstore sessions` command, fit for a shell, that finds `target` again.
pub fn command(target: &Target, args: &[&str]) -> String {
    let mut words = Vec::from_iter(args.iter().map(|&arg| arg.to_owned()));
    // A key names its agent, and `restore --run` looks in every agent.
    let finds_agent = args.iter().any(|&arg| arg == "--run" || key::split(arg).is_some());
    if let Some(path) = target.named_path() {
        words.extend(["--store".to_owned(), path.to_string_lossy().into_owned()]);
    } else if !finds_agent {
        words.extend(["--agent".to_owned(), target.agent_id().to_owned()]);
    }
    let words = words.iter().map(|word| safe(&for_a_shell(word)).into_owned());
    format!("clawstore sessions {}", Vec::from_iter(words).join(" "))
}

/// Like [`command`], for a way back that may have to stop the Gateway.
pub fn restarting(target: &Target, args: &[&str], needs_restart: bool) -> String {
    command(target, args) + if needs_restart { " --restart" } else { "" }
}

/// The command that takes back what `run` has `done`.
pub fn undo_command(install: &Install, target: &Target, run: &Removal, done: &Cleanup) -> String {
    // A running Gateway takes a session back only through the plug-in, unless it is just archived.
    let was_running = matches!(done.place, Some(Place::Gateway(_)));
    let needs_restart =
        was_running && !done.keys(&[Fate::Trash]).is_empty() && !is_plugin_enabled(install);
    restarting(target, &["restore", "--run", &run.run_id], needs_restart)
}

/// Says how to make the conversation that is `kept_as` the current one of `key` again.
pub fn print_replace_command(
    out: &mut Output,
    target: &Target,
    key: &str,
    kept_as: Option<&LogName>,
    has_restarted: bool,
) -> Outcome {
    let Some(name) = kept_as else { return Ok(()) };
    let command =
        restarting(target, &["restore", name.as_str(), "--as", key, "--replace"], has_restarted);
    out.line(format_args!("To take that back: {command}"))
}

pub fn print_worktrees(out: &mut Output, done: &Cleanup) -> Outcome {
    done.preserved_worktrees().try_for_each(|worktree| {
        let place = worktree["path"].as_str().map_or_else(|| worktree.to_string(), str::to_owned);
        out.safe_line(format_args!(
            "OpenClaw could not remove a git worktree, and has kept it: {place}"
        ))
    })
}
