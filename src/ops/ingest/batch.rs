//! Stores the events of one batch in one transaction.
//!
//! Rows and lines are gathered in memory and written at the end, so a session that gets many events
//! costs one row and one block.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use foldhash::HashMap;

use super::logs::{IsoTimes, KnownTip, Tips, Trajectory, Transcript};
use super::people::KnownChats;
use super::request::{Request, Rules};
use super::turn::{Line, Turn};
use super::{Address, Body, Receipt};
use crate::ops::removal::keep_under_cap;
use crate::policy::{Action, Command, MaintenanceMode, Retention};
use crate::session::key::MAX_KEY_BYTES;
use crate::session::{
    ArchiveReason, Detail, Header, Json, LogKind, LogName, MAX_RECORD_BYTES, MAX_ROW_BYTES,
    Session, widening_windows,
};
use crate::store::{EventKey, Notes, Removal, Transaction};
use crate::{Error, Input, Missing, Result};

/// Room for what a [`Line`] is wrapped in: a key, ids and times, however they are escaped.
const ENVELOPE_BYTES: usize = 16 * MAX_KEY_BYTES;

/// The `delete` and `purge` events that came with an id. Other ids are kept with a transcript, but
/// there may be none, and a deletion that is sent again must never take the key's next session.
pub(super) const DELETIONS: Notes<()> = Notes::named("deletion/");

pub(super) struct Batch<'b, 't> {
    txn: &'b mut Transaction<'t>,
    rules: &'b Rules,
    retention: &'b Retention,
    tips: &'b Tips,
    new_tips: Vec<KnownTip>,
    /// The number of rows, including those gathered here. `None` until the cap is first checked.
    row_count: Option<u64>,
    rows: HashMap<String, Session>,
    transcripts: HashMap<LogName, Transcript>,
    trajectories: BTreeMap<LogName, Trajectory>,
    /// One for each event so far.
    receipts: Vec<Result<Receipt>>,
    /// Maps each event id not yet handed to the transaction to its index in `receipts`.
    gathered_events: HashMap<EventKey, usize>,
    times: IsoTimes,
    /// Set by the event that is being added, if it has changed its session's row.
    changed_row: Option<ChangedRow>,
}

struct ChangedRow {
    is_new: bool,
    at_ms: i64,
}

impl<'b, 't> Batch<'b, 't> {
    pub fn new(
        txn: &'b mut Transaction<'t>,
        rules: &'b Rules,
        retention: &'b Retention,
        tips: &'b Tips,
    ) -> Self {
        Self {
            txn,
            rules,
            retention,
            tips,
            new_tips: Vec::new(),
            row_count: None,
            rows: HashMap::default(),
            transcripts: HashMap::default(),
            trajectories: BTreeMap::new(),
            receipts: Vec::new(),
            gathered_events: HashMap::default(),
            times: IsoTimes::default(),
            changed_row: None,
        }
    }

    /// Adds one event. After an error the batch must be dropped. An event that is merely refused is
    /// not an error here: the refusal becomes its receipt.
    pub fn add(&mut self, request: &Request) -> Result<()> {
        let answer = self.play(request)?;
        self.receipts.push(answer);
        // The cap is checked last, because that may flush the batch, which needs the receipt.
        match self.changed_row.take() {
            Some(ChangedRow { is_new, at_ms }) => self.mind_cap(is_new, at_ms),
            None => Ok(()),
        }
    }

    /// Applies one event. The inner error refuses only this event, and the outer fails the batch.
    fn play(&mut self, request: &Request) -> Result<Result<Receipt>> {
        match self.earlier_receipt(request) {
            Ok(None) => {}
            Ok(Some(receipt)) => return Ok(Ok(receipt)),
            Err(damage @ Error::Damaged { .. }) => return Ok(Err(damage)),
            Err(error) => return Err(error),
        }
        if request.command == Some(Command::ContextList) {
            self.flush()?;
        }
        let (key, found) = match self.find(request) {
            // This event has written nothing yet, so the other sessions' events can go on.
            Err(damage @ Error::Damaged { .. }) => return Ok(Err(damage)),
            found => found?,
        };
        let chats = match admit(request, found.as_ref(), self.rules) {
            Ok(chats) => chats,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let mut turn = Turn::new(self.rules, request, &key, found);
        match &request.event.body {
            Body::Delete => return self.delete(turn, request.key).map(Ok),
            Body::Summary { first_kept_entry_id: Some(id), .. }
                if !self.has_entry(&turn.session, id)? =>
            {
                return Ok(Err(Error::invalid(
                    Input::Event,
                    "firstKeptEntryId must name an entry of the session's current transcript",
                )));
            }
            _ => {}
        }
        if let Some(session_id) = overtaken(request, &turn.session) {
            let Some(transcript) = self.earlier_generation(&key, session_id)? else {
                return Ok(Err(
                    Missing::Generation { key, session_id: session_id.to_owned() }.into()
                ));
            };
            turn.play_late(request);
            turn.session.transcript = Some(transcript);
        } else if let Err(refusal) = turn.play(request) {
            return Ok(Err(refusal));
        }
        if let Some(chats) = chats {
            chats.keep_in(&mut turn.session.row, request.chat.as_ref());
        }
        match check_sizes(&turn) {
            Ok(()) => self.keep(turn, request.key.as_ref()).map(Ok),
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    fn earlier_receipt(&self, request: &Request) -> Result<Option<Receipt>> {
        let Some(key) = &request.key else { return Ok(None) };
        let receipt = match self.gathered_events.get(key) {
            Some(&place) => self.receipts[place].clone().ok(),
            None => {
                let stored = self.txn.event_answer(key)?;
                stored
                    .map(|(log, answer)| Receipt::from_stored(&answer, &log, request))
                    .transpose()?
            }
        };
        if receipt.is_none()
            && matches!(request.event.body, Body::Delete)
            && DELETIONS.get(self.txn, key.as_bytes())?.is_some()
        {
            let agent_id = request.route.agent_id.clone();
            let session_key = request.route.session_key.clone();
            return Ok(Some(Receipt {
                agent_id,
                session_key,
                duplicate: true,
                ..Receipt::default()
            }));
        }
        Ok(receipt.map(|receipt| Receipt { duplicate: true, ..receipt }))
    }

    fn find(&self, request: &Request) -> Result<(String, Option<Session>)> {
        let lists_context = request.command == Some(Command::ContextList);
        let detail = if lists_context { Detail::Whole } else { Detail::Brief };
        find_session(request, |key| match self.rows.get(key) {
            Some(session) => Ok(Some(session.clone())),
            None => self.txn.session(key, detail),
        })
    }

    fn delete(&mut self, turn: Turn<'_>, event: Option<EventKey>) -> Result<Receipt> {
        self.flush()?;
        let receipt =
            Receipt { session_id: turn.session.session_id().map(Into::into), ..turn.receipt };
        let log =
            turn.session.transcript.map(|name| self.txn.log_named(&name)).transpose()?.flatten();
        if let Some(event) = &event {
            DELETIONS.put(self.txn, event.as_bytes(), &())?;
        }
        if let Some((log, event)) = log.zip(event) {
            self.txn.remember_events(vec![(event, log.id, receipt.to_stored(&log))])?;
        }
        self.txn.trash_session(
            &receipt.session_key,
            &Removal::new(Action::Delete.as_str(), turn.moment.clock_ms),
        )?;
        self.row_count = None;
        Ok(receipt)
    }

    fn has_entry(&mut self, session: &Session, id: &str) -> Result<bool> {
        self.flush()?;
        let Some(name) = &session.transcript else { return Ok(false) };
        let count = self.txn.log_named(name)?.map_or(0, |log| log.record.lines as usize);
        for first in widening_windows(count, 64) {
            let last = self.txn.last_sound_records(name, count - first)?;
            if last
                .iter()
                .any(|record| Json::scanned(record).get("id").is_some_and(|own| own.is_str(id)))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn earlier_generation(&self, key: &str, session_id: &str) -> Result<Option<LogName>> {
        let logs = self.txn.logs_of(key)?.into_iter().map(|log| log.record);
        let is_wanted = |name: &LogName| {
            matches!(name.kind(), LogKind::Transcript | LogKind::Archive(ArchiveReason::Reset))
        };
        let mut wanted =
            logs.filter(|log| !log.trashed && log.session_id.as_deref() == Some(session_id));
        Ok(wanted.rfind(|log| is_wanted(&log.name)).map(|log| log.name))
    }

    fn keep(&mut self, mut turn: Turn<'_>, event: Option<&EventKey>) -> Result<Receipt> {
        if !turn.changed && turn.lines.is_empty() {
            return Ok(turn.receipt);
        }
        if let Some(name) = &turn.retired {
            self.retire(name, &turn.session.key, turn.moment.at_ms)?;
        }
        // An old row without a transcript is not given one just to be relabelled.
        if !turn.existed
            || turn.receipt.reset.is_some()
            || !turn.lines.is_empty()
            || event.is_some()
        {
            self.write_logs(&mut turn, event)?;
        }
        if turn.changed {
            self.changed_row =
                Some(ChangedRow { is_new: !turn.existed, at_ms: turn.moment.clock_ms });
            match self.rows.get_mut(&turn.session.key) {
                Some(gathered) => *gathered = turn.session,
                None => _ = self.rows.insert(turn.session.key.clone(), turn.session),
            }
        }
        Ok(turn.receipt)
    }

    /// Enforces the cap on sessions. It is checked at the batch's first write and at each new row,
    /// so that as many sessions are left as if each event had come by itself.
    fn mind_cap(&mut self, is_new: bool, now_ms: i64) -> Result<()> {
        if self.retention.mode != MaintenanceMode::Enforce || (self.row_count.is_some() && !is_new)
        {
            return Ok(());
        }
        let mut count =
            self.row_count.map_or_else(|| self.txn.session_count(), Ok)? + u64::from(is_new);
        if count >= self.retention.high_water_entries() {
            self.flush()?;
            let active = self.receipts.last().and_then(|answer| answer.as_ref().ok());
            let active_key = active.map_or("", |receipt| &receipt.session_key);
            keep_under_cap(self.txn, self.retention, active_key, now_ms)?;
            count = self.txn.session_count()?;
        }
        self.row_count = Some(count);
        Ok(())
    }

    fn retire(&mut self, name: &LogName, key: &str, at_ms: i64) -> Result<()> {
        // Flush first: the gathered lines are filed under the name that archiving changes.
        self.flush()?;
        if self.txn.keys_using(name)?.iter().all(|user| user == key) {
            self.txn.archive_log(name, ArchiveReason::Reset, at_ms)?;
        }
        Ok(())
    }

    fn write_logs(&mut self, turn: &mut Turn<'_>, event: Option<&EventKey>) -> Result<()> {
        let Turn { session, receipt, lines, moment, .. } = turn;
        let (session_id, at_ms) = (receipt.session_id.as_deref().unwrap_or_default(), moment.at_ms);
        if session.transcript.is_none() {
            let name = LogName::for_session(session_id);
            make_log(self.txn, &name, &session.key, session_id, at_ms)?;
            session.transcript = Some(name);
        }
        let Some(name) = &session.transcript else { return Ok(()) };
        let transcript = match self.transcripts.get_mut(name) {
            Some(open) => open,
            None => {
                let header = || {
                    let started_at_ms = session.started_at_ms().unwrap_or(at_ms);
                    let mut header = Header::new_record(session_id, started_at_ms);
                    header["cwd"] =
                        self.rules.workspace(&receipt.agent_id).to_string_lossy().into();
                    header
                };
                let opened = Transcript::open(self.txn, name, self.tips, header)?;
                self.transcripts.entry(name.clone()).or_insert(opened)
            }
        };
        for line in lines.drain(..) {
            match line {
                Line::Entry { kind, id, members } => {
                    // Strip the braces around the members.
                    let members = &members.as_bytes()[1..members.as_bytes().len() - 1];
                    transcript.add(kind, id, &[members], self.times.of(at_ms));
                }
                Line::Message { id, message } => {
                    let members = [br#""message":"#, message.as_bytes()];
                    transcript.add("message", id, &members, self.times.of(at_ms));
                }
                Line::Trajectory(event) => {
                    let trajectory = match self.trajectories.entry(name.trajectory()) {
                        Entry::Occupied(open) => open.into_mut(),
                        Entry::Vacant(place) => {
                            make_log(self.txn, place.key(), &session.key, session_id, at_ms)?;
                            let opened = Trajectory::open(self.txn, place.key())?;
                            place.insert(opened)
                        }
                    };
                    trajectory.add(&event, &session.key, session_id, at_ms);
                }
            }
        }
        if let Some(event) = event {
            transcript.events.push((*event, self.receipts.len()));
            self.gathered_events.insert(*event, self.receipts.len());
        }
        Ok(())
    }

    /// Returns the receipts, and the tips that hold once the transaction has committed.
    pub fn finish(mut self) -> Result<(Vec<Result<Receipt>>, Vec<KnownTip>)> {
        self.flush()?;
        Ok((self.receipts, self.new_tips))
    }

    /// Hands everything that has been gathered to the transaction.
    fn flush(&mut self) -> Result<()> {
        let mut transcripts = Vec::from_iter(self.transcripts.drain().map(|(_, open)| open));
        transcripts.sort_unstable_by_key(|open| open.log.id);
        let appends = transcripts.iter_mut().map(|open| (&mut open.log, open.lines.as_slice()));
        self.txn.append_all(appends.collect())?;
        let mut answers = Vec::with_capacity(self.gathered_events.len());
        for Transcript { log, tip, events, .. } in transcripts {
            for (event, place) in events {
                if let Ok(receipt) = &self.receipts[place] {
                    answers.push((event, log.id, receipt.to_stored(&log)));
                }
            }
            self.new_tips.push((log.id, (log.record.lines, tip)));
        }
        self.gathered_events.clear();
        self.txn.remember_events(answers)?;
        for (name, Trajectory { lines, modified_at_ms, .. }) in
            std::mem::take(&mut self.trajectories)
        {
            self.txn.append(&name, &lines, modified_at_ms)?;
        }
        self.rows.drain().try_for_each(|(_, session)| self.txn.put_session(&session))
    }
}

/// Returns the request's key and its session, if any. A caller can also name, exactly as it is
/// stored, a row that routing would no longer lead to.
pub(super) fn find_session(
    request: &Request,
    get: impl Fn(&str) -> Result<Option<Session>>,
) -> Result<(String, Option<Session>)> {
    let routed = &request.route.session_key;
    let found = match (get(routed)?, &request.event.to) {
        (None, Address::Key { key, .. }) => get(key)?,
        (found, _) => found,
    };
    let row = found.as_ref().map(|session| &session.row);
    if let Some(chat) = &request.chat
        && !row.is_some_and(|row| chat.has_used(row))
        && let Some(apart) = chat.key_apart(routed)
    {
        let own = get(&apart)?;
        if own.is_some() || row.is_some_and(|row| chat.is_lookalike_in(row)) {
            return Ok((apart, own));
        }
    }
    Ok((found.as_ref().map_or(routed, |session| &session.key).clone(), found))
}

/// Fails if the event would show one person's session to another. Returns the chats that the
/// session has had, if the event could make its row forget them.
pub(super) fn admit(
    request: &Request,
    session: Option<&Session>,
    rules: &Rules,
) -> Result<Option<KnownChats>> {
    if request.event.to.origin().is_none() {
        return Ok(None);
    }
    let known = session.map(|session| KnownChats::of(&session.row)).unwrap_or_default();
    if let Some(chat) = &request.chat {
        chat.check_admitted(&known, &rules.routing)?;
    }
    Ok(Some(known))
}

/// The session id that a reply or a trajectory event names, if it is no longer the current one.
fn overtaken<'r>(request: &'r Request, session: &Session) -> Option<&'r str> {
    let is_of_a_run = matches!(request.event.body, Body::Reply(_) | Body::Trajectory(_));
    request
        .event
        .session_id
        .as_deref()
        .filter(|id| is_of_a_run && session.session_id().as_deref() != Some(id))
}

/// Refuses a line or a row that is too large. The store checks this too, but its error would fail
/// the whole batch.
fn check_sizes(turn: &Turn<'_>) -> Result<()> {
    let fits = |line: &Line| {
        let (Line::Entry { members, .. }
        | Line::Message { message: members, .. }
        | Line::Trajectory(members)) = line;
        members.as_bytes().len() + ENVELOPE_BYTES <= MAX_RECORD_BYTES
    };
    if !turn.lines.iter().all(fits) {
        return Err(Error::TooLarge { what: "a record", limit_bytes: MAX_RECORD_BYTES });
    }
    match turn.session.row.as_bytes().len() {
        ..=MAX_ROW_BYTES => Ok(()),
        _ => Err(Error::TooLarge { what: "a row", limit_bytes: MAX_ROW_BYTES }),
    }
}

/// Makes sure that `name` is a log outside the trash.
fn make_log(
    txn: &mut Transaction<'_>,
    name: &LogName,
    key: &str,
    session_id: &str,
    at_ms: i64,
) -> Result<()> {
    match txn.log(name)? {
        Some(log) if !log.trashed => return Ok(()),
        Some(_) => txn.displace(name)?,
        None => {}
    }
    txn.create_log(name, key, session_id, at_ms)
}
