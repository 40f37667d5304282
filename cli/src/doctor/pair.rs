//! Measures the latency and the bandwidth between two ranks with a ping-pong, and judges them.

use anyhow::Result;
use gxcl::{Communicator, Route};
use std::time::Instant;

const LATENCY_BYTES: usize = 8;
const LATENCY_ROUND_TRIPS: usize = 101;
const BANDWIDTH_BYTES: usize = 4 << 20;
const BANDWIDTH_ROUND_TRIPS: usize = 5;
const TAG: u64 = 0;

/// The one-way figures of a connection.
pub struct Measurement {
    rank: usize,
    peer: usize,
    route: Route,
    latency_us: f64,
    gigabytes_per_second: f64,
}

/// Both ranks of the pair must call this.
pub fn measure(comm: &Communicator, peer: usize) -> Result<Measurement> {
    let small_seconds = median_one_way_seconds(comm, peer, LATENCY_BYTES, LATENCY_ROUND_TRIPS)?;
    let large_seconds = median_one_way_seconds(comm, peer, BANDWIDTH_BYTES, BANDWIDTH_ROUND_TRIPS)?;
    Ok(Measurement {
        rank: comm.rank(),
        peer,
        route: comm.route_to(peer)?,
        latency_us: small_seconds * 1e6,
        gigabytes_per_second: BANDWIDTH_BYTES as f64 / large_seconds / 1e9,
    })
}

fn median_one_way_seconds(comm: &Communicator, peer: usize, bytes: usize, round_trips: usize) -> Result<f64> {
    let mut buffer = vec![1u8; bytes];
    let mut seconds = Vec::new();
    for _ in 0..round_trips {
        let start = Instant::now();
        if comm.rank() < peer {
            comm.send(&buffer, peer, TAG)?;
            comm.recv(&mut buffer, Some(peer), TAG)?;
        } else {
            comm.recv(&mut buffer, Some(peer), TAG)?;
            comm.send(&buffer, peer, TAG)?;
        }
        seconds.push(start.elapsed().as_secs_f64() / 2.0);
    }
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[round_trips / 2])
}

/// The first line of the table that [`Measurement::row`] fills.
pub fn heading() -> String {
    format!("{:>11}  {:<28}{:>14}{:>18}\n", "ranks", "transport", "latency (us)", "bandwidth (GB/s)")
}

impl Measurement {
    pub fn row(&self) -> String {
        let ranks = format!("{} - {}", self.rank, self.peer);
        let transport = match self.route {
            Route::SharedMemory => "shm".to_owned(),
            Route::Rdma => "rdma".to_owned(),
            Route::Tcp(Some(address)) => format!("tcp {address}"),
            _ => "tcp".to_owned(),
        };
        format!("{ranks:>11}  {transport:<28}{:>14.2}{:>18.3}\n", self.latency_us, self.gigabytes_per_second)
    }

    /// Says what to change if the connection is slower than it could be.
    pub fn advice(&self) -> Option<String> {
        let advice = match self.route {
            Route::SharedMemory if self.latency_us > 1.5 => {
                "is slow to answer for shared memory; give each rank a CPU of its own"
            }
            Route::Tcp(Some(address)) if address.is_loopback() => {
                "is on this host but reached by TCP; allow shm in GXCL_TRANSPORTS"
            }
            Route::Tcp(_) if self.gigabytes_per_second < 0.08 => {
                "is reached at well under 1 Gbit/s; check the cable, or choose another interface with GXCL_SOCKET_IFNAME"
            }
            Route::Tcp(_) if self.latency_us > 500.0 => {
                "is over 0.5 ms away, as on Wi-Fi or a VPN; every small collective will pay that"
            }
            _ => return None,
        };
        Some(format!("rank {} {advice}", self.peer))
    }
}
