//! Unique ids, which tell a rank where its communicator's ranks meet, and hold the secret that admits it.

use super::agreed_address::{AgreedAddress, AgreedHost};
use super::rendezvous::Rendezvous;
use crate::config::Settings;
use crate::error::{Error, Result, error};
use crate::health::Fabric;
use crate::log;
use crate::service::Service;
use crate::sys::name_lookup;
use std::sync::Arc;

/// Names one communicator that is about to be made. One rank creates it and hands its bytes to the others, by any
/// means. It holds a secret: whoever has it can join.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct UniqueId(pub [u8; 128]);

impl UniqueId {
    /// Makes a fresh id, whose ranks meet in this process. If `GXCL_COMM_ID` is set, it returns instead the id that
    /// every rank derives from that address.
    pub fn new() -> Result<Self> {
        let settings = log::read_settings()?;
        let Some(variable) = &settings.comm_id else { return Self::for_any_host(&settings, None) };
        let mut address = AgreedAddress::parse(variable)?;
        // The ranks that get the id may be unable to resolve the name. If this process cannot either, they keep trying.
        if let AgreedHost::Name(name) = &address.host
            && let Ok(addresses) = name_lookup::look_up(name)
            && addresses.iter().any(|address| !address.is_loopback())
        {
            address.host =
                AgreedHost::Addresses(addresses.into_iter().filter(|address| !address.is_loopback()).collect());
        }
        Ok(Self(Rendezvous::at_address(address, "", &settings).encode()))
    }

    /// Makes a fresh id whatever `GXCL_COMM_ID` says, for a program that hands out the ids of several communicators.
    pub fn fresh() -> Result<Self> {
        Self::for_any_host(&log::read_settings()?, None)
    }

    /// Fails if the bytes are not an id.
    pub(crate) fn check(&self) -> Result<()> {
        Rendezvous::decode(&self.0)?;
        Ok(())
    }

    /// Makes a fresh id whose ranks meet in this process. Other hosts can use it, unless the settings confine the job to
    /// loopback. In a grow, `own_rank` lets the newcomers name this rank if they lose it.
    pub(crate) fn for_any_host(settings: &Settings, own_rank: Option<usize>) -> Result<Self> {
        let address = settings.comm_id.as_ref().and_then(|variable| AgreedAddress::parse(variable).ok());
        let spans_hosts = !address.is_some_and(|address| address.is_loopback());
        Ok(Self(Rendezvous::in_this_process(settings, spans_hosts, own_rank)?.encode()))
    }

    /// Makes a fresh id whose ranks meet in this process, and are all on this host.
    pub(crate) fn for_this_host(settings: &Settings) -> Result<Self> {
        Ok(Self(Rendezvous::in_this_process(settings, false, None)?.encode()))
    }
}

/// The id of a grow. Dropping it refuses the joining ranks that still wait, and those that come later.
pub(crate) struct GrowId {
    pub id: UniqueId,
    /// The communicator that is to grow.
    pub parent: Arc<Fabric>,
}

impl GrowId {
    /// Whether the communicator can still grow.
    pub fn is_usable(&self) -> bool {
        self.parent.own_status().exit_status.has_no_exit()
    }

    fn reason_for_refusal(&self) -> Error {
        let rank = self.parent.rank;
        match self.parent.own_status().exit_status.read() {
            Some(exit_reason) => {
                let cause = exit_reason.into_error(rank);
                error!(Remote, "the communicator that was to grow has failed or ended: {cause}").blaming(cause.blame())
            }
            None => error!(Remote, "the grow has failed or ended on rank {rank}; see its log"),
        }
    }
}

impl Drop for GrowId {
    fn drop(&mut self) {
        if let Ok(service) = Service::get()
            && let Ok(rendezvous) = Rendezvous::decode(&self.id.0)
        {
            service.cancel_rendezvous(rendezvous.credentials.id, self.reason_for_refusal());
        }
    }
}
