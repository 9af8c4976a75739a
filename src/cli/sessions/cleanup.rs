//! `clawstore sessions cleanup`

use clawstore::ops::removal::Cleanup;
use clawstore::ops::{CleanupOptions, Intent, Target};
use clawstore::policy::{Glob, MaintenanceMode, Selectors, parse_duration_ms};
use clawstore::store::Removal;
use serde_json::{Value, json};

use super::cleanup_report::Report;
use crate::cli::args::Selector;
use crate::cli::context::Context;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::output::{self, safe};
use crate::cli::reach::Writing;
use crate::cli::restart::{self, Restart};

/// Remove old sessions, restorably
///
/// Follows session.maintenance in openclaw.json. Nothing goes without --enforce, a --fix option,
/// or mode "enforce" there. What is removed goes to the trash, and on SQLite conversations are
/// archived in place. Only a configured maxDiskBytes deletes sessions outright.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  clawstore sessions cleanup --dry-run
  clawstore sessions cleanup --all-agents --enforce --quiet
  clawstore sessions cleanup --match 'cron:*' --keep-last 5 --enforce --restart")]
pub struct Args {
    /// Show what --enforce would remove, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Apply the rules whatever the configured mode
    #[arg(long)]
    enforce: bool,
    /// Remove rows whose transcript is absent or has no message
    #[arg(long)]
    fix_missing: bool,
    /// Remove the per-person direct chats that dmScope "main" no longer uses
    #[arg(long)]
    fix_dm_scope: bool,
    /// Protect this session, with or without `agent:<id>:`
    #[arg(long, value_name = "KEY")]
    active_key: Option<String>,
    /// Print nothing on success
    #[arg(long, short)]
    quiet: bool,
    /// Keys that match, with or without `agent:<id>:`; * is any text and ? any character
    #[arg(long = "match", value_name = "GLOB", help_heading = SELECTING)]
    pattern: Option<String>,
    /// Sessions last updated longer ago than this, such as 7d or 12h
    #[arg(long, value_name = "DURATION", value_parser = duration_ms, help_heading = SELECTING)]
    older_than: Option<i64>,
    /// All but the newest N runs of each cron job, and of each label
    #[arg(long, value_name = "N", help_heading = SELECTING)]
    keep_last: Option<usize>,
    /// Let --match take groups and threads too
    #[arg(long, requires = "pattern", help_heading = SELECTING)]
    include_durable: bool,
    #[command(flatten)]
    writing: Writing,
}

const SELECTING: &str = "Selecting in place of the age and cap rules";

fn duration_ms(text: &str) -> Result<i64, &'static str> {
    parse_duration_ms(text)
        .ok_or("it must be a duration such as 7d, 12h or 1d12h (units: ms, s, m, h, d)")
}

impl Args {
    fn options(&self, mode: MaintenanceMode) -> CleanupOptions {
        CleanupOptions {
            enforce: self.dry_run || mode == MaintenanceMode::Enforce,
            fix_missing: self.fix_missing,
            fix_dm_scope: self.fix_dm_scope,
            active_key: self.active_key.clone(),
            selectors: Selectors {
                pattern: self.pattern.as_deref().map(Glob::new),
                older_than_ms: self.older_than,
                keep_last: self.keep_last,
                include_durable: self.include_durable,
            },
        }
    }
}

pub fn run(context: &mut Context, selector: &Selector, args: &Args) -> Outcome {
    let (install, targets) =
        (context.install()?, context.targets(&selector.configured()?, Intent::Change)?);
    let mode = if args.enforce {
        MaintenanceMode::Enforce
    } else {
        MaintenanceMode::configured(install.config().get("session.maintenance.mode")?)?
    };
    let (options, run) = (args.options(mode), Removal::new("cleanup", context.now_ms));
    let run = (!args.dry_run).then_some(&run);

    // One agent that cannot be cleaned must not keep the others from it.
    let (mut stores, mut failure) = (Vec::new(), None);
    let is_one_of_many = targets.len() > 1;
    for target in targets {
        let target = &args.writing.apply(target);
        let cleaned = clean(target, &options, run, &args.writing.restart, context.now_ms);
        let cleanup = match cleaned.map_err(restart::advise) {
            Err(error) if is_one_of_many => {
                stores.push(json!({"agentId": target.agent_id(), "error": error.to_json()}));
                failure = failure.or(Some(Failure::Reported(error.report(false))));
                continue;
            }
            cleanup => cleanup?,
        };
        let report = Report { target, cleanup: &cleanup, options: &options, mode, run };
        let mut printed = Ok(());
        if context.json {
            stores.push(report.to_json());
        } else if !args.quiet {
            printed = report.print(context, is_one_of_many).and_then(|()| context.out.flush());
        }
        // After the report, whose "Applied maintenance" would otherwise be the last word.
        for (key, why) in cleanup.refusals() {
            output::to_stderr(&safe(&format!("error: {key} was left as it is. {why}")));
            failure = failure.or(Some(Failure::Answered));
        }
        printed?;
    }
    if context.json && (!args.quiet || failure.is_some()) {
        context.out.json(&match <[Value; 1]>::try_from(stores) {
            Ok([store]) => store,
            Err(stores) => json!({"allAgents": true, "mode": mode, "dryRun": args.dry_run, "runId": run.map(|run| &run.run_id), "stores": stores}),
        })?;
    }
    failure.map_or(Ok(()), Err)
}

/// What was done, or without a `run` what would be.
fn clean(
    target: &Target,
    options: &CleanupOptions,
    run: Option<&Removal>,
    restart: &Restart,
    now_ms: i64,
) -> Outcome<Cleanup> {
    let plan = target.plan_cleanup(options, now_ms)?;
    let Some(run) = run else { return Ok(plan) };
    let _stopped = restart.stop([target].into_iter().filter(|_| plan.needs_gateway_stopped()))?;
    Ok(target.apply_cleanup(&plan, run)?)
}
