//! The devices to plan for, and the links between them.

use super::doctor::{DoctorReport, Rank};
use super::options::Options;
use anyhow::{Context, Result, bail, ensure};
use gxcl::MAX_RANKS;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Of the memory that the doctor reports, the rest is left for activations and the system.
const USABLE_MEMORY: f64 = 0.9;
/// Devices of one machine are taken to exchange data like this, through host memory.
const LOCAL_LINK: Link = Link { latency: 20e-6, bandwidth: 10e9 };

#[derive(Serialize)]
pub struct Device {
    /// The name is empty if only a budget was given.
    pub name: String,
    pub budget_bytes: usize,
    pub speed: f64,
    pub host: Option<String>,
    pub memory_bandwidth_bytes_per_second: Option<f64>,
    /// Devices with the same number are in one machine.
    #[serde(skip)]
    pub machine: usize,
    /// CUDA's number for the device on its host. A CPU has none.
    #[serde(skip)]
    pub ordinal: Option<usize>,
}

impl Device {
    fn new(name: String, budget_bytes: usize, ordinal: Option<usize>) -> Self {
        Self {
            name,
            budget_bytes,
            speed: 1.0,
            host: None,
            memory_bandwidth_bytes_per_second: None,
            machine: 0,
            ordinal,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Link {
    /// The latency is one way, in seconds.
    pub latency: f64,
    /// The bandwidth is in bytes a second.
    pub bandwidth: f64,
}

impl Link {
    pub fn seconds_for(self, bytes: f64) -> f64 {
        self.latency + bytes / self.bandwidth
    }
}

#[derive(Default)]
pub struct Cluster {
    pub devices: Vec<Device>,
    /// A pair of machines that is not here has `default_link`, and one with `None` has no link.
    links: BTreeMap<(usize, usize), Option<Link>>,
    default_link: Option<Link>,
    pub notes: Vec<String>,
}

impl Cluster {
    pub fn new(options: &Options) -> Result<Self> {
        let mut cluster = match &options.machines {
            Some(path) => DoctorReport::read(path)
                .and_then(|report| Self::from_doctor(&report, options))
                .with_context(|| path.display().to_string())?,
            None => Self::from_flags(options)?,
        };
        cluster.default_link =
            options.latency.zip(options.link_bandwidth).map(|(latency, bandwidth)| Link { latency, bandwidth });
        cluster.set_speeds(options)?;
        let spans_machines = cluster.devices.iter().any(|device| device.machine > 0);
        let has_link_flag = options.latency.is_some() || options.link_bandwidth.is_some();
        ensure!(cluster.has_bandwidths() || !has_link_flag, "comparing splits also takes --memory-bandwidth");
        let lacks_links = cluster.has_bandwidths() && spans_machines && cluster.default_link.is_none();
        ensure!(
            !lacks_links || options.machines.is_some(),
            "comparing splits over several machines takes both --latency and --link-bandwidth"
        );
        Ok(cluster)
    }

    pub fn has_bandwidths(&self) -> bool {
        self.devices.iter().all(|device| device.memory_bandwidth_bytes_per_second.is_some())
    }

    /// Returns the link between two different devices, or `None` if they cannot reach each other.
    pub fn link(&self, one: usize, other: usize) -> Option<Link> {
        let one = self.devices[one].machine;
        let other = self.devices[other].machine;
        if one == other {
            return Some(LOCAL_LINK);
        }
        self.links.get(&link_key(one, other)).copied().unwrap_or(self.default_link)
    }

    /// Names a device for the reader, such as `GPU1` or `CPU on b`.
    pub fn label(&self, index: usize) -> String {
        let device = &self.devices[index];
        let name = device.ordinal.map_or("CPU".to_owned(), |ordinal| format!("GPU{ordinal}"));
        match &device.host {
            Some(host) => format!("{name} on {host}"),
            None => name,
        }
    }

    fn from_flags(options: &Options) -> Result<Self> {
        let mut named_budgets = Vec::from_iter(options.gpu.iter().map(|&budget| (String::new(), budget)));
        if named_budgets.is_empty() {
            let found = gxcl::device::gpus().context("no GPU was given or found; give budgets, such as --gpu 24GiB")?;
            named_budgets.extend(found);
        }
        let mut cluster = Self::default();
        for (ordinal, (name, budget)) in named_budgets.into_iter().enumerate() {
            let mut device = Device::new(name, budget, Some(ordinal));
            if options.latency.is_some() || options.link_bandwidth.is_some() {
                device.machine = ordinal;
            }
            cluster.devices.push(device);
        }
        let hosts = expand_hosts(&options.hosts)?;
        let mut devices_by_host = BTreeMap::<&str, (usize, usize)>::new();
        for (device, host) in one_for_each(&mut cluster.devices, &hosts, "hosts")? {
            let next_machine = devices_by_host.len();
            let (machine, earlier_devices) = devices_by_host.entry(host).or_insert((next_machine, 0));
            device.host = Some(host.clone());
            device.machine = *machine;
            device.ordinal = Some(*earlier_devices);
            *earlier_devices += 1;
        }
        Ok(cluster)
    }

    fn from_doctor(report: &DoctorReport, options: &Options) -> Result<Self> {
        ensure!(report.ranks.len() <= MAX_RANKS, "it has more ranks than the limit of {MAX_RANKS}");
        let mut cluster = Self::default();
        let mut machine_of_host = BTreeMap::new();
        let mut machine_of_rank = BTreeMap::new();
        for rank in &report.ranks {
            let host = rank.host.as_deref().with_context(|| format!("rank {} has no host", rank.rank))?;
            let next_machine = machine_of_host.len();
            let machine = *machine_of_host.entry(host).or_insert(next_machine);
            // The ranks of a host share its memory and its GPUs, so only the first adds devices.
            if machine == next_machine {
                check_host(host)?;
                cluster.add_machine(rank, machine);
            }
            machine_of_rank.insert(rank.rank, machine);
        }
        cluster.add_links(report, &machine_of_rank, options)?;

        let hosts = expand_hosts(&options.hosts)?;
        for (device, host) in one_for_each(&mut cluster.devices, &hosts, "hosts")? {
            device.host = Some(host.clone());
        }
        for (device, &budget) in one_for_each(&mut cluster.devices, &options.gpu, "budgets")? {
            device.budget_bytes = budget;
        }
        for (index, device) in cluster.devices.iter().enumerate() {
            let label = cluster.label(index);
            ensure!(
                device.budget_bytes > 0 || !options.gpu.is_empty(),
                "it lacks the memory of the {label}; give --memory"
            );
            let has_bandwidth =
                device.memory_bandwidth_bytes_per_second.is_some() || !options.memory_bandwidth.is_empty();
            ensure!(has_bandwidth, "it lacks the memory bandwidth of the {label}; give --memory-bandwidth");
        }
        if options.gpu.is_empty() {
            cluster.notes.push(format!("the budgets are {:.0}% of each device's memory", 100.0 * USABLE_MEMORY));
        }
        Ok(cluster)
    }

    /// Adds a host's GPUs, or its CPU if it has none.
    fn add_machine(&mut self, rank: &Rank, machine: usize) {
        let new_device = |name: &str, memory: Option<f64>, bandwidth: Option<f64>, ordinal| Device {
            host: rank.host.clone(),
            memory_bandwidth_bytes_per_second: bandwidth.filter(|&bandwidth| bandwidth >= 1.0),
            machine,
            ..Device::new(name.to_owned(), (memory.unwrap_or(0.0).min(1e15) * USABLE_MEMORY) as usize, ordinal)
        };
        let mut devices = Vec::new();
        for (ordinal, gpu) in rank.gpus.iter().flatten().enumerate() {
            let name = gpu.name.as_deref().unwrap_or_default();
            devices.push(new_device(name, gpu.memory_bytes, gpu.memory_bandwidth_bytes_per_second, Some(ordinal)));
        }
        if devices.is_empty() {
            devices.push(new_device("CPU", rank.memory_bytes, rank.memory_bandwidth_bytes_per_second, None));
        }
        // The ranks of the back end for llama.cpp take a host's GPUs in this order.
        devices.sort_by_key(|device| Reverse(device.budget_bytes));
        self.devices.extend(devices);
    }

    /// Gives each pair of machines the worst figures that any of their ranks have measured, in either direction.
    fn add_links(
        &mut self,
        report: &DoctorReport,
        machine_of_rank: &BTreeMap<usize, usize>,
        options: &Options,
    ) -> Result<()> {
        let mut figures = BTreeMap::<(usize, usize), (Option<f64>, Option<f64>)>::new();
        for link in report.links() {
            let machine =
                |rank| machine_of_rank.get(&rank).with_context(|| format!("a link names the unknown rank {rank}"));
            let from = *machine(link.from)?;
            let to = *machine(link.to)?;
            if link.reachable == Some(false) {
                self.links.insert(link_key(from, to), None);
            } else if from != to {
                let (latency, bandwidth) = figures.entry(link_key(from, to)).or_default();
                let measured_latency = link.latency_us.filter(|&latency| latency >= 0.0).map(|latency| latency * 1e-6);
                let measured_bandwidth = link.bandwidth_bytes_per_second.filter(|&bandwidth| bandwidth >= 1.0);
                *latency = latency.iter().copied().chain(measured_latency).reduce(f64::max);
                *bandwidth = bandwidth.iter().copied().chain(measured_bandwidth).reduce(f64::min);
            }
        }
        figures.retain(|machines, _| !self.links.contains_key(machines));
        for (machines, (latency, bandwidth)) in figures {
            let latency = options.latency.or(latency).context("it lacks the latency of a link; give --latency")?;
            let bandwidth = options.link_bandwidth.or(bandwidth);
            let bandwidth = bandwidth.context("it lacks the bandwidth of a link; give --link-bandwidth")?;
            self.links.insert(machines, Some(Link { latency, bandwidth }));
        }
        Ok(())
    }

    fn set_speeds(&mut self, options: &Options) -> Result<()> {
        let bandwidths = match options.memory_bandwidth[..] {
            [for_all] => vec![for_all; self.devices.len()],
            _ => options.memory_bandwidth.clone(),
        };
        for (device, &bandwidth) in one_for_each(&mut self.devices, &bandwidths, "memory bandwidths")? {
            device.memory_bandwidth_bytes_per_second = Some(bandwidth);
        }
        for device in &mut self.devices {
            device.speed = device.memory_bandwidth_bytes_per_second.unwrap_or(1.0);
        }
        for (device, &speed) in one_for_each(&mut self.devices, &options.speed, "speeds")? {
            device.speed = speed;
        }
        Ok(())
    }
}

/// A link counts for both directions, so its key has the lower machine first.
fn link_key(one: usize, other: usize) -> (usize, usize) {
    (one.min(other), one.max(other))
}

/// Pairs the devices with the values of an option, which has none or one for each.
fn one_for_each<'a, 'b, T>(
    devices: &'a mut [Device],
    values: &'b [T],
    what: &str,
) -> Result<impl Iterator<Item = (&'a mut Device, &'b T)> + use<'a, 'b, T>> {
    let count = values.len();
    ensure!(
        count == 0 || count == devices.len(),
        "there are {count} {what} for {} devices; give one for each",
        devices.len()
    );
    Ok(devices.iter_mut().zip(values))
}

/// Repeats each host of `--hosts` as often as its count says.
fn expand_hosts(entries: &[String]) -> Result<Vec<String>> {
    let mut hosts = Vec::new();
    for entry in entries.iter().map(|entry| entry.trim()) {
        let (host, count) = match entry.rsplit_once(':') {
            Some((host, count)) if !host.contains(':') || host.ends_with(']') => (host, count.parse().unwrap_or(0)),
            _ => (entry, 1),
        };
        ensure!(
            (1..=MAX_RANKS - hosts.len()).contains(&count),
            "in {entry:?}, the colon must be followed by a number of devices"
        );
        check_host(host)?;
        hosts.extend(std::iter::repeat_n(host.to_owned(), count));
    }
    Ok(hosts)
}

/// Refuses a name that `gxcl run --hosts` would take for an option, or for several hosts.
fn check_host(host: &str) -> Result<()> {
    let has_separator = host.contains(|c: char| c == ',' || c.is_whitespace() || c.is_control());
    if host.is_empty() || host.len() > 255 || host.starts_with('-') || has_separator {
        bail!("{host:?} is no host name");
    }
    Ok(())
}
