//! What every kind of socket is created with: its flags, and its address in the kernel's form.

use crate::sys::address::Address;
use rustix::net::{SocketAddrAny, SocketAddrUnix, SocketFlags};
use std::io::{self, Write};

pub const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub fn system_address(address: Address) -> io::Result<SocketAddrAny> {
    match address {
        Address::Local(token) => {
            // The name is built on the stack, because waking a peer must not allocate.
            let mut name = [0; "gxcl-".len() + 16];
            write!(&mut name[..], "gxcl-{token:016x}")?;
            Ok(SocketAddrUnix::new_abstract_name(&name)?.into())
        }
        Address::Tcp(address) => Ok(address.into()),
    }
}
