//! A small made-up install, as OpenClaw 2026.7 would have written it.

use std::fs;
use std::io::Write;
use std::path::Path;

use serde_json::{Map, Value, json};

use crate::error::IoContext;
use crate::session::clock::{DAY_MS, HOUR_MS, MINUTE_MS, to_iso};
use crate::session::{ArchiveReason, Header, LogName};
use crate::{Refusal, Result, platform};

const CONFIG: &str = r#"// A sample install. Nothing in it is real.
{
  agents: { defaults: { model: "example/sample-1" } },
  session: { dmScope: "per-channel-peer", reset: { mode: "daily", atHour: 4 } },
}
"#;

/// The rest of the key, a label, the age, a question and its answer.
const SESSIONS: [(&str, &str, i64, &str, &str); 6] = [
    (
        "main",
        "Home",
        4 * MINUTE_MS,
        "Which train gets to Kraków before nine?",
        "The 06:12 arrives at 08:47.",
    ),
    (
        "telegram:direct:1001",
        "Recipes",
        3 * HOUR_MS,
        "How long does a soft egg take?",
        "Six minutes from boiling.",
    ),
    (
        "discord:group:2002",
        "Book club",
        2 * DAY_MS,
        "When do we meet next?",
        "On Thursday, in the library.",
    ),
    (
        "cron:digest:run:3",
        "Digest",
        20 * HOUR_MS,
        "Summarise today's mail.",
        "Two invoices and a train ticket.",
    ),
    (
        "cron:digest:run:2",
        "Digest",
        41 * DAY_MS,
        "Summarise today's mail.",
        "Nothing but newsletters.",
    ),
    ("hook:deploy", "Deploy", 65 * DAY_MS, "Build 118 has finished.", "Noted: all checks passed."),
];

/// Writes a state directory to try commands on. `state_dir` must be absent or empty.
pub fn write_sample_install(state_dir: &Path, now_ms: i64) -> Result<()> {
    if fs::read_dir(state_dir)
        .if_present("list", state_dir)?
        .is_some_and(|mut entries| entries.next().is_some())
    {
        return Err(Refusal::NotEmpty { dir: state_dir.to_owned() }.into());
    }
    let folder = state_dir.join("agents/main/sessions");
    platform::private_dir().recursive(true).create(&folder).at("create", &folder)?;
    let write = |path: &Path, text: &str| {
        platform::private_file()
            .write(true)
            .create_new(true)
            .open(path)
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .at("write", path)
    };

    let mut index = Map::new();
    for (number, (rest, label, age_ms, question, answer)) in (1..).zip(SESSIONS) {
        let (id, at_ms) = (format!("sample-{number}"), now_ms - age_ms);
        write(
            &folder.join(LogName::for_session(&id).as_str()),
            &transcript(&id, at_ms, question, answer),
        )?;
        let row = json!({
            "sessionId": id, "updatedAt": at_ms, "sessionStartedAt": at_ms, "lastInteractionAt": at_ms,
            "label": label, "totalTokens": 2_300 * number, "contextTokens": 128_000,
        });
        index.insert(format!("agent:main:{rest}"), row);
    }
    index["agent:main:main"]["chatType"] = "direct".into();
    index["agent:main:main"]["usageFamilySessionIds"] = json!(["sample-0", "sample-1"]);
    let earlier = LogName::for_session("sample-0").archived(ArchiveReason::Reset, now_ms - DAY_MS);
    write(
        &folder.join(earlier.as_str()),
        &transcript(
            "sample-0",
            now_ms - 2 * DAY_MS,
            "Is the night train running?",
            "Only on Fridays.",
        ),
    )?;
    write(&folder.join("sessions.json"), &format!("{:#}", Value::Object(index)))?;
    write(&state_dir.join("openclaw.json"), CONFIG)
}

fn transcript(session_id: &str, at_ms: i64, question: &str, answer: &str) -> String {
    let time = to_iso(at_ms);
    let message = |id: &str, parent: Option<&str>, role: &str, text: &str| {
        let mut message =
            json!({"role": role, "content": [{"type": "text", "text": text}], "timestamp": at_ms});
        if role == "assistant" {
            let input = 100 * question.len();
            (message["provider"], message["model"]) = ("example".into(), "sample-1".into());
            message["usage"] = json!({"input": input, "output": text.len(), "cost": {"total": input as f64 / 1e5}});
        }
        json!({"type": "message", "id": id, "parentId": parent, "timestamp": time, "message": message})
    };
    let header = Header::new_record(session_id, at_ms);
    let (question, answer) = (
        message("00000001", None, "user", question),
        message("00000002", Some("00000001"), "assistant", answer),
    );
    format!("{header}\n{question}\n{answer}\n")
}
