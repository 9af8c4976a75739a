//! What to do about each of the library's errors, in terms of commands and flags.

use std::io;
use std::path::Path;

use clawstore::{Error, Missing, Refusal};

use super::output::for_a_shell;

/// The error's name in JSON, and what to do next.
pub fn explain(error: &Error) -> (&'static str, Option<String>) {
    let (kind, hint) = match error {
        Error::Refused(refusal) => return ("refused", after_refusal(refusal)),
        Error::Damaged { .. } => ("damaged", "run `clawstore verify` to see what is damaged"),
        Error::NewerFormat { .. } => ("newer_format", "upgrade clawstore"),
        Error::Busy { .. } => ("busy", "try again, or wait longer with --lock-timeout SECONDS"),
        Error::SourceChanged { .. } => ("source_changed", "try again, or stop OpenClaw first"),
        Error::WritesStopped { .. } => ("io", "check the disk, then try again"),
        Error::Io { source, .. } if source.kind() == io::ErrorKind::StorageFull => {
            ("io", "free some space, then try again")
        }
        Error::Io { source, .. } if source.kind() == io::ErrorKind::PermissionDenied => {
            ("io", "run clawstore as the user who owns these files")
        }
        Error::Io { .. } => ("io", ""),
        Error::Setting { setting, .. } | Error::UnsetVariable { setting, .. }
            if is_secret(setting) =>
        {
            (
                "bad_setting",
                "give the Gateway's secret with --token or --password; nothing was changed",
            )
        }
        Error::UnsetVariable { .. } => (
            "bad_setting",
            "export it, or add it to the .env file in OpenClaw's state directory, and try again; nothing was changed",
        ),
        Error::Setting { .. } => {
            ("bad_setting", "correct it in openclaw.json; nothing was changed")
        }
        Error::Unreadable { .. } => {
            ("unreadable", "mend the file or restore it from a backup; nothing was changed")
        }
        Error::Connection { .. } => {
            ("gateway_unreachable", "check that it is running, and its address")
        }
        Error::Rejected { code, .. } if code.starts_with("AUTH_") => {
            ("gateway_refused", "give that Gateway's secret with --token or --password")
        }
        Error::Rejected { .. } => ("gateway_refused", ""),
        Error::NoSummary { .. } => (
            "no_summary",
            "nothing was changed; to shorten the session without a model, use --max-lines",
        ),
        Error::TooLarge { .. } => ("too_large", ""),
        Error::ImportFailed { .. } => (
            "import_failed",
            "clawstore still has its copy; see what `openclaw doctor` says, and try again",
        ),
        Error::NoWatcher { .. } => (
            "no_watcher",
            "if this user has no service manager, have your own supervisor run `clawstore watch`; otherwise mend that, and run `clawstore protect` again",
        ),
        Error::ProgramFailed { command, .. } if !command.starts_with("gateway") => {
            ("openclaw_failed", "see what `openclaw doctor` says, and try again")
        }
        Error::ProgramFailed { .. } => (
            "openclaw_failed",
            "stop the Gateway as you usually do, and try again; nothing was changed",
        ),
        Error::Ambiguous { .. } => ("invalid", "give the whole key"),
        Error::NotFound(missing) => ("not_found", after_missing(missing)),
        _ => ("invalid", ""),
    };
    (kind, (!hint.is_empty()).then(|| hint.to_owned()))
}

fn is_secret(setting: &str) -> bool {
    setting.starts_with("gateway.")
        && (setting.ends_with(".token") || setting.ends_with(".password"))
}

/// A command in a hint names the key or the directory, so that it can be pasted.
fn after_refusal(refusal: &Refusal) -> Option<String> {
    let restore_from = |dir: &Path| {
        format!("`clawstore sessions restore --all --from {}`", for_a_shell(&dir.to_string_lossy()))
    };
    let hint: &str = match refusal {
        Refusal::OnlyInBackup { dir, .. } => {
            &format!("bring them back with {}, or back up to a new directory", restore_from(dir))
        }
        Refusal::NotOurBackup { dir } => &format!(
            "it was left as it is. If it is a backup whose sessions you want back, run {}; \
             otherwise name a new directory",
            restore_from(dir)
        ),
        Refusal::TakenOver { agent_id } => &giving_to_openclaw(agent_id),
        Refusal::KeyInUse { key } => &format!(
            "if that chat was deleted and has begun again, `clawstore sessions undo {0}` joins the \
             two. To put the old conversation beside the new one or in its place, restore it alone, by \
             its key or id, and add `--as NEW_KEY` or --replace. To restore the other sessions of \
             a --run, add --skip-taken",
            for_a_shell(key)
        ),
        Refusal::StillCurrent { key, .. } => &format!(
            "to restore an older copy, give its file's name, which \
             `clawstore sessions show {} --generations` lists",
            for_a_shell(key)
        ),
        Refusal::NothingToUndo { key } => &format!(
            "`clawstore sessions show {} --generations` lists the conversations that are kept",
            for_a_shell(key)
        ),
        Refusal::NoHeader { key } => {
            &format!("run `clawstore sessions repair {}` first", for_a_shell(key))
        }
        Refusal::WentOn { key } => &format!(
            "nothing was changed; check with `clawstore sessions show {}` how many turns to drop now",
            for_a_shell(key)
        ),
        Refusal::NotOwner { .. } => {
            "if you no longer use OpenClaw, stop it and run `clawstore doctor --fix --take-over`"
        }
        Refusal::AlreadyWatched => {
            "you need no second one; `clawstore status` shows what it protects"
        }
        Refusal::OnlyACopy { .. } => "name the agent with --agent, in place of --store",
        Refusal::OpenClawRunning { .. } => {
            "stop it with `openclaw gateway stop`, and try again; nothing was changed"
        }
        Refusal::GatewayStopped { .. } => {
            "start it, as with `openclaw gateway start`, and try again; nothing was changed"
        }
        Refusal::GatewayUnidentified { .. } => {
            "if it runs on these files in a container, stop it; if it is another install's, \
             set OPENCLAW_GATEWAY_PORT to the port of this one's; nothing was changed"
        }
        Refusal::LocksDoNotReach { .. } => "run clawstore in that container; nothing was changed",
        Refusal::ContainerOutOfReach { .. } => {
            "set OPENCLAW_GATEWAY_PORT to the port that its container publishes on this machine, \
             and try again; nothing was changed"
        }
        Refusal::GatewayBypassed { .. } => "leave out --store, so that the change goes through it",
        Refusal::NoOpenClawProgram { .. } => {
            "run this again with `openclaw` on PATH or with --openclaw PATH; \
             if OpenClaw runs in a container, run clawstore in that container; nothing was changed"
        }
        Refusal::UnimportedIndex { .. } => {
            "let `openclaw doctor --session-sqlite import` take it in, or move it away; then try again"
        }
        Refusal::NoInstall { .. } => {
            "leave out --store, and name the install in OPENCLAW_STATE_DIR"
        }
        Refusal::NoDatabase { .. } => {
            "run `clawstore export DIR`, move that agent's `sessions` and `clawstore` folders aside, and \
             put the exported `sessions` folder in their place"
        }
        Refusal::NoGateway => "name one with --port or --url",
        Refusal::NoSecretForUrl => "add --token or --password",
        Refusal::NoSecretForVariable => "set OPENCLAW_GATEWAY_TOKEN, or add --token or --password",
        Refusal::SecretInTheClear { .. } => {
            "use wss:// or a tunnel; for a name on a private network, set OPENCLAW_ALLOW_INSECURE_PRIVATE_WS=1"
        }
        Refusal::PortUnusable { .. } => "choose another with --port",
        Refusal::ServerNeedsSecret => {
            "set OPENCLAW_GATEWAY_TOKEN or gateway.auth.token, or add --token"
        }
        Refusal::SourceIncomplete { .. } => {
            "stop OpenClaw and run `clawstore doctor --fix`. Then move that file out of its folder, and run `clawstore sessions restore --all`. If you no longer use OpenClaw, run `clawstore doctor --fix --take-over` instead"
        }
        Refusal::SourceMissing { .. } => {
            "run `clawstore sessions restore --all`. If you no longer use OpenClaw, run `clawstore doctor --fix --take-over` instead"
        }
        Refusal::KeysLost { .. } => {
            "`clawstore sessions show --generations` lists the conversations that are left, and `clawstore sessions restore NAME --as KEY` brings each back. If you have a backup, add `--from DIR` to this command instead"
        }
        Refusal::NotAnIndex { .. } => "`clawstore status` shows where the sessions are",
        Refusal::NotEmpty { .. } => "name a new or empty directory",
        Refusal::NoDefaultAgent { .. } => "choose with --agent or --all-agents",
        Refusal::NoConversation { .. } => {
            "name a transcript, such as ID.jsonl in place of ID.trajectory.jsonl"
        }
        Refusal::NoKey { .. } => "give it one with --as NEW_KEY",
        Refusal::NoEntryIds { .. } => "use --max-lines",
        Refusal::NoPlugin { is_too_old: true, .. } => {
            "add --restart, which stops the Gateway for a moment; no chat was changed"
        }
        Refusal::NoPlugin { .. } => {
            "add --restart, which stops the Gateway for a moment, or run `clawstore protect` and try again; no chat was changed"
        }
        Refusal::TurnInProgress { .. } => "try again when it has ended; nothing was changed",
        Refusal::Overtaken { .. } | Refusal::PlanOutdated => "nothing was changed; try again",
        Refusal::NoModel { .. } => {
            "add a provider there and name its model in agents.defaults.compaction.model, or use --max-lines"
        }
        Refusal::BundleName { .. } | Refusal::BundlePlace { .. } => {
            "give --output a plain name such as bug-123, and choose the place with --workspace"
        }
        _ => return None,
    };
    Some(hint.to_owned())
}

fn after_missing(missing: &Missing) -> &'static str {
    match missing {
        Missing::Session { near, .. } if near.is_empty() => "`clawstore sessions` lists the keys",
        Missing::RemovedSession { .. } => {
            "add --trash to read it, or bring it back with `clawstore sessions restore`"
        }
        Missing::Run { .. } | Missing::AnyRun => "`clawstore sessions --trash` lists what is there",
        Missing::InTrash { .. } => {
            "a conversation that is in use needs no restore. `clawstore sessions --trash` lists the removed ones, and `clawstore sessions show KEY --generations` the earlier ones"
        }
        Missing::Anywhere { .. } => {
            "if you have purged it before, that is why; otherwise check the name, which must match exactly"
        }
        Missing::Store { .. } => {
            "check the path, and that its disk is mounted; `clawstore status` shows where the sessions are"
        }
        _ => "",
    }
}

/// The way from a store that owns an agent's sessions to an OpenClaw that has none.
pub fn giving_to_openclaw(agent_id: &str) -> String {
    format!(
        "to give them to OpenClaw, run `clawstore doctor --fix --hand-back --agent {agent_id}` while \
         its Gateway is stopped"
    )
}
