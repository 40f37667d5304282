"""Makes hosts for benchmarks and tests: network namespaces on one switch. It needs iproute2, but not root."""

import os
import subprocess
import sys

INSIDE = "GXCL_IS_IN_OWN_NAMESPACES"


def enter_own_namespaces() -> None:
    """Start this script again inside its own user, network and mount namespaces, unless it is there."""
    if INSIDE not in os.environ:
        os.execvpe("unshare", ["unshare", "-rnm", sys.executable, *sys.argv], {**os.environ, INSIDE: "1"})


def make_hosts(count: int, rate: str | None = None) -> None:
    """Make host0 at 10.0.0.1, host1 at 10.0.0.2 and so on.

    The caller must be in its own namespaces, and can reach them.
    A rate, in tc's syntax, limits both directions of each link.
    """
    commands = [
        "mount -t tmpfs none /run",
        "ip link set lo up",
        "ip link add name switch type bridge",
        "ip addr add 10.0.0.254/24 dev switch",
        "ip link set switch up",
    ]
    for host in range(count):
        commands += [
            f"ip netns add host{host}",
            f"ip link add name port{host} type veth peer name eth0 netns host{host}",
            f"ip link set port{host} master switch up",
            f"ip -n host{host} addr add 10.0.0.{host + 1}/24 dev eth0",
            f"ip -n host{host} link set eth0 up",
            f"ip -n host{host} link set lo up",
        ]
    for command in commands:
        subprocess.run(command.split(), check=True)
    if rate is None:
        return
    shape = ["root", "tbf", "rate", rate, "burst", "256kb", "latency", "20ms"]
    for host in range(count):
        subprocess.run(["tc", "qdisc", "add", "dev", f"port{host}", *shape], check=True)
        subprocess.run(["tc", "-n", f"host{host}", "qdisc", "add", "dev", "eth0", *shape], check=True)
