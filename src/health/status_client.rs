//! The asking side of `gxcl status`: it finds another process's service thread, and fetches its status.

use super::process_status::ProcessStatus;
use crate::error::{OrSystem, Result, error};
use crate::sys::clock;
use crate::sys::socket::{Address, PollSet};
use crate::transport::connection::{Dialer, FrameSocket, RetryPolicy};
use crate::wire::handshake::{Hello, Keys, Purpose};
use std::io;
use std::time::{Duration, Instant};

const FILE_NAME_PREFIX: &str = "gxcl-service-";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_REPLY_BYTES: usize = 256 << 20;

/// Where a service thread listens, and the secret that lets one ask it for the status.
///
/// The service publishes both as the name of an empty memory file, which `/proc` shows only to the same user.
#[derive(Clone, Copy)]
pub struct StatusAccess {
    pub token: u64,
    pub secret: [u8; 16],
}

impl StatusAccess {
    pub fn file_name(self) -> String {
        format!("{FILE_NAME_PREFIX}{:016x}{:032x}", self.token, u128::from_le_bytes(self.secret))
    }

    /// Parses the target of a link in `/proc/PID/fd`.
    fn from_link_target(target: &str) -> Option<Self> {
        let digits = target.strip_prefix("/memfd:")?.strip_prefix(FILE_NAME_PREFIX)?;
        let token = u64::from_str_radix(digits.get(..16)?, 16).ok()?;
        let secret = u128::from_str_radix(digits.get(16..48)?, 16).ok()?;
        Some(Self { token, secret: secret.to_le_bytes() })
    }

    /// Returns `None` if the process has no service thread.
    fn of_process(pid: u32) -> io::Result<Option<Self>> {
        for entry in std::fs::read_dir(format!("/proc/{pid}/fd"))?.flatten() {
            let target = match std::fs::read_link(entry.path()) {
                Ok(target) => target,
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => return Err(cause),
                // The descriptor has been closed since it was listed.
                Err(_) => continue,
            };
            if let Some(access) = Self::from_link_target(&target.to_string_lossy()) {
                return Ok(Some(access));
            }
        }
        Ok(None)
    }
}

/// Describes, as text for a person, what every rank of each communicator of a process is doing.
///
/// The process must belong to the same user. The result is `None` if it has not used gxcl.
pub fn status_of(pid: u32) -> Result<Option<String>> {
    Ok(process_status(pid)?.map(|status| status.to_string()))
}

/// Returns whether [`process_status`] would find something to ask. It does not wait for the process.
pub fn uses_gxcl(pid: u32) -> bool {
    matches!(StatusAccess::of_process(pid), Ok(Some(_)))
}

/// Like [`status_of`], with the ranks' hosts and counters, and for a program to read.
pub fn process_status(pid: u32) -> Result<Option<ProcessStatus>> {
    let Some(access) = find_service(pid)? else { return Ok(None) };
    let start = clock::now();
    if let Some(socket) = connect(pid, access, start + CONNECT_TIMEOUT)?
        && let Some(reply) = receive_reply(pid, socket, start + REPLY_TIMEOUT)?
    {
        let other_version = || error!(Remote, "process {pid} has another version of gxcl; ask with that one's tool");
        return ProcessStatus::decode(&reply).map(Some).ok_or_else(other_version);
    }
    Err(error!(Timeout, "process {pid} does not answer: it may be stopped; ask another rank's process"))
}

fn find_service(pid: u32) -> Result<Option<StatusAccess>> {
    match StatusAccess::of_process(pid) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            Err(error!(InvalidArgument, "there is no process {pid}"))
        }
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
            Err(error!(InvalidArgument, "process {pid} is another user's; ask as that user"))
        }
        result => result.or_system(format_args!("look at process {pid}")),
    }
}

/// Returns `None` if the deadline passes first.
fn connect(pid: u32, access: StatusAccess, deadline: Instant) -> Result<Option<FrameSocket>> {
    const REMEDY: &str = "ask as its user, and in its network namespace (nsenter)";
    let hello = Hello::new([0; 16], Purpose::Status, 0, 1);
    let mut dialer =
        Dialer::new([Address::Local(access.token).into()], hello, Keys::new(access.secret, None), RetryPolicy::GiveUp);
    let mut set = PollSet::default();
    while clock::now() < deadline {
        match dialer.poll(clock::now()) {
            Ok(None) => {}
            Ok(Some(welcome)) => return Ok(Some(welcome.connection)),
            Err(cause) => return Err(error!(Remote, "cannot reach process {pid}: {cause}; {REMEDY}")),
        }
        set.clear();
        dialer.add_to_poll_set(&mut set);
        set.wait(Some(POLL_INTERVAL));
    }
    Ok(None)
}

/// Returns `None` if the deadline passes first.
fn receive_reply(pid: u32, mut socket: FrameSocket, deadline: Instant) -> Result<Option<Vec<u8>>> {
    let mut set = PollSet::default();
    while clock::now() < deadline {
        if let Some(frame) = socket.receive(MAX_REPLY_BYTES).or_system(format_args!("hear from process {pid}"))? {
            return Ok(Some(frame.payload));
        }
        set.clear();
        socket.add_to_poll_set(&mut set);
        set.wait(Some(POLL_INTERVAL));
    }
    Ok(None)
}
