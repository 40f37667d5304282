//! `gxcl coordinator`: the server through which the ranks of a relay session send everything.

use crate::{failure, limits, run, size};
use anyhow::{Context, Result, ensure};
use gxcl::relay::{Coordinator, CoordinatorOptions, SessionId};
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

const MIN_MEMORY: usize = 1 << 20;
const DESCRIPTORS_PER_RANK: u64 = 2;
/// The descriptors for the standard streams, the listener and the like.
const OTHER_DESCRIPTORS: u64 = 8;

/// Serves one relay session, for ranks that cannot reach each other or that work beside ranks of the ruCCL crate.
///
/// It prints its address and the session's id on one line, for gxclCommInitRelay, and ends when all ranks have gone.
#[derive(clap::Args)]
pub struct Options {
    /// The number of ranks in the session.
    #[arg(short = 'n', long, value_parser = run::rank_count())]
    ranks: usize,
    /// host:port, a port on loopback, or an address with any free port. Whoever can reach it and has the id can join.
    #[arg(short, long, default_value = "127.0.0.1:0", value_parser = parse_address)]
    listen: SocketAddr,
    /// 32 hexadecimal digits [default: random].
    #[arg(long)]
    id: Option<SessionId>,
    /// The most that it holds of messages at a time.
    #[arg(long, default_value = "2G", value_parser = size::parse)]
    memory: usize,
    /// How long a collective may wait for a rank, in milliseconds; 0 is for ever.
    #[arg(long, default_value_t = 0)]
    timeout_ms: u32,
}

pub fn main(options: &Options) -> Result<u8> {
    let &Options { ranks, listen, id, memory, timeout_ms } = options;
    ensure!(memory >= MIN_MEMORY, "--memory is {memory} bytes; give 1M or more");
    let max_descriptors = limits::raise_descriptor_limit();
    ensure!(
        max_descriptors > DESCRIPTORS_PER_RANK * ranks as u64 + OTHER_DESCRIPTORS,
        "{ranks} ranks need two descriptors each, and the limit is {max_descriptors}; raise ulimit -n"
    );

    let id = match id {
        Some(given) => given,
        None => SessionId::random()?,
    };
    let timeout = if timeout_ms == 0 { None } else { Some(Duration::from_millis(timeout_ms.into())) };
    let coordinator = Coordinator::bind(&CoordinatorOptions { address: listen, id, ranks, memory, timeout })?;
    let address = coordinator.address().unwrap_or(listen);
    if !address.ip().is_loopback() {
        failure::print_message("listening beyond loopback; a relay session is neither authenticated nor encrypted");
    }
    writeln!(std::io::stdout(), "{address} {id}")?;
    coordinator.run()?;
    Ok(0)
}

fn parse_address(text: &str) -> Result<SocketAddr> {
    const ANY_PORT: u16 = 0;
    let text = text.trim();
    if let Ok(ip) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Ok(SocketAddr::new(ip, ANY_PORT));
    }
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
        return Ok(SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port));
    }
    // The lowest address is an IPv4 one, if the name has any.
    let resolved = text.to_socket_addrs().ok().and_then(|addresses| addresses.min());
    resolved.context("expected host:port, [ipv6]:port, a port or an address")
}
