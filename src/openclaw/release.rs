//! A release of OpenClaw, and what it can do.

#[derive(Debug, Clone, Copy)]
pub(crate) struct Release([u32; 3]);

impl Release {
    /// The release that `said` names, as in `OpenClaw 2026.9.6 (eb377ac)`.
    pub fn named_in(said: &str) -> Option<Self> {
        said.split_whitespace().find_map(|word| {
            let mut numbers =
                word.trim_start_matches('v').split(['.', '-']).map(|part| part.parse().ok());
            Some(Self([numbers.next()??, numbers.next()??, numbers.next()??]))
        })
    }

    /// Whether it keeps its sessions in SQLite.
    pub fn has_database(self) -> bool {
        self.0 >= [2026, 8, 0]
    }

    /// Whether its plug-in API has what ours needs.
    pub fn can_load_plugin(self) -> bool {
        self.0 >= [2026, 9, 6]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_compared_as_numbers() {
        for (said, expected) in [
            ("OpenClaw 2026.9.6 (eb377ac)", Some((true, true))),
            ("OpenClaw 2026.10.1-beta.2", Some((true, true))),
            ("2026.9.4", Some((true, false))),
            ("2026.7.12", Some((false, false))),
            ("command not found", None),
        ] {
            let found = Release::named_in(said).map(|it| (it.has_database(), it.can_load_plugin()));
            assert_eq!(found, expected, "{said}");
        }
    }
}
