//! A peer on RDMA leaves, dies or aborts.

use super::traffic::over_rdma;
use crate::support::*;

#[test]
#[ignore = "rdma tier"]
fn what_was_sent_outlives_its_sender() {
    over_rdma(|| {
        let destroyed = Counter::new();
        processes(2, |comm| {
            let mut bytes = message(comm.rank, 64 * KIB);
            if comm.rank == 0 {
                ok(comm.send(&bytes, 1, 5));
                comm.destroy();
                destroyed.add(1);
            } else {
                destroyed.wait_for(1);
                ok(comm.recv(&mut bytes, 0, 5));
                assert!(bytes == message(0, 64 * KIB));
                fails(comm.recv(&mut bytes, 0, 5), gxclRemoteError, &["rank 0"]);
            }
        })
    });
}

enum Ending {
    Kill,
    Abort,
}

/// Ends rank 1 while three ranks are in large all-reduces. The errors of the others must contain `words`.
fn interrupt_rank_1(ending: Ending, words: &[&str]) {
    over_rdma(|| {
        let running = Counter::new();
        let must_abort = Counter::new();
        let mut ranks = start_processes(3, |comm| {
            let mut values = vec![0.0; 1 << 20];
            ok(comm.sum(&mut values));
            running.add(1);
            if comm.rank == 1 {
                std::thread::spawn(move || {
                    must_abort.wait_for(1);
                    comm.abort();
                });
            }
            let failure = repeat_until_failure(|| comm.sum(&mut values));
            if comm.rank == 1 {
                sleep_until_killed();
            }
            fails(failure, gxclRemoteError, words);
            comm.destroy();
        });
        running.wait_for(3);
        let victim = ranks.remove(1);
        match ending {
            Ending::Kill => victim.signal(libc::SIGKILL),
            Ending::Abort => must_abort.add(1),
        }
        join_all(ranks);
    });
}

#[test]
#[ignore = "rdma tier"]
fn a_killed_peer_is_named() {
    interrupt_rank_1(Ending::Kill, &["rank 1"]);
}

#[test]
#[ignore = "rdma tier"]
fn an_abort_reaches_the_peers() {
    interrupt_rank_1(Ending::Abort, &["rank 1", "abort"]);
}
