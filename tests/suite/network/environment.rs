//! Surroundings that only namespaces can simulate: a full `/dev/shm`, another user, and torchrun on several hosts.

use super::helpers::{check_communication, on_one_switch, set_torchrun_env};
use crate::status::assert_status_shows;
use crate::support::virtual_network::{VirtualNetwork, sh, unshare};
use crate::support::*;

#[test]
#[ignore = "network tier"]
fn a_full_dev_shm_does_not_matter() {
    VirtualNetwork::run(1, |network| {
        let prepare = |_| {
            unshare(libc::CLONE_NEWNS);
            sh("mount -t tmpfs -o size=4k none /dev/shm; ! head -c 1M /dev/zero >/dev/shm/full 2>/dev/null");
        };
        network.job(&[0, 0, 0], prepare, |comm| {
            check_communication(comm);
            ok(comm.sum(host_alloc(1 << 20)));
        });
    });
}

#[test]
#[ignore = "network tier"]
fn status_refuses_another_user() {
    isolated(|| {
        let ranks = start_processes(1, |_| sleep_until_killed());
        assert_status_shows(&ranks[0], &["this process has rank 0"]);
        // The kernel's checks treat a process in a user namespace of its own as another user.
        isolated(|| {
            unshare(libc::CLONE_NEWUSER);
            let refusal = gxcl::host::status_of(ranks[0].pid() as u32).unwrap_err();
            assert!(refusal.message().contains("another user"));
        });
    });
}

#[test]
#[ignore = "network tier"]
fn torchruns_variables_work_beside_its_store() {
    on_one_switch(2, |network| {
        let prepare = |rank| {
            set_torchrun_env(rank, 4, 29500);
            set_env("LOCAL_WORLD_SIZE", 2);
            if rank == 1 {
                // This listener occupies the master port, as torchrun's store does.
                std::mem::forget(std::net::TcpListener::bind("0.0.0.0:29500").unwrap());
            }
        };
        network.job(&[0, 0, 1, 1], prepare, check_communication);
    });
}
