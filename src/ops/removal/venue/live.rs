//! Restores and rewrites while the Gateway runs, each as one [`Draft`].

use std::slice;

use super::draft::{Draft, Next};
use super::gateway::ThroughGateway;
use super::generation::{Ids, session_and_log, succeed};
use super::{Arrival, Edit, locked_store};
use crate::mirror::{Coverage, retrying};
use crate::ops::edit::branch::{Known, Transcript};
use crate::ops::view;
use crate::session::{Chunk, Chunks, Log, LogName, Sessions};
use crate::{Missing, Result};

/// Restores each arrival, and removes it from the trash once the database has been seen to hold it.
pub(super) fn put_back(
    gateway: &mut ThroughGateway<'_>,
    arrivals: &[Arrival],
    now_ms: i64,
) -> Result<()> {
    let ThroughGateway { target, mirror, client } = gateway;
    client.require_plugin()?;
    // The lock is not kept, since the watcher has to go on copying the other chats.
    let store = locked_store(target, false)?.unlock();
    let mut ids = Ids::in_use(&mirror.source()?)?;
    // The plug-in writes a transcript anew, so under the same id it would displace the store's.
    let generations = arrivals.iter().filter_map(Arrival::generation);
    for id in generations.map(Log::generation_id) {
        if store.snapshot()?.log_named(&LogName::for_session(id))?.is_some() {
            ids.reserve(id);
        }
    }
    for arrival in arrivals {
        let Some(key) = arrival.key() else { continue };
        Draft::new(target, mirror, client, key).publish(&mut |source, live| {
            let snapshot = store.snapshot()?;
            let (mut session, log) = session_and_log(arrival, key, &snapshot, source, now_ms)?;
            let transcript = match log {
                Some((sessions, name)) => Transcript::of(sessions, Some(&name))?,
                None => Transcript::default(),
            };
            let mut branch = transcript.active();
            let mut made_from = arrival.made_from();
            if let Some(live) = &live {
                if !arrival.is_session(live) {
                    // The key was free when the restore was planned, so it is planned again.
                    return Err(source.changed());
                }
                // An earlier restore was cut short, and the chat may have gone on since.
                let present = Transcript::of(source, live.transcript.as_ref())?.active();
                let known = Known::of(&present.lines);
                if branch.lines.iter().all(|line| known.has(line)) {
                    return Ok(None);
                }
                branch = branch.followed_by(&present);
                made_from.extend(live.session_id().map(String::from));
            }
            ids.assign(&mut session, live.as_ref(), now_ms);
            arrival.protect_from_openclaw(&mut session, target, now_ms);
            Ok(Some(Next { session, branch, cwd: transcript.cwd(), made_from }))
        })?;
        if arrival.entry().is_some() {
            // OpenClaw has written its own header. The store copies that transcript first, or the
            // one from the trash would take its name and then be reported as a conflict.
            retrying(|| view::caught_up(target, Coverage::Transcripts(&[key])))?;
        }
        super::let_go_of(target, slice::from_ref(arrival))?;
    }
    Ok(())
}

/// Gives `key` a new generation. The previous one stays in the database, and its name is returned.
pub(super) fn rewrite(
    gateway: &mut ThroughGateway<'_>,
    key: &str,
    now_ms: i64,
    edit: &mut Edit<'_>,
) -> Result<Option<LogName>> {
    let ThroughGateway { target, mirror, client } = gateway;
    client.require_plugin()?;
    let mut kept_as = None;
    Draft::new(target, mirror, client, key).publish(&mut |source, live| {
        let live = live.ok_or(Missing::session(key))?;
        kept_as = None;
        let Some(mut rewrite) = edit(source, live.clone())? else { return Ok(None) };
        succeed(&mut rewrite.session, &live, now_ms);
        let mut chunks: Chunks<'_> = Box::new(rewrite.records.map(|chunk| chunk.map(Chunk::Data)));
        if rewrite.appends {
            chunks = Box::new(source.read(&rewrite.transcript)?.chain(chunks));
        }
        let transcript = Transcript::read(chunks)?;
        kept_as = live.transcript;
        Ok(Some(Next {
            session: rewrite.session,
            branch: transcript.active(),
            cwd: transcript.cwd(),
            made_from: rewrite.made_from,
        }))
    })?;
    Ok(kept_as)
}
