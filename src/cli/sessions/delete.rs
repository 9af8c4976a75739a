//! `clawstore sessions delete`

use std::collections::BTreeMap;

use clawstore::gateway::Client;
use clawstore::ops::{Cleanup, Intent, Target, resolve, resolve_each};
use clawstore::store::Removal;
use serde_json::{Value, json};

use crate::cli::args::Selector;
use crate::cli::confirm::Consent;
use crate::cli::context::Context;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::format::count;
use crate::cli::gateway::Reach;
use crate::cli::output::{self, safe};

/// Move sessions to the trash
///
/// `sessions restore` brings them back, and `sessions purge` erases them for good. If any key is
/// unknown, nothing is removed. With --url, that Gateway deletes each key in its own way.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  clawstore sessions delete agent:main:hook:test --yes")]
pub struct Args {
    /// Keys, with or without `agent:<id>:`, or current session ids
    #[arg(required = true, value_name = "KEY")]
    keys: Vec<String>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    reach: Reach,
}

pub fn run(context: &mut Context, selector: &Selector, args: &Args) -> Outcome {
    if let Some(gateway) = args.reach.named(context, selector)? {
        return delete_elsewhere(context, gateway, selector.agent.as_deref(), args);
    }
    let mut by_store: BTreeMap<_, (Target, Vec<String>)> = BTreeMap::new();
    let (chosen, mut rest) = (selector.configured()?, args.keys.clone());
    while let Some(first) = rest.first() {
        let selection = chosen.clone().or_agent_of(first);
        let names: Vec<_> =
            rest.extract_if(.., |given| chosen.clone().or_agent_of(given) == selection).collect();
        let targets = context.targets(&selection, Intent::Change)?;
        for (given, found) in names.iter().zip(resolve_each(&targets, &names)?) {
            // For the error with its suggestions.
            let (target, session) = found.map_or_else(|| resolve(&targets, given), Ok)?;
            by_store
                .entry(target.store_dir().to_owned())
                .or_insert_with(|| (target.clone(), Vec::new()))
                .1
                .push(session.key);
        }
    }
    let plan = |(target, keys): (Target, Vec<String>)| {
        Ok((target.plan_delete(&keys, context.now_ms)?, target))
    };
    let plans: Vec<(Cleanup, Target)> = by_store.into_values().map(plan).collect::<Outcome<_>>()?;
    let keys: Vec<&str> =
        plans.iter().flat_map(|(plan, _)| &plan.removed).map(|removed| &*removed.key).collect();
    let (dry_run, run) = (args.consent.dry_run, Removal::new("delete", context.now_ms));
    let gateway_of = |(_, target): &(Cleanup, Target)| {
        let gateway = if dry_run { None } else { args.reach.owning(target, selector)? };
        if gateway.is_none() && !dry_run {
            target.venue()?;
        }
        Ok(gateway)
    };
    let gateways: Vec<Option<Client>> = plans.iter().map(gateway_of).collect::<Outcome<_>>()?;
    args.consent.ask(
        context,
        &format!(
            "Move {} to the trash ({})?",
            count(keys.len() as u64, "session"),
            keys.join(", ")
        ),
    )?;

    let mut results = Vec::new();
    for ((plan, target), mut gateway) in plans.iter().zip(gateways) {
        let done = match &mut gateway {
            _ if dry_run => None,
            Some(gateway) => Some(gateway.apply_cleanup(target, plan, &run)?),
            None => Some(target.apply_cleanup(plan, &run)?),
        };
        let url = gateway.map(|gateway| gateway.url().to_owned());
        for planned in &plan.removed {
            let status = done.as_ref().map_or("would_delete", |done| {
                if done.removed.contains(planned) { "deleted" } else { "changed" }
            });
            results.push((&planned.key, status, plan.path.to_string_lossy(), url.clone()));
        }
    }
    let ok = results.iter().all(|(_, status, ..)| *status != "changed");
    if context.json {
        let results = results.iter().map(|(key, status, path, url)| json!({"key": key, "ok": *status != "changed", "status": status, "storePath": path, "gatewayUrl": url}));
        let run_id = (!dry_run).then_some(&run.run_id);
        context.out.json(&json!({"ok": ok, "operation": "delete", "dryRun": dry_run, "runId": run_id, "results": results.collect::<Value>()}))?;
    } else {
        for (key, status, path, url) in &results {
            context.out.safe_line(match *status {
                "deleted" if let Some(url) = url => {
                    format!("Moved {key} from {path} to the trash, through the Gateway at {url}.")
                }
                "deleted" => format!("Moved {key} from {path} to the trash."),
                "changed" => format!("Left {key} alone: it has just changed."),
                _ => format!("Would move {key} from {path} to the trash."),
            })?;
        }
        if results.iter().any(|(_, status, ..)| *status == "deleted") {
            context
                .out
                .line(format_args!("To undo: clawstore sessions restore --run {}", run.run_id))?;
        }
    }
    if ok { Ok(()) } else { Err(Failure::Answered) }
}

/// Keeps no copy, since the sessions may be on another machine.
fn delete_elsewhere(
    context: &mut Context,
    mut gateway: Client,
    agent_id: Option<&str>,
    args: &Args,
) -> Outcome {
    let (dry_run, url) = (args.consent.dry_run, gateway.url().to_owned());
    args.consent
        .ask(context, &format!("Have the Gateway at {url} delete {}?", args.keys.join(", ")))?;
    let mut results = Vec::new();
    for key in &args.keys {
        let found =
            if dry_run { gateway.has(key, agent_id) } else { gateway.delete(key, agent_id) };
        let (status, line) = match &found {
            Ok(true) if dry_run => {
                ("would_delete", format!("Would have the Gateway at {url} delete {key}."))
            }
            Ok(true) => ("deleted", format!("The Gateway at {url} deleted {key}.")),
            Ok(false) => ("not_found", format!("The Gateway at {url} has no session {key}.")),
            Err(error) => ("failed", format!("Could not delete {key}: {error}")),
        };
        let ok = matches!(found, Ok(true));
        if !ok {
            output::to_stderr(&safe(&line));
        } else if !context.json {
            context.out.safe_line(line)?;
        }
        let error = found.err().map(|error| error.to_string());
        results.push(
            json!({"key": key, "ok": ok, "status": status, "gatewayUrl": url, "error": error}),
        );
    }
    let ok = results.iter().all(|result| result["ok"] == true);
    if context.json {
        context.out.json(
            &json!({"ok": ok, "operation": "delete", "dryRun": dry_run, "results": results}),
        )?;
    }
    if ok { Ok(()) } else { Err(Failure::Answered) }
}
