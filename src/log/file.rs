//! Opens the file that `GXCL_DEBUG_FILE` names.

use crate::config::LogFilePattern;
use crate::error::{Result, error};
use rustix::fs::{OFlags, fcntl_setfl};
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A hash of the path that was last opened. A forked child inherits it, and so does not empty its parent's file.
static LAST_PATH_HASH: AtomicU64 = AtomicU64::new(0);

pub(super) struct LogFile {
    path: PathBuf,
    stream: Stream,
}

/// The standard streams are not opened anew. That would fail for a socket, and overwrite the program's output in a file.
enum Stream {
    Stdout,
    Stderr,
    File(File),
}

impl LogFile {
    /// Returns `previous` if that has the same name.
    pub fn open(pattern: &LogFilePattern, previous: Option<Self>) -> Result<Self> {
        let path = pattern.expand(rustix::system::uname().nodename().to_bytes(), std::process::id());
        if let Some(previous) = previous.filter(|previous| previous.path == path) {
            return Ok(previous);
        }
        let stream = match path.to_str() {
            Some("/dev/stdout" | "/dev/fd/1" | "/proc/self/fd/1") => Stream::Stdout,
            Some("/dev/stderr" | "/dev/fd/2" | "/proc/self/fd/2") => Stream::Stderr,
            _ => Stream::File(create(&path).map_err(|cause| {
                error!(InvalidArgument, "{} names {path:?}, which cannot be opened: {cause}", pattern.variable)
            })?),
        };
        Ok(Self { path, stream })
    }

    pub fn write(&self, line: &str) -> io::Result<()> {
        match &self.stream {
            Stream::Stdout => io::stdout().write_all(line.as_bytes()),
            Stream::Stderr => io::stderr().write_all(line.as_bytes()),
            Stream::File(file) => (&*file).write_all(line.as_bytes()),
        }
    }
}

fn create(path: &Path) -> io::Result<File> {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(path);
    // Without O_NONBLOCK, a FIFO that nobody reads would hang the init.
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(LAST_PATH_HASH.load(Relaxed) != hash)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)?;
    LAST_PATH_HASH.store(hash, Relaxed);
    // This also clears O_NONBLOCK. Appending keeps the lines whole where several processes share the file.
    fcntl_setfl(&file, OFlags::APPEND)?;
    Ok(file)
}
