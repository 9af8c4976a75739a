//! `clawstore sessions --trash`

use std::collections::BTreeSet;

use clawstore::ops::{Scope, Target, removal};
use clawstore::session::{Log, LogKind, LogName, Query, clock};
use clawstore::store::TrashEntry;
use serde_json::json;

use crate::cli::context::Context;
use crate::cli::failure::Outcome;
use crate::cli::format;
use crate::cli::output::Style;
use crate::cli::table::{Column, Table};

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct Item<'t> {
    key: Option<String>,
    agent_id: &'t str,
    session_id: Option<String>,
    updated_at: Option<i64>,
    removed_at: i64,
    reason: String,
    run_id: Option<String>,
    kept_until: Option<i64>,
    files: BTreeSet<LogName>,
}

/// Only the paging of `query` applies.
pub fn run(context: &mut Context, targets: &[Target], query: &Query) -> Outcome {
    let mut items = Vec::new();
    for target in targets {
        let agent_id = target.agent_id();
        let trash = target.read(Scope::Rows, |view| view.trash())?;
        if !trash.is_empty() {
            let retention = removal::retention(target)?;
            items.extend(trash.into_iter().rev().map(|entry| {
                let kept_until = removal::kept_until_ms(&entry, &retention);
                Item::of_entry(agent_id, entry, kept_until)
            }));
        }
        let archives = target.read(Scope::Everything, removal::deletions_without_entry)?;
        items.extend(archives.into_iter().map(|log| Item::of_archive(agent_id, log)));
        target.release();
    }
    items.sort_by_key(|item| std::cmp::Reverse(item.removed_at));
    let page: Vec<&Item<'_>> = items.iter().take(query.depth()).skip(query.offset).collect();
    if context.json {
        return context.out.json(&json!({
            "count": page.len(), "totalCount": items.len(), "limitApplied": query.limit, "offset": query.offset,
            "hasMore": query.depth() < items.len(), "sessions": page,
        }));
    }
    if items.is_empty() {
        return context.out.line("The trash is empty.");
    }
    context.out.line(format_args!("In the trash: {} of {} listed", page.len(), items.len()))?;
    let columns = [
        Column::kept("Removed", 9),
        Column::kept("Why", 19),
        Column::optional("Kept until", 10),
        Column::kept("Run", 20),
        Column::name("Key or file", 0),
    ];
    let mut table = Table::new(columns);
    for item in &page {
        let name = item.key.as_deref().or(item.files.first().map(LogName::as_str));
        let day = |at_ms| clock::to_iso(at_ms).chars().take_while(|&c| c != 'T').collect();
        table.push([
            (Style::Dim, format::age(context.now_ms, Some(item.removed_at))),
            (Style::Plain, item.reason.clone()),
            (Style::Plain, item.kept_until.map_or("no limit".to_owned(), day)),
            (Style::Dim, item.run_id.clone().unwrap_or("-".to_owned())),
            (Style::Accent, name.unwrap_or_default().to_owned()),
        ]);
    }
    table.print(&mut context.out)?;
    let is_log_of_a_run = |item: &&Item<'_>| {
        item.key.is_none() && item.files.iter().all(|file| file.kind() == LogKind::Trajectory)
    };
    if page.iter().any(is_log_of_a_run) {
        context.out.line("A .trajectory.jsonl file is only OpenClaw's log of a conversation's runs. The conversation is whole without it.")?;
    }
    Ok(())
}

impl<'t> Item<'t> {
    fn of_entry(agent_id: &'t str, entry: TrashEntry, kept_until: Option<i64>) -> Self {
        let TrashEntry { removal, session, logs, .. } = entry;
        let session_id = match &session {
            Some(session) => session.session_id().map(String::from),
            None => logs.first().and_then(|(_, log)| log.session_id.clone()),
        };
        Self {
            updated_at: session.as_ref().and_then(|session| session.updated_at_ms()),
            key: session.map(|session| session.key),
            agent_id,
            session_id,
            removed_at: removal.at_ms,
            reason: removal.reason,
            run_id: Some(removal.run_id),
            kept_until,
            files: logs.into_iter().map(|(was, _)| was).collect(),
        }
    }

    fn of_archive(agent_id: &'t str, log: Log) -> Self {
        Self {
            key: log.key,
            agent_id,
            session_id: log.session_id.or(Some(log.name.session_id_hint().to_owned())),
            updated_at: None,
            removed_at: log.name.archived_at_ms().unwrap_or(log.modified_at_ms),
            reason: "removed-by-openclaw".to_owned(),
            run_id: None,
            kept_until: None,
            files: BTreeSet::from([log.name]),
        }
    }
}
