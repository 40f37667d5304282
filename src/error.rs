//! The one error type: a kind, numbered as NCCL's results are, and a message for a person.

use std::fmt::{self, Display};

/// The result of a gxcl call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of an [`Error`]. Each has the number of the matching NCCL result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The CUDA driver refused something.
    Cuda = 1,
    /// The operating system refused something.
    System = 2,
    /// gxcl has a bug.
    Internal = 3,
    /// An argument or a setting is invalid. The call has had no effect.
    InvalidArgument = 4,
    /// Calls that are valid alone do not fit together.
    InvalidUsage = 5,
    /// A peer has gone, or sent something invalid.
    Remote = 6,
    /// One of the timeouts has expired.
    Timeout = 8,
}

impl ErrorKind {
    /// Decodes the kind that a peer has reported. An unknown number counts as a remote error.
    fn from_code(code: u64) -> Self {
        let kinds =
            [Self::Cuda, Self::System, Self::Internal, Self::InvalidArgument, Self::InvalidUsage, Self::Timeout];
        kinds.into_iter().find(|&kind| kind as u64 == code).unwrap_or(Self::Remote)
    }
}

/// The rank or the call that an error blames. Code reads this, so that it never has to parse a message.
///
/// It travels to the peers with the error. That is how they learn which rank to exclude from a shrink, or that one of
/// their own completed calls was at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    Nobody,
    /// This rank has exited, or does not answer.
    LostRank(usize),
    /// A message from this rank did not fit the receive that it matched.
    MismatchedSend(usize),
    /// The collective call with this sequence number differs among the ranks.
    MismatchedCall(u64),
}

/// Why a call failed: a [kind](Self::kind) for programs, and a [message](Self::message) for people.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .details.message)]
pub struct Error {
    /// The box lets a `Result<()>` fit in a register.
    details: Box<Details>,
}

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    blame: Blame,
}

/// The parts of the word that carries an error's kind and blame to a peer.
struct ErrorCode {
    kind: u64,
    blame_variant: u64,
    blame_value: u64,
}

impl ErrorCode {
    /// The kind takes bits 0 to 7, the blame's variant bits 8 and 9, and its value the rest.
    fn encode(&self) -> u64 {
        self.kind | self.blame_variant << 8 | self.blame_value << 10
    }

    fn decode(word: u64) -> Self {
        Self { kind: word & 0xff, blame_variant: word >> 8 & 0b11, blame_value: word >> 10 }
    }
}

impl Error {
    #[cold]
    #[inline(never)]
    pub(crate) fn new(kind: ErrorKind, message: fmt::Arguments<'_>) -> Self {
        Self { details: Box::new(Details { kind, message: message.to_string(), blame: Blame::Nobody }) }
    }

    /// Returns the class of the error, which is also the result code of the C interface.
    pub fn kind(&self) -> ErrorKind {
        self.details.kind
    }

    /// Returns what happened, on which rank, and what to do about it.
    pub fn message(&self) -> &str {
        &self.details.message
    }

    /// Sets what the error blames.
    pub(crate) fn blaming(mut self, blame: Blame) -> Self {
        self.details.blame = blame;
        self
    }

    pub(crate) fn blame(&self) -> Blame {
        self.details.blame
    }

    /// Returns the rank whose exit or silence caused the error, if that is the cause.
    pub fn lost_rank(&self) -> Option<usize> {
        match self.blame() {
            Blame::LostRank(rank) => Some(rank),
            _ => None,
        }
    }

    /// Puts `context: ` in front of the message.
    #[cold]
    pub(crate) fn with_context(self, context: impl Display) -> Self {
        Self::new(self.kind(), format_args!("{context}: {self}")).blaming(self.blame())
    }

    /// Encodes the kind and the blame in one word, which [`Self::from_peer`] decodes.
    pub(crate) fn code(&self) -> u64 {
        let (blame_variant, blame_value) = match self.blame() {
            Blame::Nobody => (0, 0),
            Blame::LostRank(rank) => (1, rank as u64),
            Blame::MismatchedSend(rank) => (2, rank as u64),
            Blame::MismatchedCall(number) => (3, number),
        };
        ErrorCode { kind: self.kind() as u64, blame_variant, blame_value }.encode()
    }

    /// Rebuilds an error that a peer has sent. Control characters are removed, since the message may reach a terminal.
    pub(crate) fn from_peer(code: u64, message: &[u8]) -> Self {
        let code = ErrorCode::decode(code);
        let blame = match code.blame_variant {
            1 => Blame::LostRank(code.blame_value as usize),
            2 => Blame::MismatchedSend(code.blame_value as usize),
            3 => Blame::MismatchedCall(code.blame_value),
            _ => Blame::Nobody,
        };
        let message = String::from_utf8_lossy(message).replace(char::is_control, " ");
        Self { details: Box::new(Details { kind: ErrorKind::from_code(code.kind), message, blame }) }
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

/// Returns the error that stands for a caught panic.
pub(crate) fn panicked() -> Error {
    error!(Internal, "gxcl hit a bug; see stderr, and please report it")
}

/// Turns a failed system call into an error that says what was being done.
pub(crate) trait OrSystem<T> {
    /// `doing` completes the sentence "cannot ...".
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

/// Lists ranks for a message, in the form `rank 1, rank 4 and 3 more`.
pub(crate) fn name_ranks(mut ranks: impl Iterator<Item = usize>) -> String {
    const MAX_NAMED: usize = 16;
    let named = ranks.by_ref().take(MAX_NAMED).map(|rank| format!("rank {rank}")).collect::<Vec<_>>().join(", ");
    match ranks.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
