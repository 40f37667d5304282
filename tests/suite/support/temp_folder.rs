//! A temporary folder for the files that a test or the library writes.

use super::jobs::unique_name;
use std::path::{Path, PathBuf};

/// The folder is removed with all its files when this is dropped.
pub struct TempFolder(PathBuf);

impl TempFolder {
    /// Chooses a fresh name, and leaves it to the library to make the folder.
    pub fn not_yet_made() -> Self {
        Self(std::env::temp_dir().join(format!("gxcl-{}", unique_name())))
    }

    pub fn empty() -> Self {
        let folder = Self::not_yet_made();
        std::fs::create_dir(folder.path()).unwrap();
        folder
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Returns the path as text, for a variable or an argument.
    pub fn as_str(&self) -> &str {
        self.0.to_str().unwrap()
    }

    /// Returns the path of a file in the folder, as text.
    pub fn path_of(&self, name: &str) -> String {
        format!("{}/{name}", self.as_str())
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.join(name)).unwrap()
    }
}

impl Drop for TempFolder {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}
