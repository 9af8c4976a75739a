//! Takes stock of a store or of a folder, in the terms that the retention rules use.

use std::collections::{HashMap, HashSet};

use crate::Result;
use crate::openclaw::{OtherFile, Source};
use crate::ops::folder::index_member;
use crate::policy::Retention;
use crate::policy::retention::{
    Candidate, Candidates, Census, File, Inventory, Rules, Standing, Trashed, is_sidecar,
};
use crate::session::{Detail, Log, LogName, Session, Sessions};
use crate::store::{Snapshot, TrashEntry};

/// The braces of an index. Each row counts its own comma, and the last one's is a line break.
const EMPTY_INDEX_BYTES: u64 = 2;

#[derive(Default)]
pub(super) struct Stock {
    pub files: Vec<File>,
    pub trash: Vec<TrashEntry>,
    /// The same entries, as the rules see them.
    pub trashed: Vec<Trashed>,
    pub unfinished_indexes: Vec<OtherFile>,
    /// Measured only for a disk budget.
    pub row_bytes: HashMap<String, u64>,
    pub other_bytes: u64,
}

impl Stock {
    pub fn of_store(snapshot: &Snapshot, retention: &Retention) -> Result<Self> {
        let mut stock = Self { trash: snapshot.trash()?, ..Self::default() };
        let (logs, users) = (snapshot.logs()?, snapshot.transcript_users()?);
        for log in logs.into_iter().filter(|log| !log.trashed) {
            stock.files.push(file(log, false, &users, |key| {
                Ok(snapshot.row_state(key)?.map(|row| row.transcript.is_some()))
            })?);
        }
        let mut trashed_row_bytes = HashMap::new();
        if retention.budget.is_some() {
            (stock.row_bytes, trashed_row_bytes) = snapshot.row_bytes()?;
        }
        stock.describe_trash(retention, |entry| {
            let logs =
                entry.logs.iter().filter(|(_, log)| log.trashed).map(|(_, log)| log.stored_bytes);
            logs.sum::<u64>() + trashed_row_bytes.get(&entry.id).unwrap_or(&0)
        });
        Ok(stock)
    }

    pub fn of_source(
        source: &Source,
        rows: &SourceRows,
        store: Option<&Snapshot>,
        retention: &Retention,
    ) -> Result<Self> {
        let trash = store.map(Snapshot::trash).transpose()?.unwrap_or_default();
        let mut stock = Self {
            trash,
            unfinished_indexes: source.unfinished_indexes().collect(),
            ..Self::default()
        };
        // These are the trash's own, and go when their entry does.
        let mut left: HashMap<LogName, u64> = stock
            .trash
            .iter()
            .flat_map(|entry| &entry.left_in_folder)
            .map(|(_, now)| (now.clone(), 0))
            .collect();
        for found in source.source_logs()? {
            match left.get_mut(&found.log.name).filter(|_| !found.is_current) {
                Some(bytes) => *bytes = found.log.stored_bytes,
                None => stock.files.push(file(
                    found.log.clone(),
                    found.is_shared,
                    &rows.users,
                    |key| Ok(Some(!rows.without_transcript.contains(key))),
                )?),
            }
        }
        for entry in &mut stock.trash {
            entry
                .left_in_folder
                .retain(|(_, now)| left.get(now).is_some_and(|_| !rows.users.contains_key(now)));
        }
        stock.describe_trash(retention, |entry| {
            entry.left_in_folder.iter().map(|(_, now)| left[now]).sum()
        });
        stock.keep_shared_files();
        if retention.budget.is_some() {
            stock.other_bytes =
                EMPTY_INDEX_BYTES + source.other_files().map(|(bytes, _)| bytes).sum::<u64>();
            source.scan(Detail::Whole, &mut |session| {
                let bytes = index_member(&session).len() as u64 + 1;
                stock.row_bytes.insert(session.key, bytes);
                Ok(())
            })?;
        }
        Ok(stock)
    }

    /// An entry that holds a shared transcript expires no sooner than the others that need it.
    fn keep_shared_files(&mut self) {
        let later = |a: Option<i64>, b: Option<i64>| a.zip(b).map(|(a, b)| a.max(b));
        let mut needed_until = HashMap::new();
        for (entry, trashed) in self.trash.iter().zip(&self.trashed) {
            if let Some(name) = entry.session.as_ref().and_then(|row| row.transcript.as_ref()) {
                let until_ms = needed_until.entry(name).or_insert(trashed.kept_until_ms);
                *until_ms = later(*until_ms, trashed.kept_until_ms);
            }
        }
        for (entry, trashed) in self.trash.iter().zip(&mut self.trashed) {
            let needs = entry.left_in_folder.iter().filter_map(|(was, _)| needed_until.get(was));
            trashed.kept_until_ms = needs.copied().fold(trashed.kept_until_ms, later);
        }
    }

    fn describe_trash(&mut self, retention: &Retention, bytes: impl Fn(&TrashEntry) -> u64) {
        let describe = |entry: &TrashEntry| Trashed {
            removed_at_ms: entry.removal.at_ms,
            kept_until_ms: entry.kept_until_ms(retention),
            bytes: bytes(entry),
            has_sidecars: entry.logs.iter().any(|(_, log)| log.trashed && is_sidecar(log.kind())),
        };
        self.trashed = self.trash.iter().map(describe).collect();
    }
}

/// `has_transcript` gives `None` for a key without a row.
fn file(
    log: Log,
    held: bool,
    users: &HashMap<LogName, Vec<String>>,
    has_transcript: impl Fn(&str) -> Result<Option<bool>>,
) -> Result<File> {
    let accompanies = is_sidecar(log.kind()).then(|| log.name.transcript());
    let mut users: Vec<String> = [Some(&log.name), accompanies.as_ref()]
        .into_iter()
        .flatten()
        .filter_map(|name| users.get(name))
        .flatten()
        .cloned()
        .collect();
    let owner = match &log.key {
        Some(key) if users.contains(key) => Some(true),
        key => key.as_deref().map(has_transcript).transpose()?.flatten(),
    };
    // A row refers to its trajectory even if its transcript is gone.
    users.extend(log.key.clone().filter(|_| accompanies.is_some() && owner == Some(false)));
    Ok(File { log, users, has_owner: owner.is_some(), held })
}

/// One pass over a source's rows, in place of a store's indexes.
#[derive(Default)]
pub(super) struct SourceRows {
    census: Census,
    /// Oldest first.
    candidates: Vec<Candidate>,
    users: HashMap<LogName, Vec<String>>,
    without_transcript: HashSet<String>,
}

impl SourceRows {
    pub fn add(&mut self, session: &Session, rules: &Rules<'_>) {
        self.census.add(Standing::of(session));
        self.candidates.extend(rules.admit(session));
        match &session.transcript {
            Some(name) => self.users.entry(name.clone()).or_default().push(session.key.clone()),
            None => drop(self.without_transcript.insert(session.key.clone())),
        }
    }

    pub fn sort(&mut self) {
        self.candidates.sort_by(|a, b| a.age_order().cmp(&b.age_order()));
    }
}

impl Inventory for SourceRows {
    fn census(&self) -> Result<Census> {
        Ok(self.census)
    }

    fn oldest_first<'a>(&'a self, standing: Standing, _: &'a Rules<'_>) -> Candidates<'a> {
        Box::new(
            self.candidates.iter().filter(move |found| found.standing == standing).cloned().map(Ok),
        )
    }
}
