//! What `purge` and `scrub` share: running their plans, and naming what is left.

use std::path::Path;

use clawstore::ops::removal::{self, Erasure, Holder, Obstacle};
use clawstore::ops::{Intent, Target, watch};
use clawstore::session::key;
use serde_json::{Value, json};

use crate::cli::args::Selector;
use crate::cli::chosen;
use crate::cli::context::Context;
use crate::cli::failure::{Failure, MET_DAMAGE, Outcome};
use crate::cli::output::{Output, for_a_shell};
use crate::cli::restart::Restart;

/// The plan for one agent, or what was done there.
pub struct Part {
    pub target: Target,
    pub erasure: Erasure,
}

impl Part {
    /// The store is closed afterwards, so that nobody waits for it while a person reads the plan.
    pub fn planned(
        target: Target,
        plan: impl FnOnce(&Target) -> clawstore::Result<Erasure>,
    ) -> Outcome<Self> {
        let erasure = plan(&target)?;
        target.release();
        Ok(Self { target, erasure })
    }

    pub fn holders_to_json(&self) -> Value {
        let describe = |holder| json!({"type": kind_of(holder), "name": holder.to_string(), "step": self.step_for(holder)});
        self.erasure.still_held_by.iter().map(describe).collect()
    }

    pub fn print_holders(&self, out: &mut Output, dry_run: bool) -> Outcome {
        if !self.erasure.still_held_by.is_empty() {
            out.line(if dry_run {
                "Some of it would still be in:"
            } else {
                "Some of it is still in:"
            })?;
        }
        self.erasure.still_held_by.iter().try_for_each(|holder| {
            out.safe_line(format_args!("  {} {holder}", kind_of(holder)))?;
            out.safe_line(format_args!("    {}", self.step_for(holder)))
        })
    }

    /// What takes the text out of `holder`.
    fn step_for(&self, holder: &Holder) -> String {
        let selector = match self.target.named_path() {
            Some(path) => format!("--store {}", for_a_shell(&path.to_string_lossy())),
            None => format!("--agent {}", self.target.agent_id()),
        };
        match holder {
            Holder::Database(_, Some(obstacle)) => {
                let remedy = match obstacle {
                    Obstacle::NoNode => "put OpenClaw's `node` on PATH, or go into its container",
                    Obstacle::UntestedSchema(_) => "upgrade clawstore",
                    _ => "do what `clawstore doctor` advises",
                };
                format!("it is unchanged, because {obstacle}; {remedy}, and run this again")
            }
            Holder::Database(_, None) => {
                "OpenClaw has it outside its sessions, as among its credentials or in its index of \
                 the memory files; change it there, and then run `clawstore sessions scrub` for it"
                    .into()
            }
            Holder::Store(_) => {
                format!(
                    "`clawstore sessions scrub {selector}` masks a text wherever the store has it"
                )
            }
            Holder::Session(key) if self.erasure.takes_part_of(key) => format!(
                "this chat goes on, and has some of the same messages. If you only wanted the \
                 space, you are done. To take a text out of it, use `clawstore sessions scrub {selector}`"
            ),
            Holder::Session(_) | Holder::Log(_) => {
                let name = holder.to_string();
                let purge = format!("clawstore sessions purge {selector} {}", for_a_shell(&name));
                if self.erasure.place_counts.is_empty() {
                    return format!(
                        "That conversation has some of this chat's messages. It may be a copy, or a chat that went on from there, so read it first with `clawstore sessions show`. To erase all of it too, run: {purge}"
                    );
                }
                format!(
                    "it is part of a key, an id or the chat's address, so only erasing the whole session removes it: {purge}"
                )
            }
            Holder::Quotation { key, log, record } => format!(
                "the agent looked this chat up from {}, which now quotes it. Read the \
                 quotation, and the agent's answer after it, with `clawstore sessions show {selector} \
                 --tools --at {record} -- {}`. Then give what should go to `clawstore sessions scrub {selector}`, \
                 which masks it in every version of that chat",
                key.as_deref().unwrap_or("another one"),
                for_a_shell(log.as_str())
            ),
            Holder::DamagedLog(_) => {
                format!(
                    "it is damaged; run `clawstore verify --repair {selector}`, and then run this again"
                )
            }
            _ => "this file belongs to no session; edit the text out of it, or delete the file"
                .into(),
        }
    }
}

fn kind_of(holder: &Holder) -> &'static str {
    match holder {
        Holder::Session(_) => "session",
        Holder::Log(_) | Holder::Quotation { .. } => "transcript",
        _ => "file",
    }
}

/// Carries out the plans that were confirmed, and puts what was done in their place.
pub fn carry_out(parts: &mut [Part], restart: &Restart) -> Outcome {
    let targets = Vec::from_iter(parts.iter().map(|part| part.target.clone()));
    let _stopped = restart.stop(&targets)?;
    for part in parts {
        part.erasure = removal::erase(&part.target, &part.erasure)?;
        part.target.release();
    }
    Ok(())
}

/// Says what to do about the copies that no erasure in the install reaches.
pub fn print_about_backups(context: &mut Context, parts: &[Part], dry_run: bool) -> Outcome {
    if dry_run || parts.iter().all(|part| part.target.location().is_none()) {
        return Ok(());
    }
    let known = watch::known_backups(&*context.install()?)?;
    let mut which = "a backup".to_owned();
    if let Some((latest, older)) = known.split_first() {
        context.out.safe_line(format_args!(
            "Your latest backup may keep it until its next update. To update it now, run `clawstore backup {}`.",
            for_a_shell(&latest.dir)
        ))?;
        let dirs = older.iter().map(|backup| &*backup.dir).filter(|dir| Path::new(dir).exists());
        which = match Vec::from_iter(dirs).join(", ") {
            dirs if dirs.is_empty() => "another backup".to_owned(),
            dirs => format!("another backup, such as {dirs}"),
        };
    }
    context.out.safe_line(format_args!(
        "If you have {which}, run this again with `--store BACKUP_DIR`. If you have an export, delete it."
    ))
}

/// Lets `--store BACKUP_DIR` be added to a command that has `--agent` or `--all-agents`.
pub fn within_backup(context: &mut Context, given: &Selector) -> Outcome<Selector> {
    let Some(backup) = &given.store else { return Ok(given.clone()) };
    let at = |dir: &Path| Selector { store: Some(dir.to_owned()), ..Selector::default() };
    let Some(agent) = given.agent.as_deref().map(key::agent_id) else { return Ok(at(backup)) };
    let selector = at(&chosen::place_of_agent(backup, &agent));
    let found = context.select(&selector.configured()?, Intent::Change)?;
    if found.iter().any(|target| target.agent_id() != agent) {
        return Err(Failure::refused(
            format!("{} has no directory for agent {agent}", backup.display()),
            "if it is a backup of that agent alone, leave out --agent and give whole keys",
        ));
    }
    Ok(selector)
}

/// Whether the command has done what it was for.
pub fn is_success(parts: &[Part], dry_run: bool) -> bool {
    dry_run || parts.iter().all(|part| part.erasure.still_held_by.is_empty())
}

pub fn conclude(parts: &[Part], dry_run: bool) -> Outcome {
    if is_success(parts, dry_run) { Ok(()) } else { Err(Failure::Reported(MET_DAMAGE.into())) }
}
