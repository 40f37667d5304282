//! Finds the launcher that counts, and turns its variables into the arguments of an init.

use super::known::{DefaultRendezvous, Launcher};
use super::unknown::sign_of_peers;
use crate::bootstrap::agreed_address::AgreedAddress;
use crate::bootstrap::id::UniqueId;
use crate::bootstrap::rendezvous::{Rendezvous, token_from};
use crate::config::{Environment, Settings, Variable};
use crate::error::{Result, ensure, error};
use crate::log;
use crate::types::MAX_RANKS;
use crate::wire::handshake::digest;
use std::ops::RangeInclusive;

/// A port that gxcl has derived may be another program's, so it has this many others to fall back on.
const FALLBACK_PORTS: usize = 3;

/// Whether a launcher has given this process a rank, or has started it beside others.
pub fn is_launched() -> bool {
    !matches!(Place::read(&Environment::of_process()), Ok(None))
}

/// The job that a launcher has started this process in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch {
    pub rank: usize,
    pub ranks: usize,
    /// Whether the ranks meet at an address that other hosts can reach.
    pub can_span_hosts: bool,
}

/// Tells what an init from the environment would join, without joining it. It is `None` without a launcher.
pub fn query_launch() -> Result<Option<Launch>> {
    let environment = &Environment::of_process();
    let Some(place) = Place::read(environment)? else { return Ok(None) };
    let rendezvous = place.rendezvous(environment, &log::read_settings()?)?;
    let can_span_hosts = rendezvous.is_some_and(|rendezvous| !rendezvous.is_confined_to_host());
    Ok(Some(Launch { rank: place.rank, ranks: place.ranks, can_span_hosts }))
}

/// The arguments of an init.
pub struct InitArguments {
    pub(in crate::bootstrap) rendezvous: Rendezvous,
    pub rank: usize,
    pub ranks: usize,
}

impl InitArguments {
    /// Fails if the bytes are not an id.
    pub fn new(id: &UniqueId, rank: usize, ranks: usize) -> Result<Self> {
        Ok(Self { rendezvous: Rendezvous::decode(&id.0)?, rank, ranks })
    }

    /// Reads the arguments from the launcher's variables. Without a launcher, the process is the only rank.
    pub fn read(environment: &Environment, settings: &Settings) -> Result<Self> {
        if let Some(place) = Place::read(environment)?
            && let Some(rendezvous) = place.rendezvous(environment, settings)?
        {
            return Ok(Self { rendezvous, rank: place.rank, ranks: place.ranks });
        }
        Self::new(&UniqueId::for_this_host(settings)?, 0, 1)
    }

    /// Derives the id of a communicator that holds only rank 0 and one other rank of this job.
    pub fn into_id_of_rank_0_and(self, peer: usize) -> UniqueId {
        let mut rendezvous = self.rendezvous;
        rendezvous.credentials.id = digest(&[b"pair", &rendezvous.credentials.id, &peer.to_le_bytes()]);
        UniqueId(rendezvous.encode())
    }
}

/// The place in a job that a launcher has given this process.
pub(super) struct Place {
    pub launcher: Launcher,
    pub rank: usize,
    pub ranks: usize,
}

impl Place {
    /// Returns `None` without a launcher.
    ///
    /// Of several launchers the innermost counts, except that a world of one yields to a larger one. Its variables are likely
    /// to be left over from a container or a shell. Where they are not, `GXCL_LAUNCHER` says so.
    pub fn read(environment: &Environment) -> Result<Option<Self>> {
        let has_rank = environment.trimmed("GXCL_RANK").is_some();
        let has_world_size = environment.trimmed("GXCL_WORLD_SIZE").is_some();
        ensure!(has_rank == has_world_size, InvalidArgument, "GXCL_RANK and GXCL_WORLD_SIZE must be set together");
        if let Some(variable) = environment.trimmed("GXCL_LAUNCHER") {
            return Self::read_chosen(environment, &variable);
        }
        let mut world_of_one = None;
        for launcher in Launcher::candidates(environment) {
            match Self::given_by(launcher, environment)? {
                Some(place) if place.ranks > 1 => return Ok(Some(place)),
                place => world_of_one = world_of_one.or(place),
            }
        }
        match sign_of_peers(environment) {
            None => Ok(world_of_one),
            Some(Variable { name, value }) => Err(error!(
                InvalidUsage,
                "{name}={value} shows a launcher that gxcl cannot read; set GXCL_RANK, GXCL_WORLD_SIZE and GXCL_COMM_ID from \
                 its variables, or GXCL_LAUNCHER=none to run alone"
            )),
        }
    }

    fn read_chosen(environment: &Environment, variable: &Variable) -> Result<Option<Self>> {
        let Some(launcher) = variable.keyword(&Launcher::KEYWORDS)? else { return Ok(None) };
        let (rank_name, ranks_name) = launcher.variable_names();
        let missing = || variable.invalid(format_args!("{rank_name} and {ranks_name} to be set with it"));
        Self::given_by(launcher, environment)?.ok_or_else(missing).map(Some)
    }

    fn given_by(launcher: Launcher, environment: &Environment) -> Result<Option<Self>> {
        let (rank_name, ranks_name) = launcher.variable_names();
        let (Some(rank), Some(ranks)) = (environment.trimmed(rank_name), environment.trimmed(ranks_name)) else {
            return Ok(None);
        };
        let ranks = number_within(&ranks, 1..=MAX_RANKS)?;
        Ok(Some(Self { launcher, rank: number_within(&rank, 0..=ranks - 1)?, ranks }))
    }

    /// Returns `None` for a job of one rank, which meets nobody.
    pub fn rendezvous(&self, environment: &Environment, settings: &Settings) -> Result<Option<Rendezvous>> {
        if self.ranks == 1 {
            return Ok(None);
        }
        // `gxcl run` does not set GXCL_COMM_ID, which would also take the place of every unique id that the program makes.
        let master = environment.trimmed("GXCL_MASTER").filter(|_| self.launcher == Launcher::Gxcl);
        let given_address = master.as_ref().or(settings.comm_id.as_ref());
        let rendezvous = match (given_address, self.launcher.default_rendezvous(environment, self.ranks)) {
            (Some(variable), _) => Rendezvous::at_address(AgreedAddress::parse(variable)?, "", settings),
            (None, Some(DefaultRendezvous::LocalJob(name))) => Rendezvous::of_local_job(&name, settings),
            (None, Some(DefaultRendezvous::Address { address, job_name })) => {
                let variable = Variable { name: "the launcher's first host".to_owned(), value: address };
                let mut address = AgreedAddress::parse(&variable)?;
                address.ports.extend(fallback_ports(address.ports[0], &job_name, settings));
                Rendezvous::at_address(address, &job_name, settings)
            }
            (None, None) => {
                let remedy = "set GXCL_COMM_ID=host:port on every rank, with the host of rank 0 and a free port";
                return Err(error!(InvalidUsage, "the launcher gives the ranks no address to meet at; {remedy}"));
            }
        };
        Ok(Some(rendezvous))
    }
}

/// Returns ports that every rank of a job derives alike, and that differ between jobs. They keep to `GXCL_PORT_RANGE`.
fn fallback_ports(first_port: u16, job_name: &str, settings: &Settings) -> impl Iterator<Item = u16> + use<> {
    let range = settings.ports.clone().unwrap_or(Launcher::DERIVED_PORTS);
    let hash = token_from(digest(&[b"fallback", &first_port.to_le_bytes(), job_name.as_bytes()]));
    let count = range.len();
    let from_random_start = range.cycle().skip(hash as usize % count).take(count);
    from_random_start.filter(move |&port| port != first_port).take(FALLBACK_PORTS)
}

fn number_within(variable: &Variable, range: RangeInclusive<usize>) -> Result<usize> {
    let expected = format!("a number from {} to {}", range.start(), range.end());
    let number = variable.number(&expected)?;
    if range.contains(&number) { Ok(number) } else { Err(variable.invalid(&expected)) }
}
