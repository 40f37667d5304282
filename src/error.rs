//! The one error type: a kind, numbered as NCCL's results are, and a message for a person.

use std::fmt::{self, Display};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The CUDA driver refused something.
    Cuda = 1,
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
    fn from_code(code: u64) -> Self {
        let kinds =
            [Self::Cuda, Self::System, Self::Internal, Self::InvalidArgument, Self::InvalidUsage, Self::Timeout];
        kinds.into_iter().find(|&kind| kind as u64 == code).unwrap_or(Self::Remote)
    }
}

/// Whom a failure concerns, beyond the ranks that wait for the one that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Nobody,
    /// This rank has gone, or is silent.
    Lost(usize),
    /// This rank's message did not fit its receive.
    Sender(usize),
    /// The collective call of this number differs among the ranks.
    Call(u64),
}

/// Boxed, so that a `Result<()>` fits in a register.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.1)]
pub struct Error(Box<(ErrorKind, String, Subject)>);

impl Error {
    #[cold]
    #[inline(never)]
    pub(crate) fn new(kind: ErrorKind, message: fmt::Arguments<'_>) -> Self {
        Self(Box::new((kind, message.to_string(), Subject::Nobody)))
    }

    pub(crate) fn about(mut self, subject: Subject) -> Self {
        self.0.2 = subject;
        self
    }

    pub(crate) fn subject(&self) -> Subject {
        self.0.2
    }

    pub(crate) fn lost_rank(&self) -> Option<usize> {
        if let Subject::Lost(rank) = self.subject() { Some(rank) } else { None }
    }

    /// The kind and the subject in one word, for a peer.
    pub(crate) fn code(&self) -> u64 {
        let (tag, value) = match self.subject() {
            Subject::Nobody => (0, 0),
            Subject::Lost(rank) => (1, rank as u64),
            Subject::Sender(rank) => (2, rank as u64),
            Subject::Call(number) => (3, number),
        };
        self.kind() as u64 | tag << 8 | value << 10
    }

    /// An error that a peer has sent.
    pub(crate) fn from_peer(code: u64, message: &[u8]) -> Self {
        let subject = match (code >> 8 & 3, code >> 10) {
            (1, rank) => Subject::Lost(rank as usize),
            (2, rank) => Subject::Sender(rank as usize),
            (3, number) => Subject::Call(number),
            _ => Subject::Nobody,
        };
        let message = String::from_utf8_lossy(message).replace(char::is_control, " ");
        Self(Box::new((ErrorKind::from_code(code & 0xff), message, subject)))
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
        Self::new(self.kind(), format_args!("{context}: {self}")).about(self.subject())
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

pub(crate) fn counts_differ(from: usize, sent: impl Display, to: usize, expected: impl Display) -> Error {
    error!(
        InvalidUsage,
        "the counts of AlltoAllv differ: rank {from} sends {sent} bytes to rank {to}, which expects {expected}; each \
         receive count must equal the peer's send count"
    )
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
