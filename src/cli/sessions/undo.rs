//! `clawstore sessions undo`

use clawstore::ops::edit::{self, Undo};
use clawstore::ops::read::Subject;
use clawstore::ops::{Intent, Target};
use clawstore::{Error, Missing};
use serde_json::json;

use super::way_back;
use crate::cli::args::Selector;
use crate::cli::context::Context;
use crate::cli::failure::Outcome;
use crate::cli::format::{age, count};
use crate::cli::reach::Writing;

/// Take back the last thing that made a chat forget
///
/// That is a reset, a compaction, a trim, a rewind or a deletion, whoever made it. What was said
/// since stays, after the rest. Each run goes one step further back. The conversation as it was is
/// kept as an earlier generation.
///
/// After `clawstore protect` this works while the Gateway runs, and the owner can type /undo in
/// the chat. Otherwise stop the Gateway, or add --restart.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  clawstore sessions undo main
  clawstore sessions undo telegram:direct:42 --dry-run")]
#[group(id = "undoing")]
pub struct Args {
    /// A key, with or without `agent:<id>:`, or a session id
    key: String,
    /// Say what would come back, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    writing: Writing,
}

pub fn run(context: &mut Context, selector: &Selector, args: &Args) -> Outcome {
    let intent = if args.dry_run { Intent::Read } else { Intent::Change };
    let (target, key) = context.find(selector, &args.key, intent, key_of_chat)?;
    let target = args.writing.apply(target);
    // Planned first, so that the Gateway is not stopped for nothing.
    let mut undo = edit::plan_undo(&target, &key)?;
    let mut has_restarted = false;
    if !args.dry_run {
        let stopped = args.writing.restart.stop([&target])?;
        has_restarted = stopped.is_some();
        undo = edit::undo(&target, &key, context.now_ms)?;
    }
    if context.json {
        return context.out.json(&json!({
            "ok": true, "key": key, "dryRun": args.dry_run, "undone": undo.forgetting.as_str(),
            "happenedAt": undo.at_ms, "messages": undo.messages, "keptAs": undo.kept_as,
        }));
    }
    let (what, messages) =
        (describe(&undo, context.now_ms), count(undo.messages as u64, "message"));
    if args.dry_run {
        return context
            .out
            .safe_line(format_args!("Would undo {what} of {key}, and bring back {messages}."));
    }
    context.out.safe_line(format_args!("Undid {what} of {key}, and brought back {messages}."))?;
    way_back::print_replace_command(
        &mut context.out,
        &target,
        &key,
        undo.kept_as.as_ref(),
        has_restarted,
    )
}

/// Such as `the reset (5m ago)`.
pub fn describe(undo: &Undo, now_ms: i64) -> String {
    match undo.at_ms {
        Some(at_ms) => format!("the {} ({})", undo.forgetting.as_str(), age(now_ms, Some(at_ms))),
        None => format!("the {}", undo.forgetting.as_str()),
    }
}

/// The key that `given` means, whether its session is live or was deleted.
fn key_of_chat<'t>(targets: &'t [Target], given: &str) -> clawstore::Result<(&'t Target, String)> {
    let (target, subject) = match Subject::find(targets, given, false) {
        Err(Error::NotFound(Missing::RemovedSession { .. })) => {
            Subject::find(targets, given, true)?
        }
        found => found?,
    };
    let key = subject.key().ok_or_else(|| clawstore::Refusal::NoKey { given: given.to_owned() })?;
    Ok((target, key.to_owned()))
}
