//! `clawstore doctor`

use std::path::PathBuf;

use clawstore::ops::admin::{self, ByteCounts, Diagnosis};
use clawstore::ops::{Intent, Target, protect, watch};
use clawstore::session::{Severity, SourceFormat, clock};
use serde_json::{Value, json};

use super::args::Selector;
use super::context::{Context, summarise};
use super::failure::{Failure, Outcome};
use super::format::{bytes, count};
use super::output::{self, Output, safe};
use super::progress::ProgressLine;
use super::reach::{Program, Secrets};

/// Report what an install holds, or migrate it with --fix
///
/// Covers every agent, configured or only on disk. OpenClaw's own files are never changed.
#[derive(clap::Args, Default)]
#[command(after_help = "\
Examples:
  clawstore doctor
  clawstore doctor --fix
  clawstore doctor --session-sqlite import --session-sqlite-all-agents --json")]
pub struct Args {
    /// Copy what is new into the store, which follows OpenClaw from then on
    #[arg(long, visible_alias = "repair")]
    pub fix: bool,
    /// With --fix: make the store the owner, because OpenClaw is retired. Changes then stay here
    #[arg(long, requires = "fix")]
    take_over: bool,
    /// With --fix: undo a take-over, and give OpenClaw the sessions. Not for legacy files that
    /// are still there
    #[arg(long, requires = "fix", conflicts_with = "take_over")]
    hand_back: bool,
    #[command(flatten)]
    program: Program,
    /// With --fix: end the alarm about sessions that OpenClaw has lost. They stay in the trash
    #[arg(long, requires = "fix")]
    accept_loss: bool,
    /// OpenClaw's spelling: `import` is --fix, and `validate` fails unless the store is whole and
    /// up to date
    #[arg(long, value_name = "MODE", conflicts_with = "fix")]
    session_sqlite: Option<Mode>,
    /// The same as --agent
    #[arg(long, value_name = "ID", conflicts_with = "agent")]
    session_sqlite_agent: Option<String>,
    /// The same as --all-agents
    #[arg(long)]
    session_sqlite_all_agents: bool,
    /// The same as --store
    #[arg(long, value_name = "PATH", conflicts_with = "store")]
    session_sqlite_store: Option<PathBuf>,
    /// Accepted for scripts written for OpenClaw. This command never asks anything
    #[arg(long, visible_alias = "yes")]
    non_interactive: bool,
    #[command(flatten)]
    selector: Selector,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
enum Mode {
    Inspect,
    DryRun,
    Import,
    Validate,
}

pub fn run(context: &mut Context, args: &Args) -> Outcome {
    let selector = Selector {
        agent: args.selector.agent.clone().or(args.session_sqlite_agent.clone()),
        all_agents: args.selector.all_agents || args.session_sqlite_all_agents,
        store: args.selector.store.clone().or(args.session_sqlite_store.clone()),
    };
    let fix = args.fix || args.session_sqlite == Some(Mode::Import);
    let targets = context
        .targets(&selector.everything()?, if fix { Intent::Change } else { Intent::Read })?;

    // One agent's trouble does not keep the others from being migrated.
    let (mut reports, mut errors) = (Vec::new(), Vec::new());
    for target in &targets {
        let progress = ProgressLine::new(format!("Migrating {}", target.agent_id()));
        let diagnosis =
            if fix { migrate(target, args, &progress) } else { admin::diagnose(target) };
        let validated = diagnosis.and_then(|diagnosis| match args.session_sqlite {
            Some(Mode::Validate) => Ok((Some(is_valid(target, &diagnosis)?), diagnosis)),
            _ => Ok((None, diagnosis)),
        });
        match validated {
            Ok((valid, diagnosis)) => reports.push(Report { target, diagnosis, fix, valid }),
            Err(error) if targets.len() == 1 => return Err(error.into()),
            Err(error) => errors.push((target, error)),
        }
        target.release();
    }

    let findings = context.take_findings();
    let ok = errors.is_empty() && reports.iter().all(|report| report.valid != Some(false));
    if context.json {
        let failed = errors.iter().map(
            |(target, error)| json!({"agentId": target.agent_id(), "error": error.with_causes()}),
        );
        let stores: Value = reports.iter().map(Report::to_json).chain(failed).collect();
        context
            .out
            .json(&json!({"ok": ok, "applied": fix, "stores": stores, "findings": findings}))?;
    } else {
        reports.iter().try_for_each(|report| report.print(&mut context.out))?;
        summarise(&findings, "--json lists them all")
            .iter()
            .try_for_each(|line| context.out.line(line))?;
        let follows = reports.iter().any(|report| report.diagnosis.follows);
        // An error has a more urgent step of its own.
        let has_error = findings.iter().any(|finding| finding.severity == Severity::Error);
        if fix && follows && !has_error && !is_protected(context)? {
            context
                .out
                .line("\nTo have each new turn copied as it happens, run `clawstore protect`.")?;
        }
    }
    for (target, error) in &errors {
        output::to_stderr(&safe(&format!(
            "error: agent {}: {}",
            target.agent_id(),
            error.with_causes()
        )));
    }
    if ok { Ok(()) } else { Err(Failure::Answered) }
}

fn is_protected(context: &mut Context) -> Outcome<bool> {
    let install = context.install()?;
    Ok(watch::is_watched(&install)? || protect::awaits_gateway(&install))
}

fn migrate(target: &Target, args: &Args, line: &ProgressLine) -> clawstore::Result<Diagnosis> {
    if args.accept_loss
        && let lost @ 1.. = admin::accept_loss(target)?
    {
        output::to_stderr(&format!(
            "Accepted the loss of {}. Nothing was erased: see `clawstore sessions --trash`.",
            count(lost, "session")
        ));
    }
    if args.hand_back {
        let target = Secrets::default().apply(target.clone(), None, &args.program);
        for key in admin::hand_back(&target, clock::now_ms())? {
            output::to_stderr(&safe(&format!("Handed {key} back to OpenClaw.")));
        }
    }
    let progress = |done| line.update(done);
    if args.take_over { admin::take_over(target, &progress) } else { target.migrate(&progress) }
}

fn is_valid(target: &Target, diagnosis: &Diagnosis) -> clawstore::Result<bool> {
    let up_to_date = diagnosis.source.is_none()
        || (diagnosis.migrated && diagnosis.rows_copied + diagnosis.logs_copied == 0);
    Ok(up_to_date
        && target
            .store()?
            .map(|store| store.verify())
            .transpose()?
            .is_none_or(|found| found.problems.is_empty()))
}

struct Report<'t> {
    target: &'t Target,
    diagnosis: Diagnosis,
    fix: bool,
    valid: Option<bool>,
}

impl Report<'_> {
    fn to_json(&self) -> Value {
        let found = &self.diagnosis;
        let source = found.source.as_ref().map(|(path, format)| match format {
            SourceFormat::Legacy => json!({"path": path.to_string_lossy(), "format": "legacy"}),
            SourceFormat::Sqlite { schema } => {
                json!({"path": path.to_string_lossy(), "format": "sqlite", "schema": schema})
            }
        });
        json!({
            "agentId": self.target.agent_id(), "source": source, "storePath": self.target.store_dir().to_string_lossy(),
            "migrated": found.migrated, "follows": found.follows, "valid": self.valid, "rows": found.rows, "transcripts": found.transcripts,
            "orphans": found.orphans, "archives": found.archives, "checkpoints": found.checkpoints,
            "trajectories": found.trajectories, "skillsPrompts": found.skills_prompts, "rowsCopied": found.rows_copied,
            "filesCopied": found.logs_copied, "bytes": found.bytes, "storeBytes": found.store_bytes,
        })
    }

    fn print(&self, out: &mut Output) -> Outcome {
        let found = &self.diagnosis;
        out.line(format_args!("Agent {}", self.target.agent_id()))?;
        if found.source.is_none() && found.store_bytes.is_none() {
            let place =
                self.target.location().map_or(self.target.store_dir(), |location| location.index());
            return out.safe_line(format_args!("  No sessions at {}", place.display()));
        }
        let mut field = |name: &str, value: String| {
            out.safe_line(format_args!("  {:<7} {value}", format!("{name}:")))
        };
        field(
            "Source",
            match &found.source {
                Some((path, SourceFormat::Legacy)) => format!("{} (legacy files)", path.display()),
                Some((path, SourceFormat::Sqlite { schema })) => {
                    format!("{} (SQLite, schema {schema})", path.display())
                }
                None => "none".to_owned(),
            },
        )?;
        let size = found
            .store_bytes
            .filter(|_| found.migrated || found.source.is_none())
            .map_or("not migrated".to_owned(), bytes);
        field("Store", format!("{} ({size})", self.target.store_dir().display()))?;
        let kinds = [
            (found.archives, "archive"),
            (found.checkpoints, "checkpoint"),
            (found.trajectories, "trajectory"),
            (found.skills_prompts, "skills prompt"),
        ];
        let others: String = kinds
            .iter()
            .filter(|(number, _)| *number > 0)
            .map(|(number, noun)| format!(", {}", count(*number, noun)))
            .collect();
        let orphans = if found.orphans > 0 {
            format!(" ({} without a row)", found.orphans)
        } else {
            String::new()
        };
        let place = if found.source.is_some() { "source" } else { "store, not counting its trash" };
        field(
            "Holds",
            format!(
                "{}, {}{orphans}{others} in the {place}",
                count(found.rows, "row"),
                count(found.transcripts, "transcript")
            ),
        )?;
        if found.source.is_some() {
            let ByteCounts { source, imported, duplicate, quarantined, skipped, .. } = found.bytes;
            let [source, imported, duplicate, quarantined, skipped] =
                [source, imported, duplicate, quarantined, skipped].map(bytes);
            let new = if self.fix { "imported" } else { "to import" };
            field(
                "Bytes",
                format!(
                    "{source} = {imported} {new} + {duplicate} duplicate + {quarantined} quarantined + {skipped} skipped"
                ),
            )?;
            let copied = format!(
                "{} and {}",
                count(found.rows_copied, "row"),
                count(found.logs_copied, "file")
            );
            match (found.rows_copied + found.logs_copied, self.fix) {
                (0, _) if found.migrated => field("Result", "the store is up to date".to_owned())?,
                (_, true) => field("Result", format!("copied {copied}, and read them back"))?,
                (_, false) => {
                    field("Next", format!("`clawstore doctor --fix` would copy {copied}"))?
                }
            }
        }
        if found.migrated && found.follows {
            field("Owner", "OpenClaw (the store follows it)".to_owned())?;
        } else if found.migrated {
            field("Owner", "clawstore (changes no longer reach OpenClaw)".to_owned())?;
        }
        self.valid.map_or(Ok(()), |valid| {
            field(
                "Valid",
                if valid {
                    "yes"
                } else {
                    "no; run `clawstore doctor --fix` and `clawstore verify`"
                }
                .to_owned(),
            )
        })
    }
}
