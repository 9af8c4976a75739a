//! Catches a selector that points at nothing, or at something other than sessions.

use std::path::Path;

use clawstore::Error;
use clawstore::openclaw::{Install, Source};
use clawstore::ops::{Intent, Selection, Target};
use clawstore::session::{Findings, Query, Session, Sessions};

use super::failure::{Failure, Outcome};
use super::output::{self, safe};

/// What is missing counts as empty, as in OpenClaw, so that only warns.
pub fn check(
    install: &Install,
    selection: &Selection,
    intent: Intent,
    targets: &[Target],
) -> Outcome {
    let absent = targets.iter().all(is_absent);
    let warning = match (selection, targets) {
        (Selection::Path(path), _) if absent => format!("{} does not exist", path.display()),
        (Selection::Path(_), [target]) => return check_path(target, intent),
        _ if absent && !install.state_dir().exists() => format!(
            "there is no install at {}; choose one with OPENCLAW_STATE_DIR or --profile, or try `clawstore demo`",
            install.state_dir().display()
        ),
        _ => return Ok(()),
    };
    output::to_stderr(&format!("warning: {}", safe(&warning)));
    Ok(())
}

fn is_absent(target: &Target) -> bool {
    let missing = |path: &Path| matches!(path.try_exists(), Ok(false));
    missing(target.store_dir())
        && target.location().is_none_or(|location| {
            missing(location.index()) && matches!(location.database(), Ok(None))
        })
}

fn check_path(target: &Target, intent: Intent) -> Outcome {
    let refuse = |what: String, way_forward: &str| Err(Failure::refused(what, way_forward));
    let Some(location) = target.location() else {
        let dir = target.store_dir();
        if dir.join("agents").is_dir() && matches!(target.store(), Err(Error::NotFound(_))) {
            let what = format!("{} is a whole state directory", dir.display());
            return refuse(what, "name it in OPENCLAW_STATE_DIR, in place of --store");
        }
        return Ok(());
    };
    // Any JSON object reads as an index, and a cleanup would take openclaw.json's settings for rows.
    let index = location.index();
    let may_be_anything = !index.ends_with("sessions.json")
        && index.extension().is_none_or(|extension| extension != "sqlite");
    if intent == Intent::Change && may_be_anything {
        let rows = Source::open(location, &Findings::default())?.list(&Query::default())?.sessions;
        let is_session =
            |row: &Session| row.session_id().is_some() || row.updated_at_ms().is_some();
        if !rows.is_empty() && !rows.iter().any(is_session) {
            let what = format!(
                "{} is no index of sessions: nothing in it has a sessionId or an updatedAt",
                index.display()
            );
            return refuse(what, "`clawstore status` shows where the sessions are");
        }
    }
    Ok(())
}
