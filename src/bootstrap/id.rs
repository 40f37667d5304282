//! Unique ids, which tell a rank where its communicator's ranks meet, and hold the secret that admits it.

use super::rendezvous::Rendezvous;
use crate::config::Settings;
use crate::error::{Result, error};
use crate::service::Service;

/// Names one communicator that is about to be made. One rank creates it and hands its bytes to the others, by any
/// means. It holds a secret: whoever has it can join.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct UniqueId(pub [u8; 128]);

impl UniqueId {
    /// Makes a fresh id, whose ranks meet in this process. If `GXCL_COMM_ID` is set, it returns instead the id that
    /// every rank derives from that address.
    pub fn new() -> Result<Self> {
        let settings = Settings::from_process()?;
        let rendezvous = match &settings.comm_id {
            Some(address) => Rendezvous::at_address(address, &settings)?,
            None => Rendezvous::in_this_process(Some(&settings))?,
        };
        Ok(Self(rendezvous.encode()))
    }

    /// Makes a fresh id whatever `GXCL_COMM_ID` says, for a program that hands out the ids of several communicators.
    pub fn fresh() -> Result<Self> {
        Self::in_this_process(Some(&Settings::from_process()?))
    }

    /// Fails if the bytes are not an id.
    pub(crate) fn check(&self) -> Result<()> {
        Rendezvous::decode(&self.0)?;
        Ok(())
    }

    /// Makes a fresh id whose ranks meet in this process, whatever `GXCL_COMM_ID` says. Other hosts can use it only if
    /// there are `settings`, and those do not confine the job to loopback.
    pub(crate) fn in_this_process(settings: Option<&Settings>) -> Result<Self> {
        let network_settings = settings.filter(|settings| !confines_job_to_loopback(settings));
        Ok(Self(Rendezvous::in_this_process(network_settings)?.encode()))
    }
}

fn confines_job_to_loopback(settings: &Settings) -> bool {
    let Some(address) = &settings.comm_id else { return false };
    Rendezvous::at_address(address, settings).is_ok_and(|rendezvous| rendezvous.is_confined_to_host())
}

/// The id of a grow. Dropping it refuses the joining ranks that still wait, and those that come later.
pub(crate) struct GrowId(pub UniqueId);

impl Drop for GrowId {
    fn drop(&mut self) {
        let Self(UniqueId(bytes)) = self;
        if let Ok(service) = Service::get()
            && let Ok(rendezvous) = Rendezvous::decode(bytes)
        {
            let reason = error!(Remote, "the communicator that was to grow has failed or ended; see its ranks' logs");
            service.cancel_rendezvous(rendezvous.credentials.id, reason);
        }
    }
}
