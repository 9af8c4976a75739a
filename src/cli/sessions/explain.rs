//! `clawstore sessions explain`

use clawstore::ops::removal::{self, Cleanup};
use clawstore::ops::{Intent, read};
use clawstore::policy::{
    Action, Exemption, Fate, Freshness, KeyClass, Kind, MaintenanceMode, Protection, ResetReason,
    ResetRule, Retention,
};
use clawstore::session::{Session, clock};
use serde_json::{Value, json};

use crate::cli::args::Selector;
use crate::cli::context::Context;
use crate::cli::failure::Outcome;
use crate::cli::output::Output;
use crate::cli::when;

/// Show a session's class, why cleanup keeps or would remove it, and when it resets
#[derive(clap::Args)]
#[command(after_help = "Example:\n  clawstore sessions explain agent:main:telegram:direct:123")]
pub struct Args {
    /// A session's key, or its current id
    key: String,
    /// Answer for this time in place of now: a date, an RFC 3339 time, or milliseconds since 1970
    #[arg(long, value_name = "WHEN", value_parser = when::instant)]
    at: Option<i64>,
}

struct Explanation {
    session: Session,
    class: KeyClass,
    at_ms: i64,
    rule: ResetRule,
    freshness: Freshness,
    /// The error says why no cleanup can run.
    verdict: Result<Verdict, String>,
}

/// What an enforcing cleanup would make of the session.
struct Verdict {
    retention: Retention,
    protection: Option<Protection>,
    action: Option<Action>,
    archives: bool,
}

pub fn run(context: &mut Context, selector: &Selector, args: &Args) -> Outcome {
    let (target, session) = context.find(selector, &args.key, Intent::Read, read::resolve)?;
    let resets = context.setting_or(|config| config.resets(), Default::default)?;
    let (target, at_ms) = (&target, args.at.unwrap_or(context.now_ms));
    let verdict = |plan: Cleanup| {
        let step = plan.sessions().find(|(key, _)| *key == session.key).map(|(_, step)| step);
        Verdict {
            protection: plan.protection(&session),
            action: step.map(|step| step.action),
            archives: step.is_some_and(|step| step.fate == Fate::Archive),
            retention: plan.retention().clone(),
        }
    };
    let plan = removal::plan_for(target, &session, at_ms);
    let rule = resets.rule(&session, None);
    let explanation = Explanation {
        class: KeyClass::of(&session),
        freshness: rule.freshness(&session, at_ms, clock::local_offset_ms),
        verdict: plan.map(verdict).map_err(|error| error.with_causes()),
        session,
        at_ms,
        rule,
    };
    if context.json {
        context.out.json(&explanation.to_json())
    } else {
        explanation.print(&mut context.out)
    }
}

impl Explanation {
    /// The first instant at which a message would reset a session that is still fresh.
    fn next_reset(&self) -> Option<(i64, &'static str)> {
        let daily = self.freshness.next_daily_reset_at_ms.map(|at_ms| (at_ms, "daily"));
        let idle = self.freshness.idle_expires_at_ms.map(|at_ms| (at_ms.saturating_add(1), "idle"));
        daily.into_iter().chain(idle).min().filter(|_| self.freshness.expired_by.is_none())
    }

    fn to_json(&self) -> Value {
        let (Self { session, class, freshness, .. }, verdict) = (self, self.verdict.as_ref().ok());
        json!({
            "key": session.key, "sessionId": session.session_id(), "at": self.at_ms, "kind": Kind::of(session),
            "durable": class.durable,
            "protected": class.protected || verdict.is_some_and(|verdict| verdict.protection.is_some()),
            "synthetic": class.synthetic, "modelRun": class.model_run, "resetType": class.reset_type,
            "fresh": freshness.expired_by.is_none(), "expiredBy": freshness.expired_by,
            "dailyResetAt": freshness.daily_reset_at_ms, "idleExpiresAt": freshness.idle_expires_at_ms,
            "nextResetAt": self.next_reset().map(|(at_ms, _)| at_ms), "resetRule": self.rule,
            "cleanup": {
                "action": verdict.map(|verdict| verdict.action.map_or("keep", Action::as_str)),
                "protection": verdict.and_then(|verdict| verdict.protection),
                "mode": verdict.map(|verdict| verdict.retention.mode),
                "reason": self.cleanup_in_words(),
            },
        })
    }

    fn print(&self, out: &mut Output) -> Outcome {
        let Self { session, class, .. } = self;
        let class = match Kind::of(session) {
            _ if class.model_run => "a one-off test of a model",
            _ if class.synthetic => "automated, such as a cron job, a webhook or a subagent",
            Kind::Group => "a group or a channel",
            _ if class.durable && session.key.ends_with(":main") => "the main session",
            _ if class.durable => "a thread, or another chat that several people share",
            _ => "an ordinary conversation",
        };
        let time = |at_ms: Option<i64>| at_ms.map_or("unknown".to_owned(), local_time);
        let lines = [
            ("Session", session.key.clone()),
            ("Class", class.to_owned()),
            ("Started", time(session.started_at_ms())),
            ("Interaction", time(session.last_interaction_at_ms())),
            ("Updated", time(session.updated_at_ms())),
            ("Cleanup", self.cleanup_in_words()),
            ("Reset rule", self.rule_in_words()),
            ("Reset", self.reset_in_words()),
        ];
        lines.iter().try_for_each(|(title, text)| {
            out.safe_line(format_args!("{:<12} {text}", format!("{title}:")))
        })
    }

    fn cleanup_in_words(&self) -> String {
        let Verdict { retention, protection, action, archives } = match &self.verdict {
            Ok(verdict) => verdict,
            Err(reason) => return format!("cannot run: {reason}"),
        };
        let cap = format!("maxEntries ({})", retention.max_entries);
        let stale_at = self
            .session
            .updated_at_ms()
            .map(|at_ms| local_time(at_ms.saturating_add(retention.prune_after_ms)));
        let removes = if *archives { "would archive it" } else { "would move it to the trash" };
        let why = match (protection, action, stale_at) {
            (Some(protection), None, _) => {
                return format!("keeps it: it is protected ({})", protection.describe());
            }
            (_, None, Some(at)) => {
                return format!(
                    "keeps it until pruneAfter runs out on {at}, unless {cap} or maxDiskBytes needs the room"
                );
            }
            (_, None, None) => {
                return format!(
                    "keeps it: it has no date, so it goes first once there are more sessions than {cap}"
                );
            }
            (_, Some(Action::PruneStale), Some(at)) => {
                format!("{removes}: pruneAfter ran out on {at}")
            }
            (_, Some(Action::PruneModelRun), _) => {
                format!(
                    "{removes}: it is a model's test run over a day old, and there are more sessions than {cap}"
                )
            }
            (_, Some(Action::ArchiveDashboard), _) => {
                format!("{removes}: it has not been used for archiveDashboardAfter")
            }
            (_, Some(Action::EvictBudget), _) => {
                "would delete it for good: the sessions take more space than maxDiskBytes"
                    .to_owned()
            }
            _ => {
                format!("{removes}: it is among the oldest, and there are more sessions than {cap}")
            }
        };
        match retention.mode {
            MaintenanceMode::Warn => format!("with --enforce, {why}"),
            MaintenanceMode::Enforce => why,
        }
    }

    fn rule_in_words(&self) -> String {
        let Some(setting) = &self.rule.setting else { return "none is configured".to_owned() };
        let daily = self.rule.at_hour.map(|hour| format!("daily at {hour:02}:00"));
        let idle = self.rule.idle_minutes.map(|minutes| format!("after {minutes} idle minutes"));
        let rules =
            daily.into_iter().chain(idle).reduce(|daily, idle| format!("{daily} or {idle}"));
        format!("{} ({setting})", rules.as_deref().unwrap_or("none"))
    }

    fn reset_in_words(&self) -> String {
        let Freshness { expired_by, daily_reset_at_ms, idle_expires_at_ms, .. } = self.freshness;
        let due = |rule: &str, at_ms: Option<i64>| {
            format!(
                "at the next message from a person: the {rule} reset was due on {}",
                local_time(at_ms.unwrap_or(0))
            )
        };
        match (self.rule.exemption, expired_by, self.next_reset()) {
            (Some(Exemption::ModelLocked), ..) => "never: it is locked to its model".to_owned(),
            (Some(Exemption::ProviderOwned), ..) => {
                "only by /new or /reset: a provider's program holds the conversation".to_owned()
            }
            (_, Some(ResetReason::Daily), _) => due("daily", daily_reset_at_ms),
            (_, Some(_), _) => due("idle", idle_expires_at_ms),
            (.., Some((at_ms, rule))) => {
                format!("at the first message from {} on, by the {rule} rule", local_time(at_ms))
            }
            _ => "only by /new or /reset".to_owned(),
        }
    }
}

/// `2026-01-02 04:00 +01:00`
fn local_time(at_ms: i64) -> String {
    let offset_ms = clock::local_offset_ms(at_ms);
    let (wall, minutes) =
        (clock::to_iso(at_ms.saturating_add(offset_ms)), offset_ms.abs() / clock::MINUTE_MS);
    format!(
        "{} {} {}{:02}:{:02}",
        &wall[..10],
        &wall[11..16],
        if offset_ms < 0 { '-' } else { '+' },
        minutes / 60,
        minutes % 60
    )
}
