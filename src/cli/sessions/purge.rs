//! `clawstore sessions purge`

use clawstore::ops::Target;
use clawstore::ops::removal::{self, Purge};
use serde_json::{Value, json};

use super::holders;
use crate::cli::args::Selector;
use crate::cli::confirm::Consent;
use crate::cli::context::Context;
use crate::cli::failure::{Failure, MET_DAMAGE, Outcome};
use crate::cli::format::{bytes, count};
use crate::cli::output::Output;
use crate::cli::reach::{Program, Secrets};

/// Erase sessions for good, live or in the trash
///
/// It erases from the store and from legacy files that OpenClaw is not using, and has a running
/// Gateway delete what is still live. Then it looks for the text in the agent's other files. If a
/// copy is left, it names it with the step that removes it, and exits with 3.
///
/// It needs the store to itself, and exits with 4 while another process keeps that open.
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
    #[command(flatten, next_help_heading = "Reaching a Gateway")]
    secrets: Secrets,
}

pub fn run(context: &mut Context, selector: &Selector, args: &Args) -> Outcome {
    let groups = super::by_target(context, selector, &args.names)?.into_iter();
    let groups = Vec::from_iter(
        groups
            .map(|(target, names)| (args.secrets.apply(target, None, &Program::default()), names)),
    );
    let dry_run = args.consent.dry_run;
    let each = |purge: fn(&Target, &[String]) -> clawstore::Result<Purge>| {
        groups
            .iter()
            .map(|(target, names)| Ok((target, purge(target, names)?)))
            .collect::<Outcome<Vec<_>>>()
    };
    // With several stores, a mistyped name must show before the first is changed.
    let previews = !args.consent.yes || dry_run || groups.len() > 1;
    let mut results = if previews { each(removal::plan_purge)? } else { Vec::new() };
    let summary: Vec<_> = results.iter().map(|(_, plan)| describe(plan)).collect();
    args.consent.ask(context, &format!("Erase {}? This cannot be undone.", summary.join("; ")))?;
    if !dry_run {
        results = each(removal::purge)?;
    }

    let is_gone = results.iter().all(|(_, purge)| purge.still_held_by.is_empty());
    if context.json {
        let stores: Value = results.iter().map(|(target, purge)| to_json(target, purge)).collect();
        let ok = is_gone || dry_run;
        context
            .out
            .json(&json!({"ok": ok, "operation": "purge", "dryRun": dry_run, "stores": stores}))?;
    } else {
        results
            .iter()
            .try_for_each(|(target, purge)| print(&mut context.out, target, purge, dry_run))?;
        context.out.line("Backups and exports keep their copies. `clawstore sessions purge --store DIR` erases it from any backup. One that was begun after the migration also loses it at the next `clawstore backup DIR`.")?;
    }
    if is_gone || dry_run { Ok(()) } else { Err(Failure::Reported(MET_DAMAGE.into())) }
}

fn to_json(target: &Target, purge: &Purge) -> Value {
    json!({
        "agentId": target.agent_id(), "storePath": target.store_dir().to_string_lossy(), "keys": purge.keys,
        "files": purge.log_count, "bytes": purge.log_bytes,
        "stillHeldBy": holders::to_json(target, &purge.still_held_by, &purge.session_ids),
    })
}

fn print(out: &mut Output, target: &Target, purge: &Purge, dry_run: bool) -> Outcome {
    let verb = if dry_run { "Would erase" } else { "Erased" };
    out.safe_line(format_args!("{verb} {} of agent {}.", describe(purge), target.agent_id()))?;
    holders::print(out, target, &purge.still_held_by, &purge.session_ids)
}

fn describe(purge: &Purge) -> String {
    let files = format!("{} ({})", count(purge.log_count, "file"), bytes(purge.log_bytes));
    if purge.keys.is_empty() {
        files
    } else {
        format!("{} with {files}", Vec::from_iter(purge.keys.clone()).join(", "))
    }
}
