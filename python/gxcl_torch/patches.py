"""Two changes to PyTorch, which are made with the first gxcl group. Neither affects another back end."""

import functools
import weakref
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from gxcl_torch import versions
from gxcl_torch.process_group import ProcessGroup


@functools.cache
def apply() -> None:
    _keep_the_work_of_a_join()
    if not versions.ALLOWS_ANY_MONITORED_BARRIER:
        _allow_monitored_barriers()


def _keep_the_work_of_a_join() -> None:
    """Under `DistributedDataParallel.join`, Python hands a Work to the C++ reducer in each forward pass, and drops it.

    The reducer's wait would then never return, for the reason that `work_lifetime.py` gives.
    """
    reducer_class: Any = dist.Reducer
    hand_over = reducer_class._set_forward_pass_work_handle
    works_by_reducer: weakref.WeakKeyDictionary[object, object] = weakref.WeakKeyDictionary()

    def keep_and_hand_over(reducer: object, work: object, *arguments: object) -> None:
        works_by_reducer[reducer] = work
        hand_over(reducer, work, *arguments)

    reducer_class._set_forward_pass_work_handle = keep_and_hand_over


def _allow_monitored_barriers() -> None:
    only_on_gloo = c10d.monitored_barrier

    @functools.wraps(only_on_gloo)
    def monitored_barrier(group: Any = None, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        chosen_group = dist.group.WORLD if group is None else group
        if not isinstance(chosen_group, ProcessGroup):
            only_on_gloo(group, timeout, wait_all_ranks)
        else:
            chosen_group.monitored_barrier(timedelta(seconds=timeout) if isinstance(timeout, float) else timeout)

    dist.monitored_barrier = monitored_barrier
    c10d.monitored_barrier = monitored_barrier
