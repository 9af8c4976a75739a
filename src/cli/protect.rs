//! `clawstore protect`

use std::path::{Path, PathBuf};

use clawstore::ops::protect::{self, Protect, Protection, Runner};
use clawstore::ops::watch::is_watched;
use clawstore::ops::{Intent, Selection, admin};
use serde_json::json;

use super::context::Context;
use super::failure::{Failure, Outcome};
use super::format::count;
use super::output::to_stderr;

/// Copy every session now, and each turn from now on
///
/// On OpenClaw 2026.9.6 and later this installs a plug-in, which runs `clawstore watch` beside the
/// Gateway, lets the owner type /undo in a chat, and gives the agent a search tool. On earlier
/// releases it sets up a systemd user unit or a launchd agent that runs the watcher.
///
/// It asks nothing and can be repeated. Run it again after upgrading or moving clawstore.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  clawstore protect
  clawstore protect --backup /mnt/usb/clawstore
  clawstore protect --off")]
pub struct Args {
    /// Also keep a backup here, every hour. A later run remembers it
    #[arg(long, value_name = "DIR")]
    backup: Option<PathBuf>,
    /// Remove the plug-in or the service. The stores and backups stay
    #[arg(long, conflicts_with = "backup")]
    off: bool,
    /// OpenClaw's program [default: `openclaw` on PATH]
    #[arg(long, value_name = "PATH")]
    openclaw: Option<PathBuf>,
}

pub fn run(context: &mut Context, args: &Args) -> Outcome {
    if args.off {
        return switch_off(context, args.openclaw.as_deref());
    }
    let install = context.install()?;
    if !install.state_dir().is_dir() {
        let reason = format!("there is no OpenClaw install in {}", install.state_dir().display());
        return Err(Failure::refused(reason, "name it in OPENCLAW_STATE_DIR, or with --profile"));
    }
    let sessions = copy_now(context, args.backup.as_deref()).inspect_err(|_| {
        to_stderr("Nothing was set up. Run `clawstore protect` again once this is mended:");
    })?;
    if !context.json {
        context.out.line(format_args!("The store has {}.", count(sessions, "session")))?;
        context.out.flush()?;
    }
    let binary = own_path().map_err(Failure::Output)?;
    let request = Protect {
        binary: &binary,
        backup: args.backup.as_deref(),
        openclaw: args.openclaw.as_deref(),
    };
    let protection = protect::protect(&install, request)?;
    if !context.json {
        return describe(&protection).iter().try_for_each(|line| context.out.safe_line(line));
    }
    let Protection { runner, is_watching, backup, .. } = protection;
    context.out.json(&json!({
        "ok": true, "sessions": sessions, "installed": runner_to_json(&runner), "watching": is_watching,
        "backup": backup.as_deref().map(Path::to_string_lossy),
    }))
}

/// Makes the first copy and the first backup here, where a failure is seen. Returns how many
/// sessions there are.
fn copy_now(context: &mut Context, backup: Option<&Path>) -> Outcome<u64> {
    let targets = context.select(&Selection::Everything, Intent::Read)?;
    let mut sessions = 0;
    for target in &targets {
        sessions += target.migrate(&|_| {})?.rows;
        target.release();
    }
    if let Some(dir) = backup {
        let default = context.select(&Selection::Default, Intent::Read).unwrap_or_default().pop();
        for copy in admin::back_up_all(&targets, default.as_ref(), dir, admin::Check::Everything)? {
            copy.outcome?;
        }
    }
    Ok(sessions)
}

/// By its name on `PATH` if that leads here, since a package manager's link outlasts an upgrade.
fn own_path() -> std::io::Result<PathBuf> {
    let running = std::env::current_exe()?.canonicalize()?;
    let is_this = |path: &PathBuf| {
        path.is_absolute() && path.canonicalize().is_ok_and(|real| real == running)
    };
    Ok(which::which("clawstore").ok().filter(is_this).unwrap_or(running))
}

fn describe(protection: &Protection) -> Vec<String> {
    let mut lines = vec![match &protection.runner {
        Runner::Plugin if protection.was_in_place => "OpenClaw has the plug-in already.".to_owned(),
        Runner::Plugin => "Installed the plug-in in OpenClaw.".to_owned(),
        Runner::Service(path) => format!("Installed {}.", path.display()),
    }];
    lines.push(if protection.is_watching {
        "Each turn is now copied as it happens.".to_owned()
    } else {
        "Once the Gateway starts, each turn is copied as it happens.".to_owned()
    });
    if let Some(dir) = &protection.backup {
        lines.push(format!("The backup in {} is brought up to date every hour.", dir.display()));
    }
    lines.push(if protection.runner == Runner::Plugin {
        "If a chat forgets, type /undo in it.".to_owned()
    } else {
        "If a chat forgets, run `clawstore sessions undo KEY --restart`. /undo needs OpenClaw 2026.9.6 or later, and no such release was found.".to_owned()
    });
    lines
}

fn switch_off(context: &mut Context, openclaw: Option<&Path>) -> Outcome {
    let install = context.install()?;
    let removed = protect::unprotect(&install, openclaw)?;
    let is_watching = is_watched(&install)?;
    if context.json {
        let removed = Vec::from_iter(removed.iter().map(runner_to_json));
        return context.out.json(&json!({"ok": true, "removed": removed, "watching": is_watching}));
    }
    for runner in &removed {
        match runner {
            Runner::Service(path) => {
                context.out.safe_line(format_args!("Removed {}.", path.display()))?
            }
            Runner::Plugin => context.out.line("Removed the plug-in from OpenClaw.")?,
        }
    }
    context.out.line(if removed.is_empty() {
        "There was nothing to remove."
    } else {
        "The stores and backups are kept."
    })?;
    if is_watching {
        context.out.line("A watcher is still running. Stop it where it was started.")?;
    }
    Ok(())
}

fn runner_to_json(runner: &Runner) -> serde_json::Value {
    match runner {
        Runner::Service(path) => json!({"kind": "service", "path": path.to_string_lossy()}),
        Runner::Plugin => json!({"kind": "plugin"}),
    }
}
