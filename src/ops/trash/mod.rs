//! What was removed: listing it, bringing it back, and erasing it for good.

mod copies;
mod holders;
mod purge;
mod restore;
mod restore_files;
mod wanted;

pub(super) use self::copies::{Outgoing, follow, save, settle};
pub use self::holders::Holder;
pub use self::purge::Purge;
pub use self::restore::{Restore, Restored};
use super::{Scope, Target, View};
use crate::session::key;
use crate::store::TrashEntry;
use crate::{Error, Result};

impl Target {
    /// Everything in the trash, oldest removal first. Legacy files have a trash too.
    pub fn trash(&self) -> Result<Vec<TrashEntry>> {
        self.read(Scope::Rows, |view| match view {
            View::Store(snapshot) => snapshot.trash(),
            View::Source(_) => {
                self.store()?.map_or(Ok(Vec::new()), |store| store.snapshot()?.trash())
            }
        })
    }
}

/// The one of `keys` that `given` means: as given, after `agent:<id>:`, or in another case.
fn meant_key<'k>(
    given: &str,
    agent_id: &str,
    keys: impl Iterator<Item = &'k str>,
) -> Result<Option<String>> {
    let forms = [given.to_owned(), format!("agent:{agent_id}:{}", given.trim())];
    let folded = forms.each_ref().map(|form| key::fold(form));
    let fit = |key: &str| {
        // Folding costs far more, and rules out no other key in ASCII.
        if key.is_ascii() && !folded.iter().any(|form| form.eq_ignore_ascii_case(key.trim())) {
            return None;
        }
        forms
            .iter()
            .position(|form| form == key)
            .or_else(|| folded.contains(&key::fold(key)).then_some(forms.len()))
    };
    let found: std::collections::BTreeSet<_> =
        keys.filter_map(|key| Some((fit(key)?, key))).collect();
    match Vec::from_iter(found)[..] {
        [(best, a), (next, b), ..] if best == next => {
            Err(Error::Invalid(format!("{given} could mean {a} or {b}; give the exact key")))
        }
        [(_, key), ..] => Ok(Some(key.to_owned())),
        [] => Ok(None),
    }
}
