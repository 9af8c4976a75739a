//! Completions and man pages.

use crate::sandbox::{Sandbox, read_tree};

#[test]
fn completions_know_the_subcommands_and_their_options() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        let script = Sandbox::new().ok(&["completions", shell]).stdout;
        assert!(script.contains("export-trajectory") && script.contains("keep-last"), "{shell}");
    }
}

#[test]
fn each_command_has_a_man_page() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["man", "pages/man1"]);
    let pages = read_tree(&sandbox.path("pages/man1"));
    assert!(
        String::from_utf8_lossy(&pages["clawstore-sessions-cleanup.1"]).contains(r"keep\-last")
    );
    assert!(sandbox.ok(&["man"]).stdout.contains(r"clawstore\-sessions(1)"));
}
