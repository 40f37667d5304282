//! Collects every rank's findings, and prints them on rank 0.

use super::host::{self, Findings};
use super::pair::{self, Measurement};
use super::rank_order;
use anyhow::Result;
use gxcl::{Communicator, Operator, Route};
use std::io::{Write, stdout};

/// Shows what this host offers and, under a launcher, how well each pair of ranks is connected.
#[derive(clap::Args)]
pub struct Options {}

pub fn main(_: &Options) -> Result<u8> {
    let findings = host::examine()?;
    if gxcl::is_launched() {
        report_on_job(findings)?;
    } else {
        report_on_host(&findings)?;
    }
    Ok(0)
}

fn report_on_host(findings: &Findings) -> Result<()> {
    let mut out = stdout();
    write!(out, "{}", findings.facts)?;
    for advice in &findings.advice {
        writeln!(out, "advice: {advice}")?;
    }
    writeln!(out, "\nStart it on several ranks to measure each pair, for example: gxcl run -n 2 -- gxcl doctor")?;
    Ok(())
}

fn report_on_job(findings: Findings) -> Result<()> {
    let comm = Communicator::init_from_env()?;
    let rank = comm.rank();

    let mut facts = String::new();
    let mut advice = Vec::new();
    let first_local_rank = first_rank_on_host(&comm);
    if first_local_rank == rank {
        facts = format!("== rank {rank}\n{}\n", findings.facts);
        advice = findings.advice;
    }
    let mut hosts = vec![0; comm.ranks()];
    comm.all_gather(&[first_local_rank as u32], &mut hosts)?;
    if rank == 0 {
        advice.extend(rank_order::advice(&hosts));
    }
    let mut rows = String::new();
    for measurement in measure_higher_ranks(&comm)? {
        rows += &measurement.row();
        advice.extend(measurement.advice());
    }
    let advice: String = advice.iter().map(|advice| format!("advice for rank {rank}: {advice}\n")).collect();

    print_in_rank_order(&comm, "", &facts)?;
    print_in_rank_order(&comm, &pair::heading(), &rows)?;
    print_in_rank_order(&comm, "", &advice)
}

fn first_rank_on_host(comm: &Communicator) -> usize {
    let shares_memory = |&peer: &usize| comm.route_to(peer).is_ok_and(|route| route == Route::SharedMemory);
    (0..comm.rank()).find(shares_memory).unwrap_or(comm.rank())
}

/// Measures all pairs, and returns those in which this rank is the lower one.
///
/// One pair runs at a time, so that no two share a link or a core.
fn measure_higher_ranks(comm: &Communicator) -> Result<Vec<Measurement>> {
    let mut measurements = Vec::new();
    for low in 0..comm.ranks() {
        for high in low + 1..comm.ranks() {
            if comm.rank() == low {
                measurements.push(pair::measure(comm, high)?);
            } else if comm.rank() == high {
                pair::measure(comm, low)?;
            }
            comm.barrier()?;
        }
    }
    Ok(measurements)
}

/// Gathers every rank's text on rank 0, which prints it under the heading.
fn print_in_rank_order(comm: &Communicator, heading: &str, text: &str) -> Result<()> {
    let mut longest = [text.len() as u64];
    comm.all_reduce_in_place(&mut longest, Operator::Max)?;
    let mut padded = text.as_bytes().to_vec();
    padded.resize(longest[0] as usize, 0);
    let mut gathered = vec![0; padded.len() * comm.ranks()];
    comm.gather(&padded, &mut gathered, 0)?;
    if comm.rank() == 0 {
        write!(stdout(), "{heading}{}", String::from_utf8_lossy(&gathered).replace('\0', ""))?;
    }
    Ok(())
}
