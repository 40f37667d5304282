//! The fields of ids, cards and lists of addresses, as bytes.

use crate::sys::socket::Address;
use std::net::{IpAddr, SocketAddr};

pub fn encode_address(address: &Address) -> Vec<u8> {
    match address {
        Address::Local(token) => [&[1][..], &token.to_le_bytes()].concat(),
        Address::Tcp(SocketAddr::V4(tcp)) => [&[4][..], &tcp.ip().octets(), &tcp.port().to_le_bytes()].concat(),
        Address::Tcp(SocketAddr::V6(tcp)) => [&[6][..], &tcp.ip().octets(), &tcp.port().to_le_bytes()].concat(),
    }
}

/// Takes fields off the front of some bytes.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    /// Bytes that follow their `u32` length.
    pub fn sized(&mut self) -> Option<&'a [u8]> {
        let len = u32::from_le_bytes(self.take()?);
        self.0.split_off(..len as usize)
    }

    pub fn address(&mut self) -> Option<Address> {
        let ip = match self.take()? {
            [1] => return Some(Address::Local(u64::from_le_bytes(self.take()?))),
            [4] => IpAddr::from(self.take::<4>()?),
            [6] => IpAddr::from(self.take::<16>()?),
            _ => return None,
        };
        Some(Address::Tcp(SocketAddr::new(ip, u16::from_le_bytes(self.take()?))))
    }
}
