//! Makes a program that uses ggml load gxcl's back end.

use super::environment::non_empty_variable;
use super::installation;
use anyhow::{Result, ensure};
use std::ffi::OsString;
use std::path::PathBuf;

const VARIABLE: &str = "GGML_BACKEND_PATH";
const LIBRARY_NAME: &str = "libggml-gxcl.so";

/// The environment variable to set.
///
/// Each version of llama.cpp needs its own build of the back end, so one that the user has named stays.
pub fn variable() -> Result<(&'static str, OsString)> {
    let named = non_empty_variable(VARIABLE).map(PathBuf::from);
    let library = match named {
        Some(named) => named,
        None => installation::prefix()?.join("lib").join(LIBRARY_NAME),
    };
    ensure!(
        library.ends_with(LIBRARY_NAME),
        "{VARIABLE} names {}, and ggml can take only one back end from there; unset it",
        library.display()
    );
    ensure!(
        library.exists(),
        "there is no {}; build with CMake and -DGXCL_GGML_SOURCE_DIR= your llama.cpp tree, and run the gxcl that is \
         in its bin folder",
        library.display()
    );
    Ok((VARIABLE, library.into()))
}
