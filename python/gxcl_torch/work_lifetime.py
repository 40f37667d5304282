"""Keeps the Python object of a collective's Work alive for C++, before PyTorch 2.8.

A Work that is written in Python is a C++ object with a Python object attached. If C++ has the last reference, the
Python object is freed, and a wait on what is left never returns.
"""

import inspect
from datetime import timedelta
from typing import Any, ClassVar

import torch

from gxcl_torch import versions
from gxcl_torch.work import NO_TIMEOUT, Collective


class _CollectiveThatStaysUntilUsed(Collective):
    """C++, as in DDP, either waits for a collective that it has started or takes its future, and does so once."""

    _unused: ClassVar[set[Collective]] = set()

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # A Python program holds the whole Work, and may drop it unused.
        if _calling_module() != "torch.distributed.distributed_c10d":
            self._unused.add(self)

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        self._unused.discard(self)
        return super().wait(timeout)

    def get_future(self) -> torch.futures.Future[list[torch.Tensor]]:
        self._unused.discard(self)
        return super().get_future()


def _calling_module() -> object:
    """Return the name of the innermost module on the stack that is not of this package."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return None if frame is None else frame.f_globals.get("__name__")


COLLECTIVE_CLASS: type[Collective] = Collective if versions.KEEPS_PYTHON_WORK_ALIVE else _CollectiveThatStaysUntilUsed
