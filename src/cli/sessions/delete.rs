//! `clawstore sessions delete`

use std::collections::BTreeMap;

use clawstore::ops::{Cleanup, Intent, Target, resolve};
use clawstore::store::Removal;
use serde_json::{Value, json};

use crate::cli::args::Selector;
use crate::cli::confirm::Consent;
use crate::cli::context::Context;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::format::count;

/// Move sessions to the trash
///
/// `sessions restore` brings them back, and `sessions purge` erases them for good. If any key is
/// unknown, nothing is removed.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  clawstore sessions delete agent:main:hook:test --yes")]
pub struct Args {
    /// Keys, with or without `agent:<id>:`, or current session ids
    #[arg(required = true, value_name = "KEY")]
    keys: Vec<String>,
    #[command(flatten)]
    consent: Consent,
}

pub fn run(context: &mut Context, selector: &Selector, args: &Args) -> Outcome {
    let mut by_store: BTreeMap<_, (Target, Vec<String>)> = BTreeMap::new();
    for given in &args.keys {
        let targets =
            context.targets(&selector.configured()?.or_agent_of(given), Intent::Change)?;
        let (target, session) = resolve(&targets, given)?;
        by_store
            .entry(target.store_dir().to_owned())
            .or_insert_with(|| (target.clone(), Vec::new()))
            .1
            .push(session.key);
    }
    let plan = |(target, keys): (Target, Vec<String>)| {
        Ok((target.plan_delete(&keys, context.now_ms)?, target))
    };
    let plans: Vec<(Cleanup, Target)> = by_store.into_values().map(plan).collect::<Outcome<_>>()?;
    let keys: Vec<&str> =
        plans.iter().flat_map(|(plan, _)| &plan.removed).map(|removed| &*removed.key).collect();
    let (dry_run, run) = (args.consent.dry_run, Removal::new("delete", context.now_ms));
    if !dry_run {
        plans.iter().try_for_each(|(_, target)| target.venue().map(drop))?;
    }
    args.consent.ask(
        context,
        &format!(
            "Move {} to the trash ({})?",
            count(keys.len() as u64, "session"),
            keys.join(", ")
        ),
    )?;

    let mut results = Vec::new();
    for (plan, target) in &plans {
        let done = if dry_run { None } else { Some(target.apply_cleanup(plan, &run)?) };
        for planned in &plan.removed {
            let status = done.as_ref().map_or("would_delete", |done| {
                if done.removed.contains(planned) { "deleted" } else { "changed" }
            });
            results.push((&planned.key, status, plan.path.to_string_lossy()));
        }
    }
    let ok = results.iter().all(|(_, status, _)| *status != "changed");
    if context.json {
        let results = results.iter().map(|(key, status, path)| json!({"key": key, "ok": *status != "changed", "status": status, "storePath": path}));
        let run_id = (!dry_run).then_some(&run.run_id);
        context.out.json(&json!({"ok": ok, "operation": "delete", "dryRun": dry_run, "runId": run_id, "results": results.collect::<Value>()}))?;
    } else {
        for (key, status, path) in &results {
            context.out.safe_line(match *status {
                "deleted" => format!("Moved {key} from {path} to the trash."),
                "changed" => format!("Left {key} alone: it has just changed."),
                _ => format!("Would move {key} from {path} to the trash."),
            })?;
        }
        if results.iter().any(|(_, status, _)| *status == "deleted") {
            context
                .out
                .line(format_args!("To undo: clawstore sessions restore --run {}", run.run_id))?;
        }
    }
    if ok { Ok(()) } else { Err(Failure::Answered) }
}
