//! Recognises a process that a launcher has started as one of several, although gxcl cannot read that launcher.
//!
//! Such a process must not run as a job of one rank: its sums would be wrong, and nothing would say so.

use crate::config::{Environment, Variable};

/// The variables that a launcher sets only in the processes that it starts, and never in a batch script.
struct Signs {
    rank: &'static str,
    /// `None` if the launcher does not say in a variable how many processes it has started.
    size: Option<&'static str>,
}

const fn signs(rank: &'static str, size: Option<&'static str>) -> Signs {
    Signs { rank, size }
}

const SIGNS: [Signs; 12] = [
    signs("OMPI_COMM_WORLD_RANK", Some("OMPI_COMM_WORLD_SIZE")),
    signs("PMI_RANK", Some("PMI_SIZE")),
    // Hydra with -pmi-port.
    signs("PMI_ID", Some("MPI_LOCALNRANKS")),
    signs("MV2_COMM_WORLD_RANK", Some("MV2_COMM_WORLD_SIZE")),
    signs("MPIRUN_RANK", Some("MPIRUN_NPROCS")),
    signs("FLUX_TASK_RANK", Some("FLUX_JOB_SIZE")),
    signs("JSM_NAMESPACE_RANK", Some("JSM_NAMESPACE_SIZE")),
    signs("HOROVOD_RANK", Some("HOROVOD_SIZE")),
    signs("MP_CHILD", Some("MP_PROCS")),
    signs("PMIX_RANK", None),
    signs("PALS_RANKID", None),
    signs("ALPS_APP_PE", None),
];

/// Returns a variable which shows that this process has peers, or may have.
///
/// Rank 0 cannot tell that from its rank alone. So it assumes peers, unless some launcher of MPI's or Slurm's kind says that
/// it has started one process. Those set the variables of PMIx too.
pub fn sign_of_peers(environment: &Environment) -> Option<Variable> {
    let is_one = |name| environment.trimmed(name).is_some_and(|size| size.value == "1");
    let sizes = SIGNS.iter().filter_map(|signs| signs.size);
    let is_said_to_be_alone = sizes.chain(["SLURM_STEP_NUM_TASKS"]).any(is_one);
    for Signs { rank, size } in SIGNS {
        let Some(rank) = environment.trimmed(rank) else { continue };
        match size.and_then(|name| environment.trimmed(name)) {
            Some(size) if size.value != "1" => return Some(size),
            _ if rank.value != "0" => return Some(rank),
            None if !is_said_to_be_alone => return Some(rank),
            _ => {}
        }
    }
    // These two count only above 0: a batch script has SLURM_PROCID=0 too, and users export LOCAL_RANK=0.
    let mut ranks = ["SLURM_PROCID", "LOCAL_RANK"].into_iter().filter_map(|name| environment.trimmed(name));
    ranks.find(|rank| rank.value.parse::<u32>().is_ok_and(|rank| rank > 0))
}
