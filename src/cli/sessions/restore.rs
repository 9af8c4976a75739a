//! `clawstore sessions restore`

use std::path::PathBuf;
use std::slice;

use clawstore::ops::removal::{self, Place, Restore, Restored};
use clawstore::ops::{Intent, Owner, Selection, Target, admin};
use clawstore::session::key;
use serde_json::{Value, json};

use super::{from_backup, way_back};
use crate::cli::args::Selector;
use crate::cli::context::{Context, warn};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::output::Output;
use crate::cli::reach::Writing;

/// Bring back sessions that were removed, archived or lost
///
/// No conversation is ever overwritten. With --as, an orphaned transcript or an earlier generation
/// becomes a session of its own. With --all, a key that is in use again gets its lost conversation
/// back, followed by its newer turns, and a backup fills the gaps that a damaged database left.
///
/// After `clawstore protect` this works while the Gateway runs, as it always does for an archived
/// session. Otherwise stop the Gateway, or add --restart.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  clawstore sessions restore --run last
  clawstore sessions restore --all --from ~/backups/nightly
  clawstore sessions restore agent:main:telegram:direct:42
  clawstore sessions restore 0b9d6c1e-5a7f-4c52-9d0e-3f1a2b4c5d6e --as agent:main:explicit:old-chat
  clawstore sessions restore 0b9d6c1e-5a7f-4c52-9d0e-3f1a2b4c5d6e --as main --replace")]
pub struct Args {
    /// Keys, session ids, or names of archives
    #[arg(value_name = "KEY", required_unless_present_any = ["run", "all"], conflicts_with_all = ["run", "all"])]
    names: Vec<String>,
    /// Restore under this key
    #[arg(long = "as", value_name = "NEW_KEY", conflicts_with_all = ["run", "all"])]
    new_key: Option<String>,
    /// If the key is in use, make this its current conversation, and keep the other as an earlier
    /// one
    #[arg(long, conflicts_with_all = ["run", "all"])]
    replace: bool,
    /// Restore all that one cleanup, delete or archive took, from every agent unless one is chosen
    #[arg(long, value_name = "ID|last")]
    run: Option<String>,
    /// With --run: leave in the trash the keys that are in use again
    #[arg(long, requires = "run")]
    skip_taken: bool,
    /// Restore all that OpenClaw has lost or never had, for every configured agent unless one is
    /// chosen
    #[arg(long, conflicts_with = "run")]
    all: bool,
    /// With --all: also take from this backup what is nowhere else, for every agent that it has
    #[arg(long, value_name = "BACKUP", requires = "all")]
    from: Option<PathBuf>,
    #[command(flatten)]
    writing: Writing,
}

pub fn run(context: &mut Context, selector: &Selector, args: &Args) -> Outcome {
    let outcome = restore(context, selector, args);
    if args.all && outcome.is_err() {
        // These advise the command that has just failed. The error says what to do instead.
        let mut findings = context.take_findings();
        findings.retain(|finding| !matches!(finding.code, "sessions_lost" | "events_missing"));
        warn(findings);
    }
    outcome
}

fn restore(context: &mut Context, selector: &Selector, args: &Args) -> Outcome {
    let mut requests = requests(context, selector, args)?;
    for (target, _) in &mut requests {
        *target = args.writing.apply(target.clone());
    }
    let stopped = args.writing.restart.stop(requests.iter().map(|(target, _)| target))?;
    let mut restored = Vec::new();
    let (mut from_backup, mut new_stores) = (Vec::new(), Vec::new());
    for (target, request) in &requests {
        if let Some(backup) = &args.from {
            let is_new = target.location().is_some() && target.store()?.is_none();
            new_stores.extend(is_new.then_some(target));
            let taken = admin::take_from_backup(target, backup)?;
            from_backup.push((target.agent_id(), taken));
            if !context.json {
                from_backup::print(&mut context.out, target.agent_id(), &taken)?;
            }
        }
        let outcome = removal::restore(target, request, context.now_ms);
        target.release();
        // What other agents have got back is said even if this one fails.
        if outcome.is_err() && !context.json && !restored.is_empty() {
            print(&mut context.out, &restored, stopped.is_some())?;
        }
        restored.extend(outcome?.into_iter().map(|one| (target, one)));
    }
    if restored.is_empty() {
        requests.iter().try_for_each(|(target, _)| removal::refuse_if_taken_over(target))?;
    }
    // Leaving out a key that is in use was asked for. Logs that OpenClaw cannot take back were not.
    let is_refused =
        !restored.is_empty() && restored.iter().all(|(_, one)| one.skipped && one.key.is_none());
    if context.json {
        let mut answer = to_json(&restored, !is_refused);
        if args.from.is_some() {
            answer["fromBackup"] =
                from_backup.iter().map(|(id, taken)| from_backup::to_json(id, taken)).collect();
        }
        context.out.json(&answer)?;
    } else if restored.is_empty() {
        let taken = Vec::from_iter(from_backup.iter().map(|(_, taken)| taken));
        context.out.line(if taken.iter().any(|taken| taken.trash_entries > 0) {
            "What was in the backup's trash is now in the install's trash. `clawstore sessions --trash` lists it, and `clawstore sessions restore KEY` brings a chat back."
        } else if taken.iter().any(|taken| taken.generations > 0) {
            "No session is lost, so the chats are unchanged. The store now has the backup's earlier versions of them: `clawstore sessions show KEY --generations` lists those, and `clawstore sessions undo KEY --dry-run` says what one would bring back."
        } else if taken.iter().any(|taken| taken.records > 0) {
            "Those records are back in their places. `clawstore verify` says if any are still missing."
        } else if args.from.is_none() {
            "clawstore knows of no lost session, so nothing was restored. `clawstore sessions --trash` lists those that were removed. If the store was lost too, add `--from DIR` with your backup."
        } else {
            "No session is lost, so nothing was restored. `clawstore sessions --trash` lists those that were removed."
        })?;
    } else {
        print(&mut context.out, &restored, stopped.is_some())?;
        for target in new_stores {
            if target.store()?.is_some() && target.owner()? == Owner::Store {
                from_backup::print_new_owner(&mut context.out, target)?;
            }
        }
    }
    if is_refused { Err(Failure::Answered) } else { Ok(()) }
}

fn requests(
    context: &mut Context,
    selector: &Selector,
    args: &Args,
) -> Outcome<Vec<(Target, Restore)>> {
    if let Some(given) = &args.run {
        let targets = context.targets(&selector.everything()?, Intent::Change)?;
        let id = if given == "last" { removal::last_run(&targets)? } else { given.clone() };
        let request = Restore::Run { id: id.clone(), skip_taken: args.skip_taken };
        let of_run = removal::targets_of_run(&targets, &id)?.into_iter();
        return Ok(of_run.map(|target| (target.clone(), request.clone())).collect());
    }
    if args.all {
        // An agent that is only on disk may have been deleted on purpose.
        let selection = match selector.configured()? {
            Selection::Default => Selection::Configured,
            chosen => chosen,
        };
        let mut targets = context.targets(&selection, Intent::Change)?;
        if let Some(backup) = args.from.as_ref().filter(|_| selection == Selection::Configured) {
            targets.extend(from_backup::unknown_agents(context, backup)?);
        }
        return Ok(targets
            .into_iter()
            .map(|target| (target, Restore::All { from: None }))
            .collect());
    }
    if (args.new_key.is_some() || args.replace) && args.names.len() > 1 {
        return Err(Failure::Usage("--as and --replace take one session".into()));
    }
    // A session id or a file's name does not say whose it is, but the key that it is to get may.
    let groups = match &args.new_key {
        Some(new_key) if key::split(&args.names[0]).is_none() => {
            let groups = super::by_target(context, selector, slice::from_ref(new_key))?;
            groups.into_iter().map(|(target, _)| (target, args.names.clone())).collect()
        }
        _ => super::by_target(context, selector, &args.names)?,
    };
    let request = |(target, names): (Target, Vec<String>)| {
        let new_key = args.new_key.as_ref().map(|given| key::qualified(target.agent_id(), given));
        match &names[..] {
            [name] if args.replace => (target, Restore::Replacing { name: name.clone(), new_key }),
            _ => (target, Restore::Named { names, new_key }),
        }
    };
    Ok(groups.into_iter().map(request).collect())
}

fn to_json(restored: &[(&Target, Restored)], ok: bool) -> Value {
    let keys = |skipped: bool| -> Value {
        let chosen = restored.iter().filter(|(_, one)| one.skipped == skipped);
        chosen.filter_map(|(_, one)| one.key.as_deref()).collect()
    };
    let results = restored.iter().map(|(target, one)| {
        let status = if one.skipped { "skipped" } else { "restored" };
        json!({
            "agentId": target.agent_id(), "key": one.key, "file": one.log, "status": status,
            "joined": one.joined, "filled": one.filled, "keptAs": one.kept_as,
        })
    });
    json!({"ok": ok, "restoredKeys": keys(false), "skippedKeys": keys(true), "results": results.collect::<Value>()})
}

fn print(out: &mut Output, restored: &[(&Target, Restored)], has_restarted: bool) -> Outcome {
    for (target, Restored { key, log, skipped, joined, filled, kept_as, .. }) in restored {
        let name = key.as_deref().or(log.as_ref().map(|log| log.as_str())).unwrap_or_default();
        out.safe_line(match (key, log) {
            (Some(_), _) if *skipped => format!(
                "Left {name} in the trash: that key is in use. `{}` joins it to the new conversation, or you can restore it alone with --as NEW_KEY.",
                way_back::restarting(target, &["undo", name], has_restarted)
            ),
            (None, Some(log)) if *skipped && log.kind().is_conversation() => format!(
                "Left {name} in the trash: OpenClaw can take it back only as a session of its own. Restore it with --as NEW_KEY."
            ),
            _ if *skipped => format!("Left {name} in the trash: OpenClaw cannot take it back."),
            _ if *joined => format!("Restored {name}, and kept what was said since."),
            (Some(key), Some(log)) => format!("Restored {log} as {key}."),
            _ => format!("Restored {name}."),
        })?;
        if *filled {
            out.safe_line(format_args!("Filled the gaps in {name} from an older copy of it."))?;
        }
        way_back::print_replace_command(out, target, name, kept_as.as_ref(), has_restarted)?;
    }
    if restored.iter().any(|(_, one)| one.place == Place::Import) {
        out.line("OpenClaw's database has the restored conversations.")?;
    }
    Ok(())
}
