//! `clawstore sessions restore`

use clawstore::Error;
use clawstore::ops::{Intent, Restore, Restored, Target};
use clawstore::store::Removal;
use serde_json::{Value, json};

use crate::cli::args::Selector;
use crate::cli::context::Context;
use crate::cli::failure::Outcome;

/// Bring sessions back from the trash
///
/// A key that is in use again is never overwritten. With --as, an orphaned transcript or an
/// earlier generation becomes a session of its own.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  clawstore sessions restore --run last
  clawstore sessions restore agent:main:telegram:direct:42
  clawstore sessions restore 0b9d6c1e-5a7f-4c52-9d0e-3f1a2b4c5d6e --as agent:main:explicit:old-chat")]
pub struct Args {
    /// Keys, session ids, or names of archives
    #[arg(value_name = "KEY", required_unless_present = "run", conflicts_with = "run")]
    names: Vec<String>,
    /// Restore under this key
    #[arg(long = "as", value_name = "NEW_KEY", conflicts_with = "run")]
    new_key: Option<String>,
    /// Restore all that one cleanup or delete removed, from every agent unless one is chosen
    #[arg(long, value_name = "ID|last")]
    run: Option<String>,
    /// With --run: leave in the trash the keys that are in use again
    #[arg(long, requires = "run")]
    skip_taken: bool,
}

pub fn run(context: &mut Context, selector: &Selector, args: &Args) -> Outcome {
    let requests = match &args.run {
        Some(run) => {
            of_run(context.targets(&selector.everything()?, Intent::Change)?, run, args.skip_taken)?
        }
        None => {
            let named = |(target, names): (Target, _)| {
                let new_key = args
                    .new_key
                    .as_ref()
                    .map(|key| clawstore::session::key::qualified(target.agent_id(), key));
                (target, Restore::Named { names, new_key })
            };
            if args.new_key.is_some() && args.names.len() > 1 {
                return Err(crate::cli::failure::Failure::Usage("--as takes one session".into()));
            }
            super::by_target(context, selector, &args.names)?.into_iter().map(named).collect()
        }
    };
    requests.iter().try_for_each(|(target, _)| crate::cli::gateway::refuse_files_in_use(target))?;
    let mut restored = Vec::new();
    for (target, request) in &requests {
        restored.extend(
            target
                .restore(request, context.now_ms)?
                .into_iter()
                .map(|one| (target.agent_id(), one)),
        );
    }
    if context.json {
        let keys = |skipped: bool| {
            restored
                .iter()
                .filter(|(_, one)| one.skipped == skipped)
                .filter_map(|(_, one)| one.key.as_deref())
                .collect::<Value>()
        };
        let result = |(agent_id, one): &(&str, Restored)| json!({"agentId": agent_id, "key": one.key, "file": one.log, "status": if one.skipped { "skipped" } else { "restored" }});
        return context.out.json(&json!({"ok": true, "restoredKeys": keys(false), "skippedKeys": keys(true), "results": restored.iter().map(result).collect::<Value>()}));
    }
    restored.iter().try_for_each(|(_, Restored { key, log, skipped })| {
        context.out.safe_line(match (key, log) {
            (Some(key), _) if *skipped => format!("Left {key} in the trash: that key is in use."),
            (Some(key), Some(log)) => format!("Restored {log} as {key}."),
            (key, log) => format!(
                "Restored {}.",
                key.as_deref().or(log.as_ref().map(|log| log.as_str())).unwrap_or_default()
            ),
        })
    })
}

/// One run can span agents.
fn of_run(targets: Vec<Target>, given: &str, skip_taken: bool) -> Outcome<Vec<(Target, Restore)>> {
    let mut removals: Vec<(usize, Removal)> = Vec::new();
    for (index, target) in targets.iter().enumerate() {
        removals.extend(target.trash()?.into_iter().map(|entry| (index, entry.removal)));
    }
    let ours = removals
        .iter()
        .map(|(_, removal)| removal)
        .filter(|removal| removal.reason != Removal::BY_OPENCLAW);
    let id = match given {
        "last" => ours.max_by_key(|removal| removal.at_ms).map_or("", |removal| &removal.run_id),
        id => id,
    };
    let has_run = |index: usize| {
        removals.iter().any(|(found, removal)| *found == index && removal.run_id == id)
    };
    let chosen = targets.into_iter().enumerate().filter(|(index, _)| has_run(*index));
    let requests: Vec<_> = chosen
        .map(|(_, target)| (target, Restore::Run { id: id.to_owned(), skip_taken }))
        .collect();
    match requests.is_empty() {
        true => Err(Error::NotFound(format!(
            "the trash holds nothing of run {given}; `clawstore sessions --trash` lists the runs"
        ))
        .into()),
        false => Ok(requests),
    }
}
