//! `sessions.compact`, `sessions.delete` and `sessions.cleanup`.

use std::num::NonZeroU64;

use serde::Deserialize;
use serde_json::{Value, json};

use super::fault::{Answer, Fault};
use super::methods::Call;
use super::service::Located;
use crate::Error;
use crate::openclaw::wire::SESSION_CHANGED;
use crate::ops::edit::{self, Summariser};
use crate::ops::{CleanupOptions, Selection, owned_store, removal};
use crate::policy::MaintenanceMode;
use crate::session::{ArchiveReason, LogKind, Sessions, clock};
use crate::store::Removal;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct CompactParams {
    key: String,
    agent_id: Option<String>,
    max_lines: Option<NonZeroU64>,
}

/// As in OpenClaw, a compaction that fails is an answer whose own `ok` is false.
pub(super) fn compact(call: &Call<'_>) -> Answer {
    let CompactParams { key, agent_id, max_lines } = call.parse()?;
    let Located { target, key, session } = call.service.locate(&key, agent_id.as_deref())?;
    let failed = |reason: &str| {
        json!({"ok": false, "key": key, "compacted": false, "reason": reason}).to_string()
    };
    if session.is_none() {
        return Ok(failed("no sessionId"));
    }
    drop(owned_store(&target)?);
    let done = match max_lines {
        Some(max_lines) => edit::trim(&target, &key, max_lines, clock::now_ms()),
        None => edit::summarise(&target, &key, |session| {
            let found =
                Summariser::for_session(&call.service.install, target.agent_id(), &session.row)?;
            Ok(found.until(call.service.stop.clone()))
        }),
    };
    match done {
        Ok(done) => Ok(done.to_json(&key).to_string()),
        Err(
            error @ (Error::NoSummary { .. }
            | Error::Refused(_)
            | Error::Setting { .. }
            | Error::UnsetVariable { .. }),
        ) => Ok(failed(&Fault::from(error).message)),
        Err(error) => Err(error.into()),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct DeleteParams {
    key: String,
    agent_id: Option<String>,
    expected_session_id: Option<String>,
    expected_session_updated_at: Option<i64>,
    #[serde(default)]
    archived_only: bool,
    /// Either way the transcript goes to the trash with its row.
    #[serde(rename = "deleteTranscript")]
    _delete_transcript: Option<bool>,
}

pub(super) fn delete(call: &Call<'_>) -> Answer {
    let params: DeleteParams = call.parse()?;
    let locate = || call.service.locate(&params.key, params.agent_id.as_deref());
    let (Located { target, key, session }, now_ms) = (locate()?, clock::now_ms());
    if key == call.service.routing.route_key(Some(target.agent_id()), "main")?.session_key {
        return Err(Fault::invalid(format!("Cannot delete the main session ({key}).")));
    }
    let Some(session) = session else {
        return Ok(json!({"ok": true, "key": key, "deleted": false, "archived": []}).to_string());
    };
    if params.archived_only && session.row.get("archivedAt").is_none() {
        return Err(Fault::invalid(format!("session {key} is not archived")));
    }
    let (store, run) = (owned_store(&target)?, Removal::new("delete", now_ms));
    // The plan removes the row only as it stood when planned, and that is the row checked here.
    let plan = removal::plan_delete(&target, std::slice::from_ref(&key), now_ms)?;
    let is_as_expected = locate()?.session.as_ref() == Some(&session)
        && params
            .expected_session_id
            .as_deref()
            .is_none_or(|id| session.session_id().as_deref() == Some(id))
        && params
            .expected_session_updated_at
            .is_none_or(|at_ms| session.updated_at_ms() == Some(at_ms));
    if !is_as_expected || target.apply_cleanup(&plan, &run)?.removed.is_empty() {
        let changed = Fault::invalid(format!("session {key} changed before it could be deleted"));
        return Err(changed.with(json!({"reason": SESSION_CHANGED})));
    }
    let logs = store.snapshot()?.logs_of(&key)?.into_iter().map(|log| log.name);
    let archived = logs.filter(|name| {
        name.kind() == LogKind::Archive(ArchiveReason::Deleted)
            && name.archived_at_ms() >= Some(now_ms)
    });
    Ok(json!({"ok": true, "key": key, "deleted": true, "archived": Vec::from_iter(archived), "runId": run.run_id}).to_string())
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct CleanupParams {
    agent: Option<String>,
    all_agents: bool,
    enforce: bool,
    active_key: Option<String>,
    fix_missing: bool,
    fix_dm_scope: bool,
}

pub(super) fn cleanup(call: &Call<'_>) -> Answer {
    let CleanupParams { agent, all_agents, enforce, active_key, fix_missing, fix_dm_scope } =
        call.parse()?;
    let targets = call.service.targets(&match (agent, all_agents) {
        (None, false) => Selection::Default,
        (None, true) => Selection::Configured,
        (Some(agent), false) => Selection::Agent(agent),
        (Some(_), true) => return Err(call.invalid("give only one of agent and allAgents")),
    })?;
    let mode = if enforce {
        MaintenanceMode::Enforce
    } else {
        MaintenanceMode::configured(call.service.install.config().get("session.maintenance.mode")?)?
    };
    let enforce = mode == MaintenanceMode::Enforce;
    let options =
        CleanupOptions { enforce, fix_missing, fix_dm_scope, active_key, ..Default::default() };
    // Should OpenClaw have taken any of them back, its files are not the server's to change.
    targets.iter().try_for_each(|target| owned_store(target).map(drop))?;

    let (run, mut stores) = (Removal::new("cleanup", clock::now_ms()), Vec::new());
    for target in &targets {
        let done = target.apply_cleanup(&target.plan_cleanup(&options, run.at_ms)?, &run)?;
        stores.push(done.to_json(target.agent_id(), mode, Some(&run)));
    }
    Ok(match <[Value; 1]>::try_from(stores) {
        Ok([store]) => store,
        Err(stores) => json!({"allAgents": true, "mode": mode, "dryRun": false, "runId": run.run_id, "stores": stores}),
    }
    .to_string())
}
