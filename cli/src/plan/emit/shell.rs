//! Builds a command line for a POSIX shell, in which every argument stays text.

use anyhow::{Context, Result, ensure};
use std::path::Path;

#[derive(Default)]
pub struct CommandLine(Vec<String>);

impl CommandLine {
    /// Adds words that the tool has made itself, and that need no quoting.
    pub fn push_plain(&mut self, words: impl Into<String>) {
        self.0.push(words.into());
    }

    pub fn push_text(&mut self, text: &str) -> Result<()> {
        // A terminal obeys these even between quotes.
        let has_control = text.contains(|c: char| c.is_control() && c != '\n');
        ensure!(!has_control, "{text:?} has a control character, which cannot be pasted");
        self.0.push(shlex::try_quote(text).with_context(|| format!("{text:?} cannot be an argument"))?.into_owned());
        Ok(())
    }

    /// An absolute path works in any folder, and cannot be taken for an option.
    pub fn push_path(&mut self, path: &Path) -> Result<()> {
        let path = std::path::absolute(Path::new(".").join(path))?;
        self.push_text(path.to_str().with_context(|| format!("the path {path:?} is not UTF-8"))?)
    }

    pub fn finish(self) -> String {
        self.0.join(" ")
    }
}

pub fn comma_list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(",")
}
