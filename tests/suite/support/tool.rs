//! Runs the `gxcl` tool.

use std::ffi::OsStr;
use std::process::Command;

/// Returns the tool's exit status, and its output followed by its errors.
pub fn run_tool(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> (i32, String) {
    // `cargo test` builds the tool two levels above this test's executable.
    let tool = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("gxcl");
    let output = Command::new("timeout").arg("100").arg(tool).args(arguments).output().unwrap();
    (output.status.code().unwrap_or(-1), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Returns the output of a command that must succeed.
#[track_caller]
pub fn output_of_tool(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    let (status, output) = run_tool(arguments);
    assert_eq!(status, 0, "{output}");
    output
}
