//! Encodes and decodes the fields of unique ids, peer infos and address lists. Numbers are little-endian.

use crate::sys::socket::Address;
use std::net::{IpAddr, SocketAddr};

// The first byte of an encoded address gives its family.
const LOCAL: u8 = 1;
const IPV4: u8 = 4;
const IPV6: u8 = 6;

pub fn encode_address(address: &Address) -> Vec<u8> {
    match address {
        Address::Local(token) => [&[LOCAL][..], &token.to_le_bytes()].concat(),
        Address::Tcp(SocketAddr::V4(tcp)) => [&[IPV4][..], &tcp.ip().octets(), &tcp.port().to_le_bytes()].concat(),
        Address::Tcp(SocketAddr::V6(tcp)) => [&[IPV6][..], &tcp.ip().octets(), &tcp.port().to_le_bytes()].concat(),
    }
}

/// Appends the length of `field` as a `u32`, and then the field.
pub fn push_sized(bytes: &mut Vec<u8>, field: &[u8]) {
    bytes.extend((field.len() as u32).to_le_bytes());
    bytes.extend(field);
}

/// Takes fields off the front of a slice. Each method returns `None` if the field is cut short or invalid.
pub struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    pub fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.rest.split_off(..N)?.try_into().ok()
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.take().map(u8::from_le_bytes)
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.take().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_le_bytes)
    }

    /// Reads a field that [`push_sized`] has written.
    pub fn sized(&mut self) -> Option<&'a [u8]> {
        let len = self.u32()?;
        self.rest.split_off(..len as usize)
    }

    /// Reads a field that [`encode_address`] has written.
    pub fn address(&mut self) -> Option<Address> {
        let ip = match self.u8()? {
            LOCAL => return Some(Address::Local(self.u64()?)),
            IPV4 => IpAddr::from(self.take::<4>()?),
            IPV6 => IpAddr::from(self.take::<16>()?),
            _ => return None,
        };
        Some(Address::Tcp(SocketAddr::new(ip, self.u16()?)))
    }
}
