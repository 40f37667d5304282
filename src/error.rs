//! The one error type: a kind, numbered as NCCL's results are, and a message for a person.

use std::fmt::{self, Display};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operating system refused something.
    System = 2,
    /// A bug in gxcl.
    Internal = 3,
    InvalidArgument = 4,
    /// Calls that are valid alone do not fit together.
    InvalidUsage = 5,
    /// A peer has gone, or sent something invalid.
    Remote = 6,
    Timeout = 8,
}

impl ErrorKind {
    /// The kind that a peer reported by number.
    pub(crate) fn from_code(code: u64) -> Self {
        let kinds = [Self::System, Self::Internal, Self::InvalidArgument, Self::InvalidUsage, Self::Timeout];
        kinds.into_iter().find(|&kind| kind as u64 == code).unwrap_or(Self::Remote)
    }
}

/// Boxed, so that a `Result<()>` fits in a register.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.1)]
pub struct Error(Box<(ErrorKind, String)>);

impl Error {
    #[cold]
    #[inline(never)]
    pub(crate) fn new(kind: ErrorKind, message: fmt::Arguments<'_>) -> Self {
        Self(Box::new((kind, message.to_string())))
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    pub fn message(&self) -> &str {
        &self.0.1
    }

    /// Puts `context: ` in front of the message.
    #[cold]
    pub(crate) fn within(self, context: impl Display) -> Self {
        Self::new(self.kind(), format_args!("{context}: {self}"))
    }
}

/// Builds an [`Error`] from a kind and a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns an [`Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            return Err($crate::error::error!($($error)+));
        }
    };
}

pub(crate) use {ensure, error};

/// What a caught panic is reported as.
pub(crate) fn panicked() -> Error {
    error!(Internal, "gxcl hit a bug; see stderr, and please report it")
}

/// Turns a failed system call into an error that says what was being done.
pub(crate) trait OrSystem<T> {
    fn or_system(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Into<std::io::Error>> OrSystem<T> for Result<T, E> {
    fn or_system(self, doing: impl Display) -> Result<T> {
        self.map_err(|cause| {
            let cause: std::io::Error = cause.into();
            let remedy = match cause.raw_os_error() {
                Some(libc::EMFILE) => "; raise the limit on open files (ulimit -n)",
                Some(libc::ENOMEM | libc::ENOSPC) => "; free some memory or raise its limit (ulimit -v, the cgroup)",
                Some(libc::EFBIG) => "; raise the limit on file size (ulimit -f), which covers shared memory",
                _ => "",
            };
            error!(System, "cannot {doing}: {cause}{remedy}")
        })
    }
}

/// `rank 1, rank 4 and 3 more`, for a message.
pub(crate) fn name_ranks(mut ranks: impl Iterator<Item = usize>) -> String {
    const SHOWN: usize = 16;
    let named = ranks.by_ref().take(SHOWN).map(|rank| format!("rank {rank}")).collect::<Vec<_>>().join(", ");
    match ranks.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
