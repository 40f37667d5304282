//! Making a communicator from nothing. `reconfigure.rs` makes one from another.
#![allow(unsafe_code)]

use super::arguments::check_rank;
use super::group::Group;
use super::handle_output::HandleOutput;
use super::info::CommInfo;
use super::progress::Status;
use super::registry::CommHandle;
use super::state::State;
use crate::backend::relay::{RelayBackend, SessionId};
use crate::backend::{DeviceInit, DevicePreference, SharedState};
use crate::bootstrap::{InitArguments, Join, UniqueId};
use crate::config::{Environment, Settings};
use crate::error::{Result, ensure};
use crate::log;
use crate::types::check_rank_count;
use std::sync::Arc;
use std::time::Duration;

/// Whether a new communicator's calls wait until they are complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    /// As given, unless `GXCL_COMM_BLOCKING` overrides it.
    Configured(bool),
    Always,
}

impl Blocking {
    pub(super) fn resolve(self, settings: &Settings) -> bool {
        match self {
            Self::Configured(is_blocking) => settings.blocking.unwrap_or(is_blocking),
            Self::Always => true,
        }
    }
}

/// What a new communicator is to be like.
#[derive(Clone, Copy)]
pub struct InitOptions {
    pub blocking: Blocking,
    pub device: DevicePreference,
    /// How long the init waits for the other ranks. `None` leaves that to `GXCL_INIT_TIMEOUT_MS`.
    pub timeout: Option<Duration>,
}

/// Lets `add` put an init in the caller's group, or else in one of its own, which then ends at once.
pub(super) fn in_group(
    group: Option<&mut Group>,
    add: impl FnOnce(&mut Group) -> Result<CommHandle>,
) -> Result<Status> {
    if let Some(group) = group {
        add(group)?;
        return Ok(Status::Done);
    }
    let mut group = Group::default();
    add(&mut group)?;
    group.end()
}

fn new_state(arguments: InitArguments, options: InitOptions, settings: &Settings) -> Result<State> {
    let join_settings = Settings { init_timeout: options.timeout.or(settings.init_timeout), ..settings.clone() };
    let ranks = arguments.ranks;
    let join = Join::new(arguments, join_settings)?;
    let is_blocking = options.blocking.resolve(settings);
    let device = DeviceInit::choose(options.device, ranks, settings, is_blocking)?;
    Ok(State::joining(join, is_blocking, device, false))
}

fn start(state: State, output: HandleOutput, group: Option<&mut Group>) -> Result<Status> {
    let is_blocking = state.shared.is_blocking;
    in_group(group, |group| group.add_init(state, is_blocking, Some(output), None))
}

/// These store the new handle in `output`. A blocking init that fails takes it back.
impl CommHandle {
    /// Joins the communicator that `id` names.
    pub fn init_rank(
        id: UniqueId,
        rank: i64,
        ranks: i64,
        options: InitOptions,
        output: HandleOutput,
        group: Option<&mut Group>,
    ) -> Result<Status> {
        let ranks = check_rank_count(ranks)?;
        let arguments = InitArguments::new(&id, check_rank("rank", rank, ranks)?, ranks)?;
        start(new_state(arguments, options, &log::read_settings()?)?, output, group)
    }

    /// Joins the job that a launcher has started this process in.
    pub fn init_from_environment(
        options: InitOptions,
        output: HandleOutput,
        group: Option<&mut Group>,
    ) -> Result<Status> {
        let settings = log::read_settings()?;
        let arguments = InitArguments::read(&Environment::of_process(), &settings)?;
        start(new_state(arguments, options, &settings)?, output, group)
    }

    /// Joins a relay session, whose coordinator is at `address`.
    pub fn init_relay(
        address: &str,
        id: SessionId,
        rank: i64,
        ranks: i64,
        blocking: Blocking,
        output: HandleOutput,
        group: Option<&mut Group>,
    ) -> Result<Status> {
        let ranks = check_rank_count(ranks)?;
        let rank = check_rank("rank", rank, ranks)?;
        let settings = log::read_settings()?;
        ensure!(
            settings.encryption.is_none(),
            InvalidUsage,
            "a relay session has no encryption, which this process has asked for; use a direct communicator"
        );
        let shared = Arc::new(SharedState::new(rank, ranks, blocking.resolve(&settings), settings.timeouts));
        let backend = RelayBackend::new(shared.clone(), address, id, &settings, DeviceInit::on_host().host_memory)?;
        start(State::new(CommInfo::new(shared, None), Box::new(backend)), output, group)
    }

    /// Makes every rank of a communicator in this process, and returns when all are ready.
    pub fn init_all(
        ranks: i64,
        blocking: Blocking,
        device_of: impl Fn(usize) -> DevicePreference,
    ) -> Result<Vec<Self>> {
        let ranks = check_rank_count(ranks)?;
        let settings = log::read_settings()?;
        let id = UniqueId::for_this_host(&settings)?;
        let mut handles = vec![0; ranks];
        let mut group = Group::default();
        for (rank, handle) in handles.iter_mut().enumerate() {
            let options = InitOptions { blocking, device: device_of(rank), timeout: None };
            let state = new_state(InitArguments::new(&id, rank, ranks)?, options, &settings)?;
            // SAFETY: the vector outlives the group.
            group.add_init(state, true, Some(unsafe { HandleOutput::new(handle) }), None)?;
        }
        group.end()?;
        Ok(handles.into_iter().map(Self).collect())
    }
}
