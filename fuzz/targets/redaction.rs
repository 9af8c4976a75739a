//! The input is JSON or else text, in which each `~` and the character after it stand for a secret
//! in one of the forms that redaction knows. No surroundings may hide it.

#![no_main]

use std::path::Path;

use clawstore::policy::{Places, redact};
use serde_json::Value;

/// Too short to be removed for its looks alone.
const SECRET: &str = "QZQZ";

/// `¤` is the secret.
const FORMS: [&str; 16] = [
    "password=¤",
    "token: ¤",
    "API_KEY='¤ ¤'",
    r#""clientSecret": "¤ ¤""#,
    r#"\"access_token\":\"¤\""#,
    "--token ¤",
    "my password is ¤",
    "Authorization: Bot ¤",
    "Bearer ¤¤¤",
    "postgres://me:¤@db/x",
    "https://h/?code=¤",
    "sk-¤¤¤",
    "eyJ¤¤.¤.¤",
    "-----BEGIN PRIVATE KEY-----\n¤\n-----END PRIVATE KEY-----",
    "¤@example.com",
    "/home/¤/notes",
];

libfuzzer_sys::fuzz_target!(|input: &str| {
    if input.contains('Q') || input.contains("\\u0051") {
        return;
    }
    let value = plant(serde_json::from_str(input).unwrap_or_else(|_| input.into()));
    let places = Places::default().with(Path::new(&format!("/home/{SECRET}")), "~");
    let redacted = redact(value.clone(), &places).to_string();
    assert!(!redacted.contains('Q'), "{value} became {redacted}");
});

fn plant(value: Value) -> Value {
    match value {
        Value::String(text) => plant_in_text(&text).into(),
        Value::Array(items) => items.into_iter().map(plant).collect(),
        Value::Object(members) => (members.into_iter())
            .map(|(name, value)| (plant_in_text(&name), plant(value)))
            .chain([("apiKey".to_owned(), SECRET.into())])
            .collect(),
        other => other,
    }
}

fn plant_in_text(text: &str) -> String {
    let (mut planted, mut chars) = (String::new(), text.chars());
    while let Some(c) = chars.next() {
        match (c == '~').then(|| chars.next()).flatten() {
            Some(form) => {
                planted +=
                    &format!(" {} ", FORMS[form as usize % FORMS.len()].replace('¤', SECRET));
            }
            None => planted.push(c),
        }
    }
    planted
}
