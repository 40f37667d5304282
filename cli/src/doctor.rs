//! `gxcl doctor`.

use anyhow::Result;
use gxcl::{Communicator, Route, host};
use rustix::process::{Resource, getrlimit};
use std::fmt::Write as _;
use std::io::Write as _;
use std::time::Instant;

/// Shows what this host offers and, under a launcher, how well each pair of ranks is connected.
#[derive(clap::Args)]
pub struct Options {}

/// What one rank found, and what it would change.
#[derive(Default)]
struct Findings {
    facts: String,
    advice: Vec<String>,
}

pub fn main(_: &Options) -> Result<u8> {
    let mut out = std::io::stdout();
    let mut findings = examine_host()?;
    if !gxcl::is_launched() {
        write!(out, "{}", findings.facts)?;
        findings.advice.iter().try_for_each(|advice| writeln!(out, "advice: {advice}"))?;
        writeln!(out, "\nStart it on several ranks to measure each pair, for example: gxcl run -n 2 -- gxcl doctor")?;
        return Ok(0);
    }

    let comm = Communicator::init_from_env()?;
    let (rank, ranks) = (comm.rank(), comm.ranks());
    let first_of_host = (0..rank).all(|peer| comm.route_to(peer).is_ok_and(|route| route != Route::SharedMemory));
    if !first_of_host {
        findings = Findings::default();
    }
    // One pair at a time, so that they do not share a link or a core.
    let mut pairs = String::new();
    for (low, high) in (0..ranks).flat_map(|low| (low + 1..ranks).map(move |high| (low, high))) {
        if rank == low || rank == high {
            let measured = measure(&comm, low + high - rank)?;
            if rank == low {
                pairs += &measured.row(low, high);
                findings.advice.extend(measured.advice(high));
            }
        }
        comm.barrier()?;
    }

    let facts = if first_of_host { format!("== rank {rank}\n{}\n", findings.facts) } else { String::new() };
    let advice: String = findings.advice.iter().map(|advice| format!("advice for rank {rank}: {advice}\n")).collect();
    let heading = format!("{:>11}  {:<28}{:>14}{:>18}\n", "ranks", "transport", "latency (us)", "bandwidth (GB/s)");
    for (before, text) in [("", facts), (&heading[..], pairs), ("", advice)] {
        let all = gather(&comm, &text)?;
        if rank == 0 {
            write!(out, "{before}{all}")?;
        }
    }
    Ok(0)
}

/// Every rank's text, in order, on rank 0.
fn gather(comm: &Communicator, text: &str) -> Result<String> {
    let mut longest = [text.len() as u64];
    comm.all_reduce_in_place(&mut longest, gxcl::Operator::Max)?;
    let mut own = text.as_bytes().to_vec();
    own.resize(longest[0] as usize, 0);
    let mut all = vec![0; own.len() * comm.ranks()];
    comm.gather(&own, &mut all, 0)?;
    Ok(String::from_utf8_lossy(&all).replace('\0', ""))
}

fn examine_host() -> Result<Findings> {
    let Findings { mut facts, mut advice } = Findings::default();
    let cpus = rustix::thread::sched_getaffinity(None)?.count();
    let quota = host::cpu_quota().map(|quota| format!(", with a quota of {quota}")).unwrap_or_default();
    writeln!(facts, "host:       {}", rustix::system::uname().nodename().to_string_lossy())?;
    writeln!(facts, "CPUs:       {cpus} allowed{quota}; kernels: {}", host::kernels().join(", "))?;

    let offered = host::offered_interfaces()?;
    for interface in host::interfaces()? {
        let speed = interface.speed.map_or("speed unknown".to_owned(), |speed| format!("{speed} Mbit/s"));
        let usage = if offered.contains(&interface) { "offered" } else { "not offered" };
        writeln!(facts, "interface:  {} {}/{}, {speed}, {usage}", interface.name, interface.address, interface.prefix)?;
    }
    if offered.iter().all(|interface| interface.address.is_loopback()) {
        advice.push(
            "no interface leads off this host, so only its own ranks can join; see GXCL_SOCKET_IFNAME".to_owned(),
        );
    }

    match gxcl::device::gpus() {
        Ok(gpus) => gpus.iter().enumerate().try_for_each(|(ordinal, (name, bytes))| {
            writeln!(facts, "CUDA:       GPU {ordinal}: {name}, {:.1} GiB", *bytes as f64 / f64::from(1 << 30))
        })?,
        Err(absence) => writeln!(facts, "CUDA:       {absence}")?,
    }
    let outlets = host::rdma_outlets()?;
    let has_rdma = outlets.is_ok();
    outlets
        .unwrap_or_else(|absence| vec![absence])
        .iter()
        .try_for_each(|line| writeln!(facts, "RDMA:       {line}"))?;

    let limits = [Resource::Nofile, Resource::Memlock, Resource::Fsize].map(|resource| getrlimit(resource).current);
    let [files, locked, size] = limits.map(|limit| limit.map_or("unlimited".to_owned(), |limit| limit.to_string()));
    writeln!(facts, "limits:     open files {files}, locked bytes {locked}, file size {size}")?;
    if limits[0].is_some_and(|files| files < 1024) {
        advice.push("a rank needs up to two descriptors for each peer on another host; raise ulimit -n".to_owned());
    }
    if has_rdma && limits[1].is_some_and(|locked| locked < 256 << 20) {
        advice.push("RDMA locks up to 2 MiB for each peer, and registered buffers; raise ulimit -l".to_owned());
    }
    if limits[2].is_some() {
        advice.push("the limit on file size also covers shared memory; raise ulimit -f".to_owned());
    }
    Ok(Findings { facts, advice })
}

struct Pair {
    route: Route,
    latency_us: f64,
    gigabytes_a_second: f64,
}

/// Both figures are one way, from messages that go there and back.
fn measure(comm: &Communicator, peer: usize) -> Result<Pair> {
    const LARGE: usize = 4 << 20;
    let median_one_way = |bytes: usize, trips: usize| -> Result<f64> {
        let (mut buffer, mut seconds) = (vec![1u8; bytes], Vec::new());
        for _ in 0..trips {
            let start = Instant::now();
            for sends in [comm.rank() < peer, comm.rank() > peer] {
                if sends { comm.send(&buffer, peer, 0)? } else { _ = comm.recv(&mut buffer, Some(peer), 0)? }
            }
            seconds.push(start.elapsed().as_secs_f64() / 2.0);
        }
        seconds.sort_by(f64::total_cmp);
        Ok(seconds[trips / 2])
    };
    let (small, large) = (median_one_way(8, 101)?, median_one_way(LARGE, 5)?);
    Ok(Pair { route: comm.route_to(peer)?, latency_us: small * 1e6, gigabytes_a_second: LARGE as f64 / large / 1e9 })
}

impl Pair {
    fn row(&self, low: usize, high: usize) -> String {
        let transport = match self.route {
            Route::SharedMemory => "shm".to_owned(),
            Route::Rdma => "rdma".to_owned(),
            Route::Tcp(Some(address)) => format!("tcp {address}"),
            _ => "tcp".to_owned(),
        };
        format!(
            "{:>11}  {transport:<28}{:>14.2}{:>18.3}\n",
            format!("{low} - {high}"),
            self.latency_us,
            self.gigabytes_a_second
        )
    }

    fn advice(&self, peer: usize) -> Option<String> {
        let advice = match self.route {
            Route::SharedMemory if self.latency_us > 1.5 => {
                "is slow to answer for shared memory; give each rank a CPU of its own"
            }
            Route::Tcp(Some(address)) if address.is_loopback() => {
                "is on this host but reached by TCP; allow shm in GXCL_TRANSPORTS"
            }
            Route::Tcp(_) if self.gigabytes_a_second < 0.08 => {
                "is reached at well under 1 Gbit/s; check the cable, or choose another interface with GXCL_SOCKET_IFNAME"
            }
            Route::Tcp(_) if self.latency_us > 500.0 => {
                "is over 0.5 ms away, as on Wi-Fi or a VPN; every small collective will pay that"
            }
            _ => return None,
        };
        Some(format!("rank {peer} {advice}"))
    }
}
