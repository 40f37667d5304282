//! How the snapshots that a process publishes get to its peers.
//!
//! A peer on the network gets them with a heartbeat. They do not fit in the status table, so a peer in the same segment
//! opens a memory file through `/proc`, and the table only says where that is. A peer that may not do so learns
//! nothing, and then finds only the cycles that the monitor's cycle search finds.

use crate::health::Fabric;
use crate::health::PeerLocation;
use crate::health::peer_status::Publication;
use crate::health::status::PublishedFile;
use crate::sys::{MemoryFile, lock};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

const FILE_LABEL: &str = "gxcl-stalled-operations";

/// Returns this process's value of a global. The simulation has many processes, and each has its own.
macro_rules! per_process {
    ($type:ty) => {{
        #[cfg(not(test))]
        let value: &'static $type = {
            static VALUE: crate::sys::process::PerProcess<$type> = crate::sys::process::PerProcess::new();
            VALUE.get()
        };
        #[cfg(test)]
        let value: &'static $type = {
            type ByProcess = std::collections::BTreeMap<usize, &'static $type>;
            thread_local! {
                static VALUES: std::cell::RefCell<ByProcess> = Default::default();
            }
            let process = crate::simulation::world::with_world(|world| world.current);
            VALUES.with_borrow_mut(|values| *values.entry(process).or_insert_with(|| Box::leak(Box::default())))
        };
        value
    }};
}

pub(super) use per_process;

/// It has a lock of its own, so that the service thread never waits for a search.
fn shared_publication() -> &'static Mutex<Publication> {
    per_process!(Mutex<Publication>)
}

/// Returns what this process publishes at present.
pub fn latest_publication() -> Publication {
    lock(shared_publication()).clone()
}

/// Replaces what this process publishes.
pub(super) struct Publisher {
    shared: &'static Mutex<Publication>,
    latest_version: u64,
    file: Option<MemoryFile>,
}

impl Default for Publisher {
    fn default() -> Self {
        Self { shared: shared_publication(), latest_version: 0, file: None }
    }
}

impl Publisher {
    /// `fabrics` are those of all ranks of the process.
    pub fn publish(&mut self, bytes: Vec<u8>, fabrics: &[Arc<Fabric>]) {
        self.latest_version += 1;
        let version = self.latest_version;
        let has_peers_in_segment = fabrics.iter().any(|fabric| fabric.segment.ranks() > 1);
        let file = if has_peers_in_segment { write_file(&bytes) } else { None };
        let location = file.as_ref().and_then(|file| file.location().ok());
        for fabric in fabrics {
            fabric.own_status().set_published_file(location.map(|location| PublishedFile { version, location }));
        }
        self.file = file;
        *lock(self.shared) = Publication { version, bytes: bytes.into() };
    }

    pub fn withdraw(&mut self, fabrics: &[Arc<Fabric>]) {
        for fabric in fabrics {
            fabric.own_status().set_published_file(None);
        }
        self.file = None;
        *lock(self.shared) = Publication::default();
    }
}

fn write_file(bytes: &[u8]) -> Option<MemoryFile> {
    let file = MemoryFile::create(FILE_LABEL).ok()?;
    // Setting the length first turns a limit on file size into an error, where the write would raise a signal.
    file.set_len(bytes.len() as u64).ok()?;
    as_std_file(&file)?.write_all_at(bytes, 0).ok()?;
    Some(file)
}

fn read_file(location: [u64; 3]) -> Option<Vec<u8>> {
    let any_memory_file = MemoryFile::create(FILE_LABEL).ok()?;
    let file = MemoryFile::open_located(location, &any_memory_file).ok()?;
    let len = file.len().ok()? as usize;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).ok()?;
    bytes.resize(len, 0);
    as_std_file(&file)?.read_exact_at(&mut bytes, 0).ok()?;
    Some(bytes)
}

fn as_std_file(file: &MemoryFile) -> Option<File> {
    Some(file.as_fd().try_clone_to_owned().ok()?.into())
}

/// Returns what a peer's process publishes, if that is at hand and its version is not `known_version`. A peer on the
/// network is asked, and a later call returns its answer.
pub(super) fn fetch(fabric: &Fabric, peer: usize, known_version: Option<u64>) -> Option<Publication> {
    const MIN_QUERY_INTERVAL: Duration = Duration::from_millis(10);
    let local_rank = match fabric.locate(peer) {
        PeerLocation::InSegment(local_rank) => local_rank,
        PeerLocation::Remote(network) => {
            let publication = network.statuses.take_publication(peer);
            let publication = publication.filter(|publication| Some(publication.version) != known_version);
            let known_version = publication.as_ref().map(|publication| publication.version).or(known_version);
            network.statuses.ask_for_publication(peer, known_version.unwrap_or(0), MIN_QUERY_INTERVAL);
            return publication;
        }
    };
    let publication = match fabric.status_table().of(local_rank).published_file() {
        None => Publication::default(),
        Some(file) if Some(file.version) == known_version => return None,
        Some(file) => Publication { version: file.version, bytes: read_file(file.location)?.into() },
    };
    (Some(publication.version) != known_version).then_some(publication)
}
