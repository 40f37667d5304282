//! Tests `gxcl completions` and `gxcl man`.

use crate::support::{GXCL, gxcl, test_folder};
use std::process::Command;

#[test]
fn bash_completes_subcommands_and_options() {
    let script = r#"
        source <("$0" completions bash)
        complete_line() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _gxcl gxcl "${*: -1}" "${*: -2:1}"; echo "${COMPREPLY[@]}"; }
        complete_line gxcl doc
        complete_line gxcl trace diff --by"#;
    let output = Command::new("timeout").args(["100", "bash", "-c", script, GXCL]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "doctor\n--by-name\n", "{output:?}");
    gxcl(&["completions", "cmd"]).assert_refusal("zsh");
}

#[test]
fn the_manual_has_a_page_for_each_subcommand() {
    assert!(gxcl(&["man"]).prints_all(&[".TH gxcl 1", r"gxcl\-doctor(1)"]));
    let folder = test_folder().join("man1");
    gxcl(&["man", "--output", folder.to_str().unwrap()]).assert_success();
    assert!(std::fs::read_to_string(folder.join("gxcl-run.1")).unwrap().contains(r"\-\-hosts"));
    gxcl(&["man", "--output", folder.join("gxcl.1").to_str().unwrap()]).assert_refusal("cannot write to");
}
