//! Finds the files that CMake has built or installed beside the tool.

use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

/// Returns the folder that holds the tool's `bin` and the libraries' `lib`.
pub fn prefix() -> Result<PathBuf> {
    let tool = std::env::current_exe().context("cannot find the tool's own file")?;
    Ok(tool.ancestors().nth(2).unwrap_or(Path::new("/")).to_owned())
}
