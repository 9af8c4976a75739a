//! `clawstore sessions scrub`

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};

use clawstore::ops::{Intent, Target, read, removal};
use clawstore::{Error, Missing};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Serialize;
use serde_json::{Value, json};

use super::erasure::{self, Part};
use crate::cli::args::Selector;
use crate::cli::chosen;
use crate::cli::confirm::Consent;
use crate::cli::context::Context;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::format::count;
use crate::cli::output::{Output, to_stderr};
use crate::cli::reach::Writing;

/// Far more than any list of secrets, and little enough to refuse an endless input at once.
const MAX_INPUT_BYTES: u64 = 1 << 20;

/// Mask a pasted secret in every conversation that has it
///
/// It reads the texts from standard input, one to a line, so that they stay out of the shell's
/// history. Each becomes "[scrubbed]" in every generation, copy, trajectory and row, in the store
/// and in OpenClaw's files and database. Then it looks for them in the agent's other files. If a
/// copy is left, it names it with the step that removes it, and exits with 3.
///
/// It covers every agent unless one is chosen. The Gateway must be stopped, or use --restart. There
/// is no undo.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  clawstore sessions scrub\n  clawstore sessions scrub --secrets --dry-run"
)]
pub struct Args {
    /// Read no texts, and mask whatever clearly looks like a key, a token or a password
    #[arg(long)]
    secrets: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    writing: Writing,
}

/// One text, mostly hidden.
#[derive(Serialize)]
struct Shown {
    start: String,
    characters: usize,
    /// `None` if no session has it.
    places: Option<u64>,
}

pub fn run(context: &mut Context, selector: &Selector, args: &Args) -> Outcome {
    let targets =
        Vec::from_iter(targets(context, selector)?.into_iter().map(|one| args.writing.apply(one)));
    let texts = if args.secrets { read::find_credentials(&targets)? } else { read_texts()? };
    let mut parts = Vec::new();
    for target in targets {
        parts.push(Part::planned(target, |target| removal::plan_scrub(target, &texts))?);
    }
    let shown = hide(&texts, &parts);
    let is_found = parts.iter().any(|part| part.erasure.record_count > 0);
    let dry_run = args.consent.dry_run;
    // Even with nothing to mask, a run that was cut short may have left work to finish.
    if !texts.is_empty() || args.consent.yes {
        if args.consent.is_needed() && !context.json {
            print(&mut context.out, &shown, &parts, true)?;
            context.out.flush()?;
        }
        args.consent.ask(context, "Mask these places? This cannot be undone.")?;
        if !dry_run {
            erasure::carry_out(&mut parts, &args.writing.restart)?;
        }
    }

    if context.json {
        let ok = erasure::is_success(&parts, dry_run);
        let stores: Value = parts.iter().map(to_json).collect();
        context.out.json(
            &json!({"ok": ok, "operation": "scrub", "dryRun": dry_run, "found": shown, "stores": stores}),
        )?;
    } else if texts.is_empty() {
        context.out.line("Nothing looks like a key, a token or a password.")?;
    } else {
        print(&mut context.out, &shown, &parts, dry_run)?;
        if is_found {
            context.out.line(
                "If this is a key or a password, change it: the model's provider and the chat's channel have seen it.",
            )?;
            erasure::print_about_backups(context, &parts, dry_run)?;
        }
    }
    erasure::conclude(&parts, dry_run)
}

fn targets(context: &mut Context, selector: &Selector) -> Outcome<Vec<Target>> {
    let selection = erasure::within_backup(context, selector)?.everything()?;
    let targets = match selector.agent {
        Some(_) => context.targets(&selection, Intent::Change)?,
        None => context.whole_targets(&selection, Intent::Change)?,
    };
    // Finding nothing on a disk that is not mounted must not pass for success.
    if let Some(first) = targets.first().filter(|_| targets.iter().all(chosen::is_absent)) {
        let dir = first.named_path().unwrap_or(first.store_dir()).to_owned();
        return Err(Error::from(Missing::Store { dir }).into());
    }
    Ok(targets)
}

/// Shows enough of each text to know it again, and at most a quarter.
fn hide(texts: &BTreeSet<String>, parts: &[Part]) -> Vec<Shown> {
    const MAX_SHOWN_CHARS: usize = 8;
    let shown = |(place, text): (usize, &String)| {
        let characters = text.chars().count();
        let counts = parts.iter().filter_map(|part| part.erasure.place_counts[place]);
        Shown {
            start: text.chars().take(MAX_SHOWN_CHARS.min(characters / 4)).collect(),
            characters,
            places: counts.reduce(|sum, count| sum + count),
        }
    };
    texts.iter().enumerate().map(shown).collect()
}

fn to_json(part: &Part) -> Value {
    json!({
        "agentId": part.target.agent_id(),
        "texts": part.erasure.place_counts.len(),
        "records": part.erasure.record_count,
        "sessions": Vec::from_iter(part.erasure.masked_sessions.keys()),
        "stillHeldBy": part.holders_to_json(),
    })
}

fn print(out: &mut Output, shown: &[Shown], parts: &[Part], is_plan: bool) -> Outcome {
    for Shown { start, characters, places } in shown {
        let places = match places {
            Some(places) => count(*places, "place"),
            None => {
                "NOT FOUND in any session; if you have not scrubbed it before, check its spelling"
                    .to_owned()
            }
        };
        out.safe_line(format_args!("{start}… ({characters} characters): {places}"))?;
    }
    let verb = if is_plan { "Would mask" } else { "Masked" };
    for part in parts {
        let places = count(part.erasure.place_counts.iter().flatten().sum(), "place");
        out.safe_line(format_args!(
            "{verb} {places} in agent {}, copies and logs included.",
            part.target.agent_id()
        ))?;
        for (name, texts) in &part.erasure.masked_sessions {
            match shown.len() {
                1 => out.safe_line(format_args!("  {name}"))?,
                all => out.safe_line(format_args!("  {name} ({texts} of the {all} texts)"))?,
            }
        }
        part.print_holders(out, is_plan)?;
    }
    Ok(())
}

fn read_texts() -> Outcome<BTreeSet<String>> {
    let is_typed = io::stdin().is_terminal();
    if is_typed {
        to_stderr("Paste each text to mask on a line of its own, and end with an empty line.");
    }
    let decoded =
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(io::stdin());
    let mut input = BufReader::new(decoded.take(MAX_INPUT_BYTES + 1));
    let mut texts = BTreeSet::new();
    let mut failure = None;
    for line in (&mut input).lines() {
        match line.as_deref().map(str::trim) {
            Ok("") if is_typed => break,
            Ok("") => {}
            Ok(text) => _ = texts.insert(text.to_owned()),
            Err(cause) => {
                failure = Some(format!("cannot read standard input: {cause}"));
                break;
            }
        }
    }
    if input.get_ref().limit() == 0 {
        failure = Some("the texts to mask are longer than the limit of 1 MiB in all".into());
    } else if texts.is_empty() {
        failure.get_or_insert("give the texts to mask on standard input, or use --secrets".into());
    }
    failure.map_or(Ok(texts), |why| Err(Failure::Usage(why)))
}
