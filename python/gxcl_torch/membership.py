"""This process's membership of one PyTorch group: its communicator, and how that is made through PyTorch's store."""

import contextlib
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import gxcl
import torch.distributed as dist

from gxcl_torch.staging import PendingCopies

_ID_KEY = "gxcl/unique-id"

# The group's timeout overrides these, which gxcl's messages advise to raise.
_TIMEOUT_VARIABLES = re.compile("GXCL_(INIT_)?TIMEOUT_MS")

# A callback of a future may wait for another future, so each needs a thread. They are started only as needed.
_MAX_FUTURE_THREADS = 64


class Membership:
    def __init__(
        self, store: dist.Store, rank: int, size: int, timeout: timedelta, global_ranks: Sequence[int]
    ) -> None:
        """Join the group's other ranks. `global_ranks` is empty for the default group."""
        self.global_ranks = list(global_ranks)
        try:
            self.communicator = _join(store, rank, size, timeout)
        except gxcl.Error as error:
            self.explain(error)
            raise
        # PyTorch lets any thread use a group, also while another waits.
        self.communicator.share_between_threads()
        self.set_timeout(timeout)
        self.pending_copies = PendingCopies()
        self._future_threads = ThreadPoolExecutor(_MAX_FUTURE_THREADS, "gxcl-future")
        self.monitored_barriers = 0

    def set_timeout(self, timeout: timedelta) -> None:
        self.timeout = timeout
        self._limit_collectives(timeout)

    def _limit_collectives(self, timeout: timedelta) -> None:
        # A program may post a receive hours ahead, so the time of a send or a receive counts only in its wait.
        self.communicator.set_timeout(timeout.total_seconds(), collectives_only=True)

    def complete_future(self, complete: Callable[[], object]) -> None:
        """The program's callbacks may block, which they must not do on gxcl's one callback thread."""
        try:
            self._future_threads.submit(complete)
        except RuntimeError:
            # The pool takes no more work once the main thread has returned, but other threads may still train.
            complete()

    def wait_with_own_timeout(self, request: gxcl.Request, timeout: timedelta) -> None:
        """Wait for a collective whose options override the group's timeout."""
        # A shorter timeout is not set at once, since it would apply to the other outstanding calls too.
        self._limit_collectives(max(timeout, self.timeout))
        try:
            if not request.wait(timeout.total_seconds()):
                # gxcl's own error names the ranks that have not arrived.
                self._limit_collectives(timeout)
                request.wait()
        finally:
            self._limit_collectives(self.timeout)

    def explain(self, error: gxcl.Error) -> None:
        """Put a message of the library's in the terms of a PyTorch program."""
        message = _TIMEOUT_VARIABLES.sub("the timeout of the process group", str(error))
        error.args = (message + self.note_on_ranks,)

    @property
    def note_on_ranks(self) -> str:
        """gxcl's messages number the ranks within the group. This gives their global numbers, where those differ."""
        if self.global_ranks == list(range(len(self.global_ranks))):
            return ""
        return f"; these are ranks of a subgroup, whose global ranks are {self.global_ranks}"


def _join(store: dist.Store, rank: int, size: int, timeout: timedelta) -> gxcl.Communicator:
    if size == 1:
        return gxcl.Communicator.init_all(1)[0]
    seconds = timeout.total_seconds()
    if rank == 0:
        unique_id = gxcl.unique_id()
        store.set(_ID_KEY, unique_id)  # type: ignore[arg-type]
        try:
            communicator = gxcl.Communicator(unique_id, rank, size, timeout=seconds)
        finally:
            # A group that is made again after a destroy or a restart has the same key, and must not find this id.
            # A store that is written in Python may lack this method, and then serves for one group of each name.
            with contextlib.suppress(RuntimeError):
                store.delete_key(_ID_KEY)
    else:
        communicator = gxcl.Communicator(_wait_for_id(store, timeout), rank, size, timeout=seconds)
    # No rank may get as far as that next group before the key is gone.
    communicator.set_timeout(seconds)
    communicator.barrier()
    return communicator


def _wait_for_id(store: dist.Store, timeout: timedelta) -> bytes:
    try:
        store.wait([_ID_KEY], timeout)
        return store.get(_ID_KEY)
    except RuntimeError as error:
        raise gxcl.TimeoutError(f"rank 0 has not started to make the group: {error}") from error
