//! Finds the RDMA ports and GIDs that this host may use, and describes them to peers.

use crate::config::{RdmaSettings, filter_selects};
use crate::sys::verbs::{Device, Path, Port};
use std::fmt;
use std::net::Ipv6Addr;

/// This many ports fit in one frame of the RDMA set-up.
const MAX_PORTS: usize = 64;
/// The first bytes of an InfiniBand GID name its subnet.
const SUBNET_PREFIX_BYTES: usize = 8;

/// A port with one of its GIDs.
#[derive(Clone, Copy)]
pub struct RdmaPort {
    pub port: Port,
    gid_index: u8,
    gid: [u8; 16],
}

impl RdmaPort {
    pub fn info(&self) -> PortInfo {
        let Port { speed, largest_message, lid, mtu, is_ethernet, .. } = self.port;
        PortInfo { gid: self.gid, speed, largest_message, lid, mtu, is_ethernet }
    }

    /// Returns the path from this port to the queue pair `queue_number` on a peer's port.
    pub fn path_to(&self, theirs: PortInfo, queue_number: u32, settings: &RdmaSettings) -> Path {
        // Within one InfiniBand subnet the LID is enough. Everywhere else packets need a global routing header.
        let is_routed = theirs.is_ethernet || theirs.gid[..SUBNET_PREFIX_BYTES] != self.gid[..SUBNET_PREFIX_BYTES];
        Path {
            peer_queue_pair: queue_number,
            lid: theirs.lid,
            gid: is_routed.then_some((theirs.gid, self.gid_index)),
            mtu: theirs.mtu.min(self.port.mtu),
            traffic_class: settings.traffic_class,
            timeout: settings.timeout,
            retries: settings.retries,
        }
    }

    /// Without a setting, RoCE uses its routable version 2 GIDs, and InfiniBand its first GID.
    fn has_usable_gid(&self, settings: &RdmaSettings) -> bool {
        match settings.gid_index {
            Some(wanted) => self.gid_index == wanted,
            None if self.port.is_ethernet => {
                !Ipv6Addr::from(self.gid).is_unicast_link_local() && self.port.is_roce_v2(self.gid_index)
            }
            None => self.gid_index == 0,
        }
    }
}

impl fmt::Display for RdmaPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.port.is_ethernet { "RoCE" } else { "InfiniBand" };
        let gid = Ipv6Addr::from(self.gid).to_canonical();
        write!(f, "{}:{} ({kind}, GID {} is {gid})", self.port.device.name, self.port.number, self.gid_index)
    }
}

/// The ports that a rank may use, and the settings for connections through them.
pub struct RdmaPorts {
    pub all: Vec<RdmaPort>,
    pub settings: RdmaSettings,
}

impl RdmaPorts {
    /// Returns at least one port, or the reason why there is none.
    pub fn find(settings: &RdmaSettings) -> Result<Self, String> {
        let devices = Device::open_all(|name| is_selected(settings, name, None))?;
        let mut all = Vec::new();
        for port in devices.into_iter().flat_map(Device::ports) {
            if is_selected(settings, &port.device.name, Some(port.number)) {
                let candidates = port.gids().map(|(gid_index, gid)| RdmaPort { port, gid_index, gid });
                all.extend(candidates.filter(|candidate| candidate.has_usable_gid(settings)));
            }
        }
        if all.is_empty() {
            return Err("no port is up with a usable GID; see ibv_devinfo -v, GXCL_IB_HCA and GXCL_IB_GID_INDEX".into());
        }
        all.truncate(MAX_PORTS);
        Ok(Self { all, settings: settings.clone() })
    }
}

/// Whether the device filter selects a port, or for `None`, whether it may select some port of the device. Each entry of
/// the filter is a device's name, or `name:port`.
fn is_selected(settings: &RdmaSettings, device: &str, port: Option<u8>) -> bool {
    let Some(filter) = &settings.devices else { return true };
    let is_excluding = filter.starts_with('^');
    filter_selects(filter, |word, matches| {
        let Some((name, number)) = word.split_once(':') else { return matches(device, word) };
        let matches_port = match port {
            Some(port) => number.parse() == Ok(port),
            // Excluding one port must not exclude its whole device.
            None => !is_excluding,
        };
        matches(device, name) && matches_port
    })
}

/// What a peer is told about an [`RdmaPort`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortInfo {
    pub gid: [u8; 16],
    pub speed: u32,
    pub largest_message: u32,
    pub lid: u16,
    pub mtu: u8,
    pub is_ethernet: bool,
}

impl PortInfo {
    pub const BYTES: usize = 28;

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = self.gid.to_vec();
        bytes.extend(self.speed.to_le_bytes());
        bytes.extend(self.largest_message.to_le_bytes());
        bytes.extend(self.lid.to_le_bytes());
        bytes.push(self.mtu);
        bytes.push(self.is_ethernet.into());
        bytes
    }

    pub fn decode(bytes: &[u8; Self::BYTES]) -> Self {
        fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
            std::array::from_fn(|index| bytes[offset + index])
        }
        Self {
            gid: field(bytes, 0),
            speed: u32::from_le_bytes(field(bytes, 16)),
            largest_message: u32::from_le_bytes(field(bytes, 20)),
            lid: u16::from_le_bytes(field(bytes, 24)),
            mtu: bytes[26],
            is_ethernet: bytes[27] == 1,
        }
    }
}
