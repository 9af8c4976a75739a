//! Small tools for threads.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex whose contents stay valid if a holder panics.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs both at once, `second` on this thread.
pub(crate) fn join<A: Send, B>(
    first: impl FnOnce() -> A + Send,
    second: impl FnOnce() -> B,
) -> (A, B) {
    std::thread::scope(|scope| {
        let (first, second) = (scope.spawn(first), second());
        (first.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), second)
    })
}

/// Maps `items`, on every core if they are many. For work as short as a system call for each.
pub(crate) fn map_all<T: Sync, U: Send>(items: &[T], map: impl Fn(&T) -> U + Sync) -> Vec<U> {
    const GROUP: usize = 256;
    let map_group = |(): &mut (), group: &[T]| Vec::from_iter(group.iter().map(&map));
    if items.len() <= 4 * GROUP {
        return map_group(&mut (), items);
    }
    map_in_order(items.chunks(GROUP), 64, |_| 1, map_group, |groups| groups.flatten().collect())
}

/// Maps `items` on every core and hands the results to `consume` in their original order.
///
/// `items` is drawn on a thread of its own, ahead of `consume` by items of at most `ahead` in
/// `weight`, which bounds memory. Each worker has its own `State`.
pub(crate) fn map_in_order<T: Send, U: Send, State: Default, R>(
    items: impl Iterator<Item = T> + Send,
    ahead: usize,
    weight: impl Fn(&T) -> usize + Send,
    map: impl Fn(&mut State, T) -> U + Sync,
    consume: impl FnOnce(&mut dyn Iterator<Item = U>) -> R,
) -> R {
    use crossbeam_channel::{Sender, bounded, unbounded};

    let workers = std::thread::available_parallelism().map_or(1, usize::from);
    // The queue of results limits this one too. With a lower limit of its own, workers would sit
    // idle whenever the thread that draws `items` waits for a core.
    let (work_sender, work) = unbounded::<(T, Sender<U>)>();
    let (result_sender, results) = bounded(ahead);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            for item in items {
                let (sender, result) = bounded(1);
                let mut ballast = 1..weight(&item).min(ahead);
                if result_sender.send(Some(result)).is_err()
                    || work_sender.send((item, sender)).is_err()
                    || ballast.any(|_| result_sender.send(None).is_err())
                {
                    break;
                }
            }
        });
        for work in std::iter::repeat_n(work.clone(), workers) {
            let map = &map;
            scope.spawn(move || {
                let mut state = State::default();
                for (item, sender) in work {
                    // The consumer may have stopped early.
                    let _ = sender.send(map(&mut state, item));
                }
            });
        }
        let outcome =
            consume(&mut results.into_iter().flatten().map_while(|result| result.recv().ok()));
        // If `consume` stopped early, the work that is still queued is not needed.
        work.try_iter().for_each(drop);
        outcome
    })
}
