//! Reading a process's rank, the world size and the rendezvous from what its launcher put in the environment.

use super::id::{Rendezvous, UniqueId};
use crate::config::{Environment, Settings, Variable};
use crate::error::{Result, error};
use crate::types::MAX_RANKS;

pub struct Launch {
    pub id: UniqueId,
    pub rank: usize,
    pub ranks: usize,
}

/// Whether a launcher has given this process a rank.
pub fn is_launched() -> bool {
    Environment::PROCESS.trimmed("GXCL_RANK").is_some()
}

impl Launch {
    /// Without a launcher, the process is the only rank.
    pub fn read(environment: &Environment, settings: &Settings) -> Result<Self> {
        let (rank, ranks) = match (environment.trimmed("GXCL_RANK"), environment.trimmed("GXCL_WORLD_SIZE")) {
            (None, None) => return Ok(Self { id: Rendezvous::fresh()?.encode(), rank: 0, ranks: 1 }),
            (Some(rank), Some(ranks)) => read_place(&rank, &ranks)?,
            _ => return Err(error!(InvalidArgument, "GXCL_RANK and GXCL_WORLD_SIZE must be set together")),
        };
        let rendezvous = match (&settings.comm_id, environment.exact("GXCL_JOB_ID")) {
            (Some(address), _) => Rendezvous::at(address, settings)?,
            (None, Some(job)) => Rendezvous::local(&job.value, settings),
            (None, None) if ranks == 1 => Rendezvous::fresh()?,
            (None, None) => {
                return Err(error!(
                    InvalidUsage,
                    "the ranks have no address to meet at; set GXCL_COMM_ID=host:port on all"
                ));
            }
        };
        Ok(Self { id: rendezvous.encode(), rank, ranks })
    }
}

fn read_place(rank: &Variable, ranks: &Variable) -> Result<(usize, usize)> {
    let within = |variable: &Variable, low: usize, high: usize| {
        let expected = format!("a number from {low} to {high}");
        Some(variable.number(&expected)?)
            .filter(|number| (low..=high).contains(number))
            .ok_or_else(|| variable.invalid(&expected))
    };
    let ranks = within(ranks, 1, MAX_RANKS)?;
    Ok((within(rank, 0, ranks - 1)?, ranks))
}
