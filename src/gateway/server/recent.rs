//! The last few results of some work, since clients ask for the same ones over and over.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use crate::sync::locked;

const MAX_RESULTS: usize = 8;

/// Each result with its question, and the state of the store that it follows from.
pub(super) struct Recent<Question, State, T>(Mutex<VecDeque<(Question, State, Arc<T>)>>);

impl<Question, State, T> Default for Recent<Question, State, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Question: PartialEq, State: PartialEq, T> Recent<Question, State, T> {
    /// The last result for `question`, if `state` is still the same.
    pub fn find(&self, question: &Question, state: &State) -> Option<Arc<T>> {
        let results = locked(&self.0);
        let (.., result) =
            results.iter().find(|(asked, then, _)| asked == question && then == state)?;
        Some(Arc::clone(result))
    }

    pub fn keep(&self, question: Question, state: State, result: &Arc<T>) {
        let mut results = locked(&self.0);
        results.retain(|(asked, ..)| *asked != question);
        results.truncate(MAX_RESULTS - 1);
        results.push_front((question, state, Arc::clone(result)));
    }
}
