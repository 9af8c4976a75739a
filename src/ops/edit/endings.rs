//! Remembers how clawstore ended a generation, where its lines would mislead an undo: one whose
//! turns were all rewound looks like one that was reset, and one that was replaced like any other.

use super::Forgetting;
use crate::Result;
use crate::ops::Target;
use crate::session::{Digest, LogName};
use crate::store::Notes;

/// For each way to end, the times by the digest of a log's name.
const ENDINGS: [(Forgetting, Notes<i64>); 2] = [
    (Forgetting::Rewind, Notes::named("rewound/")),
    (Forgetting::Replacement, Notes::named("replaced/")),
];

/// `kept_as` names the generation that ended, if there was one.
pub(in crate::ops) fn note(
    target: &Target,
    kept_as: Option<&LogName>,
    how: Forgetting,
    now_ms: i64,
) -> Result<()> {
    let Some((name, (_, notes))) = kept_as.zip(ENDINGS.iter().find(|(way, _)| *way == how)) else {
        return Ok(());
    };
    target.create_store()?.transact(|txn| notes.put(txn, &Digest::of(name.as_str()).0, &now_ms))
}

/// How and when the generation `name` ended, if that was noted.
pub(super) fn of(target: &Target, name: &LogName) -> Result<Option<(Forgetting, i64)>> {
    let Some(store) = target.store()? else { return Ok(None) };
    let snapshot = store.snapshot()?;
    for (how, notes) in &ENDINGS {
        if let Some(at_ms) = notes.get(&snapshot, &Digest::of(name.as_str()).0)? {
            return Ok(Some((*how, at_ms)));
        }
    }
    Ok(None)
}
