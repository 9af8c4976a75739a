//! Checks a target's store, repairs it, and backs it up.

use std::path::Path;

use super::{Scope, Target, View};
use crate::store::{Problem, Repair, Verification};
use crate::{Error, Result};

impl Target {
    /// Checks the store as it is, without catching up. `None` if there is none.
    pub fn verify(&self) -> Result<Option<Verification>> {
        match self.store().and_then(|store| store.map(|store| store.verify()).transpose()) {
            Err(damage @ Error::Damaged { .. }) => {
                let problems = vec![Problem { message: damage.to_string(), sessions: Vec::new() }];
                Ok(Some(Verification { problems, ..Verification::default() }))
            }
            other => other,
        }
    }

    /// [Rebuilds](crate::store::Options::repair) the store, and then takes from the source whatever
    /// was lost here and is still there.
    pub fn repair_store(&self) -> Result<Repair> {
        let mut repair = self.options.repair(self.store_dir())?;
        self.read(Scope::Everything, |view| {
            if let View::Store(snapshot) = view {
                let remade = std::mem::take(&mut repair.rows_remade).into_iter();
                let is_from_source = |key: &str| {
                    snapshot.row_state(key).is_ok_and(|row| {
                        row.and_then(|row| row.origin).is_some_and(|origin| !origin.changed_here)
                    })
                };
                repair.rows_remade = remade.filter(|key| !is_from_source(key)).collect();
            }
            Ok(())
        })?;
        Ok(repair)
    }

    /// Catches up, and then [backs the store up](crate::store::Store::backup). If the copy is not
    /// sound, which means that the store is not, the result has the problems. `None` if the
    /// sessions have not been migrated.
    pub fn backup(&self, dir: &Path) -> Result<Option<Verification>> {
        let is_in_charge =
            self.read(Scope::Everything, |view| Ok(matches!(view, View::Store(_))))?;
        self.store()?.filter(|_| is_in_charge).map(|store| store.backup(dir)).transpose()
    }
}
