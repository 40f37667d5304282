//! What the doctor has found. These structs are also its JSON document, whose fields `docs/guides/hosts.md` describes.

use super::dial::Dial;
use super::host::Gpu;
use super::link_test::Transport;
use serde::Serialize;
use std::net::IpAddr;

pub const VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Report {
    pub version: u32,
    pub ranks: Vec<Rank>,
    /// There is one for each ordered pair of ranks, sorted by sender and then by receiver.
    pub links: Vec<Link>,
    pub advice: Vec<String>,
}

impl Report {
    pub fn link(&self, from: usize, to: usize) -> &Link {
        &self.links[from * (self.ranks.len() - 1) + to - usize::from(to > from)]
    }

    /// The lowest rank of each host that has taken part.
    pub fn first_ranks(&self) -> impl Iterator<Item = &Rank> {
        self.ranks.iter().filter(|rank| rank.first_on_host == Some(rank.rank))
    }
}

#[derive(Default, Serialize)]
pub struct Rank {
    pub rank: usize,
    /// Hosts that have the same name get a number after it, so that this is equal only for the ranks of one host.
    pub host: String,
    pub memory_bytes: Option<u64>,
    pub memory_bandwidth_bytes_per_second: Option<u64>,
    pub gpus: Vec<Gpu>,
    pub absence: Option<Absence>,
    /// The lowest rank on the same host. It is `None` if the host is unknown.
    #[serde(skip)]
    pub first_on_host: Option<usize>,
    #[serde(skip)]
    pub facts: String,
    #[serde(skip)]
    pub host_advice: Vec<String>,
}

/// Why a rank has not taken part, or not to the end.
#[derive(Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", content = "message", rename_all = "snake_case")]
pub enum Absence {
    NeverCame,
    /// It has reached the job's address, but then neither it nor rank 0 could open a link to the other.
    #[serde(rename = "no_link_to_rank_0")]
    NoLinkToRank0,
    Failed(String),
}

#[derive(Default, Serialize)]
pub struct Link {
    pub from: usize,
    pub to: usize,
    /// Whether messages of all sizes arrive. They can even if `from` cannot dial `to`, provided that `to` can dial `from`.
    pub reachable: bool,
    pub transport: Option<Transport>,
    pub address: Option<IpAddr>,
    pub latency_us: Option<f64>,
    pub bandwidth_bytes_per_second: Option<u64>,
    /// What happens when `from` dials `to`. It is `None` within a host, and where it was not tried.
    pub dial: Option<Dial>,
    /// It is set exactly if the link is not reachable.
    pub problem: Option<Problem>,
}

#[derive(Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Problem {
    /// One of the two ranks is absent.
    NotTested,
    /// Neither rank can dial the other.
    NoConnection,
    /// A message of `bytes` never arrives, and one of half that size does.
    DropsLargePackets {
        bytes: usize,
    },
    Failed {
        message: String,
    },
}

/// Writes a list such as `ranks 2, 3, 5`, which is cut if it is long.
pub fn name_ranks(ranks: impl Iterator<Item = usize>) -> String {
    let numbers: Vec<_> = ranks.map(|rank| rank.to_string()).collect();
    name_all("rank", &numbers)
}

/// Writes a noun in the right number, and the names after it.
pub fn name_all(noun: &str, names: &[String]) -> String {
    const MAX_NAMED: usize = 16;
    match names.len() {
        1 => format!("{noun} {}", names[0]),
        ..=MAX_NAMED => format!("{noun}s {}", names.join(", ")),
        count => format!("{noun}s {} and {} more", names[..MAX_NAMED].join(", "), count - MAX_NAMED),
    }
}

pub fn megabits(bytes_per_second: u64) -> String {
    match bytes_per_second as f64 * 8.0 / 1e6 {
        megabits @ ..1.0 => format!("{megabits:.3}"),
        megabits @ ..100.0 => format!("{megabits:.1}"),
        megabits => format!("{megabits:.0}"),
    }
}
