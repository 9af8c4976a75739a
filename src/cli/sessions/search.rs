//! `clawstore sessions search`

use std::cell::RefCell;

use clap::ValueEnum;
use clawstore::ops::read::{Case, HitStream, Pattern, Search};
use clawstore::ops::{Intent, Selection};
use clawstore::policy::Glob;
use clawstore::session::Role;
use serde::ser::{Error, SerializeSeq};
use serde::{Serialize, Serializer};

use super::hits;
use super::list::{Limit, limit};
use crate::cli::args::Selector;
use crate::cli::context::Context;
use crate::cli::failure::Outcome;
use crate::cli::format::count;
use crate::cli::{output, when};

/// Search what was said, newest first
///
/// It covers every generation, archive and orphan, with tool calls, their output, errors and
/// senders' names. Case matters only if the pattern has a capital letter, and accents only if it
/// has one.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  clawstore sessions search 'boarding pass' --all-agents
  clawstore sessions search dentist friday
  clawstore sessions search --regex 'exit code [1-9]' --role tool --since 7d")]
#[group(id = "searching")]
pub struct Args {
    /// The text to look for. Given several, a message must have them all, in any order
    #[arg(value_name = "PATTERN", required = true)]
    patterns: Vec<String>,
    /// Take each pattern as a regular expression
    #[arg(long)]
    regex: bool,
    /// Ignore case, even if the pattern has a capital letter
    #[arg(long, short)]
    ignore_case: bool,
    /// Match case and accents, even if it has none
    #[arg(long, short = 's', conflicts_with = "ignore_case")]
    case_sensitive: bool,
    /// Only keys that match, such as 'telegram:*'. May be repeated
    #[arg(long = "match", value_name = "GLOB")]
    keys: Vec<String>,
    /// Only messages from this side. May be repeated
    #[arg(long, value_enum, value_delimiter = ',')]
    role: Vec<Side>,
    /// Only from this time on: an age such as 2h, a date, or an RFC 3339 time
    #[arg(long, value_name = "WHEN", value_parser = when::since)]
    since: Option<i64>,
    /// Only up to this time
    #[arg(long, value_name = "WHEN", value_parser = when::until)]
    until: Option<i64>,
    /// How many hits to print, or `all`
    #[arg(long, value_name = "N|all", default_value = "100", value_parser = limit)]
    limit: Limit,
    /// Count every hit, and not only those that are printed
    #[arg(long)]
    count: bool,
    /// Search the trash too
    #[arg(long)]
    trash: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Side {
    User,
    Assistant,
    #[value(alias = "toolResult")]
    Tool,
    System,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer<'s> {
    count: usize,
    total_count: Option<u64>,
    has_more: bool,
    has_more_in_trash: bool,
    hits: Listed<'s>,
}

/// Turns one hit at a time into JSON, so that they need not all be in memory.
struct Listed<'s> {
    hits: RefCell<HitStream>,
    selector: &'s Selector,
}

impl Serialize for Listed<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut hits = self.hits.borrow_mut();
        let mut list = serializer.serialize_seq(Some(hits.len()))?;
        for hit in &mut *hits {
            list.serialize_element(&hits::to_json(&hit.map_err(S::Error::custom)?, self.selector))?;
        }
        list.end()
    }
}

pub fn run(context: &mut Context, selector: &Selector, args: &Args) -> Outcome {
    let case = match (args.ignore_case, args.case_sensitive) {
        (true, _) => Case::Ignored,
        (_, true) => Case::Sensitive,
        _ => Case::Smart,
    };
    let role = |side: &Side| match side {
        Side::User => Role::User,
        Side::Assistant => Role::Assistant,
        Side::Tool => Role::Tool,
        Side::System => Role::Other,
    };
    let compile = if args.regex { Pattern::regex } else { Pattern::literal };
    let mut pattern = compile(&args.patterns[0], case)?;
    for other in &args.patterns[1..] {
        pattern = pattern.and(compile(other, case)?);
    }
    let search = Search {
        pattern,
        keys: args.keys.iter().map(|glob| Glob::new(glob)).collect(),
        roles: args.role.iter().map(role).collect(),
        since_ms: args.since,
        until_ms: args.until,
        limit: args.limit.0.unwrap_or(usize::MAX),
        counts_all: args.count,
        includes_trash: args.trash,
    };
    let selection = selector.for_reading()?;
    let hits = search.stream(&context.whole_targets(&selection, Intent::Read)?)?;
    let HitStream { total_count, has_more_in_trash, .. } = hits;
    let listed = hits.len();
    let has_more = total_count > listed as u64;
    if context.json {
        return context.out.json(&Answer {
            count: listed,
            total_count: (args.count || !has_more).then_some(total_count),
            has_more,
            has_more_in_trash,
            hits: Listed { hits: hits.into(), selector },
        });
    }
    for hit in hits {
        hits::print(&mut context.out, &hit?, selector)?;
    }
    context.out.flush()?;
    let total = count(total_count, "hit");
    output::to_stderr(&match total_count {
        0 if selection == Selection::Default => {
            "No hits. If you have other agents, --all-agents searches them too.".into()
        }
        _ if has_more && !args.count => {
            format!(
                "The newest {}. --limit prints more, and --count counts them all.",
                count(listed as u64, "hit")
            )
        }
        _ if has_more => format!("The newest {} of {total}. --limit prints more.", listed),
        _ => format!("{total}."),
    });
    if has_more_in_trash {
        output::to_stderr("The trash has more. --trash searches it too.");
    }
    Ok(())
}
