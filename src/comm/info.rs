//! What any thread may know of a communicator, without its lock.

use super::registrations::Registrations;
use crate::backend::{Device, ExchangeProgress, SharedState};
use crate::bootstrap::GrowId;
use crate::config::Settings;
use crate::error::{Result, ensure};
use crate::log;
use crate::sys::thread::Thread;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Weak};

pub struct CommInfo {
    /// The part that the back end uses too.
    pub shared: Arc<SharedState>,
    /// Set for a device communicator.
    pub device: Option<Device>,
    pub is_initialized: AtomicBool,
    /// A call on this non-blocking communicator has returned, and is not yet complete.
    pub has_call_in_progress: AtomicBool,
    /// The communicator has failed, and has begun to tell its peers.
    pub has_announced_failure: AtomicBool,
    pub is_suspended: AtomicBool,
    pub registrations: Registrations,
    /// The id that this rank has made for a grow, until it is used.
    pub grow_id: Arc<Mutex<Option<GrowId>>>,
    /// The child of the latest non-blocking shrink. The parent reports "in progress" until that has joined.
    pub shrink_child: Mutex<Weak<CommInfo>>,
    pub exchange: Arc<ExchangeProgress>,
    /// It is started when an operation first outlasts the call that has issued it.
    pub background_thread: Mutex<Option<Thread>>,
}

impl CommInfo {
    pub fn new(shared: Arc<SharedState>, device: Option<Device>) -> Self {
        Self {
            shared,
            device,
            is_initialized: AtomicBool::new(false),
            has_call_in_progress: AtomicBool::new(false),
            has_announced_failure: AtomicBool::new(false),
            is_suspended: AtomicBool::new(false),
            registrations: Registrations::default(),
            grow_id: Arc::default(),
            shrink_child: Mutex::default(),
            exchange: Arc::default(),
            background_thread: Mutex::default(),
        }
    }

    /// Fails in a relay session, since making one communicator from another takes direct connections between the ranks.
    pub fn check_reconfigurable(&self) -> Result<()> {
        ensure!(
            self.shared.id().is_none() || self.shared.fabric().is_some(),
            InvalidUsage,
            "a relay session cannot be split, revoked, shrunk or grown; start another"
        );
        Ok(())
    }

    /// The settings of a communicator that is made from this one.
    pub fn child_settings(&self) -> Result<Settings> {
        self.check_reconfigurable()?;
        let trace = self.shared.trace_recorder().map(|recorder| recorder.destination_of_child());
        let settings = log::read_settings()?;
        let encryption = self.shared.address_table().map_or(settings.encryption, |table| table.encryption);
        Ok(Settings { timeouts: self.shared.timeouts(), trace, encryption, ..settings })
    }
}
