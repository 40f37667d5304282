"""The group as a PyTorch ProcessGroup.

A call from Python reaches these methods directly. Through a Backend it would cross into C++ and back, which takes
several times as long as a small all-reduce.
"""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import gxcl
import torch
import torch.distributed as dist

from gxcl_torch import compression, monitored_barrier, versions
from gxcl_torch.membership import Membership
from gxcl_torch.operations import CALLS, Operations
from gxcl_torch.work import Work

_SUM = dist.ReduceOp.SUM

# This is not 0 while something like `make_fx` or `CommDebugMode` watches the dispatcher.
_count_dispatch_modes = torch._C._len_torch_dispatch_stack

# PyTorch overloads these, as in `broadcast(tensor, root)`.
_CALLS_WITH_SHORT_FORMS = {
    "allgather",
    "allreduce",
    "barrier",
    "broadcast",
    "gather",
    "reduce",
    "reduce_scatter",
    "scatter",
}


class ProcessGroup(Operations, dist.ProcessGroup):  # type: ignore[misc]
    """The end of this file gives it its calls, which choose between those of `Operations` and PyTorch's own."""

    def __init__(self, store: dist.Store, membership: Membership) -> None:
        rank = membership.communicator.rank
        size = membership.communicator.size
        dist.ProcessGroup.__init__(self, rank, size)  # type: ignore[call-arg]
        self._attach(membership)
        self._store = store
        self._name = ""
        self._description = ""
        # This is an ordinary group on the same communicator, whose calls go through the dispatcher.
        self._dispatching_group: dist.ProcessGroup | None = None
        if versions.HAS_PYTHON_BACKENDS:
            from gxcl_torch.backend import Backend

            self._backend = Backend(membership)
            self._dispatching_group = dist.ProcessGroup(store, rank, size)
            # This group needs the Backend too, since parts of PyTorch ask a group for it.
            for group in (self, self._dispatching_group):
                group._register_backend(torch.device("cpu"), self.BackendType.CUSTOM, self._backend)
                group._set_default_backend(self.BackendType.CUSTOM)

    def allreduce(self, tensors: Any, *options: Any, **keywords: Any) -> Work | None:
        """A tensor-parallel model makes two synchronous sums for each layer and token, so those make no Work."""
        # Before PyTorch 2.8 the options lack `asyncOp`, and every caller expects a Work.
        opts: Any = options[0] if options else None
        is_synchronous_sum = not getattr(opts, "asyncOp", True) and opts.reduceOp == _SUM
        has_copies_pending = self._membership.pending_copies.queue
        if is_synchronous_sum and len(tensors) == 1 and not has_copies_pending and not _count_dispatch_modes():
            try:
                self._communicator.all_reduce(tensors[0], op=compression.sum_for(tensors[0], self._sum))
                return None
            except gxcl.InvalidArgumentError:
                # Nothing has happened. The general way copies the tensor, or says what is wrong.
                pass
            except gxcl.Error as error:
                self._membership.explain(error)
                raise
        work: Work = _general_allreduce(self, tensors, *options, **keywords)
        return work

    def monitored_barrier(self, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
        monitored_barrier.run(self._membership, self._membership.timeout if timeout is None else timeout)

    def split_group(self, *_arguments: Any, **_keywords: Any) -> Any:
        raise gxcl.InvalidUsageError("a gxcl group cannot be split in this way; use dist.new_group")

    def get_group_store(self) -> dist.Store:
        return self._store

    # PyTorch would keep or find the following in the group's Backends, and before 2.14 this group has none.

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]

    def setGroupName(self, name: str) -> None:
        self._name = name
        if self._dispatching_group is not None:
            self._dispatching_group._set_group_name(name)  # type: ignore[arg-type]

    def getGroupName(self) -> str:
        return self._name

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def getGroupDesc(self) -> str:
        return self._description


def _make_call(name: str) -> Callable[..., Any]:
    direct_call = getattr(Operations, name)
    pytorchs_call = getattr(dist.ProcessGroup, name)
    has_short_forms = name in _CALLS_WITH_SHORT_FORMS

    def call(self: ProcessGroup, *arguments: Any, **keywords: Any) -> Any:
        if _count_dispatch_modes():
            if self._dispatching_group is not None:
                return pytorchs_call(self._dispatching_group, *arguments, **keywords)
            _refuse_if_traced(name)
        if has_short_forms and not _is_full_form(arguments, keywords):
            # PyTorch's C++ makes the full form of the call, and comes back here.
            return pytorchs_call(self, *arguments, **keywords)
        return direct_call(self, *arguments, **keywords)

    return call


def _is_full_form(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    """The full form has lists of tensors, and then perhaps options, all kinds of which have a timeout."""
    if arguments and hasattr(arguments[-1], "timeout"):
        return True
    return keywords.keys() <= {"opts"} and all(isinstance(argument, list) for argument in arguments)


def _refuse_if_traced(name: str) -> None:
    """The traced graph would lack the call."""
    if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None:
        raise gxcl.InvalidUsageError(f"make_fx needs PyTorch 2.14 to trace {name} on gxcl; use a functional collective")


_general_allreduce = _make_call("allreduce")
for _name in CALLS:
    if _name not in vars(ProcessGroup):
        setattr(ProcessGroup, _name, _make_call(_name))
