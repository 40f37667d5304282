//! Reading a process's rank, the world size and the rendezvous from what its launcher put in the environment.

use super::id::{Rendezvous, UniqueId};
use crate::config::{Environment, Settings, Variable};
use crate::error::{Result, ensure, error};
use crate::types::MAX_RANKS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Launcher {
    Gxcl,
    Torchrun,
    OpenMpi,
    /// MPICH's and Intel MPI's.
    Hydra,
    Slurm,
}

/// Each launcher with the variables of its rank and world size. One that is usually run inside another comes first.
const LAUNCHERS: [(Launcher, &str, &str); 5] = [
    (Launcher::Gxcl, "GXCL_RANK", "GXCL_WORLD_SIZE"),
    (Launcher::Torchrun, "RANK", "WORLD_SIZE"),
    (Launcher::OpenMpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    (Launcher::Hydra, "PMI_RANK", "PMI_SIZE"),
    (Launcher::Slurm, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

fn detect(environment: &Environment) -> Option<(Launcher, Variable, Variable)> {
    // srun sets PMI's variables too, but unlike Hydra it knows an address.
    let is_srun =
        environment.trimmed("SLURM_STEP_NUM_TASKS").is_some() && environment.trimmed("MPI_LOCALNRANKS").is_none();
    let mut launchers = LAUNCHERS.into_iter().filter(|it| !(it.0 == Launcher::Hydra && is_srun));
    launchers
        .find_map(|(launcher, rank, ranks)| Some((launcher, environment.trimmed(rank)?, environment.trimmed(ranks)?)))
}

/// Whether a launcher has given this process a rank.
pub fn is_launched() -> bool {
    detect(&Environment::PROCESS).is_some()
}

/// Where the ranks meet when `GXCL_COMM_ID` does not say.
#[derive(Debug, PartialEq, Eq)]
enum Meeting {
    /// All are on this host, and share this name.
    Local(String),
    At(String),
}

impl Launcher {
    fn meeting(self, environment: &Environment, ranks: usize) -> Option<Meeting> {
        let text = |name| Some(environment.trimmed(name)?.value);
        let number = |name| text(name)?.parse::<u64>().ok();
        let all_here = |name| number(name) == Some(ranks as u64);
        let local = |name: String| Meeting::Local(format!("{self:?} {name}"));
        match self {
            Self::Gxcl => environment.exact("GXCL_JOB_ID").map(|job| local(job.value)),
            Self::Torchrun if all_here("LOCAL_WORLD_SIZE") => text("MASTER_PORT").map(local),
            // torchrun's own store holds MASTER_PORT.
            Self::Torchrun => {
                let (host, port) = (text("MASTER_ADDR")?, number("MASTER_PORT")? % 65535 + 1);
                Some(Meeting::At(if host.contains(':') && !host.starts_with('[') {
                    format!("[{host}]:{port}")
                } else {
                    format!("{host}:{port}")
                }))
            }
            Self::OpenMpi if all_here("OMPI_COMM_WORLD_LOCAL_SIZE") => {
                text("PMIX_NAMESPACE").or_else(|| text("OMPI_MCA_ess_base_jobid")).map(local)
            }
            // Hydra names no job, but each rank holds a socket to the same proxy process.
            Self::Hydra if all_here("MPI_LOCALNRANKS") => {
                let proxy = number("PMI_FD").and_then(|fd| crate::sys::identity::at_other_end_of(fd as i32));
                Some(local(proxy.unwrap_or_else(std::os::unix::process::parent_id).to_string()))
            }
            Self::OpenMpi | Self::Hydra => None,
            Self::Slurm => {
                let (job, step) = (number("SLURM_JOB_ID")?, number("SLURM_STEP_ID")?);
                if number("SLURM_STEP_NUM_NODES") == Some(1) {
                    return Some(local(format!("{job}.{step}")));
                }
                // Below the ephemeral ports, and different for jobs and steps that run at the same time.
                let port = 20000 + job.wrapping_mul(97).wrapping_add(step) % 9000;
                Some(Meeting::At(format!("{}:{port}", first_node(&text("SLURM_STEP_NODELIST")?))))
            }
        }
    }
}

/// Of a list such as `rack[1-2]-node[07-09,12],other`.
fn first_node(list: &str) -> String {
    let (mut name, mut rest) = (String::new(), list);
    loop {
        let (plain, after) = rest.split_at(rest.find(['[', ',']).unwrap_or(rest.len()));
        name += plain;
        let Some((range, after)) = after.strip_prefix('[').and_then(|it| it.split_once(']')) else { return name };
        name += range.split(['-', ',']).next().unwrap_or(range);
        rest = after;
    }
}

pub struct Launch {
    pub id: UniqueId,
    pub rank: usize,
    pub ranks: usize,
}

impl Launch {
    /// Without a launcher, the process is the only rank.
    pub fn read(environment: &Environment, settings: &Settings) -> Result<Self> {
        let together = environment.trimmed("GXCL_RANK").is_some() == environment.trimmed("GXCL_WORLD_SIZE").is_some();
        ensure!(together, InvalidArgument, "GXCL_RANK and GXCL_WORLD_SIZE must be set together");
        let place =
            detect(environment).map(|(launcher, rank, ranks)| read_place(&rank, &ranks).map(|place| (launcher, place)));
        let Some((launcher, (rank, ranks @ 2..))) = place.transpose()? else {
            return Ok(Self { id: Rendezvous::fresh(None)?.encode(), rank: 0, ranks: 1 });
        };
        let rendezvous = match (&settings.comm_id, launcher.meeting(environment, ranks)) {
            (Some(address), _) => Rendezvous::at(address, settings)?,
            (None, Some(Meeting::Local(job))) => Rendezvous::local(&job, settings),
            (None, Some(Meeting::At(value))) => {
                Rendezvous::at(&Variable { name: "the launcher's first host".to_owned(), value }, settings)?
            }
            (None, None) => {
                let remedy = "set GXCL_COMM_ID=host:port on every rank, with the host of rank 0 and a free port";
                return Err(error!(InvalidUsage, "the launcher gives the ranks no address to meet at; {remedy}"));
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

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &str) -> Option<(Launcher, usize, Option<Meeting>)> {
        let pairs: Vec<_> = variables.split_whitespace().filter_map(|pair| pair.split_once('=')).collect();
        crate::config::tests::with_variables(&pairs, |environment| {
            let (launcher, rank, ranks) = detect(environment)?;
            let (rank, ranks) = read_place(&rank, &ranks).unwrap();
            Some((launcher, rank, launcher.meeting(environment, ranks)))
        })
    }

    #[test]
    fn the_innermost_launcher_counts() {
        let at = |address: &str| Some(Meeting::At(address.to_owned()));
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
