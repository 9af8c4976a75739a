//! Tokens, passwords and API keys, in the forms that the configuration allows.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytes;
use serde_json::Value;
use subtle::ConstantTimeEq;

use super::Install;
use crate::error::IoContext;
use crate::session::{Digest, Json};
use crate::{Error, Result, platform};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Text that must never be logged or shown.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// `None` if `text` is blank.
    pub fn new(text: &str) -> Option<Self> {
        Some(text.trim()).filter(|text| !text.is_empty()).map(|text| Self(text.to_owned()))
    }

    pub(crate) fn expose(&self) -> &str {
        &self.0
    }

    /// Whether `offered` is the secret. The comparison takes constant time.
    pub(crate) fn is(&self, offered: &str) -> bool {
        Digest::of(&self.0).0.ct_eq(&Digest::of(offered).0).into()
    }

    /// Removes the secret from a peer's text, which may quote what the peer was sent.
    pub(crate) fn redact(&self, text: &str) -> String {
        // A very short secret is a placeholder, and would match inside ordinary words.
        if self.0.len() < 4 { text.to_owned() } else { text.replace(&self.0, "[secret]") }
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("[secret]")
    }
}

impl Install {
    /// The secret at the dotted name `setting`, if one is set.
    pub(crate) fn secret(&self, setting: &str) -> Result<Option<Secret>> {
        self.config().get(setting)?.map_or(Ok(None), |value| self.secret_in(setting, value))
    }

    /// Reads `value`: a literal, `$NAME`, or a reference to a variable or a file.
    pub(crate) fn secret_in(&self, setting: &str, value: &Value) -> Result<Option<Secret>> {
        let variable = |name: &str| {
            let unset =
                || Error::UnsetVariable { setting: setting.to_owned(), name: name.to_owned() };
            self.env().get(name).map(Secret::new).ok_or_else(unset)
        };
        if let Some(text) = value.as_str() {
            return variable_named(text).map_or_else(|| Ok(Secret::new(text)), variable);
        }
        match (value["source"].as_str(), value["id"].as_str()) {
            (Some("env"), Some(name)) => variable(name),
            (Some("file"), Some(id)) => {
                self.secret_in_file(setting, value["provider"].as_str().unwrap_or("default"), id)
            }
            (Some("store"), _) => Err(Error::setting(
                setting,
                "it is in OpenClaw's secret store, which only OpenClaw reads",
            )),
            (Some("exec"), _) => Err(Error::setting(
                setting,
                "clawstore runs no program to fetch a secret; use a variable or a file",
            )),
            _ => Err(Error::setting(setting, "it must be a string, or have a source and an id")),
        }
    }

    fn secret_in_file(&self, setting: &str, provider: &str, id: &str) -> Result<Option<Secret>> {
        let provider = format!("secrets.providers.{provider}");
        let path = (self.config().text(&format!("{provider}.path"))?)
            .ok_or_else(|| Error::setting(setting, format!("{provider} has no path")))?;
        let (path, mut text) = (self.env().resolve(path), String::new());
        platform::open_to_read(&path)
            .and_then(|file| {
                DecodeReaderBytes::new(file.take(MAX_FILE_BYTES)).read_to_string(&mut text)
            })
            .at("read", &path)?;
        let text = text.trim_start_matches('\u{feff}');
        if self.config().text(&format!("{provider}.mode"))? == Some("singleValue") {
            return Ok(Secret::new(text));
        }
        let file = Json::parse(text.as_bytes()).map(Json::to_value).unwrap_or_default();
        let absent =
            || Error::setting(setting, format!("{} has no string at {id}", path.display()));
        file.pointer(id).and_then(Value::as_str).map(Secret::new).ok_or_else(absent)
    }
}

/// The name in `$NAME`, or in a `${NAME}` that was left in place because it is unset.
fn variable_named(text: &str) -> Option<&str> {
    let name = text.trim().strip_prefix('$')?;
    let name = name.strip_prefix('{').and_then(|name| name.strip_suffix('}')).unwrap_or(name);
    let is_name = name.starts_with(|c: char| c.is_ascii_uppercase())
        && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    is_name.then_some(name)
}
