"""The group as a PyTorch Backend, which a ProcessGroup reaches through PyTorch's dispatcher. It needs PyTorch 2.14."""

from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Backend as TorchBackend

from gxcl_torch import monitored_barrier
from gxcl_torch.membership import Membership
from gxcl_torch.operations import Operations
from gxcl_torch.work import Issue, Work


class Backend(Operations, TorchBackend):  # type: ignore[misc]
    # PyTorch 2.14 crashes if a subclass inherits these.
    supports_coalescing = False
    supports_reconfigure = False
    supports_shrinking = False
    supports_splitting = True
    supports_time_estimate = False
    supports_window = False

    def __init__(self, membership: Membership) -> None:
        TorchBackend.__init__(self, membership.communicator.rank, membership.communicator.size)
        self._attach(membership)

    def _start(self, issue: Issue, result: list[Tensor], options: Any) -> Work:
        work = super()._start(issue, result, options)
        # A traced graph makes a synchronous call without waiting for its Work.
        if not getattr(options, "asyncOp", True):
            work.wait()
        return work

    @property
    def options(self) -> TorchBackend.Options:
        return TorchBackend.Options("gxcl", self._membership.timeout)

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool = False) -> None:
        monitored_barrier.run(self._membership, opts.timeout)

    def split(self, store: dist.Store, ranks: list[int], options: Any) -> "Backend | None":
        """PyTorch makes subgroups this way when the default group is bound to a GPU."""
        own_rank = self._communicator.rank
        if own_rank not in ranks:
            return None
        parent_ranks = self._membership.global_ranks or range(self._communicator.size)
        global_ranks = [parent_ranks[rank] for rank in ranks]
        return Backend(Membership(store, ranks.index(own_rank), len(ranks), options._timeout, global_ranks))
