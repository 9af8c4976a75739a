//! `clawstore sessions restore --all --from`: the agents that it covers, and what it says.

use std::path::Path;

use clawstore::ops::admin::{self, Taken};
use clawstore::ops::{Intent, Selection, Target};
use serde_json::{Value, json};

use crate::cli::context::Context;
use crate::cli::failure::Outcome;
use crate::cli::format::count;
use crate::cli::hints;
use crate::cli::output::{self, Output, safe};

/// The backup's agents of which this install knows nothing, each where OpenClaw would keep it.
pub fn unknown_agents(context: &mut Context, backup: &Path) -> Outcome<Vec<Target>> {
    let install = context.install()?;
    let configured = context.select(&Selection::Configured, Intent::Change)?;
    let mut targets = Vec::new();
    for id in admin::agents_in_backup(backup, &context.options)? {
        if configured.iter().any(|target| target.agent_id() == id) {
            continue;
        }
        let location = install.default_location(&id);
        let id = safe(&id);
        if location.store_dir().exists() {
            output::to_stderr(&format!(
                "warning: agent {id} is not configured, and may have been deleted on purpose; add --agent {id} to restore it"
            ));
            continue;
        }
        output::to_stderr(&format!(
            "warning: agent {id} is not configured here; OpenClaw uses its sessions after `openclaw agents add {id}`"
        ));
        let selection = Selection::Path(location.index().to_owned());
        targets.extend(context.select(&selection, Intent::Change)?);
    }
    Ok(targets)
}

pub fn print(out: &mut Output, agent_id: &str, taken: &Taken) -> Outcome {
    let amounts = [
        (taken.sessions, "session"),
        (taken.generations, "earlier generation"),
        (taken.trash_entries, "trash entry"),
        (taken.attachments, "attachment"),
        (taken.records, "lost record"),
    ];
    let parts = amounts.iter().filter(|(number, _)| *number > 0);
    let parts = Vec::from_iter(parts.map(|(number, noun)| count(*number, noun)));
    if parts.is_empty() {
        return Ok(());
    }
    out.safe_line(format_args!("Took from the backup of agent {agent_id}: {}.", parts.join(", ")))
}

/// Says that a new store owns the sessions, since whoever runs OpenClaw would expect it to have them.
pub fn print_new_owner(out: &mut Output, target: &Target) -> Outcome {
    let id = target.agent_id();
    out.safe_line(format_args!(
        "OpenClaw does not have agent {id}'s sessions, because the backup is of a store that had taken \
         them over. If a bot of your own uses them, you are done. Otherwise, {}.",
        hints::giving_to_openclaw(id)
    ))
}

pub fn to_json(agent_id: &str, taken: &Taken) -> Value {
    json!({
        "agentId": agent_id,
        "sessions": taken.sessions,
        "generations": taken.generations,
        "trashEntries": taken.trash_entries,
        "attachments": taken.attachments,
        "records": taken.records,
    })
}
