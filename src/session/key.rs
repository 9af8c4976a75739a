//! Session keys: `agent:<agentId>:<rest>`, or one of the sentinels `global` and `unknown`.

/// The longest key that a store accepts.
pub const MAX_KEY_BYTES: usize = 4096;

/// The agent of an install that declares none.
pub const DEFAULT_AGENT: &str = "main";

const MAX_ID_BYTES: usize = 64;

/// The agent id and the rest of an agent key.
pub fn split(key: &str) -> Option<(&str, &str)> {
    let (prefix, tail) = key.split_once(':')?;
    let (agent, rest) = tail.split_once(':')?;
    (prefix.eq_ignore_ascii_case("agent") && !agent.is_empty() && !rest.is_empty())
        .then_some((agent, rest))
}

/// `given` as a whole key: after `agent:<id>:`, unless it is a whole key already or is blank.
pub fn qualified(agent_id: &str, given: &str) -> String {
    match given.trim() {
        whole if split(whole).is_some() || ["global", "unknown", ""].contains(&whole) => {
            whole.to_owned()
        }
        rest => format!("agent:{agent_id}:{rest}"),
    }
}

/// An agent id as OpenClaw spells it in keys and folder names.
///
/// ```
/// assert_eq!(clawstore::session::key::agent_id(" ../Night Shift "), "night-shift");
/// ```
pub fn agent_id(given: &str) -> String {
    path_safe_id(given).unwrap_or_else(|| DEFAULT_AGENT.to_owned())
}

fn is_id_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// Whether `id` can name an agent, an account or a profile as it is.
pub(crate) fn is_plain_id(id: &str) -> bool {
    id.len() <= MAX_ID_BYTES
        && id.starts_with(|c: char| c.is_ascii_alphanumeric())
        && id.chars().all(is_id_character)
}

pub(crate) fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
}

/// `given` reduced to `a-z0-9_-`, or `None` if nothing is left.
pub(crate) fn path_safe_id(given: &str) -> Option<String> {
    let lower = given.trim().to_lowercase();
    if is_plain_id(&lower) {
        return Some(lower);
    }
    let runs: Vec<&str> =
        lower.split(|c| !is_id_character(c)).filter(|run| !run.is_empty()).collect();
    let id: String = runs.join("-").trim_matches('-').chars().take(MAX_ID_BYTES).collect();
    (!id.is_empty()).then_some(id)
}

/// The key in lower case, except for the ids whose case matters: Signal groups and Matrix rooms.
///
/// ```
/// use clawstore::session::key::fold;
///
/// assert_eq!(fold("Agent:Main:Slack:Channel:C1"), "agent:main:slack:channel:c1");
/// assert_eq!(fold("agent:main:Matrix:channel:!Ab:x.org"), "agent:main:matrix:channel:!Ab:x.org");
/// ```
pub fn fold(key: &str) -> String {
    let key = key.trim();
    if key.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return key.to_owned();
    }
    let parts: Vec<&str> = key.split(':').collect();
    let is = |index: usize, word: &str| {
        parts.get(index).is_some_and(|part| part.eq_ignore_ascii_case(word))
    };
    let rest = if split(key).is_some() { 2 } else { 0 };
    let matrix = is(rest, "matrix") && (is(rest + 1, "group") || is(rest + 1, "channel"));
    let keeps_case = |index: usize| {
        let signal_group = index >= 2 && is(index - 2, "signal") && is(index - 1, "group");
        let thread_marker = index > rest + 2 && index + 1 < parts.len() && is(index, "thread");
        signal_group || (matrix && index >= rest + 2 && !thread_marker)
    };
    let folded: Vec<String> = (parts.iter().enumerate())
        .map(
            |(index, part)| {
                if keeps_case(index) { (*part).to_owned() } else { part.to_lowercase() }
            },
        )
        .collect();
    folded.join(":")
}
