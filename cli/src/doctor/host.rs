//! Finds out what this host offers: CPUs, network interfaces, GPUs, RDMA and resource limits.

use anyhow::Result;
use gxcl::host;
use rustix::process::{Resource, getrlimit};
use std::fmt::Write;

const ADVISED_OPEN_FILES: u64 = 1024;
const ADVISED_LOCKED_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub struct Findings {
    /// One line of text for each thing that was found.
    pub facts: String,
    /// What the user should change.
    pub advice: Vec<String>,
}

pub fn examine() -> Result<Findings> {
    let mut findings = Findings::default();
    findings.add_name_and_cpus()?;
    findings.add_interfaces()?;
    findings.add_gpus()?;
    let has_rdma = findings.add_rdma_ports()?;
    findings.add_limits(has_rdma)?;
    Ok(findings)
}

impl Findings {
    fn advise(&mut self, advice: &str) {
        self.advice.push(advice.to_owned());
    }

    fn add_name_and_cpus(&mut self) -> Result<()> {
        let cpus = rustix::thread::sched_getaffinity(None)?.count();
        let quota = host::cpu_quota().map(|quota| format!(", with a quota of {quota}")).unwrap_or_default();
        writeln!(self.facts, "host:       {}", rustix::system::uname().nodename().to_string_lossy())?;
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
