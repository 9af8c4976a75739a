//! Replaces `${NAME}` in the configuration's strings.

use serde_json::Value;

use super::Flaw;
use super::load::MAX_TOTAL_BYTES;
use crate::openclaw::Environment;
use crate::{Error, Result};

pub(super) fn substitute(root: &mut Value, env: &mut Environment, flaws: &mut Vec<Flaw>) {
    let blocks = [&root["env"]["vars"], &root["env"]];
    for (name, value) in blocks.into_iter().filter_map(Value::as_object).flatten() {
        if let Some(value) = value.as_str().filter(|value| !value.contains("${")) {
            env.set_if_absent(name, value);
        }
    }
    Walk { env, at: Vec::new(), flaws, added_bytes: 0 }.value(root);
}

struct Walk<'a> {
    env: &'a Environment,
    at: Vec<String>,
    flaws: &'a mut Vec<Flaw>,
    /// How many bytes variables have added so far. It is limited, so that a long value that is used
    /// many times cannot fill the memory.
    added_bytes: usize,
}

impl Walk<'_> {
    fn value(&mut self, value: &mut Value) {
        match value {
            Value::String(text) => match self.expand(text) {
                Ok(expanded) => *text = expanded,
                Err(error) => self.flaws.push(Flaw { at: self.at.clone(), error }),
            },
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(members) => {
                for (name, member) in members {
                    self.at.push(name.clone());
                    self.value(member);
                    self.at.pop();
                }
            }
            _ => {}
        }
    }

    /// Only upper-case names count, and `$${NAME}` stands for `${NAME}`.
    fn expand(&mut self, mut text: &str) -> Result<String> {
        let mut expanded = String::new();
        while let Some((before, rest)) = text.split_once("${") {
            let name_bytes = rest
                .bytes()
                .take_while(|&b| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'_')
                .count();
            let (name, after) = rest.split_at(name_bytes);
            expanded.push_str(before);
            text = rest;
            match after
                .strip_prefix('}')
                .filter(|_| name.starts_with(|c: char| !c.is_ascii_digit()))
            {
                None => expanded.push_str("${"),
                Some(_) if before.ends_with('$') => expanded.push('{'),
                Some(after) => {
                    expanded.push_str(self.variable(name)?);
                    text = after;
                }
            }
        }
        Ok(expanded + text)
    }

    fn variable(&mut self, name: &str) -> Result<&str> {
        let unset = || Error::UnsetVariable { setting: self.at.join("."), name: name.to_owned() };
        let value = self.env.get(name).ok_or_else(unset)?;
        if self.added_bytes + value.len() > MAX_TOTAL_BYTES {
            let detail = format!("variables add more than {MAX_TOTAL_BYTES} bytes in all");
            return Err(Error::setting(self.at.join("."), detail));
        }
        self.added_bytes += value.len();
        Ok(value)
    }
}
