//! `sessions.list` and `sessions.resolve`.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};
use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::fault::{Answer, Fault};
use super::methods::Call;
use super::pages::{Page, State, state_of};
use super::rows::{self, Line};
use crate::Result;
use crate::openclaw::Config;
use crate::ops::{Scope, Selection, Target, View};
use crate::session::clock::{self, MINUTE_MS};
use crate::session::{Detail, Digest, Newest, Session, key};
use crate::store::Snapshot;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Params {
    limit: Option<NonZeroUsize>,
    offset: usize,
    active_minutes: Option<NonZeroU32>,
    agent_id: Option<String>,
    configured_agents_only: bool,
    include_global: bool,
    include_unknown: bool,
    archived: Archived,
    label: Option<String>,
    spawned_by: Option<String>,
    search: Option<String>,
    include_derived_titles: bool,
    include_last_message: bool,
}

impl Params {
    fn limit(&self) -> usize {
        self.limit.map_or(DEFAULT_LIMIT, NonZeroUsize::get).min(MAX_LIMIT)
    }

    fn depth(&self) -> usize {
        self.offset.saturating_add(self.limit())
    }

    /// Whether the page depends neither on the time nor on transcripts.
    fn goes_by_rows(&self) -> bool {
        self.active_minutes.is_none() && !self.include_derived_titles && !self.include_last_message
    }
}

#[derive(Deserialize, Default, Clone, Copy, PartialEq)]
#[serde(try_from = "Value")]
enum Archived {
    #[default]
    LeftOut,
    Only,
    Included,
}

impl TryFrom<Value> for Archived {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::Bool(only) => Ok(if only { Self::Only } else { Self::LeftOut }),
            _ if value == "all" => Ok(Self::Included),
            _ => Err("archived must be true, false or \"all\""),
        }
    }
}

struct Filter<'p> {
    params: &'p Params,
    since_ms: Option<i64>,
    agent_id: Option<String>,
    search: Option<String>,
}

impl Filter<'_> {
    fn admits_key(&self, key: &str, updated_at_ms: Option<i64>) -> bool {
        let by_key = match (key, key::split(key)) {
            ("global", _) => self.params.include_global,
            ("unknown", _) => self.params.include_unknown,
            (_, Some((agent, rest))) => {
                let is_cron_run = rest.starts_with("cron:") && rest.contains(":run:");
                // Agents can share a store.
                !is_cron_run
                    && self.agent_id.as_ref().is_none_or(|id| id.eq_ignore_ascii_case(agent))
            }
            _ => true,
        };
        by_key && updated_at_ms >= self.since_ms
    }

    /// Whether [`Filter::admits_key`] settles it for a row that is not archived.
    fn goes_by_key(&self) -> bool {
        let Params { label, spawned_by, archived, .. } = self.params;
        label.is_none()
            && spawned_by.is_none()
            && self.search.is_none()
            && *archived != Archived::Only
    }

    fn admits(&self, session: &Session) -> bool {
        let (row, params) = (&session.row, self.params);
        let equals = |name: &str, wanted: &Option<String>| {
            wanted.as_deref().is_none_or(|wanted| row.text(name).as_deref() == Some(wanted))
        };
        let holds = |search: &str| {
            let names = ["sessionId", "label", "subject", "displayName", "model", "modelOverride"];
            let mut texts =
                names.into_iter().filter_map(|name| row.text(name)).chain([(&session.key).into()]);
            texts.any(|text| text.to_lowercase().contains(search))
        };
        let unwanted =
            if row.get("archivedAt").is_some() { Archived::LeftOut } else { Archived::Only };
        self.admits_key(&session.key, session.updated_at_ms())
            && params.archived != unwanted
            && equals("label", &params.label)
            && equals("spawnedBy", &params.spawned_by)
            && self.search.as_deref().is_none_or(holds)
    }
}

/// The latest pin first, then listing order. It carries the target's index and the session.
type Ranked = (Reverse<Option<i64>>, Newest<(usize, Session)>);

/// The first `depth` matches in one target, and the count of all.
#[derive(Default)]
struct Best {
    target: usize,
    depth: usize,
    heap: BinaryHeap<Ranked>,
    total_count: usize,
}

impl Best {
    fn add(&mut self, session: Session) {
        let (updated_at_ms, key) = (session.updated_at_ms(), session.key.clone());
        let pinned_at_ms = session.row.number("pinnedAt");
        self.heap.push((
            Reverse(pinned_at_ms),
            Newest { updated_at_ms, key, item: (self.target, session) },
        ));
        if self.heap.len() > self.depth {
            self.heap.pop();
        }
        self.total_count += 1;
    }

    fn scan(mut self, view: &View, filter: &Filter<'_>) -> Result<Self> {
        match view {
            View::Store(snapshot) if filter.goes_by_key() => self.scan_indexes(snapshot, filter),
            _ => view.scan(Detail::Brief, &mut |session| {
                filter.admits(&session).then(|| self.add(session));
                Ok(())
            }),
        }?;
        Ok(self)
    }

    /// Reads only the marked rows and the page's. The others are counted by their keys.
    fn scan_indexes(&mut self, snapshot: &Snapshot, filter: &Filter<'_>) -> Result<()> {
        let mut marked = HashSet::new();
        for session in snapshot.marked() {
            let session = session?;
            marked.insert(session.key.clone());
            filter.admits(&session).then(|| self.add(session));
        }
        let admits = |key: &str, updated_at_ms| {
            filter.admits_key(key, updated_at_ms) && !marked.contains(key)
        };
        let page = snapshot.list_by_key(filter.since_ms, self.depth, admits)?;
        self.total_count += page.total_count as usize - page.sessions.len();
        page.sessions.into_iter().for_each(|session| self.add(session));
        Ok(())
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listing<'a> {
    ts: i64,
    path: String,
    count: usize,
    total_count: usize,
    limit_applied: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<NonZeroUsize>,
    next_offset: Option<usize>,
    has_more: bool,
    defaults: Value,
    sessions: &'a RawValue,
}

pub(super) fn list(call: &Call<'_>) -> Answer {
    let (params, now_ms): (Params, _) = (call.parse()?, clock::now_ms());
    let targets =
        call.service.targets(&match (params.agent_id.clone(), params.configured_agents_only) {
            (Some(agent_id), true) => Selection::Agent(agent_id),
            (Some(agent_id), false) => Selection::AnyAgent(agent_id),
            (None, true) => Selection::Configured,
            (None, false) => Selection::Everything,
        })?;
    let (config, pages) = (call.service.install.config(), &call.service.pages);
    let state = |target: &Target| target.read(Scope::Rows, |view| state_of(target, view));
    let asked = Digest::of(call.params.raw());
    let page = match pages.find(asked, || targets.iter().map(state).collect())? {
        Some(page) => page,
        None => {
            let (page, states) = read_page(config, &targets, &params, now_ms)?;
            let page = Arc::new(page);
            params.goes_by_rows().then(|| pages.keep(asked, states, &page));
            page
        }
    };
    let has_more = params.depth() < page.total_count;
    let listing = Listing {
        ts: now_ms,
        path: match &targets[..] {
            [only] => only.store_dir().to_string_lossy().into_owned(),
            _ => "(multiple)".to_owned(),
        },
        count: page.count,
        total_count: page.total_count,
        limit_applied: params.limit(),
        offset: NonZeroUsize::new(params.offset),
        next_offset: has_more.then_some(params.depth()),
        has_more,
        defaults: rows::defaults(
            config,
            targets.first().map_or(key::DEFAULT_AGENT, Target::agent_id),
        ),
        sessions: &page.sessions,
    };
    serde_json::to_string(&listing).map_err(unwritable)
}

/// The page, and the state in which each target was read.
fn read_page(
    config: &Config,
    targets: &[Target],
    params: &Params,
    now_ms: i64,
) -> Answer<(Page, Vec<State>)> {
    let filter = Filter {
        params,
        since_ms: params
            .active_minutes
            .map(|minutes| now_ms - i64::from(minutes.get()) * MINUTE_MS),
        agent_id: params.agent_id.as_deref().map(key::agent_id),
        search: params
            .search
            .as_ref()
            .map(|text| text.trim().to_lowercase())
            .filter(|text| !text.is_empty()),
    };
    let (mut ranked, mut total_count, mut states) = (Vec::new(), 0, Vec::new());
    for (index, target) in targets.iter().enumerate() {
        let (best, state) = target.read(Scope::Rows, |view| {
            let best = Best { target: index, depth: params.depth(), ..Best::default() };
            Ok((best.scan(view, &filter)?, state_of(target, view)?))
        })?;
        total_count += best.total_count;
        ranked.extend(best.heap);
        states.push(state);
    }
    ranked.sort();

    let mut lines = Vec::new();
    for (_, Newest { item: (target, session), .. }) in
        ranked.iter().skip(params.offset).take(params.limit())
    {
        let (target, mut line) =
            (&targets[*target], Line::new(config, targets[*target].agent_id(), session));
        line.title = params
            .include_derived_titles
            .then(|| rows::title(target, session))
            .transpose()?
            .flatten();
        line.preview = params
            .include_last_message
            .then(|| rows::preview(target, session))
            .transpose()?
            .flatten();
        lines.push(line);
    }
    let sessions = to_raw_value(&lines).map_err(unwritable)?;
    Ok((Page { sessions, count: lines.len(), total_count }, states))
}

fn unwritable(cause: serde_json::Error) -> Fault {
    Fault::unavailable(cause.to_string())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ResolveParams {
    key: String,
    agent_id: Option<String>,
    #[serde(default)]
    allow_missing: bool,
}

pub(super) fn resolve(call: &Call<'_>) -> Answer {
    let ResolveParams { key, agent_id, allow_missing } = call.parse()?;
    let found = call.service.locate(&key, agent_id.as_deref())?;
    match found.session {
        Some(_) => {
            Ok(json!({"ok": true, "key": found.key, "agentId": found.target.agent_id()})
                .to_string())
        }
        None if allow_missing => Ok(json!({"ok": false}).to_string()),
        None => Err(Fault::invalid(format!("there is no session {key}"))),
    }
}
