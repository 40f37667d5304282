//! Hosts made of network namespaces, inside a user namespace of the test's own, so that no root is needed.

use super::{Child, Comm, Counter, isolated, place_in, set_env, sleep_ms, unique_name};
use std::os::fd::AsRawFd;

pub fn sh(script: &str) {
    let mut shell = std::process::Command::new("sh");
    let status = shell.args(["-ec", &format!("PATH=$PATH:/usr/sbin:/sbin; {script}")]).status().unwrap();
    assert!(status.success(), "{script}");
}

/// Each host is a sleeping process that holds a namespace.
pub struct Lab(Vec<Child>);

impl Lab {
    /// The hosts start with nothing but loopback.
    pub fn run(hosts: usize, experiment: impl FnOnce(&Lab)) {
        isolated(|| {
            let (user, group) = unsafe { (libc::getuid(), libc::getgid()) };
            assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNET) }, 0);
            for (file, text) in [
                ("setgroups", "deny".to_owned()),
                ("uid_map", format!("0 {user} 1")),
                ("gid_map", format!("0 {group} 1")),
            ] {
                std::fs::write(format!("/proc/self/{file}"), text).unwrap();
            }
            set_env("GXCL_SOCKET_IFNAME", "");
            let ready = Counter::new();
            let host = |_| {
                Child::spawn(|| {
                    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
                    sh("ip link set lo up");
                    ready.add(1);
                    sleep_ms(1_000_000);
                })
            };
            let lab = Lab((0..hosts).map(host).collect());
            ready.wait_for(hosts as u64);
            experiment(&lab);
        });
    }

    pub fn spawn(&self, host: usize, body: impl FnOnce()) -> Child {
        Child::spawn(|| {
            let namespace = std::fs::File::open(format!("/proc/{}/ns/net", self.0[host].pid())).unwrap();
            assert_eq!(unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) }, 0);
            body();
        })
    }

    pub fn sh(&self, host: usize, script: &str) {
        self.spawn(host, || sh(script)).join();
    }

    /// Gives an interface its address, and waits until the kernel calls it running.
    fn configure(&self, host: usize, name: &str, address: &str) {
        let nodad = if address.contains(':') { "nodad" } else { "" };
        self.sh(host, &format!("ip addr add {address} dev {name} {nodad}; until ip link show {name} | grep -q 'state UP'; do sleep 0.02; done"));
    }

    /// Puts every host on one switch, at `<prefix><host + 1>`.
    pub fn switch(&self, name: &str, prefix: &str) {
        sh(&format!("ip link add name {name} type bridge; ip link set {name} up"));
        for (host, holder) in self.0.iter().enumerate() {
            let (port, pid) = (format!("{name}p{host}"), holder.pid());
            sh(&format!(
                "ip link add name {port} type veth peer name {name} netns {pid}; ip link set {port} master {name} up"
            ));
            self.sh(host, &format!("ip link set {name} up"));
            self.configure(host, name, &format!("{prefix}{}/{}", host + 1, if prefix.contains(':') { 64 } else { 24 }));
        }
    }

    /// Joins two hosts directly, at `10.<a>.<b>.1` and `.2`.
    pub fn cable(&self, a: usize, b: usize) {
        self.sh(
            a,
            &format!(
                "ip link add name to{b} type veth peer name to{a} netns {}; ip link set to{b} up",
                self.0[b].pid()
            ),
        );
        self.sh(b, &format!("ip link set to{a} up"));
        self.configure(a, &format!("to{b}"), &format!("10.{a}.{b}.1/24"));
        self.configure(b, &format!("to{a}"), &format!("10.{a}.{b}.2/24"));
    }

    /// An interface that is up and leads nowhere.
    pub fn dead_end(&self, host: usize, name: &str, address: &str) {
        self.sh(
            host,
            &format!(
                "ip link add name {name} type veth peer name x{name}; ip link set {name} up; ip link set x{name} up"
            ),
        );
        self.configure(host, name, address);
    }

    /// Runs a job with rank r on `hosts[r]`. `prepare` sets each rank's environment.
    pub fn job(&self, hosts: &[usize], prepare: impl Fn(usize), body: impl Fn(Comm)) {
        let job = unique_name();
        let start = |(rank, &host)| {
            self.spawn(host, || {
                place_in(&job, rank, hosts.len());
                prepare(rank);
                let comm = Comm::from_env();
                body(comm);
                comm.destroy();
            })
        };
        hosts.iter().enumerate().map(start).collect::<Vec<_>>().into_iter().for_each(Child::join);
    }
}
