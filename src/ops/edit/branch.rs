//! A conversation as a plain list of entries, which can be cut, joined and written out again.
//!
//! A transcript is a tree. A [`Branch`] is one path through it, so what is made from branches has
//! no side entries and no rewinds. Those stay in the transcript that it was read from.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Rewrite;
use crate::Result;
use crate::ops::removal::Place;
use crate::ops::spool::{Records, Spool};
use crate::session::{
    Author, Chunks, Entry, Header, Json, LogName, Role, Row, Session, Sessions, Tip, Tree, records,
};

/// Ids of at least this length are random. Shorter ones are counters, which every transcript
/// repeats.
const RANDOM_ID_BYTES: usize = 8;
/// The most entries from before the latest reset that a Gateway is sent. It takes about a second
/// for this many.
const MAX_HIDDEN_ENTRIES: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A message with the user's role.
    Prompt(Author),
    /// A message of the model's.
    Answer,
    /// A call to the model that failed.
    Failure,
    Reset,
    Compaction,
    Other,
}

/// Two hashes that identify an entry in any transcript, one of its content and one of its id.
/// Entries are the same if either matches: a repair changes a message's content and keeps its id,
/// and OpenClaw's rewrites do the opposite.
type Marks = [u64; 2];

/// One entry. Its text is in a spool, so a branch of any size takes little memory.
#[derive(Clone)]
pub(crate) struct Line {
    pub kind: Kind,
    pub at_ms: Option<i64>,
    marks: Marks,
    /// For a reset or a compaction: the earliest entry that the model goes on seeing.
    first_kept: Option<Marks>,
    spool: Rc<RefCell<Spool>>,
    place: Range<u64>,
}

impl Line {
    pub fn is_boundary(&self) -> bool {
        matches!(self.kind, Kind::Reset | Kind::Compaction)
    }

    pub fn is_message(&self) -> bool {
        matches!(self.kind, Kind::Prompt(_) | Kind::Answer)
    }
}

fn kind_of(entry: &Entry<'_>) -> Kind {
    match (&*entry.kind(), entry.role()) {
        ("reset", _) => Kind::Reset,
        ("compaction", _) => Kind::Compaction,
        (_, Some(Role::User)) => Kind::Prompt(entry.author()),
        _ if entry.error().is_some() => Kind::Failure,
        _ if entry.author() == Author::Model => Kind::Answer,
        _ => Kind::Other,
    }
}

fn marks_of(entry: &Entry<'_>) -> Marks {
    let id = entry.id().unwrap_or_default();
    if id.len() < RANDOM_ID_BYTES {
        return [xxh3_64_with_seed(entry.text().as_bytes(), entry.identity()); 2];
    }
    let at_ms = entry.at_ms().unwrap_or(0).cast_unsigned();
    let by_id = mark_in(&id).unwrap_or_else(|| xxh3_64_with_seed(id.as_bytes(), at_ms));
    [entry.identity(), by_id]
}

/// Makes a new id that contains the entry's mark, so that it is still recognised as the same entry.
fn id_with(mark: u64, attempt: usize) -> String {
    format!("{mark:016x}-r{attempt}")
}

fn mark_in(id: &str) -> Option<u64> {
    u64::from_str_radix(id.split_once("-r").filter(|(mark, _)| mark.len() == 16)?.0, 16).ok()
}

/// A set of entries.
pub(crate) struct Known(HashSet<u64>);

impl Known {
    pub fn of(lines: &[Line]) -> Self {
        Self(lines.iter().flat_map(|line| line.marks).collect())
    }

    pub fn add(&mut self, transcript: &Transcript) {
        self.0.extend(transcript.lines.iter().flat_map(|line| line.marks));
    }

    pub fn has(&self, line: &Line) -> bool {
        line.marks.iter().any(|mark| self.0.contains(mark))
    }
}

/// A whole transcript, from which branches are taken.
#[derive(Default)]
pub(crate) struct Transcript {
    header: Option<Vec<u8>>,
    /// One for each record, by its position.
    lines: Vec<Line>,
    tree: Tree,
    /// Where the conversation stood before each `leaf` entry moved it, oldest first.
    abandoned_tips: Vec<usize>,
}

impl Transcript {
    /// A session that has no transcript yet has an empty one.
    pub fn of(sessions: &dyn Sessions, name: Option<&LogName>) -> Result<Self> {
        name.map_or_else(|| Ok(Self::default()), |name| Self::read(sessions.read(name)?))
    }

    pub fn read(chunks: Chunks<'_>) -> Result<Self> {
        let spool = Rc::new(RefCell::new(Spool::default()));
        let mut transcript = Self::default();
        let mut marks_by_id = HashMap::new();
        let mut tip = None;
        let mut follows_command = false;
        for chunk in chunks {
            let chunk = chunk?;
            for record in chunk.data().into_iter().flat_map(records) {
                let entry = Entry::of(record);
                if transcript.lines.is_empty() && Header::of(record).is_some() {
                    transcript.header = Some(record.raw().to_vec());
                }
                if entry.kind() == "leaf" {
                    transcript.abandoned_tips.extend(tip);
                }
                if Tip::after(record).is_some() {
                    tip = Some(transcript.lines.len());
                }
                let kind = kind_of(&entry);
                // A command that OpenClaw answered by itself, such as `/new`, does not count as a
                // turn.
                if let Some(command) = transcript.lines.last_mut()
                    && follows_command
                    && entry.author() == Author::Notice
                {
                    command.kind = Kind::Other;
                }
                follows_command = matches!(kind, Kind::Prompt(_)) && entry.words().starts_with('/');
                let marks = marks_of(&entry);
                let first_kept = record.text("firstKeptEntryId");
                transcript.lines.push(Line {
                    kind,
                    at_ms: entry.at_ms(),
                    marks,
                    first_kept: first_kept.and_then(|id| marks_by_id.get(&*id).copied()),
                    spool: Rc::clone(&spool),
                    place: spool.borrow_mut().push(record.raw())?,
                });
                transcript.tree.push(record);
                if let Some(id) = entry.id() {
                    marks_by_id.insert(id.into_owned(), marks);
                }
            }
        }
        Ok(transcript)
    }

    /// The working directory that its header names.
    #[cfg(feature = "gateway")]
    pub fn cwd(&self) -> Option<String> {
        Json::scanned(self.header.as_ref()?).text("cwd").map(String::from)
    }

    /// The conversation as it stands.
    pub fn active(&self) -> Branch {
        self.branch(self.tree.active())
    }

    /// The conversation as it stood before each rewind within this transcript, latest first.
    pub fn into_abandoned(mut self) -> impl Iterator<Item = Branch> {
        let tips = std::mem::take(&mut self.abandoned_tips);
        tips.into_iter().rev().map(move |tip| self.branch(self.tree.branch_to(tip)))
    }

    fn branch(&self, positions: Vec<usize>) -> Branch {
        Branch { lines: positions.into_iter().map(|at| self.lines[at].clone()).collect() }
    }

    /// The change that makes `branch` the next generation of `session`, whose transcript this is.
    pub fn replace_with(
        &self,
        branch: &Branch,
        mut session: Session,
        now_ms: i64,
    ) -> Result<Rewrite> {
        let id = session.session_id().unwrap_or_default().into_owned();
        let mut records = Records::default();
        match &self.header {
            Some(header) => records.push(header)?,
            None => records.push(Header::new_record(&id, now_ms).to_string().as_bytes())?,
        }
        branch.write(&mut |record| records.push(record))?;
        super::forget_context(&mut session.row, now_ms);
        let transcript = session.transcript.clone().unwrap_or_else(|| LogName::for_session(&id));
        Ok(Rewrite::replacing(session, transcript, records))
    }
}

/// The entries of one conversation, oldest first.
#[derive(Clone, Default)]
pub(crate) struct Branch {
    pub lines: Vec<Line>,
}

impl Branch {
    /// The entries that a model is sent: from the latest reset or compaction, with what that keeps.
    pub fn context(&self) -> &[Line] {
        &self.lines[self.start_of_latest(Line::is_boundary)..]
    }

    /// The index of the first entry that the latest boundary keeps, or else of that boundary. It is
    /// 0 if there is no boundary.
    fn start_of_latest(&self, is_boundary: impl Fn(&Line) -> bool) -> usize {
        let Some(boundary) = self.lines.iter().rposition(is_boundary) else { return 0 };
        let first_kept = self.lines[boundary].first_kept;
        let kept = self.lines[..boundary].iter().rposition(|line| Some(line.marks) == first_kept);
        kept.unwrap_or(boundary)
    }

    /// Drops a long history before the latest reset if the branch goes to a Gateway, which takes
    /// milliseconds for each entry. One transcript can hold a year of daily resets. Neither a
    /// person nor the model is shown that history, and the next undo finds it in the previous
    /// generation.
    pub fn lighten_for(&mut self, place: &Place) {
        let hidden = self.start_of_latest(|line| line.kind == Kind::Reset);
        if matches!(place, Place::Gateway(_)) && hidden > MAX_HIDDEN_ENTRIES {
            self.lines.drain(..hidden);
        }
    }

    /// Appends what `later` has and `known` lacks. A turn whose prompt is new is taken whole.
    pub fn add_new(&mut self, later: &Self, known: &Known) {
        let mut is_new_turn = false;
        for line in &later.lines {
            if matches!(line.kind, Kind::Prompt(_)) {
                is_new_turn = !known.has(line);
            }
            if is_new_turn || !known.has(line) {
                self.lines.push(line.clone());
            }
        }
    }

    /// This conversation, and then whatever else `later` has.
    pub fn followed_by(mut self, later: &Self) -> Self {
        self.add_new(later, &Known::of(&self.lines));
        self
    }

    /// Puts in the runs of entries that `whole` has and `seen` lacks, each between its neighbours.
    /// A run is left out if one of those is not here, since that part was dropped on purpose.
    pub fn fill_from(&mut self, whole: &Self, seen: &Known) {
        let places = self.lines.iter().enumerate();
        let places: HashMap<_, _> =
            places.flat_map(|(at, line)| line.marks.map(|mark| (mark, at))).collect();
        let place_of = |line: &Line| line.marks.iter().find_map(|mark| places.get(mark).copied());
        let mut runs_by_place = HashMap::<usize, Vec<Line>>::new();
        let mut end = 0;
        for run in whole.lines.chunk_by(|a, b| seen.has(a) == seen.has(b)) {
            let before = whole.lines[..end].last();
            end += run.len();
            let place = before.map_or(Some(0), |line| place_of(line).map(|at| at + 1));
            if let Some(place) = place
                && whole.lines.get(end).is_none_or(|after| place_of(after).is_some())
                && !seen.has(&run[0])
            {
                runs_by_place.entry(place).or_default().extend_from_slice(run);
            }
        }
        let mut filled = runs_by_place.remove(&0).unwrap_or_default();
        for (at, line) in self.lines.drain(..).enumerate() {
            filled.push(line);
            filled.extend(runs_by_place.remove(&(at + 1)).into_iter().flatten());
        }
        self.lines = filled;
    }

    /// Gives `visit` each entry as a record, linked to the one before it. Nothing else in an entry
    /// changes, unless its id is missing or is taken by an earlier one.
    pub fn write(&self, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut used_ids = HashSet::new();
        let mut ids_by_marks = HashMap::<Marks, String>::new();
        let mut parent = None;
        for line in &self.lines {
            let record = line.spool.borrow_mut().get(line.place.clone())?;
            let json = Json::scanned(&record);
            let mut id = json.text("id").unwrap_or_default().into_owned();
            let mut attempt = 0;
            while id.is_empty() || !used_ids.insert(id.clone()) {
                attempt += 1;
                id = id_with(line.marks[1], attempt);
            }

            let mut links = vec![("id", Some(id.as_str())), ("parentId", parent.as_deref())];
            if let Some(kept) = line.first_kept.and_then(|marks| ids_by_marks.get(&marks)) {
                links.push(("firstKeptEntryId", Some(kept)));
            }
            links.retain(|(member, value)| {
                json.get(member).is_none() || json.text(member).as_deref() != *value
            });
            if links.is_empty() && json.get("appendMode").is_none() {
                visit(&record)?;
            } else {
                let mut edited = Row::parse(&record)?;
                edited.remove("appendMode");
                links.into_iter().for_each(|(member, value)| edited.set(member, value));
                visit(edited.as_bytes())?;
            }
            ids_by_marks.insert(line.marks, id.clone());
            parent = Some(id);
        }
        Ok(())
    }
}
