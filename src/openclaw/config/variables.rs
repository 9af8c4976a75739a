//! Replaces `${NAME}` in the configuration's strings.

use serde_json::Value;

use super::Flaw;
use crate::Error;
use crate::openclaw::Environment;

pub(super) fn substitute(root: &mut Value, env: &mut Environment, flaws: &mut Vec<Flaw>) {
    let blocks = [&root["env"]["vars"], &root["env"]];
    for (name, value) in blocks.into_iter().filter_map(Value::as_object).flatten() {
        if let Some(value) = value.as_str().filter(|value| !value.contains("${")) {
            env.set_if_absent(name, value);
        }
    }
    walk(root, env, &mut Vec::new(), flaws);
}

fn walk(value: &mut Value, env: &Environment, at: &mut Vec<String>, flaws: &mut Vec<Flaw>) {
    match value {
        Value::String(text) => match expand(text, env) {
            Ok(expanded) => *text = expanded,
            Err(name) => {
                let error = Error::setting(at.join("."), format!("the variable {name} is not set"));
                flaws.push(Flaw { at: at.clone(), error });
            }
        },
        Value::Array(items) => items.iter_mut().for_each(|item| walk(item, env, at, flaws)),
        Value::Object(members) => {
            for (name, member) in members {
                at.push(name.clone());
                walk(member, env, at, flaws);
                at.pop();
            }
        }
        _ => {}
    }
}

/// Only upper-case names count, and `$${NAME}` stands for `${NAME}`. Fails with an unset name.
fn expand<'t>(mut text: &'t str, env: &Environment) -> Result<String, &'t str> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        let name_bytes = rest
            .bytes()
            .take_while(|&b| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'_')
            .count();
        let (name, after) = rest.split_at(name_bytes);
        expanded.push_str(before);
        text = rest;
        match after.strip_prefix('}').filter(|_| name.starts_with(|c: char| !c.is_ascii_digit())) {
            None => expanded.push_str("${"),
            Some(_) if before.ends_with('$') => expanded.push('{'),
            Some(after) => {
                expanded.push_str(env.get(name).ok_or(name)?);
                text = after;
            }
        }
    }
    Ok(expanded + text)
}
