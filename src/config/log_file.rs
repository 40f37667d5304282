//! The name of the log's file, as `GXCL_DEBUG_FILE` gives it.

use super::environment::Environment;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

pub(crate) struct LogFilePattern {
    pub variable: &'static str,
    pattern: PathBuf,
}

impl LogFilePattern {
    pub fn read(environment: &Environment) -> Option<Self> {
        let read = |variable| Some(Self { variable, pattern: environment.path(variable)? });
        read("GXCL_DEBUG_FILE").or_else(|| read("NCCL_DEBUG_FILE"))
    }

    /// Replaces `%h` by the host's name up to its first dot, `%p` by the process id, and `%%` by `%`.
    pub fn expand(&self, host_name: &[u8], process_id: u32) -> PathBuf {
        let short_name = host_name.iter().take_while(|&&byte| byte != b'.');
        let short_name = short_name.map(|&byte| if matches!(byte, b'/' | b'%') { b'-' } else { byte });
        let mut path = Vec::new();
        let mut bytes = self.pattern.as_os_str().as_bytes().iter().copied();
        while let Some(byte) = bytes.next() {
            if byte != b'%' {
                path.push(byte);
                continue;
            }
            match bytes.next() {
                Some(b'h') => path.extend(short_name.clone()),
                Some(b'p') => path.extend(process_id.to_string().bytes()),
                Some(b'%') | None => path.push(b'%'),
                Some(other) => path.extend([b'%', other]),
            }
        }
        OsString::from_vec(path).into()
    }
}

#[test]
fn the_host_and_the_process_are_filled_in() {
    for (pattern, expected) in [("log.%h.%p", "log.a-b.42"), ("%%h%%%p", "%h%42"), ("%r/%H%", "%r/%H%")] {
        let pattern = LogFilePattern { variable: "", pattern: pattern.into() };
        assert_eq!(pattern.expand(b"a/b.example.org", 42), PathBuf::from(expected));
    }
}
