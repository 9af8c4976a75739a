//! `clawstore sessions compact`

use std::num::NonZeroU64;

use clawstore::openclaw::is_plugin_enabled;
use clawstore::ops::edit::{self, Compaction, Summariser};
use clawstore::ops::{Intent, read};
use serde_json::Value;

use super::way_back;
use crate::cli::args::Selector;
use crate::cli::context::Context;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::output::{self, safe};
use crate::cli::reach::{Program, Reach};

/// Shorten a conversation: have a model summarise it, or keep its last lines
///
/// Nothing is lost. A summary is added to the transcript, and from then on stands for what came
/// before the recent tail. With --max-lines the earlier transcript is kept as a .bak generation.
/// While OpenClaw's Gateway runs on these sessions, it is asked to do the work. While it is
/// stopped, a SQLite install gets the result through OpenClaw's import, under a new session id.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  clawstore sessions compact agent:main:main
  clawstore sessions compact global --agent work --max-lines 200")]
pub struct Args {
    /// The session. `global` needs --agent
    key: String,
    /// Keep this many lines, the header included, and use no model
    #[arg(long, value_name = "N")]
    max_lines: Option<NonZeroU64>,
    #[command(flatten)]
    program: Program,
    #[command(flatten)]
    reach: Reach,
}

/// OpenClaw 2026.9 fails with this reason if there is nothing new to summarise.
const ALREADY_COMPACTED: &str = "Already compacted";

pub fn run(context: &mut Context, selector: &Selector, args: &Args) -> Outcome {
    let Args { key, max_lines, reach, .. } = args;
    if selector.all_agents {
        return Err(Failure::Usage("compact takes one session; leave out --all-agents".into()));
    }
    if key.trim().eq_ignore_ascii_case("global")
        && selector.agent.is_none()
        && selector.store.is_none()
    {
        return Err(Failure::Usage(
            "each agent has a session `global`; choose with --agent".into(),
        ));
    }
    let (answer, undo) = match reach.named(context, selector)? {
        Some(mut client) => (client.compact(key, selector.agent.as_deref(), *max_lines)?, None),
        None => compact_here(context, selector, args).map(|(answer, undo)| (answer, Some(undo)))?,
    };
    if context.json {
        context.out.json(&answer)?;
    }
    let key = answer["key"].as_str().unwrap_or(key);
    if answer["ok"] != true {
        let reason = answer["reason"].as_str().unwrap_or("no reason was given");
        output::to_stderr(&safe(&format!(
            "Compaction failed for session {key}: {}.",
            reason.trim_end_matches('.')
        )));
        if max_lines.is_none() && reason != ALREADY_COMPACTED {
            output::to_stderr(
                "hint: no summary was written, so the session is as it was; \
                 try again, name another model in agents.defaults.compaction.model, or \
                 use --max-lines, which needs no model",
            );
        }
        return Err(Failure::Answered);
    }
    if context.json {
        return Ok(());
    }
    describe(&answer, key).try_for_each(|line| context.out.safe_line(line))?;
    match undo.filter(|_| answer["compacted"] == true) {
        Some(undo) => context.out.line(format_args!("To undo: {undo}")),
        None => Ok(()),
    }
}

/// Returns the answer, and the command that takes the compaction back.
fn compact_here(
    context: &mut Context,
    selector: &Selector,
    args: &Args,
) -> Outcome<(Value, String)> {
    let targets =
        context.targets(&selector.configured()?.or_agent_of(&args.key), Intent::Change)?;
    let (target, session) = read::resolve(&targets, &args.key)?;
    let (target, install) = (args.reach.apply(target.clone(), &args.program), context.install()?);
    let done = match args.max_lines {
        Some(max_lines) => edit::trim(&target, &session.key, max_lines, context.now_ms)?,
        None => edit::summarise(&target, &session.key, |session| {
            let summariser = Summariser::for_session(&install, target.agent_id(), &session.row)?;
            Ok(summariser.within(args.reach.timeout))
        })?,
    };
    let needs_restart = matches!(done, Compaction::ByGateway(_)) && !is_plugin_enabled(&install);
    let undo = way_back::restarting(&target, &["undo", &session.key], needs_restart);
    Ok((done.to_json(&session.key), undo))
}

/// In OpenClaw's words, which scripts look for.
fn describe(answer: &Value, key: &str) -> impl Iterator<Item = String> {
    let result = &answer["result"];
    let tokens = result["tokensBefore"].as_u64().zip(result["tokensAfter"].as_u64());
    let first = match (
        answer["compacted"] == true,
        tokens,
        answer["kept"].as_u64(),
        answer["reason"].as_str(),
    ) {
        (true, Some((before, after)), ..) => {
            format!("Compacted session {key} ({before} → {after} tokens).")
        }
        (true, _, Some(kept), _) => format!("Compacted session {key} (kept {kept} lines)."),
        (true, ..) => format!("Compacted session {key}."),
        _ if result["details"]["pending"] == true => {
            format!("Compaction started for session {key}.")
        }
        (.., Some(reason)) => format!("No compaction needed for session {key} ({reason})."),
        _ => format!("No compaction needed for session {key}."),
    };
    let archived = answer["archived"].as_str().map(|name| format!("Archived transcript: {name}"));
    let seems_larger = tokens.filter(|(before, after)| answer["compacted"] == true && after >= before).map(|_| {
        "The first figure comes from the provider and the second is an estimate, so the two may not compare.".to_owned()
    });
    [first].into_iter().chain(archived).chain(seems_larger)
}
