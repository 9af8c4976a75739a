//! What can be wrong with a transcript although every line of it parses.

use std::collections::{HashMap, HashSet};

use super::branch::{Link, Role, Tree, hash_of};
use super::{Json, Message};

/// A fault in a transcript's structure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    NoHeader,
    SecondHeader,
    RepeatedId,
    /// An entry names a later one, or itself, as its parent. Every cycle has such an entry.
    ParentLater,
    ParentMissing,
    CallWithoutResult,
    ResultWithoutCall,
}

/// What [`Health`] needs of one record. Extracting it is the slow part, and can be done anywhere.
#[derive(Debug, Default)]
pub(crate) struct Facts {
    link: Link,
    calls: Vec<u64>,
    answers: Option<u64>,
}

impl Facts {
    pub fn of(record: Json<'_>) -> Self {
        let mut facts = Self::default();
        for (name, value) in record.members() {
            match &*name {
                "message" => facts.take_message(Message(value)),
                name => facts.link.take(name, value),
            }
        }
        facts
    }

    fn take_message(&mut self, message: Message<'_>) {
        self.answers = message.answers().map(|id| hash_of(&id));
        // Looking for the word is many times faster than going through the content's parts.
        if memchr::memmem::find(message.0.raw(), br#""toolCall""#).is_some() {
            self.calls = message.calls().filter_map(|call| Some(hash_of(&call.id()?))).collect();
        }
        if !self.calls.is_empty() && message.was_cut_short() {
            self.calls.clear();
        }
    }
}

/// Takes a transcript's records in order.
#[derive(Debug, Default)]
pub(crate) struct Health {
    tree: Tree,
    records: usize,
    faults: Vec<(Fault, usize)>,
    unknown_parents: Vec<(u64, usize)>,
    /// Each call and result: its record, its id, and whether it is the call.
    tools: Vec<(usize, u64, bool)>,
}

/// What [`Health`] made of a whole transcript.
pub(crate) struct Checked {
    pub tree: Tree,
    /// Each with the position of its record, by kind.
    pub faults: Vec<(Fault, usize)>,
    /// Each call that has no result: its record, and the hash of its id.
    pub unanswered: HashSet<(usize, u64)>,
}

impl Health {
    pub fn push(&mut self, Facts { link, calls, answers }: Facts) {
        let at = self.records;
        self.records += 1;
        match (link.role == Role::Header, at) {
            (false, 0) => self.faults.push((Fault::NoHeader, at)),
            (true, 1..) => self.faults.push((Fault::SecondHeader, at)),
            _ => {}
        }
        if link.role != Role::Header && link.id.is_some_and(|id| self.tree.knows(id)) {
            self.faults.push((Fault::RepeatedId, at));
        }
        self.unknown_parents
            .extend(link.parent.flatten().filter(|&id| !self.tree.knows(id)).map(|id| (id, at)));
        self.tools.extend(
            calls.into_iter().map(|id| (at, id, true)).chain(answers.map(|id| (at, id, false))),
        );
        self.tree.push_link(link);
    }

    /// Tools count only in what a model would be sent, where a provider may refuse half a pair.
    pub fn finish(mut self) -> Checked {
        for (id, at) in self.unknown_parents {
            self.faults.push((
                if self.tree.knows(id) { Fault::ParentLater } else { Fault::ParentMissing },
                at,
            ));
        }
        let context = self.tree.context();
        let (mut open, mut unanswered) = (HashMap::new(), HashSet::new());
        for (at, id, is_call) in
            self.tools.into_iter().filter(|(at, ..)| context.binary_search(at).is_ok())
        {
            if is_call {
                unanswered.extend(open.insert(id, at).map(|earlier| (earlier, id)));
            } else if open.remove(&id).is_none() {
                self.faults.push((Fault::ResultWithoutCall, at));
            }
        }
        unanswered.extend(open.into_iter().map(|(id, at)| (at, id)));
        self.faults.extend(unanswered.iter().map(|&(at, _)| (Fault::CallWithoutResult, at)));
        self.faults.sort_unstable();
        Checked { tree: self.tree, faults: self.faults, unanswered }
    }
}
