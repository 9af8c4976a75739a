//! What one store's cleanup did or would do, as text and as JSON.

use std::collections::{BTreeMap, HashMap};

use clawstore::ops::read::{self, Listed};
use clawstore::ops::removal::{Cleanup, Place};
use clawstore::ops::{CleanupOptions, Target};
use clawstore::policy::{Action, Fate, Item, MaintenanceMode, Step};
use clawstore::session::Query;
use clawstore::store::Removal;
use serde_json::{Value, json};

use super::cells;
use super::way_back::{print_worktrees, undo_command};
use crate::cli::context::Context;
use crate::cli::failure::Outcome;
use crate::cli::format::{self, bytes, count};
use crate::cli::output::{Output, Style, safe};
use crate::cli::table::{Column, Table};

/// Each count's action, and what a preview says of it.
const COUNTS: [(Action, &str); 6] = [
    (Action::PruneMissing, "prune missing transcripts"),
    (Action::RetireDmScope, "retire stale direct DM sessions"),
    (Action::PruneModelRun, "prune stale model-run probes"),
    (Action::PruneStale, "prune stale"),
    (Action::CapOverflow, "cap overflow"),
    (Action::PruneSelected, "prune selected"),
];

pub struct Report<'a> {
    pub target: &'a Target,
    pub cleanup: &'a Cleanup,
    pub options: &'a CleanupOptions,
    pub mode: MaintenanceMode,
    /// `None` for a preview.
    pub run: Option<&'a Removal>,
}

impl Report<'_> {
    pub fn to_json(&self) -> Value {
        let mut report = self.cleanup.to_json(self.target.agent_id(), self.mode, self.run);
        if let Some(Place::Gateway(url)) = &self.cleanup.place {
            report["gateway"] = json!({"url": url, "leftToIt": ["files", "diskBudget"]});
        }
        report
    }

    pub fn print(&self, context: &mut Context, names_agent: bool) -> Outcome {
        if names_agent {
            context.out.line(format_args!("Agent: {}", self.target.agent_id()))?;
        }
        context.out.safe_line(format_args!("Session store: {}", self.cleanup.path.display()))?;
        match self.run {
            // A script reads the lines that OpenClaw prints.
            None if self.cleanup.removed.is_empty() && context.out.columns.is_some() => {
                let sessions = count(self.cleanup.after_count(), "session");
                context.out.line(format_args!(
                    "Nothing to clean up: the rules keep all of the {sessions}."
                ))?;
                self.print_limits(&mut context.out)?;
            }
            Some(run) => self.print_outcome(context, run)?,
            None => self.print_preview(context)?,
        }
        if names_agent { context.out.line("") } else { Ok(()) }
    }

    fn print_outcome(&self, context: &mut Context, run: &Removal) -> Outcome {
        let (cleanup, install, out) = (self.cleanup, context.install()?, &mut context.out);
        out.line(format_args!("Applied maintenance. Current entries: {}", cleanup.after_count()))?;
        let is_trashed_file =
            |step: &&Step| matches!(step.item, Item::Log(_)) && step.fate == Fate::Trash;
        let files = cleanup.removed.iter().filter(is_trashed_file).count() as u64;
        let [rows, archived] =
            [Fate::Trash, Fate::Archive].map(|fate| cleanup.keys(&[fate]).len() as u64);
        if rows + files > 0 {
            // With selectors, the only files that go by themselves are the runs of jobs.
            let file = if self.options.selectors.is_set() && files > 0 {
                "old run"
            } else {
                "unreferenced file"
            };
            out.line(format_args!(
                "Removed {} and {}.",
                count(rows, "session"),
                count(files, file)
            ))?;
        }
        let chose_nothing = cleanup.removed.is_empty() && cleanup.kept.is_empty();
        if self.options.enforce && chose_nothing {
            match cleanup.spared {
                _ if !self.options.selectors.is_set() => out.line("Nothing was due to be removed.")?,
                0 => out.line("Nothing was removed, because no session meets these options.")?,
                spared => out.line(format_args!(
                    "Nothing was removed. Cleanup passed over {}, and no other meets these options. `clawstore sessions explain KEY` tells what protects a session, such as a recent restore.",
                    count(spared, "protected session")
                ))?,
            }
        }
        if archived > 0 {
            out.line(format_args!("Archived {}.", count(archived, "session")))?;
        }
        let are_files_kept_out =
            files > 0 && matches!(cleanup.place, Some(Place::Import | Place::Gateway(_)));
        if are_files_kept_out {
            out.line("What was removed is in the trash, where `clawstore sessions --trash` lists each run's conversation as ID.jsonl. A run cannot rejoin its cron job, but `clawstore sessions restore ID.jsonl --as NEW_KEY` makes it a session of its own.")?;
        }
        if cleanup.can_be_undone() && (rows + archived > 0 || !are_files_kept_out) {
            out.line(format_args!(
                "To undo: {}",
                undo_command(&install, self.target, run, cleanup)
            ))?;
        }
        if let Some(Place::Gateway(url)) = &cleanup.place {
            out.line(format_args!(
                "Unused files and the maxDiskBytes limit were left to the Gateway at {url}, which sees to them itself."
            ))?;
        }
        print_worktrees(out, cleanup)?;
        if let (expired @ 1.., _) = cleanup.tally(Action::Expired, false) {
            let expired = count(expired, "expired item");
            out.line(format_args!("Deleted {expired} from the trash and the archives."))?;
        }
        self.print_erased(out, "Erased for good")?;
        if cleanup.reclaimed_bytes > 0 {
            out.line(format_args!(
                "Freed {} of unused space in clawstore's store.",
                bytes(cleanup.reclaimed_bytes)
            ))?;
        }
        self.print_limits(out)?;
        if self.options.enforce {
            Ok(())
        } else {
            out.line("The mode is warn, so no session was removed for its age or to make room. Add --dry-run to see which would go, or --enforce to remove them.")
        }
    }

    /// Names all that cannot be restored.
    fn print_erased(&self, out: &mut Output, title: &str) -> Outcome {
        let (keys, files) = (self.cleanup.erased_keys(), self.cleanup.erased_files());
        if !keys.is_empty() || !files.is_empty() {
            out.line(format_args!("{title}:"))?;
        }
        keys.into_iter().chain(files).try_for_each(|name| out.safe_line(format_args!("  {name}")))
    }

    fn print_limits(&self, out: &mut Output) -> Outcome {
        if let Some(budget) = self.cleanup.budget {
            let (before, after) =
                (bytes(budget.total_bytes_before), bytes(budget.total_bytes_after));
            out.line(format_args!(
                "Disk budget: {before} -> {after} of {} ({} and {} deleted outright)",
                bytes(budget.max_bytes),
                count(budget.removed_entries, "session"),
                count(budget.removed_files, "file")
            ))?;
        }
        let Some(over) = &self.cleanup.over_limit else { return Ok(()) };
        let reasons: Vec<_> = over
            .protected
            .iter()
            .map(|(why, number)| format!("{number} {}", why.describe()))
            .collect();
        let total = count(over.protected.values().sum(), "protected session");
        out.line(format_args!(
            "Still over {} because of {total}: {}.",
            over.setting,
            reasons.join("; ")
        ))
    }

    fn print_preview(&self, context: &mut Context) -> Outcome {
        let (cleanup, out) = (self.cleanup, &mut context.out);
        out.line(format_args!("Maintenance mode: {}", self.mode.as_str()))?;
        out.line(format_args!(
            "Entries: {} -> {} (remove {})",
            cleanup.before_count,
            cleanup.after_count(),
            cleanup.before_count - cleanup.after_count()
        ))?;
        for (action, what) in COUNTS.into_iter().filter(|(action, ..)| {
            *action != Action::PruneSelected || self.options.selectors.is_set()
        }) {
            out.line(format_args!("Would {what}: {}", cleanup.tally(action, false).0))?;
        }
        if !cleanup.keys(&[Fate::Archive]).is_empty() {
            let capped = cleanup.tally(Action::CapOverflow, true).0;
            let inactive = cleanup.keys(&[Fate::Archive]).len() as u64 - capped;
            out.line(format_args!("Would archive inactive sessions: {inactive}"))?;
            out.line(format_args!("Would archive cap overflow: {capped}"))?;
        }
        out.line(format_args!(
            "Would prune unreferenced artifacts: {}",
            cleanup.tally(Action::Unreferenced, false).0
        ))?;
        if let (expired @ 1.., _) = cleanup.tally(Action::Expired, false) {
            out.line(format_args!("Would delete expired trash and archives: {expired}"))?;
        }
        self.print_erased(out, "Would erase for good")?;
        self.print_limits(out)?;
        if cleanup.before_count == 0 { Ok(()) } else { self.print_actions(context) }
    }

    fn print_actions(&self, context: &mut Context) -> Outcome {
        let install = context.install()?;
        let steps: HashMap<&str, &Step> = self.cleanup.sessions().collect();
        let mut table = Table::new([
            Column::kept("Action", 19),
            Column::KEY,
            Column::kept("Age", 9),
            Column::optional("Model", 14),
            Column::optional("Flags", 0),
        ]);
        let mut by_label: BTreeMap<(String, String), [u64; 2]> = BTreeMap::new();
        for Listed { agent_id, session, .. } in
            read::list(std::slice::from_ref(self.target), &Query::default())?.sessions
        {
            let step = steps.get(&*session.key);
            let label = session
                .row
                .text("label")
                .map_or("(unlabeled)".to_owned(), |label| safe(&label).into_owned());
            by_label.entry((label.to_lowercase(), label)).or_default()
                [usize::from(step.is_some_and(|step| step.fate != Fate::Archive))] += 1;
            table.push([
                match step {
                    None => (Style::Dim, "keep".to_owned()),
                    Some(step) if step.fate == Fate::Archive => {
                        (Style::Plain, "archive".to_owned())
                    }
                    Some(step) => (Style::Warning, step.action.as_str().to_owned()),
                },
                (Style::Accent, session.key.clone()),
                (Style::Dim, format::age(context.now_ms, session.updated_at_ms())),
                (Style::Plain, install.config().session_model(&agent_id, &session.row).id),
                cells::flags(&session.row),
            ]);
        }
        let out = &mut context.out;
        out.line("\nPlanned session actions:")?;
        table.print(out)?;
        out.line("\nSummary by Label:")?;
        let width =
            by_label.keys().map(|(_, label)| label.chars().count()).max().unwrap_or(0).min(40);
        for ((_, label), [kept, pruned]) in &by_label {
            out.line(format_args!("{label:width$}  {kept} kept, {pruned} pruned"))?;
        }
        out.line(format_args!(
            "Total: {} kept, {} pruned",
            self.cleanup.after_count(),
            self.cleanup.before_count - self.cleanup.after_count()
        ))
    }
}
