//! Asking another process what its communicators are doing.

use super::dialer::{Dialer, Persistence};
use crate::error::{OrSystem, Result, error};
use crate::sys::socket::{Address, PollSet};
use crate::sys::{MemoryFile, clock};
use crate::wire::handshake::{Hello, Purpose};
use std::io::ErrorKind;
use std::time::Duration;

const LABEL: &str = "gxcl-service-";
const GREETING_LIMIT: Duration = Duration::from_secs(2);
const SURVEY_LIMIT: Duration = Duration::from_secs(30);
const TEXT_LIMIT: usize = 256 << 20;

/// Where a service listens, and the secret that lets one ask for its status. The service posts it as the name of an
/// empty memory file, which `/proc` shows only to the same user.
#[derive(Clone, Copy)]
pub(super) struct Sign {
    pub token: u64,
    pub secret: [u8; 16],
}

impl Sign {
    pub fn post(self) -> Result<MemoryFile> {
        MemoryFile::create(&format!("{LABEL}{:016x}{:032x}", self.token, u128::from_le_bytes(self.secret)))
    }

    fn read(target: &str) -> Option<Self> {
        let digits = target.strip_prefix("/memfd:")?.strip_prefix(LABEL)?;
        let (token, secret) =
            (u64::from_str_radix(digits.get(..16)?, 16), u128::from_str_radix(digits.get(16..48)?, 16));
        Some(Self { token: token.ok()?, secret: secret.ok()?.to_le_bytes() })
    }

    fn of_process(pid: u32) -> Result<Option<Self>> {
        let refusal = |cause: std::io::Error| match cause.kind() {
            ErrorKind::NotFound => Err(error!(InvalidArgument, "there is no process {pid}")),
            ErrorKind::PermissionDenied => {
                Err(error!(InvalidArgument, "process {pid} is another user's; ask as that user"))
            }
            _ => Err(cause).or_system(format_args!("look at process {pid}")),
        };
        let entries = match std::fs::read_dir(format!("/proc/{pid}/fd")) {
            Ok(entries) => entries,
            Err(cause) => return refusal(cause),
        };
        for entry in entries.flatten() {
            match std::fs::read_link(entry.path()).map(|target| Self::read(&target.to_string_lossy())) {
                Ok(Some(sign)) => return Ok(Some(sign)),
                Err(cause) if cause.kind() == ErrorKind::PermissionDenied => return refusal(cause),
                _ => {}
            }
        }
        Ok(None)
    }
}

/// For each communicator of a process of this user, what every rank is doing, as text for a person. `None` if the
/// process has not used gxcl.
pub fn status_of(pid: u32) -> Result<Option<String>> {
    let Some(Sign { token, secret }) = Sign::of_process(pid)? else { return Ok(None) };
    let hello = Hello { id: [0; 16], purpose: Purpose::Status, rank: 0, ranks: 1, alias: None };
    let (mut dialer, mut channel) = (Dialer::new(&[Address::Local(token)], hello, secret, Persistence::Brief), None);
    let (start, mut set) = (clock::now(), PollSet::default());
    while clock::now() < start + if channel.is_some() { SURVEY_LIMIT } else { GREETING_LIMIT } {
        set.clear();
        match &mut channel {
            None => {
                let remedy = "ask as its user, and in its network namespace (nsenter)";
                channel = dialer
                    .poll(clock::now())
                    .map_err(|cause| error!(Remote, "cannot reach process {pid}: {cause}; {remedy}"))?;
                dialer.watch(&mut set);
            }
            Some(channel) => match channel.receive(TEXT_LIMIT).or_system(format_args!("hear from process {pid}"))? {
                Some(frame) => return Ok(Some(String::from_utf8_lossy(&frame.payload).into_owned())),
                None => channel.watch(&mut set),
            },
        }
        set.wait(Some(Duration::from_millis(10)));
    }
    Err(error!(Timeout, "process {pid} does not answer: it may be stopped; ask another rank's process"))
}
