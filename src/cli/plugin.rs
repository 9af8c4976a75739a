//! `clawstore plugin`, which only the plug-in of the same release calls. A request comes as JSON on
//! stdin, and whatever goes to stdout is the answer for the chat or the model.

use std::io::{self, Read, Write};
use std::time::Duration;

use clawstore::gateway::Credentials;
use clawstore::openclaw::Secret;
use clawstore::ops::read::{self, Caller, Question};
use clawstore::ops::{Intent, Reach, Selection, Target, edit};
use clawstore::{Error, Refusal};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::context::Context;
use super::failure::{Failure, Outcome};
use super::format::count;
use super::{sessions, watch};

const MAX_REQUEST_BYTES: u64 = 1 << 20;
const SEARCH_LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    job: Job,
}

#[derive(clap::Subcommand)]
enum Job {
    Watch(watch::Args),
    Undo,
    Search,
}

pub fn run(context: &mut Context, args: &Args) -> Outcome {
    match &args.job {
        Job::Watch(args) => watch::run_until(context, args, Some(wait_until_output_closes)),
        Job::Undo => undo(context, &read_request()?),
        Job::Search => search(context, &read_request()?),
    }
}

/// OpenClaw cannot keep a child's input open, so it is the output that tells of the Gateway's
/// death.
fn wait_until_output_closes() {
    while io::stdout().write_all(b"\n").is_ok() {
        std::thread::sleep(HEARTBEAT);
    }
}

fn read_request<T: DeserializeOwned>() -> Outcome<T> {
    // The parser's own message could quote the Gateway's secret.
    serde_json::from_reader(io::BufReader::new(io::stdin().take(MAX_REQUEST_BYTES))).map_err(|_| {
        Failure::refused("the plug-in's request cannot be read", "run `clawstore protect` again")
    })
}

fn target_of(
    context: &mut Context,
    agent_id: Option<&str>,
    key: &str,
    intent: Intent,
) -> Outcome<Target> {
    let selection = agent_id.map_or(Selection::Default, |id| Selection::Agent(id.to_owned()));
    let target = context.select(&selection.or_agent_of(key), intent)?.pop();
    target.ok_or_else(|| Failure::Usage("the plug-in named no agent".into()))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct UndoRequest {
    agent_id: Option<String>,
    session_key: Option<String>,
    sender_is_owner: Option<bool>,
    args: Option<String>,
    /// The Gateway's secret. Whatever is no string is a reference that OpenClaw has not resolved.
    #[serde(default)]
    token: Value,
    #[serde(default)]
    password: Value,
}

/// The answer may go to a group, so it quotes no message, key or path.
fn undo(context: &mut Context, request: &UndoRequest) -> Outcome {
    if request.sender_is_owner != Some(true) {
        return context.out.line("Only the owner can use /undo.");
    }
    if request.args.as_ref().is_some_and(|args| !args.trim().is_empty()) {
        return context
            .out
            .line("/undo acts on this chat and takes no arguments, so nothing was changed.");
    }
    let outcome = undo_in_chat(context, request);
    let answer = match &outcome {
        Ok(undo) => {
            let what = sessions::undo::describe(undo, context.now_ms);
            let messages = count(undo.messages as u64, "message");
            context.out.line(format_args!("Undid {what} and brought back {messages}."))?;
            if context.findings.has("forget_again") {
                context.out.line(
                    "You had run `openclaw memory forget` on this chat. To keep it out of OpenClaw's \
                     long-term memory, run that again, as the Gateway's log shows.",
                )?;
            }
            return Ok(());
        }
        Err(Failure::Library(
            Error::Refused(Refusal::NothingToUndo { .. }) | Error::NotFound(_),
        )) => {
            return context.out.line("There is nothing to undo in this chat.");
        }
        Err(Failure::Library(Error::Refused(Refusal::TurnInProgress { .. }))) => {
            "The agent is still at work here, so try again once it has answered."
        }
        Err(Failure::Library(Error::Refused(Refusal::NoPlugin { .. }))) => {
            "This cannot be done while this Gateway runs, so run `clawstore sessions undo KEY --restart` on its machine."
        }
        Err(_) => "The undo failed, but nothing is lost. The Gateway's log says why.",
    };
    context.out.line(answer)?;
    outcome.map(drop)
}

fn undo_in_chat(context: &mut Context, request: &UndoRequest) -> Outcome<edit::Undo> {
    let key = request.session_key.as_deref().unwrap_or_default();
    let secret = |given: &Value| given.as_str().and_then(Secret::new);
    let mut reach = Reach::default();
    reach.credentials =
        Credentials { token: secret(&request.token), password: secret(&request.password) };
    let target = target_of(context, request.agent_id.as_deref(), key, Intent::Change)?;
    Ok(edit::undo(&target.with_reach(reach), key, context.now_ms)?)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SearchRequest {
    agent_id: Option<String>,
    caller: Caller,
    /// The model wrote this, so it can be anything.
    #[serde(default)]
    input: Value,
}

fn search(context: &mut Context, request: &SearchRequest) -> Outcome {
    let SearchRequest { agent_id, caller, input } = request;
    let given = |member: &str| input[member].as_str().filter(|text| !text.trim().is_empty());
    let question = match (given("open"), given("query")) {
        (Some(reference), _) => Question::Open(reference),
        (None, Some(query)) => Question::Search(query),
        (None, None) => {
            return context.out.line("Give `query` to search, or `open` to read around a hit.");
        }
    };
    // A turn is waiting for this.
    context.options.lock_timeout = SEARCH_LOCK_TIMEOUT;
    let target = target_of(context, agent_id.as_deref(), &caller.session_key, Intent::Read)?;
    match read::ask_history(&target, caller, question) {
        Ok(answer) => context.out.line(answer),
        Err(Error::Invalid { detail, .. }) => {
            context.out.line(format_args!("Nothing was read: {detail}."))
        }
        Err(error) => Err(error.into()),
    }
}
