//! `gxcl coordinator`.

use crate::{run, size};
use anyhow::{Context, Result, ensure};
use gxcl::relay::{Coordinator, CoordinatorOptions, SessionId};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

/// Serves one relay session, for ranks that cannot reach each other or that work beside ruCCL's.
///
/// It prints its address and the session's id on one line, for gxclCommInitRelay, and ends when all ranks have gone.
#[derive(clap::Args)]
pub struct Options {
    /// The number of ranks in the session.
    #[arg(short = 'n', long, value_parser = run::rank_count())]
    ranks: usize,
    /// host:port, a port on loopback, or an address with any free port. Whoever can reach it and has the id can join.
    #[arg(short, long, default_value = "127.0.0.1:0", value_parser = address)]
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

fn address(text: &str) -> Result<SocketAddr> {
    let text = text.trim();
    if let Ok(ip) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Ok((ip, 0).into());
    } else if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let resolved = text.to_socket_addrs().ok().and_then(|addresses| addresses.min());
    resolved.context("expected host:port, [ipv6]:port, a port or an address")
}

pub fn main(options: &Options) -> Result<u8> {
    let &Options { ranks, listen, id, memory, timeout_ms } = options;
    ensure!(memory >= 1 << 20, "--memory is {memory} bytes; give 1M or more");
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    ensure!(
        files > 2 * ranks as u64 + 8,
        "{ranks} ranks need two descriptors each, and the limit is {files}; raise ulimit -n"
    );

    let (id, timeout) = (id.map_or_else(SessionId::random, Ok)?, Duration::from_millis(timeout_ms.into()));
    let coordinator = Coordinator::bind(&CoordinatorOptions {
        address: listen,
        id,
        ranks,
        memory,
        timeout: (timeout_ms > 0).then_some(timeout),
    })?;
    let address = coordinator.address().unwrap_or(listen);
    if !address.ip().is_loopback() {
        eprintln!("gxcl: listening beyond loopback; a relay session is neither authenticated nor encrypted");
    }
    writeln!(std::io::stdout(), "{address} {id}")?;
    coordinator.run()?;
    Ok(0)
}
