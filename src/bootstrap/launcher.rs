//! Reads a process's rank, the world size and the rendezvous from what its launcher has put in the environment.

use super::id::UniqueId;
use super::rendezvous::{Rendezvous, Root};
use crate::config::{Environment, Settings, Variable};
use crate::error::{Result, ensure, error};
use crate::sys::identity;
use crate::types::MAX_RANKS;
use std::ops::RangeInclusive;

// Slurm steps meet at one of these ports, which lie below the ephemeral ones.
const FIRST_SLURM_PORT: u64 = 20000;
const SLURM_PORTS: u64 = 9000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Launcher {
    Gxcl,
    Torchrun,
    OpenMpi,
    /// The launcher of MPICH and Intel MPI.
    Hydra,
    Slurm,
}

/// Where the ranks meet when `GXCL_COMM_ID` does not say.
#[derive(Debug, PartialEq, Eq)]
enum DefaultRendezvous {
    /// All ranks are on this host, and share this job name.
    LocalJob(String),
    /// Rank 0 listens at this `host:port`.
    Address(String),
}

impl Launcher {
    /// A launcher that is usually run inside another comes before that one.
    const INNERMOST_FIRST: [Self; 5] = [Self::Gxcl, Self::Torchrun, Self::OpenMpi, Self::Hydra, Self::Slurm];

    /// Returns the names of the variables that hold the rank and the world size.
    fn variable_names(self) -> (&'static str, &'static str) {
        match self {
            Self::Gxcl => ("GXCL_RANK", "GXCL_WORLD_SIZE"),
            Self::Torchrun => ("RANK", "WORLD_SIZE"),
            Self::OpenMpi => ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
            Self::Hydra => ("PMI_RANK", "PMI_SIZE"),
            Self::Slurm => ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
        }
    }

    /// Returns `None` if the launcher's variables do not say where to meet.
    fn default_rendezvous(self, environment: &Environment, ranks: usize) -> Option<DefaultRendezvous> {
        let text = |name| Some(environment.trimmed(name)?.value);
        let number = |name| text(name)?.parse::<u64>().ok();
        let are_all_local = |local_size_name| number(local_size_name) == Some(ranks as u64);
        let local_job = |name: String| Some(DefaultRendezvous::LocalJob(format!("{self:?} {name}")));
        match self {
            Self::Gxcl => local_job(environment.exact("GXCL_JOB_ID")?.value),
            Self::Torchrun if are_all_local("LOCAL_WORLD_SIZE") => local_job(text("MASTER_PORT")?),
            Self::Torchrun => {
                // torchrun's own store holds MASTER_PORT, so gxcl takes the next port.
                let port = number("MASTER_PORT")? % 65535 + 1;
                Some(DefaultRendezvous::Address(join_host_and_port(&text("MASTER_ADDR")?, port)))
            }
            Self::OpenMpi if are_all_local("OMPI_COMM_WORLD_LOCAL_SIZE") => {
                local_job(text("PMIX_NAMESPACE").or_else(|| text("OMPI_MCA_ess_base_jobid"))?)
            }
            Self::Hydra if are_all_local("MPI_LOCALNRANKS") => {
                // Hydra names no job, but each rank holds a socket to the same proxy process.
                let proxy = number("PMI_FD").and_then(|fd| identity::peer_process_id(fd as i32));
                local_job(proxy.unwrap_or_else(std::os::unix::process::parent_id).to_string())
            }
            Self::OpenMpi | Self::Hydra => None,
            Self::Slurm => {
                let job = number("SLURM_JOB_ID")?;
                let step = number("SLURM_STEP_ID")?;
                if number("SLURM_STEP_NUM_NODES") == Some(1) {
                    return local_job(format!("{job}.{step}"));
                }
                // Jobs and steps that run at the same time get different ports.
                let port = FIRST_SLURM_PORT + job.wrapping_mul(97).wrapping_add(step) % SLURM_PORTS;
                let host = first_slurm_node(&text("SLURM_STEP_NODELIST")?);
                Some(DefaultRendezvous::Address(format!("{host}:{port}")))
            }
        }
    }
}

fn join_host_and_port(host: &str, port: u64) -> String {
    let is_bare_ipv6 = host.contains(':') && !host.starts_with('[');
    if is_bare_ipv6 { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// Returns the first name in a Slurm node list. For `rack[1-2]-node[07-09,12],other`, that is `rack1-node07`.
fn first_slurm_node(list: &str) -> String {
    let mut name = String::new();
    let mut rest = list;
    loop {
        let plain_len = rest.find(['[', ',']).unwrap_or(rest.len());
        name += &rest[..plain_len];
        let Some(bracketed) = rest[plain_len..].strip_prefix('[') else { return name };
        let Some((ranges, after)) = bracketed.split_once(']') else { return name };
        name += ranges.split(['-', ',']).next().unwrap_or(ranges);
        rest = after;
    }
}

/// The innermost launcher of this process, with its variables for the rank and the world size.
struct DetectedLauncher {
    launcher: Launcher,
    rank: Variable,
    ranks: Variable,
}

fn detect(environment: &Environment) -> Option<DetectedLauncher> {
    // srun sets Hydra's variables too, but unlike Hydra it knows an address.
    let is_srun =
        environment.trimmed("SLURM_STEP_NUM_TASKS").is_some() && environment.trimmed("MPI_LOCALNRANKS").is_none();
    for launcher in Launcher::INNERMOST_FIRST {
        if launcher == Launcher::Hydra && is_srun {
            continue;
        }
        let (rank_name, ranks_name) = launcher.variable_names();
        if let Some(rank) = environment.trimmed(rank_name)
            && let Some(ranks) = environment.trimmed(ranks_name)
        {
            return Some(DetectedLauncher { launcher, rank, ranks });
        }
    }
    None
}

/// Whether a launcher has given this process a rank.
pub fn is_launched() -> bool {
    detect(&Environment::PROCESS).is_some()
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
    let environment = &Environment::PROCESS;
    let Some(place) = Place::read(environment)? else { return Ok(None) };
    let rendezvous = place.rendezvous(environment, &Settings::from_process()?)?;
    let can_span_hosts = rendezvous.is_some_and(|rendezvous| rendezvous.root == Root::FirstRankAnywhere);
    Ok(Some(Launch { rank: place.rank, ranks: place.ranks, can_span_hosts }))
}

/// The arguments of an init.
pub struct InitArguments {
    pub id: UniqueId,
    pub rank: usize,
    pub ranks: usize,
}

impl InitArguments {
    /// Reads the arguments from the launcher's variables. Without a launcher, the process is the only rank.
    pub fn read(environment: &Environment, settings: &Settings) -> Result<Self> {
        let Some(place) = Place::read(environment)? else { return Self::single_rank() };
        let Some(rendezvous) = place.rendezvous(environment, settings)? else { return Self::single_rank() };
        Ok(Self { id: UniqueId(rendezvous.encode()), rank: place.rank, ranks: place.ranks })
    }

    fn single_rank() -> Result<Self> {
        Ok(Self { id: UniqueId::in_this_process(None)?, rank: 0, ranks: 1 })
    }
}

/// The place in a job that a launcher has given this process.
struct Place {
    launcher: Launcher,
    rank: usize,
    ranks: usize,
}

impl Place {
    /// Returns `None` without a launcher.
    fn read(environment: &Environment) -> Result<Option<Self>> {
        let has_rank = environment.trimmed("GXCL_RANK").is_some();
        let has_world_size = environment.trimmed("GXCL_WORLD_SIZE").is_some();
        ensure!(has_rank == has_world_size, InvalidArgument, "GXCL_RANK and GXCL_WORLD_SIZE must be set together");
        let Some(detected) = detect(environment) else { return Ok(None) };
        let ranks = number_within(&detected.ranks, 1..=MAX_RANKS)?;
        let rank = number_within(&detected.rank, 0..=ranks - 1)?;
        Ok(Some(Self { launcher: detected.launcher, rank, ranks }))
    }

    /// Returns `None` for a job of one rank, which meets nobody.
    fn rendezvous(&self, environment: &Environment, settings: &Settings) -> Result<Option<Rendezvous>> {
        if self.ranks == 1 {
            return Ok(None);
        }
        let rendezvous = match (&settings.comm_id, self.launcher.default_rendezvous(environment, self.ranks)) {
            (Some(address), _) => Rendezvous::at_address(address, settings)?,
            (None, Some(DefaultRendezvous::LocalJob(name))) => Rendezvous::of_local_job(&name, settings),
            (None, Some(DefaultRendezvous::Address(value))) => {
                Rendezvous::at_address(&Variable { name: "the launcher's first host".to_owned(), value }, settings)?
            }
            (None, None) => {
                let remedy = "set GXCL_COMM_ID=host:port on every rank, with the host of rank 0 and a free port";
                return Err(error!(InvalidUsage, "the launcher gives the ranks no address to meet at; {remedy}"));
            }
        };
        Ok(Some(rendezvous))
    }
}

fn number_within(variable: &Variable, range: RangeInclusive<usize>) -> Result<usize> {
    let expected = format!("a number from {} to {}", range.start(), range.end());
    let number = variable.number(&expected)?;
    if range.contains(&number) { Ok(number) } else { Err(variable.invalid(&expected)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the launcher, the rank and the rendezvous that a list of `NAME=value` words gives.
    fn read(variables: &str) -> Option<(Launcher, usize, Option<DefaultRendezvous>)> {
        let pairs: Vec<_> = variables.split_whitespace().filter_map(|pair| pair.split_once('=')).collect();
        crate::config::tests::with_variables(&pairs, |environment| {
            let detected = detect(environment)?;
            let ranks = number_within(&detected.ranks, 1..=MAX_RANKS).unwrap();
            let rank = number_within(&detected.rank, 0..=ranks - 1).unwrap();
            Some((detected.launcher, rank, detected.launcher.default_rendezvous(environment, ranks)))
        })
    }

    #[test]
    fn the_innermost_launcher_counts() {
        let at = |address: &str| Some(DefaultRendezvous::Address(address.to_owned()));
        let srun = "SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4 SLURM_JOB_ID=10 SLURM_STEP_ID=2 SLURM_STEP_NUM_NODES=2 \
                    SLURM_STEP_NODELIST=rack[1-2]-n[07,09],x PMI_RANK=3 PMI_SIZE=4";
        assert_eq!(read(srun), Some((Launcher::Slurm, 3, at("rack1-n07:20972"))));
        let torchrun = format!("{srun} RANK=5 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4 MASTER_ADDR=fd00::1 MASTER_PORT=29500");
        assert_eq!(read(&torchrun), Some((Launcher::Torchrun, 5, at("[fd00::1]:29501"))));
        assert_eq!(read(&format!("{srun} MPI_LOCALNRANKS=2")), Some((Launcher::Hydra, 3, None)));
        // A batch script is not a step.
        assert_eq!(read("SLURM_PROCID=0 SLURM_NTASKS=4"), None);
    }
}
