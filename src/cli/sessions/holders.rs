//! Names what a purge or a scrub has left, with the step that removes it.

use std::collections::BTreeSet;

use clawstore::ops::Target;
use clawstore::ops::removal::Holder;
use serde_json::{Value, json};

use crate::cli::failure::Outcome;
use crate::cli::output::{Output, for_a_shell};

pub fn to_json(
    target: &Target,
    holders: &BTreeSet<Holder>,
    session_ids: &BTreeSet<String>,
) -> Value {
    let explained = holders.iter().map(|holder| explain(holder, target, session_ids));
    explained.map(|(kind, name, step)| json!({"type": kind, "name": name, "step": step})).collect()
}

pub fn print(
    out: &mut Output,
    target: &Target,
    holders: &BTreeSet<Holder>,
    session_ids: &BTreeSet<String>,
) -> Outcome {
    if !holders.is_empty() {
        out.line("Some of it is still in:")?;
    }
    holders.iter().try_for_each(|holder| {
        let (kind, name, step) = explain(holder, target, session_ids);
        out.safe_line(format_args!("  {kind} {name}"))?;
        out.safe_line(format_args!("    {step}"))
    })
}

/// A holder's kind, its name, and the step that removes the text from it.
fn explain(
    holder: &Holder,
    target: &Target,
    session_ids: &BTreeSet<String>,
) -> (&'static str, String, String) {
    let agent = target.agent_id();
    let purge_of =
        |name: &str| format!("clawstore sessions purge --agent {agent} {}", for_a_shell(name));
    let ids =
        String::from_iter(session_ids.iter().map(|id| format!(" --session {}", for_a_shell(id))));
    let vacuum = format!(
        "stop the Gateway, then: openclaw memory forget --agent {agent}{ids}; \
         openclaw doctor --session-sqlite compact --session-sqlite-agent {agent}"
    );
    let (kind, step) = match holder {
        Holder::Database(_) => {
            ("file", "OpenClaw has this session too; purge it while its Gateway runs".to_owned())
        }
        Holder::DatabaseArchive(_) => (
            "file",
            format!(
                "OpenClaw keeps deleted sessions and earlier generations, and drops those only \
             oldest first: run `openclaw sessions cleanup --enforce` with a low session.maintenance.maxDiskBytes, \
             after a backup; then {vacuum}"
            ),
        ),
        Holder::DatabasePages(_) => ("file", vacuum),
        Holder::File(path) => (
            "file",
            format!(
                "with OpenClaw stopped, and if nothing else in it is needed: rm {}",
                for_a_shell(&path.to_string_lossy())
            ),
        ),
        Holder::Session(key) => ("session", purge_of(key)),
        Holder::Log(name) => ("orphan", purge_of(name.as_str())),
    };
    (kind, holder.to_string(), step)
}
