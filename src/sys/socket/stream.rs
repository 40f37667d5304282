//! Stream sockets, over TCP or within the host.

use super::creation::{FLAGS, system_address};
use crate::sys::address::{Address, Source};
use crate::sys::identity::peer_credentials;
use crate::sys::path_statistics::{ConnectionHealth, PathStatistics};
use crate::sys::process::PrivateFd;
use crate::sys::view::{View, ViewMut};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrAny, SocketType, sockopt,
};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

/// Repeats a call that a signal interrupts, and returns `None` if it would have blocked.
fn unless_blocked<T>(call: impl FnMut() -> rustix::io::Result<T>) -> io::Result<Option<T>> {
    match retry_on_intr(call) {
        Err(Errno::AGAIN) => Ok(None),
        other => Ok(Some(other?)),
    }
}

/// A TCP or Unix stream socket, either listening or connected. A method that would have to block returns `Ok(None)`.
#[derive(Debug)]
pub struct Socket(PrivateFd);

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Socket {
    /// Creates a socket of the address's family.
    fn create(address: &SocketAddrAny) -> io::Result<Self> {
        let socket = net::socket_with(address.address_family(), SocketType::STREAM, FLAGS, None)?;
        if address.address_family() != AddressFamily::UNIX {
            sockopt::set_tcp_nodelay(&socket, true)?;
            sockopt::set_socket_reuseaddr(&socket, true)?;
        }
        Ok(Self(socket.into()))
    }

    pub fn listen(address: Address) -> io::Result<Self> {
        let address = system_address(address)?;
        let socket = Self::create(&address)?;
        if address.address_family() == AddressFamily::INET6 {
            sockopt::set_ipv6_v6only(&socket, false)?;
        }
        net::bind(&socket, &address)?;
        net::listen(&socket, i32::MAX)?;
        Ok(socket)
    }

    /// Listens on every interface: by IPv4, and by IPv6 too if the kernel has it.
    pub fn listen_anywhere(port: u16) -> io::Result<Self> {
        match Self::listen(Address::Tcp((Ipv6Addr::UNSPECIFIED, port).into())) {
            Err(cause) if cause.kind() != io::ErrorKind::AddrInUse => {
                Self::listen(Address::Tcp((Ipv4Addr::UNSPECIFIED, port).into()))
            }
            other => other,
        }
    }

    /// Opens a second listener at one of this one's addresses, for the connections that come in through one interface.
    /// Those then answer through the same interface, whatever the routing table says.
    pub fn listen_on_interface_too(&self, address: SocketAddr, interface: u32) -> io::Result<Self> {
        // This socket was bound without the option, which has shown that no other process has the port.
        sockopt::set_socket_reuseport(self, true)?;
        let socket = Self::create(&address.into())?;
        sockopt::set_socket_reuseport(&socket, true)?;
        socket.set_option(libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX, interface as libc::c_int)?;
        net::bind(&socket, &address)?;
        net::listen(&socket, i32::MAX)?;
        Ok(socket)
    }

    /// Sets an option that rustix does not offer.
    fn set_option(&self, level: libc::c_int, name: libc::c_int, value: libc::c_int) -> io::Result<()> {
        let fd = self.as_fd().as_raw_fd();
        // SAFETY: the call reads one int, and `value` outlives it.
        let status = unsafe { libc::setsockopt(fd, level, name, (&raw const value).cast(), size_of_val(&value) as _) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    /// Starts to connect. A failure may show only at the first read.
    pub fn connect(address: Address) -> io::Result<Self> {
        Self::connect_from(None, address)
    }

    /// As [`Self::connect`], but from a chosen address and interface.
    pub fn connect_from(source: Option<Source>, address: Address) -> io::Result<Self> {
        let address = system_address(address)?;
        let socket = Self::create(&address)?;
        if let Some(Source { ip, interface }) = source {
            if let Some(interface) = interface {
                socket.set_option(libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX, interface as libc::c_int)?;
            }
            // The port is then chosen by the connect, which can use one port for many destinations.
            socket.set_option(libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, 1)?;
            net::bind(&socket, &SocketAddr::new(ip, 0))?;
        }
        match net::connect(&socket, &address) {
            // If nothing listens at a local port, the kernel may give this socket that very port and connect it to itself.
            Ok(()) | Err(Errno::INPROGRESS) if net::getsockname(&socket).is_ok_and(|own| own == address) => {
                Err(Errno::CONNREFUSED.into())
            }
            Ok(()) | Err(Errno::INPROGRESS | Errno::INTR) => Ok(socket),
            Err(cause) => Err(cause.into()),
        }
    }

    pub fn accept(&self) -> io::Result<Option<Self>> {
        let accepted = unless_blocked(|| net::accept_with(self, FLAGS))?;
        Ok(accepted.map(|socket| Self(socket.into())))
    }

    /// Returns this end's TCP address, or `None` for a Unix socket.
    pub fn local_address(&self) -> Option<SocketAddr> {
        net::getsockname(self).ok()?.try_into().ok()
    }

    /// Returns the other end's TCP address, or `None` for a Unix socket. An IPv4 peer has an IPv4 address on any socket.
    pub fn peer_address(&self) -> Option<SocketAddr> {
        let Ok(Some(address)) = net::getpeername(self) else { return None };
        let address = SocketAddr::try_from(address).ok()?;
        Some(SocketAddr::new(address.ip().to_canonical(), address.port()))
    }

    /// Whether this is a Unix socket whose other end belongs to this process's user, or to root.
    pub fn peer_is_own_user(&self) -> bool {
        peer_credentials(self.as_fd().as_raw_fd())
            .is_some_and(|peer| peer.uid == 0 || peer.uid == rustix::process::geteuid().as_raw())
    }

    /// Returns what the kernel knows of a TCP connection. For any other socket all fields are 0.
    fn tcp_info(&self) -> libc::tcp_info {
        let mut info = MaybeUninit::<libc::tcp_info>::zeroed();
        let mut len = size_of_val(&info) as libc::socklen_t;
        let fd = self.as_fd().as_raw_fd();
        // SAFETY: the call stores at most `len` bytes in `info`, whose fields are all integers. A failure leaves them 0.
        unsafe {
            libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, info.as_mut_ptr().cast(), &mut len);
            info.assume_init()
        }
    }

    pub fn health(&self) -> ConnectionHealth {
        const TCP_CLOSE: u8 = 7;
        // The kernel's shortest timeouts add up to 1.4 s by then.
        const UNANSWERED_TRANSMISSIONS: u8 = 3;
        let info = self.tcp_info();
        if info.tcpi_state == TCP_CLOSE {
            ConnectionHealth::Broken
        } else if info.tcpi_retransmits.max(info.tcpi_probes) >= UNANSWERED_TRANSMISSIONS {
            ConnectionHealth::BackingOff
        } else {
            ConnectionHealth::Working
        }
    }

    /// Stops a TCP connection in both directions. The kernel acknowledges no further input, so what can still be read is
    /// all that the peer may take for delivered. Closing the socket then discards the output.
    pub fn stop(&self) {
        self.reset_on_close();
        let _ = net::shutdown(self, net::Shutdown::Both);
    }

    /// Makes closing the socket discard its output, and reset the connection.
    pub fn reset_on_close(&self) {
        let _ = sockopt::set_socket_linger(self, Some(Duration::ZERO));
    }

    /// Returns `None` for a Unix socket, and until a round trip has been timed.
    pub fn path_statistics(&self) -> Option<PathStatistics> {
        let info = self.tcp_info();
        (1..u32::MAX).contains(&info.tcpi_min_rtt).then(|| PathStatistics {
            shortest_round_trip: Duration::from_micros(info.tcpi_min_rtt.into()),
            delivery_rate: info.tcpi_delivery_rate,
            delivered_bytes: info.tcpi_bytes_acked,
            busy_time: Duration::from_micros(info.tcpi_busy_time.saturating_sub(info.tcpi_rwnd_limited)),
        })
    }

    /// Lets the kernel buffer `bytes` of input that this process has not read yet, and returns how many it really will.
    ///
    /// It raises the low-water mark for a moment. That grows the buffer and, unlike `SO_RCVBUF`, leaves autotuning on.
    pub fn grow_receive_buffer(&self, bytes: libc::c_int) -> usize {
        for mark in [bytes, 1] {
            let _ = self.set_option(libc::SOL_SOCKET, libc::SO_RCVLOWAT, mark);
        }
        // The kernel counts its own bookkeeping against the buffer, and socket(7) sets half aside for that.
        sockopt::socket_recv_buffer_size(self).unwrap_or(0) / 2
    }

    /// Has the kernel probe an idle connection every 10 s, and end it after three probes without an answer.
    pub fn keep_alive(&self) {
        const INTERVAL: Duration = Duration::from_secs(10);
        const PROBES: u32 = 3;
        let _ = sockopt::set_tcp_keepidle(self, INTERVAL);
        let _ = sockopt::set_tcp_keepintvl(self, INTERVAL);
        let _ = sockopt::set_tcp_keepcnt(self, PROBES);
        let _ = sockopt::set_socket_keepalive(self, true);
    }

    /// Whether a read would find anything. A signal can make one call answer false wrongly.
    ///
    /// Unlike a read, this takes no lock that the kernel needs for arriving data.
    pub fn is_readable(&self) -> bool {
        let mut entry = libc::pollfd { fd: self.as_fd().as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: the one entry outlives the call.
        unsafe { libc::poll(&mut entry, 1, 0) > 0 }
    }

    /// Returns how many of the bytes written the peer's host has not yet acknowledged. A reset does not change it.
    pub fn unacknowledged(&self) -> usize {
        let mut bytes: libc::c_int = 0;
        // SAFETY: the call stores one int, into `bytes`.
        unsafe { libc::ioctl(self.as_fd().as_raw_fd(), libc::TIOCOUTQ, &mut bytes) };
        bytes as usize
    }

    /// Sends as much as fits of two views, one after the other, and returns the number of bytes sent.
    pub fn write(&self, parts: [View; 2]) -> io::Result<Option<usize>> {
        // SAFETY: the views are readable, and only the kernel reads the slices.
        let parts = parts.map(|part| IoSlice::new(unsafe { std::slice::from_raw_parts(part.as_ptr(), part.len()) }));
        if parts[1].is_empty() {
            return unless_blocked(|| net::send(self, &parts[0], SendFlags::NOSIGNAL));
        }
        unless_blocked(|| net::sendmsg(self, &parts, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL))
    }

    /// Receives what has arrived into a view, and returns the number of bytes. Zero means that the stream has ended.
    pub fn read(&self, target: ViewMut) -> io::Result<Option<usize>> {
        // SAFETY: the view is writable, and only the kernel writes the slice.
        let target =
            unsafe { std::slice::from_raw_parts_mut(target.as_mut_ptr().cast::<MaybeUninit<u8>>(), target.len()) };
        unless_blocked(|| net::recv(self, &mut *target, RecvFlags::empty()).map(|(_, bytes)| bytes))
    }

    /// Sends as much as fits, and returns the number of bytes. A Unix socket can pass a descriptor with the first byte.
    pub fn send(&self, bytes: &[u8], fd: Option<BorrowedFd>) -> io::Result<Option<usize>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if fd.is_some() {
            control.push(SendAncillaryMessage::ScmRights(fd.as_slice()));
        }
        unless_blocked(|| net::sendmsg(self, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL))
    }

    /// Receives what has arrived, and returns the number of bytes. Zero means that the stream has ended.
    ///
    /// If a descriptor came with the bytes, it is stored in `fd`.
    pub fn receive(&self, bytes: &mut [u8], fd: &mut Option<OwnedFd>) -> io::Result<Option<usize>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received =
            unless_blocked(|| net::recvmsg(self, &mut [IoSliceMut::new(bytes)], &mut control, RecvFlags::CMSG_CLOEXEC));
        if let Some(RecvAncillaryMessage::ScmRights(mut fds)) = control.drain().next() {
            *fd = fds.next();
        }
        Ok(received?.map(|message| message.bytes))
    }
}
