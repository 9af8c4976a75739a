//! `clawstore sessions repair`

use clawstore::ops::edit::{self, Mend, Mending, Repair};
use clawstore::ops::{Intent, Target, read};
use clawstore::policy::Complaint;
use clawstore::session::LogName;
use serde_json::{Value, json};

use super::way_back;
use crate::cli::args::Selector;
use crate::cli::context::Context;
use crate::cli::failure::Outcome;
use crate::cli::format::count;
use crate::cli::output::Output;
use crate::cli::reach::Writing;

/// Text lists this many mends.
const MAX_LISTED: usize = 20;
const MAX_ERROR_BYTES: usize = 500;

/// Mend a transcript that a model provider refuses
///
/// It mends a tool result without its call, a call without its result, a missing header, broken
/// parents and lone surrogates. If the last turn failed, it also mends what the provider's error
/// names: a signature or an item of reasoning, an image or its media type, an empty text, or a tool
/// call's id, name or arguments. The transcript as it was is kept as an earlier generation.
///
/// After `clawstore protect` this works while the Gateway runs. Otherwise stop the Gateway, or add
/// --restart. A SQLite install gets the result under a new session id.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  clawstore sessions repair telegram:direct:123 --dry-run")]
#[group(id = "repairing")]
pub struct Args {
    /// A key, with or without `agent:<id>:`, or a session id
    key: String,
    /// Say what would be mended, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    writing: Writing,
}

pub fn run(context: &mut Context, selector: &Selector, args: &Args) -> Outcome {
    let intent = if args.dry_run { Intent::Read } else { Intent::Change };
    let (target, session) = context.find(selector, &args.key, intent, read::resolve)?;
    let (key, target) = (session.key, &args.writing.apply(target));
    // Planned first, so that the Gateway is not stopped for nothing.
    let mut repair = edit::plan_repair(target, &key)?;
    if !args.dry_run && !repair.mends.is_empty() {
        let _stopped = args.writing.restart.stop([target])?;
        repair = edit::repair(target, &key, context.now_ms)?;
    }
    let Repair { mends, kept_as, last_error, mends_last_error, .. } = repair;
    let error_left = last_error.as_deref().filter(|_| !mends_last_error);
    let next_step = match error_left {
        Some(error) => Some(next_step(target, &key, error)?),
        None => None,
    };
    if context.json {
        let listed =
            |found: &Mending| json!({"code": describe(found.mend).0, "record": found.record});
        return context.out.json(&json!({
            "key": key,
            "dryRun": args.dry_run,
            "repaired": kept_as.is_some(),
            "mends": mends.iter().map(listed).collect::<Value>(),
            "keptAs": kept_as.as_ref().map(LogName::as_str),
            "lastError": last_error,
            "nextStep": next_step,
        }));
    }
    let out = &mut context.out;
    if mends.is_empty() {
        let Some((error, next_step)) = error_left.zip(next_step) else {
            return out.safe_line(format_args!("{key} needs no repair."));
        };
        out.safe_line(format_args!(
            "There is nothing to mend in {key}, but its last turn failed:"
        ))?;
        return advise(out, error, &next_step);
    }
    let verb = if args.dry_run { "Would mend" } else { "Mended" };
    out.safe_line(format_args!("{verb} {} in {key}:", count(mends.len() as u64, "fault")))?;
    for found in mends.iter().take(MAX_LISTED) {
        out.line(format_args!("  record {}: {}", found.record, describe(found.mend).1))?;
    }
    if mends.len() > MAX_LISTED {
        out.line(format_args!("  and {} more; --json lists them all", mends.len() - MAX_LISTED))?;
    }
    match kept_as {
        Some(name) => out.safe_line(format_args!("The transcript as it was is kept as {name}."))?,
        None => out.line("Nothing was changed.")?,
    }
    let Some((error, next_step)) = error_left.zip(next_step) else { return Ok(()) };
    out.line("Its last turn failed with an error that these repairs may not cure:")?;
    advise(out, error, &next_step)
}

fn advise(out: &mut Output, error: &str, next_step: &str) -> Outcome {
    out.safe_line(format_args!("  {}", &error[..error.floor_char_boundary(MAX_ERROR_BYTES)]))?;
    out.safe_line(next_step)
}

fn next_step(target: &Target, key: &str, error: &str) -> Outcome<String> {
    Ok(match (Complaint::in_error(error), edit::failing_turns(target, key)?) {
        (Some(Complaint::Overflow), _) => {
            let compact = way_back::command(target, &["compact", key]);
            format!("The conversation is too long for the model. Shorten it with: {compact}")
        }
        (Some(Complaint::Account), _) => "The provider refused the account, not the conversation. Check its key, credit and rate limits.".into(),
        (_, Some(turns)) => {
            let rewind = way_back::command(target, &["rewind", key, "--turns", &turns.to_string()]);
            format!("If the provider was down, just try again. Otherwise drop the turns that it refuses with: {rewind}")
        }
        (_, None) => "Send it another message. If that fails too, start afresh with /new.".into(),
    })
}

/// Its code, and what it is with what is done about it.
fn describe(mend: Mend) -> (&'static str, &'static str) {
    match mend {
        Mend::MissingHeader => {
            ("header_missing", "the transcript lacks its header line; one is added")
        }
        Mend::BrokenParent => (
            "parent_broken",
            "the entry that it follows is missing or out of order; it is linked to the one before it",
        ),
        Mend::CallWithoutResult => (
            "tool_call_unanswered",
            "a tool call has no result; one is added that says it may not have run",
        ),
        Mend::ResultWithoutCall => {
            ("tool_result_unmatched", "a tool result has no call; it is taken out")
        }
        Mend::BrokenText => ("text_broken", "a character is not valid Unicode; it becomes U+FFFD"),
        Mend::RefusedThinking => {
            ("thinking_refused", "the provider refuses its reasoning; that is taken out")
        }
        Mend::RefusedImage => {
            ("image_refused", "the provider refuses its image; a note takes its place")
        }
        Mend::ImageType => (
            "image_type_wrong",
            "an image's media type is refused; it is corrected, or a note takes the image's place",
        ),
        Mend::ToolId => ("tool_id_refused", "a tool call's id is refused; it gets another"),
        Mend::ToolName => ("tool_name_refused", "a tool's name is refused; it gets a valid one"),
        Mend::ToolArguments => (
            "tool_arguments_refused",
            "a tool call's arguments are not a JSON object; they are put in one",
        ),
        Mend::EmptyText => ("text_empty", "the provider refuses its empty text; that is taken out"),
        Mend::RepeatedToolId => (
            "tool_id_repeated",
            "two tool calls have one id; a retried one is taken out, any other renamed",
        ),
    }
}
