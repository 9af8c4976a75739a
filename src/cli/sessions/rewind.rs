//! `clawstore sessions rewind`

use std::num::NonZeroUsize;

use clawstore::ops::{Intent, edit, read};
use serde_json::json;

use super::way_back;
use crate::cli::args::Selector;
use crate::cli::context::Context;
use crate::cli::failure::Outcome;
use crate::cli::format::count;
use crate::cli::reach::Writing;

/// Drop the last turns of a conversation
///
/// A turn is a person's message and all that followed it. Use this when a model provider refuses a
/// message, and so every turn after it. The conversation as it was is kept as an earlier
/// generation, and `sessions undo` brings the turns back.
///
/// After `clawstore protect` this works while the Gateway runs. Otherwise stop the Gateway, or add
/// --restart.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  clawstore sessions rewind telegram:direct:42 --turns 2")]
#[group(id = "rewinding")]
pub struct Args {
    /// A key, with or without `agent:<id>:`, or a session id
    key: String,
    /// How many turns to drop
    #[arg(long, value_name = "N", default_value = "1")]
    turns: NonZeroUsize,
    /// Say how much would be dropped, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    writing: Writing,
}

pub fn run(context: &mut Context, selector: &Selector, args: &Args) -> Outcome {
    let intent = if args.dry_run { Intent::Read } else { Intent::Change };
    let targets = context.targets(&selector.configured()?.or_agent_of(&args.key), intent)?;
    let (target, session) = read::resolve(&targets, &args.key)?;
    let (target, key) = (args.writing.apply(target.clone()), session.key);
    // Planned first, so that the Gateway is not stopped for nothing.
    let mut rewind = edit::plan_rewind(&target, &key, args.turns)?;
    let mut has_restarted = false;
    if !args.dry_run {
        let stopped = args.writing.restart.stop([&target])?;
        has_restarted = stopped.is_some();
        rewind = edit::rewind(&target, &key, args.turns, context.now_ms)?;
    }
    if context.json {
        return context.out.json(&json!({
            "ok": true, "key": key, "dryRun": args.dry_run, "turns": args.turns,
            "messages": rewind.messages, "from": rewind.from_ms, "keptAs": rewind.kept_as,
        }));
    }
    let verb = if args.dry_run { "Would drop" } else { "Dropped" };
    let turns = count(args.turns.get() as u64, "turn");
    let messages = count(rewind.messages as u64, "message");
    context.out.safe_line(format_args!("{verb} {turns} ({messages}) from the end of {key}."))?;
    if args.dry_run {
        return Ok(());
    }
    context.out.line(format_args!(
        "To undo: {}",
        way_back::restarting(&target, &["undo", &key], has_restarted)
    ))
}
