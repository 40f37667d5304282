//! Runs the `gxcl` tool.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

/// `cargo test` builds the tool two levels above the test's executable.
pub fn tool_path() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("gxcl")
}

/// Returns the tool's exit status, and its output followed by its errors.
pub fn run_tool(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> (i32, String) {
    let output = Command::new("timeout").arg("100").arg(tool_path()).args(arguments).output().unwrap();
    (output.status.code().unwrap_or(-1), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Returns the output of a command that must succeed.
#[track_caller]
pub fn output_of_tool(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    let (status, output) = run_tool(arguments);
    assert_eq!(status, 0, "{output}");
    output
}
