//! Where this process runs, and who is at the other end of a socket.

/// Names of the running kernel, and of the network namespace in it.
pub fn locality() -> [String; 2] {
    #[cfg(test)]
    if let Some(host) = crate::simulation::world::host() {
        return [host.to_string(), String::new()];
    }
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let network = std::fs::read_link("/proc/thread-self/ns/net").unwrap_or_default();
    [boot, network.display().to_string()]
}

/// Who made the local socket that `fd` is connected to. On a TCP socket the user is -1.
pub(super) fn credentials_at(fd: i32) -> Option<libc::ucred> {
    let (mut peer, mut len) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: the call writes at most `len` bytes, and only looks at the descriptor.
    let status = unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len) };
    (status == 0).then_some(peer)
}

/// The process that made the local socket that `fd` is connected to, if that is what `fd` is.
pub fn at_other_end_of(fd: i32) -> Option<u32> {
    credentials_at(fd).filter(|peer| peer.pid > 0).map(|peer| peer.pid as u32)
}
