//! Rank 0 waits for all other ranks at once, and goes on with those that come.

use super::control::{Control, PIECE_LIMIT, describe_error};
use super::host::Findings;
use super::progress::Progress;
use super::report::{Absence, name_ranks};
use gxcl::ErrorKind;
use std::collections::BTreeSet;
use std::sync::mpsc;

pub type Arrival = Result<(Control, Findings), Absence>;

/// Returns what has become of each rank from 1 on.
pub fn wait_for_ranks(ranks: usize, progress: &Progress) -> Vec<Arrival> {
    let (sender, receiver) = mpsc::channel();
    let mut arrivals = Vec::new();
    for rank in 1..ranks {
        let sender = sender.clone();
        if let Err(error) = std::thread::Builder::new().spawn(move || sender.send((rank, meet(rank))).is_ok()) {
            arrivals.push((rank, Err(Absence::Failed(format!("rank 0 cannot start a thread: {error}")))));
        }
    }
    drop(sender);

    let mut awaited: BTreeSet<usize> = (1..ranks).collect();
    while !awaited.is_empty() {
        progress.begin(format!("waiting for {}", name_ranks(awaited.iter().copied())));
        let Ok((rank, arrival)) = receiver.recv() else { break };
        awaited.remove(&rank);
        arrivals.push((rank, arrival));
    }
    arrivals.sort_by_key(|&(rank, _)| rank);
    arrivals.into_iter().map(|(_, arrival)| arrival).collect()
}

fn meet(rank: usize) -> Arrival {
    let control = Control::join(rank, true).map_err(|error| match error.kind() {
        ErrorKind::Timeout => Absence::NeverCame,
        _ => Absence::Failed(describe_error(error, rank)),
    })?;
    let findings = control.receive(PIECE_LIMIT).map_err(|_| Absence::NoLinkToRank0)?;
    Ok((control, findings))
}
