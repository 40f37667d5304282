//! Reads the lists and addresses in `NCCL_` variables as NCCL does, and rewrites them in gxcl's stricter syntax.
//!
//! To NCCL each is a list, with commas, of entries `name:port:more`. Entries without a name are skipped, and a port is
//! whatever C's `atoi` makes of it. A variable in the `GXCL_` spelling passes through unchanged.

use super::environment::Variable;
use std::net::Ipv6Addr;

struct Entry<'a> {
    name: &'a str,
    /// This is -1 if the entry has none.
    port: i32,
}

fn entries(list: &str) -> impl Iterator<Item = Entry<'_>> {
    list.split(',').filter_map(|entry| {
        let mut fields = entry.split(':');
        let name = fields.next()?.trim();
        let port = fields.next().filter(|port| !port.is_empty()).map_or(-1, atoi);
        (!name.is_empty()).then_some(Entry { name, port })
    })
}

fn atoi(text: &str) -> i32 {
    let text = text.trim_start();
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let rest = unsigned.trim_start_matches(|character: char| character.is_ascii_digit());
    let number: i64 = text[..text.len() - rest.len()].parse().unwrap_or(0);
    number as i32
}

impl Variable {
    /// Rewrites `NCCL_SOCKET_IFNAME`. Returns `None` if it leaves the choice of interfaces open.
    pub(super) fn into_interface_filter(self) -> Option<Self> {
        // NCCL ignores a value of one character.
        if self.has_nccl_spelling() && self.value.len() == 1 {
            return None;
        }
        self.into_filter(|entry| entry.name.to_owned())
    }

    /// Rewrites `NCCL_IB_HCA`. Returns `None` if it leaves the choice of devices open.
    pub(super) fn into_device_filter(self) -> Option<Self> {
        self.into_filter(|Entry { name, port }| if port == -1 { name.to_owned() } else { format!("{name}:{port}") })
    }

    fn into_filter(self, format_entry: impl Fn(Entry) -> String) -> Option<Self> {
        if !self.has_nccl_spelling() {
            return Some(self);
        }
        let list = self.value.strip_prefix('^').unwrap_or(&self.value);
        let list = list.strip_prefix('=').unwrap_or(list);
        let markers = &self.value[..self.value.len() - list.len()];
        let entries: Vec<_> = entries(list).map(format_entry).collect();
        if entries.is_empty() {
            return None;
        }
        Some(Self { value: format!("{markers}{}", entries.join(",")), name: self.name })
    }

    /// Rewrites `NCCL_COMM_ID`. A value that NCCL cannot use either stays as it is, for the error to quote.
    pub(super) fn into_address(self) -> Self {
        if !self.has_nccl_spelling() {
            return self;
        }
        match host_and_port(&self.value) {
            Some((host, port)) if port != 0 => Self { value: format!("{host}:{port}"), name: self.name },
            _ => self,
        }
    }
}

/// NCCL keeps the low 16 bits of a port, so a missing one is 65535.
fn host_and_port(address: &str) -> Option<(String, u16)> {
    if let Some(bracketed) = address.strip_prefix('[') {
        let (host, rest) = bracketed.split_once(']')?;
        let (ip, zone) = host.split_once('%').unwrap_or((host, ""));
        let ip: Ipv6Addr = ip.parse().ok()?;
        // Only a link-local address needs its zone, and gxcl cannot dial those.
        if ip.is_unicast_link_local() && !zone.is_empty() {
            return None;
        }
        return Some((format!("[{ip}]"), atoi(rest.strip_prefix(':')?) as u16));
    }
    // Unlike NCCL, gxcl takes an IPv6 address without brackets.
    if address.rsplit_once(':').is_some_and(|(host, _)| host.parse::<Ipv6Addr>().is_ok()) {
        return None;
    }
    let first = entries(address).next()?;
    Some((first.name.to_owned(), first.port as u16))
}
