//! The start of a rank's first contribution to a rendezvous: its version and its host. The other ranks read it, and so
//! does the root, to name hosts in the errors of the first round.

use crate::error::{Error, Result, ensure, error};
use crate::transport::Host;
use crate::transport::connection::codec::{Reader, push_sized};

/// Ranks share memory layouts and algorithms, so they must be the same release. The suffix tells apart builds that have
/// the same version number and different formats. Every rendezvous format starts with this string.
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+rendezvous.4");

pub fn encode(host: &Host) -> Vec<u8> {
    let mut bytes = Vec::new();
    push_sized(&mut bytes, VERSION.as_bytes());
    bytes.extend(host.locality);
    push_sized(&mut bytes, host.name().as_bytes());
    bytes
}

/// Reads the introduction of `rank`, and refuses another version.
pub fn decode(rank: usize, reader: &mut Reader) -> Result<Host> {
    let version = reader.sized().ok_or_else(|| unreadable(rank))?;
    let version = String::from_utf8_lossy(version);
    ensure!(version == VERSION, InvalidUsage, "rank {rank} runs gxcl {version}, not {VERSION}; use one version");
    let locality = reader.take().ok_or_else(|| unreadable(rank))?;
    let name = reader.sized().ok_or_else(|| unreadable(rank))?;
    Ok(Host::new(locality, name))
}

/// The error for a first contribution that is cut short or malformed.
pub fn unreadable(rank: usize) -> Error {
    error!(Remote, "rank {rank} sent unreadable peer info; run the same gxcl on every rank")
}

#[test]
fn an_introduction_round_trips_and_the_first_format_is_refused() {
    let host = Host::new([3; 16], b"c");
    assert_eq!(decode(1, &mut Reader::new(&encode(&host))).unwrap(), host);

    let mut first_format = Vec::new();
    push_sized(&mut first_format, b"0.1.0");
    first_format.extend([0; 200]);
    let refusal = decode(1, &mut Reader::new(&first_format)).unwrap_err();
    assert!(refusal.message().contains("use one version"));
}
