//! Completions, man pages, and the examples in the manual.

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

/// Runs each `console` block on a terminal, in a migrated sample install. `CLAWSTORE_BLESS=1`
/// rewrites those that differ in more than their times, ids, sizes and spacing.
#[cfg(target_os = "linux")]
#[test]
fn the_manuals_console_examples_are_what_the_program_prints() {
    // A compressed size depends on the times in it, and may fall on either side of 1 KiB.
    let varying = regex::Regex::new(r"[0-9.]+ (Ki)?B|[0-9a-f-]*[0-9][0-9a-f-]*|\s+").unwrap();
    let (root, mut checked) = (std::path::Path::new(env!("CARGO_MANIFEST_DIR")), 0);
    let pages = read_tree(&root.join("docs")).into_keys().map(|name| root.join("docs").join(name));
    for path in pages.chain([root.join("README.md")]) {
        let page = std::fs::read_to_string(&path).unwrap();
        for block in
            page.split("```console\n").skip(1).map(|rest| rest.split_once("```").unwrap().0)
        {
            let sandbox = Sandbox::new();
            clawstore::ops::write_sample_install(&sandbox.path(".openclaw"), sandbox.now_ms)
                .unwrap();
            sandbox.migrate();
            let run = |line: &str| {
                sandbox.write("line.sh", format!("stty cols 100 rows 40; {line}"));
                let printed =
                    sandbox.shell("NO_COLOR=1 PAGER= script -qc 'sh line.sh' /dev/null").stdout;
                format!(
                    "$ {line}\n{}",
                    printed.replace('\r', "").replace(sandbox.path("").to_str().unwrap(), "~/")
                )
            };
            let printed =
                Vec::from_iter(block.lines().filter_map(|line| line.strip_prefix("$ ")).map(run))
                    .join("\n");
            checked += 1;
            if varying.replace_all(&printed, "") != varying.replace_all(block, "") {
                assert!(
                    std::env::var_os("CLAWSTORE_BLESS").is_some(),
                    "{}:\n{printed}",
                    path.display()
                );
                std::fs::write(
                    &path,
                    std::fs::read_to_string(&path).unwrap().replace(block, &printed),
                )
                .unwrap();
            }
        }
    }
    assert!(checked >= 3);
}
