//! `clawstore sessions purge`

use clawstore::ops::removal::{self, Erasure};
use serde_json::{Value, json};

use super::erasure::{self, Part};
use crate::cli::args::Selector;
use crate::cli::confirm::Consent;
use crate::cli::context::Context;
use crate::cli::failure::Outcome;
use crate::cli::format::{bytes, count};
use crate::cli::output::Output;
use crate::cli::reach::Writing;

/// Erase sessions for good, live or in the trash
///
/// It erases them from the store and from OpenClaw's files and database, with the photos and voice
/// notes that no other session has. Then it looks for the text in the agent's other files. If a
/// copy is left, it names it with the step that removes it, and exits with 3.
///
/// The Gateway must be stopped, or use --restart. There is no undo.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  clawstore sessions purge agent:main:telegram:direct:42 --dry-run"
)]
pub struct Args {
    /// Keys, each with all its history; or session ids or file names, each for one generation or
    /// file
    #[arg(required = true, value_name = "KEY")]
    names: Vec<String>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    writing: Writing,
}

pub fn run(context: &mut Context, selector: &Selector, args: &Args) -> Outcome {
    let mut parts = Vec::new();
    let selector = erasure::within_backup(context, selector)?;
    for (target, names) in super::by_target(context, &selector, &args.names)? {
        parts.push(Part::planned(args.writing.apply(target), |target| {
            removal::plan_purge(target, &names)
        })?);
    }
    let summary = Vec::from_iter(parts.iter().map(|part| describe(&part.erasure))).join("; ");
    args.consent.ask(context, &format!("Erase {summary}? This cannot be undone."))?;
    let dry_run = args.consent.dry_run;
    if !dry_run {
        erasure::carry_out(&mut parts, &args.writing.restart)?;
    }

    if context.json {
        let ok = erasure::is_success(&parts, dry_run);
        let stores: Value = parts.iter().map(to_json).collect();
        context
            .out
            .json(&json!({"ok": ok, "operation": "purge", "dryRun": dry_run, "stores": stores}))?;
    } else {
        parts.iter().try_for_each(|part| print(&mut context.out, part, dry_run))?;
        erasure::print_about_backups(context, &parts, dry_run)?;
    }
    erasure::conclude(&parts, dry_run)
}

fn to_json(part: &Part) -> Value {
    let Part { target, erasure } = part;
    json!({
        "agentId": target.agent_id(),
        "storePath": target.store_dir().to_string_lossy(),
        "keys": erasure.keys,
        "emptiedKeys": erasure.emptied_keys,
        "sessionIds": erasure.session_ids,
        "files": erasure.log_count,
        "bytes": erasure.log_bytes,
        "attachments": Value::from_iter(erasure.attachments.iter().map(|path| path.to_string_lossy())),
        "stillHeldBy": part.holders_to_json(),
    })
}

fn print(out: &mut Output, part: &Part, dry_run: bool) -> Outcome {
    let verb = if dry_run { "Would erase" } else { "Erased" };
    let agent = part.target.agent_id();
    out.safe_line(format_args!("{verb} {} of agent {agent}.", describe(&part.erasure)))?;
    for path in &part.erasure.attachments {
        out.safe_line(format_args!("  {}", path.display()))?;
    }
    part.print_holders(out, dry_run)
}

fn describe(erasure: &Erasure) -> String {
    let emptied =
        erasure.emptied_keys.iter().map(|key| format!("the current conversation of {key}"));
    let chats = Vec::from_iter(erasure.keys.iter().cloned().chain(emptied));
    let names = Vec::from_iter(erasure.log_names());
    let transcripts = count(erasure.transcript_count(), "transcript");
    let mut what = match (chats.is_empty(), names.is_empty()) {
        (false, _) => format!("{} with {transcripts}", chats.join(", ")),
        (true, false) => names.join(", "),
        (true, true) => transcripts,
    };
    what += &format!(" ({}, counting copies and logs)", bytes(erasure.log_bytes));
    if !erasure.attachments.is_empty() {
        what += &format!(" and {}", count(erasure.attachments.len() as u64, "attachment"));
    }
    what
}
