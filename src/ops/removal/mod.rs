//! Removing sessions, bringing them back, and erasing them for good.
//!
//! A plan changes nothing. [Applying](Target::apply_cleanup) it carries out its steps in the one
//! [`Place`] where the owner of the sessions sees them.

mod cap;
mod costs;
mod erasure;
mod gaps;
mod json;
mod lost;
mod merge;
pub(super) mod plan;
mod renamed;
mod report;
mod restore;
mod runs;
mod stock;
mod trash;
pub(crate) mod venue;

pub(crate) use self::cap::keep_under_cap;
use self::costs::Costs;
pub(super) use self::erasure::sessions_with;
pub use self::erasure::{Erasure, Holder, Obstacle, erase, plan_purge, plan_scrub, purge, scrub};
pub use self::lost::refuse_if_taken_over;
pub(super) use self::lost::{hand_over, has_outlived_source};
pub(super) use self::merge::release_joined;
pub use self::plan::{plan_archive, plan_delete, plan_for, retention};
pub use self::report::{Cleanup, Kept, OverLimit};
pub use self::restore::{Restore, Restored, restore};
pub use self::runs::{last_run, targets_of_run};
pub use self::trash::{deletions_without_entry, is_lost, kept_until_ms};
pub use self::venue::Place;
use super::Target;
use crate::Result;
use crate::mirror::retrying;
use crate::policy::Fate;
use crate::session::Severity;
use crate::store::{Removal, Store, Thoroughness};

/// Where `plan` would be carried out. Fails as applying it would, if no place will do.
pub fn place_of(target: &Target, plan: &Cleanup) -> Result<Place> {
    let venue = venue::choose(target)?;
    venue.check_can_remove(&plan.removed).map(|()| venue.place())
}

pub(super) fn apply(target: &Target, plan: &Cleanup, run: &Removal) -> Result<Cleanup> {
    let mut done = Cleanup { removed: Vec::new(), ..plan.clone() };
    let has_work = !plan.removed.is_empty();
    let mut costs = Costs::default();
    let mut attempt = |is_full: bool| {
        let mut venue = venue::choose(target)?;
        venue.check_can_remove(&plan.removed)?;
        costs.read(target, &plan.removed)?;
        if is_full {
            venue.make_room(&plan.removed, &plan.rules.retention)?;
        }
        done.place = Some(venue.place());
        costs.save_if_room(target)?;
        done.kept.clone_from(&plan.kept);
        // An earlier attempt may have done some of it.
        let earlier = done.removed.len();
        let mut steps = plan.removed.clone();
        steps.retain(|step| !done.removed[..earlier].contains(step));
        if has_work { venue.remove(&steps, run, &mut done) } else { Ok(()) }
    };
    let outcome = match retrying(|| attempt(false)) {
        Err(full) if full.is_disk_full() => {
            // A failed write may have stopped this handle for good.
            target.release();
            target
                .options
                .spend_reserve(target.store_dir())
                .and_then(|_| retrying(|| attempt(true)))
                .inspect_err(|_| {
                    let message = "files that the plan erases for good may be gone while their rows \
                                   are left; free some space and run it again";
                    target.findings.add(Severity::Warning, "disk_full", &plan.path, message);
                })
        }
        outcome => outcome,
    };
    done.keep_order_of(plan);
    costs.save_after_erasing(target);
    let Some(store) = target.store()? else { return outcome.map(|()| done) };
    let noted = runs::note_removal(target, &store, &done, run);
    if outcome.is_err() && done.can_be_undone() {
        let message = format!(
            "some of the steps had been carried out when this failed; to undo them, run `clawstore sessions restore --run {}`",
            run.run_id
        );
        target.findings.add(Severity::Warning, "cleanup_cut_short", &plan.path, message);
    }
    outcome.and(noted)?;
    if plan.enforces {
        // The removal has happened, so a failure to give space back is only a warning.
        drop(store);
        done.reclaimed_bytes = give_space_back(target, &done).unwrap_or_else(|error| {
            let cause = error.with_causes();
            let message = format!("{cause}; the next cleanup tries again to give the space back");
            target.findings.add(Severity::Warning, "reclaim_failed", target.store_dir(), message);
            0
        });
        costs.save_after_erasing(target);
    }
    Ok(done)
}

fn give_space_back(target: &Target, done: &Cleanup) -> Result<u64> {
    let disk_bytes = || target.create_store()?.disk_bytes();
    let before = disk_bytes()?;
    reclaim(&*target.create_store()?, done)?;
    erasure::expiry::finish(target)?;
    Ok(before.saturating_sub(disk_bytes()?))
}

fn reclaim(store: &Store, done: &Cleanup) -> Result<u64> {
    let store = &store.lock_maintenance()?;
    if done.removed.is_empty() {
        // If anything was removed, the venue has checked the pages already.
        store.check_pages()?;
    }
    let thoroughness =
        if done.counts_on_packing { Thoroughness::Packed } else { Thoroughness::Economical };
    store.free_space(thoroughness, done.removed.iter().any(|step| step.fate == Fate::Erase))
}
