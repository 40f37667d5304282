//! Runs a job without shared memory, and reads from the kernel's counters how its data travelled.

use crate::support::*;

const RDMA_PACKET_BYTES: usize = 4096;
pub const ONLY_RDMA: (&str, &str) = ("GXCL_TRANSPORTS", "rdma");

fn read_number(path: &str) -> usize {
    std::fs::read_to_string(path).unwrap().trim().parse().unwrap()
}

#[derive(Debug)]
struct KernelCounters {
    rdma_packets: usize,
    tcp_bytes: usize,
}

impl KernelCounters {
    fn read() -> Self {
        // The kernel caches a reading for 10 ms.
        sleep_ms(50);
        Self {
            rdma_packets: read_number("/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts"),
            tcp_bytes: read_number("/sys/class/net/lo/statistics/tx_bytes"),
        }
    }
}

/// What a job sent over each transport, and what it logged.
#[derive(Debug)]
pub struct Traffic {
    rdma_packets: usize,
    tcp_bytes: usize,
    pub log: String,
}

impl Traffic {
    /// Runs `job` with these variables, with RDMA allowed and shared memory not. Asserts that it passes.
    #[track_caller]
    pub fn of(variables: &[(&str, &str)], job: impl FnOnce()) -> Self {
        let common = [("GXCL_IB_DISABLE", ""), ("NCCL_SHM_DISABLE", "1"), ("GXCL_DEBUG", "WARN")];
        let before = KernelCounters::read();
        let log = log_of(&[&common, variables].concat(), job);
        let after = KernelCounters::read();
        Self {
            rdma_packets: after.rdma_packets - before.rdma_packets,
            tcp_bytes: after.tcp_bytes - before.tcp_bytes,
            log,
        }
    }

    /// Asserts that at least so many bytes went over RDMA, and far fewer over TCP.
    #[track_caller]
    pub fn assert_over_rdma(&self, bytes: usize) {
        assert!(self.rdma_packets >= bytes / RDMA_PACKET_BYTES && self.tcp_bytes < bytes / 8, "{self:?}");
    }

    /// Asserts that at least so many bytes went over TCP, and next to none over RDMA.
    #[track_caller]
    pub fn assert_over_tcp(&self, bytes: usize) {
        assert!(self.rdma_packets < 16 && self.tcp_bytes >= bytes, "{self:?}");
    }
}

/// Runs `job` with RDMA as the only transport.
#[track_caller]
pub fn over_rdma(job: impl FnOnce()) -> Traffic {
    Traffic::of(&[ONLY_RDMA], job)
}

/// Gives up root, who may lock any amount of memory, and limits the locked memory to so many bytes.
pub fn limit_locked_memory(bytes: usize) {
    const NOBODY: libc::uid_t = 65534;
    set_resource_limit(libc::RLIMIT_MEMLOCK as _, bytes);
    assert_eq!(unsafe { libc::setuid(NOBODY) }, 0);
}
