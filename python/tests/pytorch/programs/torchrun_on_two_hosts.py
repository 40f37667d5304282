"""Makes two hosts, and starts torchrun on each. It must run in a network and a mount namespace of its own."""

import os
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[4] / "benches"))

from hosts import make_hosts

make_hosts(2)
# The hosts share one kernel, so gxcl would find that they can share memory. It gets no other setting.
environment = {name: value for name, value in os.environ.items() if not name.startswith("GXCL_")}
environment["GXCL_TRANSPORTS"] = "tcp"
nodes = []
for host in range(2):
    job = ["--nnodes=2", "--nproc-per-node=2", f"--node-rank={host}", "--master-addr=10.0.0.1"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", *job, Path(__file__).with_name("sum.py"), "gxcl"]
    nodes.append(subprocess.Popen(["ip", "netns", "exec", f"host{host}", "timeout", "150", *torchrun], env=environment))
sys.exit(any([node.wait() for node in nodes]))
