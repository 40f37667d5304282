use std::fmt;
use std::net::SocketAddr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Address {
    /// A name in Linux's abstract socket namespace, which leaves no file.
    Local(u64),
    Tcp(SocketAddr),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(token) => write!(f, "@gxcl-{token:016x}"),
            Self::Tcp(address) => address.fmt(f),
        }
    }
}
