//! Finds out what this host offers: CPUs, network interfaces, GPUs, RDMA and resource limits.

use super::memory;
use crate::limits::allowed_cpus;
use anyhow::Result;
use gxcl::host;
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use std::fmt::Write;
use std::os::unix::fs::MetadataExt;

const ADVISED_OPEN_FILES: u64 = 1024;
const ADVISED_LOCKED_BYTES: u64 = 256 << 20;

/// What one rank sees of its host.
#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    pub name: String,
    /// It is equal for the ranks of one host, and differs between hosts even if they have one name.
    pub identity: String,
    /// The CPUs that this rank may run on.
    pub cpus: Vec<usize>,
    pub memory_bytes: Option<u64>,
    pub gpus: Vec<Gpu>,
    /// One line of text for each thing that was found.
    pub facts: String,
    /// What the user should change.
    pub advice: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Gpu {
    pub name: String,
    pub memory_bytes: usize,
    /// The doctor runs nothing on a GPU, so it never has this figure. A user can put it into the JSON document.
    pub memory_bandwidth_bytes_per_second: Option<u64>,
}

pub fn examine() -> Result<Findings> {
    let mut findings = Findings { identity: identity()?, memory_bytes: memory::total_bytes(), ..Findings::default() };
    findings.add_name_and_cpus()?;
    findings.add_interfaces()?;
    findings.add_gpus()?;
    let has_rdma = findings.add_rdma_ports()?;
    findings.add_limits(has_rdma)?;
    Ok(findings)
}

/// As for the library, a host is one network namespace of one running kernel. The addresses tell clones of a snapshot apart.
fn identity() -> Result<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let namespace = std::fs::metadata("/proc/self/ns/net").map_or(0, |file| file.ino());
    let addresses: Vec<_> = host::interfaces()?.iter().map(|interface| interface.address).collect();
    Ok(format!("{} {namespace} {addresses:?}", boot.trim()))
}

impl Findings {
    fn advise(&mut self, advice: &str) {
        self.advice.push(advice.to_owned());
    }

    fn add_name_and_cpus(&mut self) -> Result<()> {
        self.name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        self.cpus = allowed_cpus()?;
        let cpus = self.cpus.len();
        let quota = host::cpu_quota().map(|quota| format!(", with a quota of {quota}")).unwrap_or_default();
        writeln!(self.facts, "CPUs:       {cpus} allowed{quota}; kernels: {}", host::kernels().join(", "))?;
        Ok(())
    }

    fn add_interfaces(&mut self) -> Result<()> {
        let offered = host::offered_interfaces()?;
        for interface in host::interfaces()? {
            let host::Interface { name, address, prefix, speed, .. } = &interface;
            let speed = speed.map_or("speed unknown".to_owned(), |speed| format!("{speed} Mbit/s"));
            let usage = if offered.contains(&interface) { "offered" } else { "not offered" };
            writeln!(self.facts, "interface:  {name} {address}/{prefix}, {speed}, {usage}")?;
        }
        if offered.iter().all(|interface| interface.address.is_loopback()) {
            self.advise("no interface leads off this host, so only its own ranks can join; see GXCL_SOCKET_IFNAME");
        }
        Ok(())
    }

    fn add_gpus(&mut self) -> Result<()> {
        match gxcl::device::gpus() {
            Ok(gpus) => {
                for (ordinal, (name, bytes)) in gpus.into_iter().enumerate() {
                    let gibibytes = bytes as f64 / f64::from(1 << 30);
                    writeln!(self.facts, "CUDA:       GPU {ordinal}: {name}, {gibibytes:.1} GiB")?;
                    self.gpus.push(Gpu { name, memory_bytes: bytes, memory_bandwidth_bytes_per_second: None });
                }
            }
            Err(why_none) => writeln!(self.facts, "CUDA:       {why_none}")?,
        }
        Ok(())
    }

    /// Returns whether the host has a usable port.
    fn add_rdma_ports(&mut self) -> Result<bool> {
        match host::rdma_outlets()? {
            Ok(ports) => {
                for port in ports {
                    writeln!(self.facts, "RDMA:       {port}")?;
                }
                Ok(true)
            }
            Err(why_none) => {
                writeln!(self.facts, "RDMA:       {why_none}")?;
                Ok(false)
            }
        }
    }

    fn add_limits(&mut self, has_rdma: bool) -> Result<()> {
        let open_files = getrlimit(Resource::Nofile).current;
        let locked_bytes = getrlimit(Resource::Memlock).current;
        let file_size = getrlimit(Resource::Fsize).current;
        let show = |limit: Option<u64>| limit.map_or("unlimited".to_owned(), |limit| limit.to_string());
        writeln!(
            self.facts,
            "limits:     open files {}, locked bytes {}, file size {}",
            show(open_files),
            show(locked_bytes),
            show(file_size)
        )?;
        if open_files.is_some_and(|limit| limit < ADVISED_OPEN_FILES) {
            self.advise("a rank needs up to two descriptors for each peer on another host; raise ulimit -n");
        }
        if has_rdma && locked_bytes.is_some_and(|limit| limit < ADVISED_LOCKED_BYTES) {
            self.advise("RDMA locks up to 2 MiB for each peer, and registered buffers; raise ulimit -l");
        }
        if file_size.is_some() {
            self.advise("the limit on file size also covers shared memory; raise ulimit -f");
        }
        Ok(())
    }
}
