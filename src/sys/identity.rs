//! Finds out where this process runs, and which process is at the other end of a Unix socket.

use crate::types::mix;

/// Returns the boot id of the running kernel and the name of this thread's network namespace, in that order.
///
/// Processes that agree on both can reach each other's Unix sockets. A name that cannot be read is empty.
pub fn locality() -> [String; 2] {
    #[cfg(test)]
    if let Some(host) = crate::simulation::world::host() {
        return [host.to_string(), String::new()];
    }
    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let network_namespace = std::fs::read_link("/proc/thread-self/ns/net").unwrap_or_default();
    [boot_id, network_namespace.display().to_string()]
}

/// Returns a number that is the same for processes that run in one place, and so have the same monotonic clock.
pub fn clock_id() -> u64 {
    let time_namespace = std::fs::read_link("/proc/self/ns/time").unwrap_or_default();
    // Virtual machines that were cloned from one snapshot differ only in their names.
    let host = rustix::system::uname();
    let place = format!("{:?} {time_namespace:?} {:?}", locality(), host.nodename());
    place.bytes().fold(0, |hash, byte| mix(hash, byte.into()))
}

/// Returns the process and the user that made the Unix socket that `fd` is connected to. On a TCP socket the user is -1.
pub(super) fn peer_credentials(fd: i32) -> Option<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of::<libc::ucred>() as libc::socklen_t;
    // SAFETY: the call writes at most `len` bytes into `peer`, and does not change the descriptor.
    let status = unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len) };
    (status == 0).then_some(peer)
}

/// Returns the id of the process at the other end of `fd`, or `None` unless that is a connected Unix socket.
pub fn peer_process_id(fd: i32) -> Option<u32> {
    let peer = peer_credentials(fd)?;
    (peer.pid > 0).then_some(peer.pid as u32)
}
