//! What `delete` and `archive` share: sessions that were named, and one result for each.

use std::collections::BTreeMap;

use clawstore::gateway::Client;
use clawstore::ops::removal::{self, Cleanup, Kept, Place};
use clawstore::ops::{Intent, Target, read};
use clawstore::store::Removal;
use serde_json::{Value, json};

use super::way_back::{print_worktrees, undo_command};
use crate::cli::args::Selector;
use crate::cli::confirm::Consent;
use crate::cli::context::Context;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::format::count;
use crate::cli::output::{self, safe};
use crate::cli::reach::{Program, Reach};

/// What the Gateway destroys along with a session of its database. Legacy files lose none of it.
const DESTROYED_FOR_GOOD: &str = " The messages can be restored. If a session has dashboard widgets, a list of who has written in it, or a git worktree, those cannot.";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Delete,
    Archive,
}

impl Verb {
    fn as_str(self) -> &'static str {
        match self {
            Self::Delete => "delete",
            Self::Archive => "archive",
        }
    }

    /// The status of a key that it was done to, in OpenClaw's JSON.
    fn status(self, dry_run: bool) -> String {
        if dry_run { format!("would_{}", self.as_str()) } else { format!("{}d", self.as_str()) }
    }
}

/// What became of one key: in OpenClaw's JSON, and in words.
struct KeyResult {
    json: Value,
    line: String,
}

impl KeyResult {
    fn done(key: &str, status: &str, line: String) -> Self {
        Self { json: json!({"key": key, "ok": true, "status": status}), line }
    }

    fn failed(key: &str, status: &str, why: String) -> Self {
        Self { json: json!({"key": key, "ok": false, "status": status, "error": why}), line: why }
    }

    fn is_ok(&self) -> bool {
        self.json["ok"] == true
    }
}

pub fn run(
    context: &mut Context,
    selector: &Selector,
    verb: Verb,
    names: &[String],
    consent: &Consent,
    reach: &Reach,
) -> Outcome {
    if let Some(mut gateway) = reach.named(context, selector)? {
        let (url, keys) = (gateway.url(), names.join(", "));
        consent.ask(
            context,
            &format!(
                "Have the Gateway at {url} delete {keys}? With --url, clawstore keeps no copy."
            ),
        )?;
        let agent_id = selector.agent.as_deref();
        let results =
            names.iter().map(|key| through_url(&mut gateway, verb, key, agent_id, consent.dry_run));
        return report(context, verb, consent.dry_run, &Vec::from_iter(results), None);
    }

    // Every key is resolved, and each venue is asked whether it would refuse, before anything goes.
    let (mut plans, mut destroys_more) = (Vec::new(), false);
    for (target, keys) in keys_by_target(context, selector, names)? {
        let target = reach.apply(target, &Program::default());
        let plan = match verb {
            Verb::Delete => removal::plan_delete(&target, &keys, context.now_ms)?,
            Verb::Archive => removal::plan_archive(&target, &keys, context.now_ms)?,
        };
        match (!plan.removed.is_empty()).then(|| removal::place_of(&target, &plan)).transpose() {
            Err(refusal) if consent.dry_run => {
                output::to_stderr(&safe(&format!("warning: a real run would fail: {refusal}")));
            }
            place => {
                destroys_more |= matches!(place?, Some(Place::Gateway(_))) && plan.is_of_database();
            }
        }
        plans.push((target, keys, plan));
    }
    let going =
        Vec::from_iter(plans.iter().flat_map(|(.., plan)| plan.sessions()).map(|(key, _)| key));
    if !going.is_empty() {
        let (sessions, warning) = (
            count(going.len() as u64, "session"),
            if destroys_more { DESTROYED_FOR_GOOD } else { "" },
        );
        if destroys_more && verb == Verb::Delete && !consent.is_needed() && !context.json {
            output::to_stderr(&format!("note:{warning}"));
        }
        consent.ask(
            context,
            &format!("Move {sessions} to the trash ({})?{warning}", going.join(", ")),
        )?;
    }

    let (run, mut results, mut applied) =
        (Removal::new(verb.as_str(), context.now_ms), Vec::new(), Vec::new());
    for (target, keys, mut plan) in plans {
        let applies = !consent.dry_run && !plan.removed.is_empty();
        if applies {
            plan = match target.apply_cleanup(&plan, &run) {
                Ok(done) => done,
                Err(error) if results.is_empty() => return Err(error.into()),
                // What has been done for other agents is still reported, with its undo.
                Err(error) => {
                    let why = error.with_causes();
                    results.extend(keys.iter().map(|key| {
                        KeyResult::failed(
                            key,
                            "failed",
                            format!("Could not {} {key}: {why}", verb.as_str()),
                        )
                    }));
                    continue;
                }
            };
        }
        results.extend(keys.iter().map(|key| result_of(verb, key, &plan, consent.dry_run)));
        if applies && plan.can_be_undone() {
            applied.push((undo_command(&*context.install()?, &target, &run, &plan), plan));
        }
    }
    let outcome =
        report(context, verb, consent.dry_run, &results, (!consent.dry_run).then_some(&run));
    if let Some((undo, _)) = applied.first().filter(|_| !context.json) {
        applied.iter().try_for_each(|(_, done)| print_worktrees(&mut context.out, done))?;
        context.out.line(format_args!("To undo: {undo}"))?;
    }
    outcome
}

/// The whole keys that `names` stand for, sorted by whose they are.
fn keys_by_target(
    context: &mut Context,
    selector: &Selector,
    names: &[String],
) -> Outcome<Vec<(Target, Vec<String>)>> {
    let mut by_store: BTreeMap<_, (Target, Vec<String>)> = BTreeMap::new();
    let (chosen, mut rest) = (selector.configured()?, names.to_vec());
    while let Some(first) = rest.first() {
        let selection = chosen.clone().or_agent_of(first);
        let names: Vec<_> =
            rest.extract_if(.., |given| chosen.clone().or_agent_of(given) == selection).collect();
        for (target, session) in
            read::resolve_each(&context.targets(&selection, Intent::Change)?, &names)?
        {
            let (_, keys) = by_store
                .entry(target.store_dir().to_owned())
                .or_insert_with(|| (target.clone(), Vec::new()));
            keys.extend((!keys.contains(&session.key)).then_some(session.key));
        }
    }
    Ok(by_store.into_values().collect())
}

fn result_of(verb: Verb, key: &str, done: &Cleanup, dry_run: bool) -> KeyResult {
    let path = done.path.to_string_lossy();
    let url = match &done.place {
        Some(Place::Gateway(url))
            if verb == Verb::Archive || done.gateway_answers.contains_key(key) =>
        {
            Some(url)
        }
        _ => None,
    };
    let through = url.map(|url| format!(", through the Gateway at {url}")).unwrap_or_default();
    let mut result = match done.kept.get(key) {
        Some(Kept::Refused(why)) => KeyResult::failed(key, "failed", why.clone()),
        Some(_) => KeyResult::failed(
            key,
            "changed",
            format!(
                "Left {key} alone, because it has just changed. Run this again if you still mean it."
            ),
        ),
        None if verb == Verb::Archive && done.sessions().all(|(planned, _)| planned != key) => {
            KeyResult::done(key, "already_archived", format!("Session {key} is already archived."))
        }
        None => KeyResult::done(
            key,
            &verb.status(dry_run),
            match (verb, dry_run) {
                (Verb::Delete, true) => format!("Would move {key} from {path} to the trash."),
                (Verb::Delete, false) => format!("Moved {key} from {path} to the trash{through}."),
                (Verb::Archive, true) => format!("Would archive session {key}."),
                (Verb::Archive, false) => format!("Archived session {key}{through}."),
            },
        ),
    };
    (result.json["storePath"], result.json["gatewayUrl"]) = (path.into(), json!(url));
    if verb == Verb::Delete && result.is_ok() && !dry_run {
        add_gateway_answer(done.gateway_answers.get(key).unwrap_or(&Value::Null), &mut result);
    }
    result
}

/// Adds what the Gateway has said of a deletion.
fn add_gateway_answer(answer: &Value, result: &mut KeyResult) {
    result.json["archived"] = answer.get("archived").cloned().unwrap_or(json!([]));
    if let Some(worktree) = answer.get("worktreePreserved") {
        result.json["worktreePreserved"] = worktree.clone();
    }
}

/// Keeps no copy, since the sessions may be on another machine.
fn through_url(
    gateway: &mut Client,
    verb: Verb,
    key: &str,
    agent_id: Option<&str>,
    dry_run: bool,
) -> KeyResult {
    let (url, name) = (gateway.url().to_owned(), verb.as_str());
    let answer = gateway.has(key, agent_id).and_then(|has| match verb {
        _ if dry_run || !has => Ok(has.then_some(Value::Null)),
        Verb::Delete => gateway.call_on("sessions.delete", key, agent_id, Value::Null).map(Some),
        Verb::Archive => {
            gateway.call_on("sessions.patch", key, agent_id, json!({"archived": true})).map(Some)
        }
    });
    let mut result = match answer {
        Err(error) => KeyResult::failed(key, "failed", format!("Could not {name} {key}: {error}")),
        Ok(Some(_)) if dry_run => KeyResult::done(
            key,
            &verb.status(true),
            format!("Would have the Gateway at {url} {name} {key}."),
        ),
        Ok(Some(answer)) if answer["deleted"] != false => {
            let mut result = KeyResult::done(
                key,
                &verb.status(false),
                format!("The Gateway at {url} {name}d {key}."),
            );
            if verb == Verb::Delete {
                add_gateway_answer(&answer, &mut result);
            }
            result
        }
        Ok(_) => KeyResult::failed(
            key,
            "not_found",
            format!("The Gateway at {url} has no session {key}."),
        ),
    };
    result.json["gatewayUrl"] = url.into();
    result
}

fn report(
    context: &mut Context,
    verb: Verb,
    dry_run: bool,
    results: &[KeyResult],
    run: Option<&Removal>,
) -> Outcome {
    let (done, failed): (Vec<_>, Vec<_>) = results.iter().partition(|result| result.is_ok());
    let ok = failed.is_empty();
    failed.iter().for_each(|result| output::to_stderr(&safe(&result.line)));
    let mut lines = done.iter().filter(|_| !context.json);
    let mut printed = lines.try_for_each(|result| context.out.safe_line(&result.line));
    if context.json {
        let mut answer = json!({"ok": ok, "operation": verb.as_str(), "dryRun": dry_run});
        if !ok {
            let message =
                format!("Session {} did not complete for every requested key.", verb.as_str());
            answer["error"] = json!({"type": "cli_error", "message": message});
        }
        answer["runId"] = json!(run.map(|run| &run.run_id));
        answer["results"] = results.iter().map(|result| result.json.clone()).collect();
        printed = context.out.json(&answer);
    }
    // A closed pipe must not hide a failure.
    if ok { printed } else { Err(Failure::Answered) }
}
