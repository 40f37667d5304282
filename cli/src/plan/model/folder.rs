//! The place that a model's files are read from.

use anyhow::{Result, ensure};
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::{Path, PathBuf};

pub trait ReadAndSeek: Read + Seek {}

impl<T: Read + Seek> ReadAndSeek for T {}

pub struct OpenFile<'a> {
    pub reader: Box<dyn ReadAndSeek + 'a>,
    pub len: u64,
}

/// A folder on disk, or a repository on a server. Names are relative to it.
pub trait Folder {
    fn list(&self) -> Result<Vec<String>>;

    fn open(&self, name: &Path) -> Result<OpenFile<'_>>;

    /// Names a file for a message.
    fn describe(&self, name: &Path) -> String;
}

pub struct LocalFolder(pub PathBuf);

impl Folder for LocalFolder {
    fn list(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in self.0.read_dir()? {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        Ok(names)
    }

    /// Refuses all but regular files, since opening a pipe could block.
    fn open(&self, name: &Path) -> Result<OpenFile<'_>> {
        let path = self.0.join(name);
        let metadata = path.metadata()?;
        ensure!(metadata.is_file(), "it is not a regular file");
        Ok(OpenFile { reader: Box::new(BufReader::new(File::open(path)?)), len: metadata.len() })
    }

    fn describe(&self, name: &Path) -> String {
        self.0.join(name).display().to_string()
    }
}

/// A clone without Git LFS has a short text in place of each large file. `start` has the first bytes of a file.
pub fn refuse_git_lfs_pointer(start: &[u8]) -> Result<()> {
    ensure!(!start.starts_with(b"version https://"), "it is a Git LFS pointer; fetch the real file");
    Ok(())
}
