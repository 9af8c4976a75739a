//! `clawstore sessions purge`

use clawstore::ops::{Holder, Purge, Target};
use serde_json::{Value, json};

use crate::cli::args::Selector;
use crate::cli::confirm::Consent;
use crate::cli::context::Context;
use crate::cli::failure::Outcome;
use crate::cli::format::{bytes, count};

/// Erase sessions for good, live or in the trash
///
/// Afterwards no file of the store holds the text or the row, and catching up with OpenClaw does
/// not bring them back. OpenClaw's own files, forks and other keys that still have the text are
/// named. Needs the store to itself, and exits with 4 while another process keeps it open.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  clawstore sessions purge agent:main:telegram:direct:42 --dry-run"
)]
pub struct Args {
    /// Keys; or session ids or file names, for orphans and earlier generations
    #[arg(required = true, value_name = "KEY")]
    names: Vec<String>,
    #[command(flatten)]
    consent: Consent,
}

pub fn run(context: &mut Context, selector: &Selector, args: &Args) -> Outcome {
    let (groups, dry_run) =
        (super::by_target(context, selector, &args.names)?, args.consent.dry_run);
    let each = |purge: fn(&Target, &[String]) -> clawstore::Result<Purge>| {
        groups
            .iter()
            .map(|(target, names)| Ok((target, purge(target, names)?)))
            .collect::<Outcome<Vec<_>>>()
    };
    // With several stores, a mistyped name must show before the first is changed.
    let mut results = if !args.consent.yes || dry_run || groups.len() > 1 {
        each(Target::plan_purge)?
    } else {
        Vec::new()
    };
    let summary: Vec<_> = results.iter().map(|(_, plan)| describe(plan)).collect();
    args.consent.ask(context, &format!("Erase {}? This cannot be undone.", summary.join("; ")))?;
    if !dry_run {
        groups
            .iter()
            .try_for_each(|(target, _)| crate::cli::gateway::refuse_files_in_use(target))?;
        results = each(Target::purge)?;
    }

    if context.json {
        let store = |(target, purge): &(&Target, Purge)| {
            let holder = |holder: &Holder| {
                let (kind, name) = name_of(holder);
                json!({"type": kind, "name": name})
            };
            json!({
                "agentId": target.agent_id(), "storePath": target.store_dir().to_string_lossy(), "keys": purge.keys,
                "files": purge.logs.count, "bytes": purge.logs.bytes, "stillHeldBy": purge.still_held_by.iter().map(holder).collect::<Value>(),
            })
        };
        return context.out.json(&json!({"ok": true, "operation": "purge", "dryRun": dry_run, "stores": results.iter().map(store).collect::<Value>()}));
    }
    for (target, purge) in &results {
        let verb = if dry_run { "Would erase" } else { "Erased" };
        context.out.safe_line(format_args!(
            "{verb} {} from {}.",
            describe(purge),
            target.store_dir().display()
        ))?;
        if !purge.still_held_by.is_empty() {
            context.out.line("Some of it is still in:")?;
        }
        purge
            .still_held_by
            .iter()
            .map(name_of)
            .try_for_each(|(kind, name)| context.out.safe_line(format_args!("  {kind} {name}")))?;
    }
    Ok(())
}

fn describe(purge: &Purge) -> String {
    let files = format!("{} ({})", count(purge.logs.count, "file"), bytes(purge.logs.bytes));
    if purge.keys.is_empty() {
        files
    } else {
        format!("{} with {files}", Vec::from_iter(purge.keys.clone()).join(", "))
    }
}

fn name_of(holder: &Holder) -> (&'static str, String) {
    match holder {
        Holder::File(path) => ("file", path.display().to_string()),
        Holder::Session(key) => ("session", key.clone()),
        Holder::Log(name) => ("orphan", name.to_string()),
    }
}
