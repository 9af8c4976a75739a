//! Patterns for session keys.

use crate::session::key;

/// A pattern in which `*` stands for any text and `?` for any character. Case does not matter.
///
/// ```
/// use clawstore::policy::Glob;
///
/// assert!(Glob::new("cron:*:run:*").matches_key("agent:main:cron:Nightly:run:7"));
/// assert!(!Glob::new("cron").matches_key("agent:main:cron:nightly"));
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Glob(Vec<char>);

impl Glob {
    /// Any text is a pattern.
    pub fn new(pattern: &str) -> Self {
        Self(pattern.trim().to_lowercase().chars().collect())
    }

    /// Whether it matches the whole key, or all that follows `agent:<id>:`.
    pub fn matches_key(&self, key: &str) -> bool {
        self.matches(key) || key::split(key).is_some_and(|(_, rest)| self.matches(rest))
    }

    /// Only the latest star is ever retried, so the time is at most quadratic.
    fn matches(&self, text: &str) -> bool {
        let text: Vec<char> = text.to_lowercase().chars().collect();
        let (mut pattern, mut rest) = (&self.0[..], &text[..]);
        let mut retry = None;
        loop {
            (pattern, rest) = match (pattern, rest) {
                ([], []) => return true,
                (['*', after @ ..], _) => *retry.insert((after, rest)),
                ([wanted, after @ ..], [found, later @ ..])
                    if *wanted == '?' || wanted == found =>
                {
                    (after, later)
                }
                _ => match retry {
                    Some((after, [_, later @ ..])) => *retry.insert((after, later)),
                    _ => return false,
                },
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stars_and_question_marks_match_as_in_a_shell() {
        for (pattern, expected) in [
            ("*", true),
            ("a*b*c", true),
            ("*bc", true),
            ("a?b*", true),
            ("*é?", false),
            ("a*b", false),
            ("", false),
            ("aébbc*", true),
            ("aébbc?", false),
        ] {
            assert_eq!(Glob::new(pattern).matches_key("AÉbbc"), expected, "{pattern}");
        }
        assert!(!Glob::new(&"*a".repeat(200)).matches_key(&format!("{}b", "a".repeat(4000))));
    }
}
