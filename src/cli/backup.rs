//! `clawstore backup`

use std::path::{Path, PathBuf};

use clawstore::ops::admin::{self, AgentBackup, Check};
use clawstore::ops::{Intent, Selection};
use clawstore::{Error, Refusal};

use super::args::Selector;
use super::context::Context;
use super::failure::{Failure, Outcome};
use super::verify::{self, Checked};

/// `openclaw backup` takes these. Taken for a directory, one would get a copy of every chat.
const OPENCLAW_SUBCOMMANDS: [&str; 7] =
    ["create", "verify", "restore", "sqlite", "git", "enable", "disable"];

/// Back the sessions up while they are in use, and verify the backup
///
/// It works before any migration. Given an earlier backup, it writes only what is new, and
/// mends whatever is damaged there. It includes the attachments that the sessions name.
///
/// It covers every agent unless one is chosen. DIR becomes a store of the default or the chosen
/// agent, which opens with --store DIR, and each other agent goes to DIR/agents/ID/clawstore.
/// --all-agents changes only the layout: the default agent goes under agents/ as well, so that DIR
/// can be used as OPENCLAW_STATE_DIR.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  clawstore backup ~/backups/monday
  clawstore sessions --store ~/backups/monday")]
pub struct Args {
    /// A new or empty directory, or an earlier backup
    dir: PathBuf,
    #[command(flatten)]
    selector: Selector,
}

pub fn run(context: &mut Context, args: &Args) -> Outcome {
    if let Some(word) = OPENCLAW_SUBCOMMANDS.iter().find(|word| args.dir.as_os_str() == **word)
        && !Path::new(word).join("sessions.redb").exists()
    {
        return Err(Failure::Usage(format!(
            "`backup` takes a directory and has no `{word}`: run `clawstore backup DIR`, or write ./{word} for a directory of that name"
        )));
    }
    let at_top = match args.selector.for_reading()? {
        Selection::Everything => None,
        one => match context.targets(&one, Intent::Read) {
            Err(Failure::Library(Error::Refused(Refusal::NoDefaultAgent { .. }))) => None,
            found => found?.pop(),
        },
    };
    let targets = context.targets(&args.selector.everything()?, Intent::Read)?;
    let mut copies = Vec::new();
    for backup in admin::back_up_all(&targets, at_top.as_ref(), &args.dir, Check::Everything)? {
        let AgentBackup { agent_id, dir, outcome, .. } = backup;
        let remedy = "it was copied from the install's store, so mend that with `clawstore verify --repair`, and then back up again".to_owned();
        let remedy_for_holes =
            "These were already missing from the install's store, so the backup is not at fault"
                .to_owned();
        copies.push(Checked {
            agent_id,
            path: dir,
            found: outcome?,
            repair: None,
            remedy,
            remedy_for_holes,
        });
    }
    copies.retain(|copy| copy.found.is_some());
    if copies.is_empty() {
        let hint = "`clawstore status` shows where they are looked for";
        return Err(Failure::refused("there are no sessions to back up", hint));
    }
    verify::report(context, &copies)
}
