//! `clawstore sessions du`

use std::cmp::Reverse;

use clawstore::ops::Intent;
use clawstore::ops::admin::{self, BytesByContent, BytesByKind, Footprint};
use serde_json::{Value, json};

use crate::cli::args::{Selector, positive};
use crate::cli::context::Context;
use crate::cli::failure::Outcome;
use crate::cli::format::bytes;
use crate::cli::output::{Output, Style};
use crate::cli::table::{Column, Table};

const BAR_COLUMNS: u64 = 20;

/// Show what uses the disk, and the command that frees each part
///
/// First come the files, OpenClaw's and ours. Then the sessions: by kind, by content and by key.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  clawstore sessions du --all-agents --limit 5")]
pub struct Args {
    /// How many of the largest sessions to list
    #[arg(long, value_name = "N", default_value = "15", value_parser = positive)]
    limit: u64,
}

/// One agent's share of the disk.
struct Disk<'a> {
    agent_id: &'a str,
    files: Footprint,
    /// How much of the store is sessions. `None` if they were measured in OpenClaw's data.
    stored_session_bytes: Option<u64>,
}

pub fn run(context: &mut Context, selector: &Selector, args: &Args) -> Outcome {
    let targets = context.targets(&selector.configured()?, Intent::Read)?;
    let (mut kinds, mut contents) = (BytesByKind::default(), BytesByContent::default());
    let (mut sessions, mut paths, mut disks) = (Vec::new(), Vec::new(), Vec::new());
    for target in &targets {
        let usage = admin::disk_usage(target)?;
        let is_of_the_store = usage.path == target.store_dir();
        let session_bytes = usage.by_session.values().map(BytesByKind::total).sum();
        disks.push(Disk {
            agent_id: target.agent_id(),
            files: admin::footprint(target)?,
            stored_session_bytes: is_of_the_store.then_some(session_bytes),
        });
        target.release();
        contents += usage.by_content;
        usage.by_session.values().for_each(|bytes| kinds += *bytes);
        sessions.extend(
            usage.by_session.into_iter().map(|(key, bytes)| (target.agent_id(), key, bytes)),
        );
        paths.push(usage.path.display().to_string());
    }
    let is_of_the_install = targets.iter().any(|target| target.named_path().is_none());
    let media_bytes = if is_of_the_install { admin::media_bytes(&*context.install()?)? } else { 0 };
    let total_count = sessions.len();
    sessions.sort_by_key(|(.., bytes)| Reverse(bytes.total()));
    sessions.truncate(args.limit.try_into().unwrap_or(usize::MAX));

    if context.json {
        let session = |(agent_id, key, bytes): &(_, _, BytesByKind)| json!({"agentId": agent_id, "key": key, "totalBytes": bytes.total(), "byKind": bytes});
        let disk = |Disk { agent_id, files, .. }: &Disk<'_>| json!({"agentId": agent_id, "diskBytes": files.total(), "parts": files});
        return context.out.json(&json!({
            "diskBytes": disks.iter().map(|disk| disk.files.total()).sum::<u64>() + media_bytes,
            "mediaBytes": media_bytes,
            "disks": disks.iter().map(disk).collect::<Value>(),
            "paths": paths, "totalBytes": kinds.total(), "byKind": kinds, "byContent": contents,
            "totalCount": total_count, "sessions": sessions.iter().map(session).collect::<Value>(),
        }));
    }
    let out = &mut context.out;
    disks.iter().try_for_each(|disk| print_files(out, disk))?;
    if media_bytes > 0 {
        let step = "clawstore sessions purge --restart KEY, for that session's own; or set attachments.ttlHours in openclaw.json, and OpenClaw deletes all that are older";
        out.line("All agents share")?;
        print_parts(out, &[("photos, voice notes and other media", media_bytes)], step)?;
        out.line("")?;
    }
    out.safe_line(format_args!("{} of sessions in {}", bytes(kinds.total()), paths.join(", ")))?;
    let BytesByKind { live, earlier, trash, trajectories, rows, .. } = kinds;
    let by_kind = [
        ("live transcripts", live),
        ("earlier generations", earlier),
        ("trash", trash),
        ("trajectories", trajectories),
        ("rows", rows),
    ];
    chart(out, "By kind", kinds.total(), by_kind)?;
    let BytesByContent { text, tool_results, images, other, .. } = contents;
    let by_content = [
        ("text", text),
        ("tool results", tool_results),
        ("images", images),
        ("tool calls and metadata", other),
    ];
    chart(
        out,
        "By content (uncompressed, and without rows and trajectories, so the total differs)",
        text + tool_results + images + other,
        by_content,
    )?;
    let by_session = sessions
        .iter()
        .map(|(_, key, bytes)| (key.as_deref().unwrap_or("(no session)"), bytes.total()));
    chart(
        out,
        &format!("By session, the largest {} of {total_count}", sessions.len()),
        kinds.total(),
        by_session,
    )
}

fn print_files(out: &mut Output, disk: &Disk<'_>) -> Outcome {
    let Disk { agent_id, files: disk, stored_session_bytes } = disk;
    let stored_sessions = stored_session_bytes.unwrap_or(disk.store).min(disk.store);
    let ours = |command: &str| format!("clawstore sessions {command} --agent {agent_id}");
    let purge = format!("erasing a session for good, with `{}`", ours("purge --restart KEY"));
    let of_sessions = format!(
        "{purge}; or for cron jobs' old runs, `{}`",
        ours("cleanup --match 'cron:*' --keep-last 5 --enforce --restart")
    );
    let of_removed = format!("{purge}; `clawstore sessions --trash` lists the deleted ones");
    let of_any = format!(
        "{purge}. A deletion or a cleanup frees a session only when its time in the trash is up"
    );
    let compact = format!(
        "stopping the Gateway and running `openclaw doctor --session-sqlite compact --session-sqlite-agent {agent_id}`"
    );
    let inside = disk.in_database.unwrap_or_default();
    let parts = [
        ("database: sessions", inside.sessions, &*of_sessions),
        ("database: trajectories", inside.trajectories, &of_sessions),
        ("database: archives", inside.archives, &of_removed),
        (
            "database: other tables",
            inside.other_tables,
            "nothing, since OpenClaw needs them: its memory index, credentials and caches",
        ),
        ("database: free pages", inside.free_pages, &compact),
        ("database: recent writes, in its -wal file", disk.wal, &compact),
        ("OpenClaw's folder", disk.folder.saturating_sub(disk.old_repair_copies), &of_any),
        ("old copies from OpenClaw's repairs", disk.old_repair_copies, &ours("cleanup --enforce")),
        (
            "imported legacy files",
            disk.import_archive,
            "stopping the Gateway and running `openclaw update cleanup`; its --dry-run shows which of them it keeps",
        ),
        (
            "codex-home",
            disk.codex_home,
            "deleting old files under agent/codex-home/sessions, whose threads Codex then cannot resume; the rest is its account and plug-ins",
        ),
        (
            "other files beside the database",
            disk.other,
            "deleting any `.corrupt-` database that you no longer need; the rest is OpenClaw's models and credentials",
        ),
        ("clawstore's store: sessions", stored_sessions, &of_any),
        (
            "clawstore's store: its indexes and spare room",
            disk.store - stored_sessions,
            "erasing sessions, which shrinks the indexes too; a part of this stays even in an empty store",
        ),
    ];
    out.line(format_args!("Agent {agent_id} has {} on disk", bytes(disk.total())))?;
    let parts = Vec::from_iter(parts.into_iter().filter(|(_, size, _)| *size > 0));
    for alike in parts.chunk_by(|a, b| a.2 == b.2) {
        print_parts(out, &Vec::from_iter(alike.iter().map(|part| (part.0, part.1))), alike[0].2)?;
    }
    out.line("")
}

/// Parts of the disk, and the one step that frees each.
fn print_parts(out: &mut Output, parts: &[(&str, u64)], step: &str) -> Outcome {
    for (name, size) in parts {
        out.line(format_args!("{:>10}  {name}", bytes(*size)))?;
    }
    out.line(out.paint(Style::Dim, &format!("{:14}freed by: {step}", "")))
}

fn chart<'n>(
    out: &mut Output,
    title: &str,
    total: u64,
    parts: impl IntoIterator<Item = (&'n str, u64)>,
) -> Outcome {
    let bar_column = out.columns.map(|_| Column::optional("", 0));
    let mut table = Table::new(
        [Column::kept("Size", 10), Column::kept("Share", 5)]
            .into_iter()
            .chain(bar_column)
            .chain([Column::kept("", 0)]),
    );
    for (name, size) in parts {
        let part_of =
            |whole: u64| (size as f64 * whole as f64 / total.max(1) as f64).round() as usize;
        let bar = bar_column.map(|_| {
            (
                Style::Accent,
                format!("{:░<1$}", "█".repeat(part_of(BAR_COLUMNS)), BAR_COLUMNS as usize),
            )
        });
        let figures = [
            (Style::Plain, format!("{:>10}", bytes(size))),
            (Style::Dim, format!("{:>4}%", part_of(100))),
        ];
        table.push(figures.into_iter().chain(bar).chain([(Style::Plain, name.to_owned())]));
    }
    out.line(format_args!("\n{title}"))?;
    table.print(out)
}
