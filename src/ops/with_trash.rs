//! Reads a source together with its trash, which before a migration lies in two places.

use std::collections::{HashMap, HashSet};

use super::{Scope, Target, View};
use crate::Result;
use crate::openclaw::Source;
use crate::session::{Chunks, Detail, Log, LogName, Session, Sessions};
use crate::store::Snapshot;

struct WithTrash<'s> {
    source: &'s Source,
    store: Snapshot,
    /// The logs that only the store has.
    copies: HashMap<LogName, Log>,
    /// The files that stayed in the folder, each with the key that it had.
    left: HashMap<LogName, Option<String>>,
}

impl Target {
    /// Like [`Target::read`], with what was removed among the logs wherever the sessions are.
    /// `read` also gets the view that holds the rest.
    pub(super) fn read_with_trash<T>(
        &self,
        scope: Scope<'_>,
        mut read: impl FnMut(&dyn Sessions, &View) -> Result<T>,
    ) -> Result<T> {
        self.read(scope, |view| match view {
            View::Source(source) if let Some(store) = self.store()? => {
                read(&WithTrash::new(source, store.snapshot()?)?, view)
            }
            _ => read(&**view, view),
        })
    }
}

impl<'s> WithTrash<'s> {
    fn new(source: &'s Source, store: Snapshot) -> Result<Self> {
        let in_source: HashSet<_> =
            source.source_logs()?.iter().map(|found| &found.log.name).collect();
        let (mut copies, mut left) = (HashMap::new(), HashMap::new());
        for entry in store.trash()? {
            let key = entry.session.map(|session| session.key);
            let stayed = entry.left_in_folder.iter().filter(|(_, now)| in_source.contains(now));
            left.extend(stayed.clone().map(|(_, now)| (now.clone(), key.clone())));
            for (was, log) in entry.logs {
                let is_spare = stayed.clone().any(|(name, _)| *name == was);
                if !is_spare && !in_source.contains(&log.name) {
                    copies.insert(log.name.clone(), log);
                }
            }
        }
        Ok(Self { source, store, copies, left })
    }
}

impl Sessions for WithTrash<'_> {
    fn scan(&self, detail: Detail, visit: &mut dyn FnMut(Session) -> Result<()>) -> Result<()> {
        self.source.scan(detail, visit)
    }

    fn logs(&self) -> Result<Vec<Log>> {
        let labelled = |log: Log| match self.left.get(&log.name) {
            Some(key) => Log { key: key.clone(), trashed: true, ..log },
            None => log,
        };
        let of_source = self.source.logs()?.into_iter().map(labelled);
        let mut logs: Vec<_> = of_source.chain(self.copies.values().cloned()).collect();
        logs.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(logs)
    }

    fn read(&self, log: &LogName) -> Result<Chunks<'_>> {
        if self.copies.contains_key(log) { self.store.read(log) } else { self.source.read(log) }
    }
}
