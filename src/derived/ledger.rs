//! The calls to models, each once, kept after the lines that told of them are gone. It has no text.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::index::encoded;
use crate::Result;
use crate::session::{Entry, Json, Log, Role, Sessions, records};
use crate::store::{Attaching, Attachments::Kept, Snapshot, Store, Transaction};
use crate::sync::map_in_order;

const CALLS_PER_PAGE: usize = 4096;
/// What OpenClaw puts in place of a model when it writes an answer itself.
const NO_MODELS: [&str; 2] = ["delivery-mirror", "gateway-injected"];

/// One answer of a model, or one failure of a tool. `Name` is text, or its place in a list.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Call<Name = u32> {
    /// The same in every copy, fork and rewrite of its entry.
    id: [u8; 8],
    pub at_ms: i64,
    /// Empty if it is unknown, or has been purged.
    pub key: Name,
    /// `provider/model`. Empty for a tool's failure.
    pub model: Name,
    /// The tools that it called or that failed, with a line feed between them.
    pub tools: Name,
    /// Input, output, read from a cache, written to one.
    pub tokens: [u32; 4],
    pub cost: Option<f64>,
    pub has_failed: bool,
}

impl<Name> Call<Name> {
    fn renamed<Other>(self, mut rename: impl FnMut(Name) -> Other) -> Call<Other> {
        let Self { id, at_ms, key, model, tools, tokens, cost, has_failed } = self;
        Call {
            id,
            at_ms,
            key: rename(key),
            model: rename(model),
            tools: rename(tools),
            tokens,
            cost,
            has_failed,
        }
    }
}

impl Call<String> {
    pub(super) fn of(entry: &Entry<'_>, log: &Log) -> Option<Self> {
        let message = entry.message()?;
        let mut members = [None; 4];
        let (model, tools, has_failed) = match message.role() {
            Role::Tool if message.is_error() => {
                (String::new(), message.tool_name().unwrap_or_default().into(), true)
            }
            Role::Assistant => {
                for (name, value) in message.json().members() {
                    let place = ["usage", "provider", "model", "stopReason"]
                        .iter()
                        .position(|wanted| *wanted == name);
                    place.inspect(|&place| members[place] = Some(value));
                }
                let [provider, model, reason] =
                    [1, 2, 3].map(|place| members[place].and_then(Json::as_str));
                let has_failed = reason.as_deref() == Some("error");
                let model = model.unwrap_or("unknown".into());
                if NO_MODELS.contains(&&*model) || (members[0].is_none() && !has_failed) {
                    return None;
                }
                let model = provider
                    .map_or_else(|| model.to_string(), |provider| format!("{provider}/{model}"));
                (
                    model,
                    Vec::from_iter(message.calls().filter_map(|call| call.name())).join("\n"),
                    has_failed,
                )
            }
            _ => return None,
        };
        let number = |name| members[0]?.get(name)?.as_f64().filter(|number| *number > 0.0);
        let tokens = ["input", "output", "cacheRead", "cacheWrite"]
            .map(|name| number(name).unwrap_or(0.0) as u32);
        // OpenClaw writes 0 for a model whose price it does not know.
        let total = || members[0]?.get("cost")?.get("total")?.as_f64().filter(|total| *total > 0.0);
        let identity = encoded(&(entry.id(), entry.at_ms(), &model, tokens), Vec::new());
        Some(Self {
            id: xxh3_64(&identity).to_le_bytes(),
            at_ms: entry.at_ms().unwrap_or(log.modified_at_ms),
            key: log.key.clone().unwrap_or_default(),
            model,
            tools,
            tokens,
            cost: total().or_else(|| number("cost")).filter(|cost| cost.is_finite()),
            has_failed,
        })
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Page {
    names: Vec<String>,
    calls: Vec<Call>,
}

/// The store's calls, and those that have been added in memory.
#[derive(Default)]
pub(crate) struct Ledger {
    pub names: Vec<String>,
    pub calls: Vec<Call>,
    places: HashMap<String, u32>,
    /// Filled when the first call is added.
    ids: HashSet<[u8; 8]>,
    pages: Vec<StoredPage>,
    /// The calls before this place are from those pages.
    saved: usize,
}

struct StoredPage {
    number: u64,
    /// The places of its calls.
    calls: Range<usize>,
    has_changed: bool,
}

impl Ledger {
    pub fn of(snapshot: &Snapshot) -> Result<Self> {
        let mut ledger = Self::default();
        for number in Kept.numbers(snapshot, 0..u64::MAX) {
            let (number, first) = (number?, ledger.calls.len());
            let Page { names, calls } = Kept.decode(snapshot, number)?;
            let (places, unknown) = (
                Vec::from_iter(names.into_iter().map(|name| ledger.place_of(name))),
                ledger.place_of(String::new()),
            );
            let place = |name: u32| places.get(name as usize).copied().unwrap_or(unknown);
            ledger.calls.extend(calls.into_iter().map(|call| call.renamed(place)));
            ledger.pages.push(StoredPage {
                number,
                calls: first..ledger.calls.len(),
                has_changed: false,
            });
        }
        Ok(Self { saved: ledger.calls.len(), ..ledger })
    }

    fn place_of(&mut self, name: String) -> u32 {
        *self.places.entry(name).or_insert_with_key(|name| {
            self.names.push(name.clone());
            self.names.len() as u32 - 1
        })
    }

    pub(super) fn add(&mut self, call: Call<String>) {
        if self.ids.is_empty() {
            self.ids.extend(self.calls.iter().map(|call| call.id));
        }
        if self.ids.insert(call.id) {
            let call = call.renamed(|name| self.place_of(name));
            self.calls.push(call);
        }
    }

    pub fn add_all_of(&mut self, other: &Self) {
        for call in &other.calls {
            self.add(call.clone().renamed(|name| other.names[name as usize].clone()));
        }
    }

    /// Adds the calls of each log from the line given on. `unread` is told of what cannot be read.
    pub fn read(
        &mut self,
        sessions: &dyn Sessions,
        mut logs: Vec<(Log, u64)>,
        unread: &(dyn Fn(&Log, crate::Error) -> Result<()> + Sync),
    ) -> Result<()> {
        logs.retain(|(log, _)| log.kind().is_conversation());
        // The first to have a call gives it its session.
        logs.sort_by_key(|(log, _)| log.key.is_none());
        let read = |(): &mut (), (log, first): (Log, u64)| -> Result<Vec<_>> {
            let mut calls = Vec::new();
            let chunks = sessions.read_from(&log.name, first as usize);
            for chunk in chunks.unwrap_or_else(|error| Box::new(std::iter::once(Err(error)))) {
                match chunk {
                    Ok(chunk) => {
                        let entries = records(chunk.data().unwrap_or_default()).map(Entry::of);
                        calls.extend(entries.filter_map(|entry| Call::of(&entry, &log)));
                    }
                    Err(error) => unread(&log, error)?,
                }
            }
            Ok(calls)
        };
        map_in_order(
            logs.into_iter(),
            64,
            |_| 1,
            read,
            |each| {
                for calls in each {
                    calls?.into_iter().for_each(|call| self.add(call));
                }
                Ok(())
            },
        )
    }

    /// The calls stay, and no longer say whose they were.
    pub fn forget_keys(&mut self, is_purged: impl Fn(&str) -> bool) {
        let unknown = self.place_of(String::new());
        let purged = Vec::from_iter(self.names.iter().map(|name| is_purged(name)));
        let is_purged = |call: &Call| purged[call.key as usize];
        for page in &mut self.pages {
            page.has_changed |= self.calls[page.calls.clone()].iter().any(is_purged);
        }
        self.calls.iter_mut().filter(|call| is_purged(call)).for_each(|call| call.key = unknown);
    }

    /// The caller has held the maintenance lock since the ledger was read.
    pub fn save(&self, store: &Store) -> Result<()> {
        if self.saved == self.calls.len() && !self.pages.iter().any(|page| page.has_changed) {
            return Ok(());
        }
        let mut attaching = store.attaching()?;
        if self.pages.iter().any(|page| page.has_changed) {
            // A purge is about to drop the word index, whose segments can then go without a copy.
            attaching.use_new_segments();
        }
        let remove_replaced = self.write(&mut attaching)?;
        attaching.commit(remove_replaced)
    }

    /// Writes the pages that have changed. Returns what removes those that they replace.
    pub(super) fn write(
        &self,
        attaching: &mut Attaching<'_>,
    ) -> Result<impl FnOnce(&mut Transaction<'_>) -> Result<()> + use<>> {
        let next = self.pages.last().map_or(0, |page| page.number + 1);
        let added = self.saved..self.calls.len();
        let has_more = !added.is_empty();
        let takes_more = |page: &StoredPage| has_more && page.calls.len() < CALLS_PER_PAGE;
        let replaced = self.pages.iter().filter(|page| page.has_changed || takes_more(page));
        let mut places =
            replaced.clone().flat_map(|page| page.calls.clone()).chain(added).peekable();
        for number in next.. {
            if places.peek().is_none() {
                break;
            }
            let mut own = Self::default();
            let calls = Vec::from_iter(places.by_ref().take(CALLS_PER_PAGE).map(|place| {
                let call = self.calls[place].clone();
                call.renamed(|name| own.place_of(self.names[name as usize].clone()))
            }));
            attaching.add(Kept, number, encoded(&Page { names: own.names, calls }, Vec::new()))?;
        }
        let replaced = Vec::from_iter(replaced.map(|page| page.number));
        Ok(move |txn: &mut Transaction<'_>| {
            replaced.iter().try_for_each(|&number| Kept.remove(txn, number))
        })
    }
}
