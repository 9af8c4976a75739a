//! `clawstore verify`

use clawstore::Error;
use clawstore::ops::{Intent, Target};
use clawstore::store::{Problem, Verification};
use serde_json::{Value, json};

use super::args::Selector;
use super::context::Context;
use super::failure::{Failure, Outcome};
use super::format::{bytes, count};
use super::output::Output;

/// Check every checksum in a store, and each index against the rows
///
/// Covers every agent unless one is chosen. Exits with 1 if anything is damaged.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  clawstore verify --agent main")]
pub struct Args {
    #[command(flatten)]
    selector: Selector,
}

pub fn run(context: &mut Context, args: &Args) -> Outcome {
    let targets = context.targets(&args.selector.everything()?, Intent::Read)?;
    let results: Vec<_> =
        targets.iter().map(|target| Ok((target, verify(target)?))).collect::<Outcome<_>>()?;
    let ok = results.iter().flat_map(|(_, found)| found).all(|found| found.problems.is_empty());
    if context.json {
        let store = |(target, found): &(&Target, Option<Verification>)| {
            let mut store = json!(found.clone().unwrap_or_default());
            store["agentId"] = target.agent_id().into();
            store["path"] = found.as_ref().map(|_| target.store_dir().to_string_lossy()).into();
            store
        };
        context
            .out
            .json(&json!({"ok": ok, "stores": results.iter().map(store).collect::<Value>()}))?;
    } else {
        results
            .iter()
            .try_for_each(|(target, found)| print(&mut context.out, target, found.as_ref()))?;
    }
    if ok { Ok(()) } else { Err(Failure::Answered) }
}

/// `None` if there is no store.
fn verify(target: &Target) -> clawstore::Result<Option<Verification>> {
    match target.store().and_then(|store| store.map(|store| store.verify()).transpose()) {
        Err(damage @ Error::Damaged { .. }) => {
            let problems = vec![Problem { message: damage.to_string(), sessions: Vec::new() }];
            Ok(Some(Verification { problems, ..Verification::default() }))
        }
        other => other,
    }
}

fn print(out: &mut Output, target: &Target, found: Option<&Verification>) -> Outcome {
    let path = target.store_dir().display();
    let Some(found) = found else {
        return out.line(format_args!(
            "Agent {} has no store; `clawstore doctor --fix` makes one",
            target.agent_id()
        ));
    };
    if found.problems.is_empty() {
        let (rows, files) = (count(found.rows, "row"), count(found.logs, "file"));
        return out.safe_line(format_args!(
            "{path} is sound: {rows}, {files}, {} of segments",
            bytes(found.segment_bytes)
        ));
    }
    for Problem { message, sessions } in &found.problems {
        out.safe_line(message)?;
        sessions
            .iter()
            .try_for_each(|session| out.safe_line(format_args!("  affects {session}")))?;
    }
    out.safe_line(format_args!("{path} has {}", count(found.problems.len() as u64, "problem")))
}
