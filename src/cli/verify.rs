//! `clawstore verify`

use std::path::PathBuf;

use clawstore::Missing;
use clawstore::ops::{Intent, Scope, Target, admin};
use clawstore::store::{Problem, Rebuilt, Verification};
use serde_json::{Value, json};

use super::args::Selector;
use super::context::Context;
use super::failure::{Failure, Outcome};
use super::format::{bytes, count};
use super::output::{Output, for_a_shell};

/// Check every checksum in a store, and each index against the rows
///
/// Covers every agent unless one is chosen. Exits with 1 if anything is damaged.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  clawstore verify\n  clawstore verify --agent main --repair")]
pub struct Args {
    /// Rebuild a damaged store from what is sound in it, and keep the damaged files aside
    #[arg(long)]
    repair: bool,
    #[command(flatten)]
    selector: Selector,
}

/// One store as it is now.
pub struct Checked {
    pub agent_id: String,
    pub path: PathBuf,
    /// `None` if there is no store.
    pub found: Option<Verification>,
    pub repair: Option<Rebuilt>,
    /// What to do if it has problems.
    pub remedy: String,
    /// What to do if an earlier repair could not recover everything.
    pub remedy_for_holes: String,
}

pub fn run(context: &mut Context, args: &Args) -> Outcome {
    let named = args.selector.store.as_ref().map(|path| path.to_string_lossy());
    let selector = named.map_or(String::new(), |path| format!(" --store {}", for_a_shell(&path)));
    let check = |target: &Target| {
        let (mut found, mut repair) = (admin::verify(target)?, None);
        if args.repair && found.as_ref().is_some_and(|found| !found.problems.is_empty()) {
            (repair, found) = (Some(admin::rebuild_store(target)?), admin::verify(target)?);
        }
        if found.as_ref().is_some_and(|found| found.problems.is_empty())
            && target.location().is_some()
        {
            // Catching up raises the alarm if OpenClaw has lost sessions.
            target.read(Scope::Rows, |_| Ok(()))?;
        }
        target.release();
        Ok(Checked {
            agent_id: target.agent_id().to_owned(),
            path: target.store_dir().to_owned(),
            found,
            repair,
            remedy: format!(
                "`clawstore verify --repair{selector}` rebuilds it from the parts that are not damaged"
            ),
            remedy_for_holes: format!(
                "If you have a backup from before the damage, `clawstore sessions restore --all --from DIR{selector}` puts back what it has. Whatever is still listed after that is lost"
            ),
        })
    };
    let targets = context.whole_targets(&args.selector.everything()?, Intent::Read)?;
    let stores = targets.iter().map(check).collect::<Outcome<Vec<_>>>()?;
    // A script that checks its backup must not pass on a wrong path.
    if let Some(path) = &args.selector.store
        && stores.iter().all(|store| store.found.is_none())
    {
        return Err(clawstore::Error::from(Missing::Store { dir: path.clone() }).into());
    }
    report(context, &stores)
}

pub fn report(context: &mut Context, stores: &[Checked]) -> Outcome {
    let ok = stores.iter().flat_map(|store| &store.found).all(|found| found.problems.is_empty());
    if context.json {
        context.out.json(
            &json!({"ok": ok, "stores": stores.iter().map(Checked::to_json).collect::<Value>()}),
        )?;
    } else {
        stores.iter().try_for_each(|store| store.print(&mut context.out))?;
    }
    if ok { Ok(()) } else { Err(Failure::Answered) }
}

impl Checked {
    fn to_json(&self) -> Value {
        let mut store = json!(self.found.clone().unwrap_or_default());
        let paths =
            |paths: &[PathBuf]| Value::from_iter(paths.iter().map(|path| path.to_string_lossy()));
        store["setAside"] = paths(self.found.as_ref().map_or(&[], |found| &found.set_aside));
        store["agentId"] = self.agent_id.as_str().into();
        store["path"] = self.found.as_ref().map(|_| self.path.to_string_lossy()).into();
        if let Some(repair) = &self.repair {
            store["repair"] = json!({
                "rowsKept": repair.rows_kept,
                "rowsRemade": repair.rows_remade,
                "incomplete": repair.incomplete,
                "forgotPurge": repair.forgot_purge,
                "lostWrites": repair.lost_writes,
                "lostCosts": repair.lost_costs,
                "forgotEventIds": repair.forgot_event_ids,
                "setAside": paths(&repair.set_aside),
            });
        }
        store
    }

    fn print(&self, out: &mut Output) -> Outcome {
        let path = self.path.display();
        let Some(found) = &self.found else {
            return out.line(format_args!(
                "Agent {} has no store; `clawstore doctor --fix` makes one",
                self.agent_id
            ));
        };
        if let Some(repair) = &self.repair {
            out.safe_line(format_args!("Rebuilt {path}"))?;
            repair.rows_remade.iter().try_for_each(|key| {
                out.safe_line(format_args!("  session recovered from its transcript: {key}"))
            })?;
            repair.incomplete.iter().try_for_each(|key| {
                let mut sessions = found.holes.iter().map(|holes| holes.session.as_ref());
                let fate = if sessions.any(|session| session.is_none_or(|it| it == key)) {
                    "What could not be recovered is listed below"
                } else {
                    "They were copied again from OpenClaw, so none is lost"
                };
                out.safe_line(format_args!("  {key} had unreadable lines. {fate}"))
            })?;
            if repair.incomplete.is_empty() && repair.lost_writes == 0 && found.holes.is_empty() {
                out.line("  found no lost messages")?;
            }
            if repair.forgot_purge {
                out.line("  the record of a purge was lost; delete that session in OpenClaw too, or it comes back when it is next written to")?;
            }
            if repair.lost_writes > 0 {
                let writes = count(repair.lost_writes, "acknowledged write");
                out.line(format_args!("  {writes} had gone missing from its files; a runtime can send those events again"))?;
            }
            if repair.forgot_event_ids {
                out.line("  the ids of some events may have been lost, so an event that is sent again may be stored twice")?;
            }
        }
        for holes in &found.holes {
            out.safe_line(format_args!("In {path}, {holes}"))?;
        }
        if !found.holes.is_empty() {
            out.safe_line(format_args!("  {}", self.remedy_for_holes))?;
        }
        if found.lost_costs {
            out.line("A part of the record of costs was lost to damage, so the totals may lack the calls of erased sessions")?;
        }
        found
            .set_aside
            .iter()
            .try_for_each(|file| out.safe_line(format_args!("Kept aside: {}", file.display())))?;
        if found.uncommitted_bytes > 0 && found.problems.is_empty() {
            out.line(format_args!(
                "{} are left from a write that never finished, which is normal after a crash. There is nothing to do",
                bytes(found.uncommitted_bytes)
            ))?;
        }
        if found.unfinished_purge {
            out.line("A purge was cut short, so its text may still be on the disk; run it again")?;
        }
        if found.problems.is_empty() {
            let (rows, files) = (count(found.rows, "session"), count(found.logs, "log"));
            let damage = if found.holes.is_empty() { "damage" } else { "other damage" };
            return out.safe_line(format_args!(
                "{path} has no {damage}: {rows}, {files}, {}",
                bytes(found.segment_bytes)
            ));
        }
        for Problem { message, sessions, .. } in &found.problems {
            out.safe_line(message)?;
            sessions
                .iter()
                .try_for_each(|session| out.safe_line(format_args!("  affects {session}")))?;
        }
        if found.problems.iter().all(|problem| problem.sessions.is_empty()) {
            out.line("No session was found to use the damaged part. If a conversation has lost messages, the repair will name it")?;
        }
        let problems = count(found.problems.len() as u64, "problem");
        out.safe_line(format_args!("{path} has {problems}; {}", self.remedy))
    }
}
