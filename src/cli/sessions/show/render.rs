//! A conversation for a person to read: as text for a terminal, or as Markdown.

use std::borrow::Cow;

use clawstore::session::{Entry, Json, Part, Role};

use crate::cli::failure::Outcome;
use crate::cli::format::count;
use crate::cli::output::{Output, Style, safe};
use crate::cli::when;

#[derive(Clone, Copy)]
pub struct Renderer {
    pub markdown: bool,
    pub tools: bool,
    pub thinking: bool,
}

impl Renderer {
    pub fn title(self, out: &mut Output, names: &[&str]) -> Outcome {
        let names: Vec<_> = names.iter().map(|name| self.quoted(name)).collect();
        self.heading(out, "#", Style::Bold, &names.join(" · "))
    }

    pub fn entry(self, out: &mut Output, entry: Entry<'_>) -> Outcome {
        let Some((style, what)) = self.label(entry) else { return Ok(()) };
        out.line("")?;
        self.heading(out, "##", style, &format!("{} {what}", when::shown(entry.at_ms())))?;
        if entry.role() == Some(Role::Tool) && !self.tools {
            return self.note(
                out,
                &format!("{} of output", count(entry.text().lines().count() as u64, "line")),
            );
        }
        entry.parts().try_for_each(|part| self.part(out, part))?;
        match entry.message().and_then(|message| message.json().text("errorMessage")) {
            Some(error) => self.note(out, "error").and_then(|()| self.body(out, &error)),
            None => Ok(()),
        }
    }

    /// `None` for the runtime's bookkeeping.
    fn label(self, entry: Entry<'_>) -> Option<(Style, String)> {
        let Some(message) = entry.message() else {
            let member = |name: &str| self.quoted(&entry.record().text(name).unwrap_or_default());
            let what = match &*entry.kind() {
                "model_change" => format!("model changed to {}", member("modelId")),
                "reset" => "reset".to_owned(),
                _ if entry.parts().next().is_some() => member("type"),
                _ => return None,
            };
            return Some((Style::Dim, what));
        };
        Some(match message.role() {
            Role::User => (Style::Accent, "user".to_owned()),
            Role::Assistant if message.was_cut_short() => {
                (Style::Danger, "assistant, cut short".to_owned())
            }
            Role::Assistant => (Style::Bold, "assistant".to_owned()),
            Role::Other => (Style::Dim, "system".to_owned()),
            Role::Tool => {
                let tool = self.quoted(&message.tool_name().unwrap_or("?".into()));
                match message.is_error() {
                    true => (Style::Danger, format!("tool {tool} failed")),
                    false => (Style::Dim, format!("tool {tool}")),
                }
            }
        })
    }

    fn part(self, out: &mut Output, part: Part<'_>) -> Outcome {
        let named = |name: Option<Cow<'_, str>>| self.quoted(&name.unwrap_or("?".into()));
        let (note, body) = match part {
            Part::Text(text) => return self.body(out, &text.as_str().unwrap_or_default()),
            Part::Thinking(text) => {
                ("thinking".to_owned(), text.as_str().filter(|_| self.thinking))
            }
            Part::Call(call) => {
                let arguments = call.arguments().filter(|_| self.tools).map(Json::to_value);
                (
                    format!("calls {}", named(call.name())),
                    arguments.map(|value| format!("{value:#}").into()),
                )
            }
            Part::Image(image) => (format!("image {}", named(image.text("mimeType"))), None),
            Part::Other(block) => {
                let whole = self.tools.then(|| format!("{:#}", block.to_value()).into());
                (format!("block {}", named(block.text("type"))), whole)
            }
        };
        self.note(out, &note)?;
        body.map_or(Ok(()), |body| self.body(out, &body))
    }

    fn heading(self, out: &mut Output, level: &str, style: Style, text: &str) -> Outcome {
        match self.markdown {
            true => out.line(format_args!("{level} {text}")),
            false => out.line(out.paint(style, text)),
        }
    }

    /// Stands further left than a body can, so that no text can pass for one.
    fn note(self, out: &mut Output, text: &str) -> Outcome {
        match self.markdown {
            true => out.line(format_args!("\n({text})")),
            false => out.line(out.paint(Style::Dim, &format!("  [{text}]"))),
        }
    }

    /// Indented, or fenced by more backticks than it has in a row.
    fn body(self, out: &mut Output, text: &str) -> Outcome {
        if text.trim().is_empty() {
            return Ok(());
        }
        let (indent, fence) = match self.markdown {
            true => ("", Some(backticks_around(text, 3))),
            false => ("    ", None),
        };
        fence.iter().try_for_each(|fence| out.line(format_args!("\n{fence}text")))?;
        for line in text.lines() {
            let cells: Vec<_> = line.split('\t').map(safe).collect();
            out.line(format_args!(
                "{}{}",
                if line.is_empty() { "" } else { indent },
                cells.join("\t")
            ))?;
        }
        fence.iter().try_for_each(|fence| out.line(fence))
    }

    /// A name from the data, fit to stand within a line.
    fn quoted(self, name: &str) -> String {
        let (name, ticks) = (safe(name), backticks_around(name, 1));
        match self.markdown {
            true if name.contains('`') || name.is_empty() => format!("{ticks} {name} {ticks}"),
            true => format!("`{name}`"),
            false => name.into_owned(),
        }
    }
}

fn backticks_around(text: &str, at_least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(at_least.max(longest + 1))
}
