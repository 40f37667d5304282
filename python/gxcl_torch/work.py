"""A gxcl request in the form of PyTorch's Work."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import gxcl
import torch
import torch.distributed as dist
from torch import Tensor

from gxcl_torch.membership import Membership
from gxcl_torch.staging import Outputs

NO_TIMEOUT = timedelta(0)

# This makes the calls of a request, on memory that it gets from its argument.
Issue = Callable[[Outputs], object]


class Work(dist.Work):
    """What collectives have in common with sends and receives. Making one starts its calls."""

    def __init__(self, membership: Membership, issue: Issue, result: list[Tensor]) -> None:
        super().__init__()
        self._membership = membership
        self._result = result
        self._outputs = Outputs()
        self._future: torch.futures.Future[list[Tensor]] | None = None
        try:
            with gxcl.Request() as self._request:
                issue(self._outputs)
        except gxcl.Error as error:
            membership.explain(error)
            raise

    def _wait_for_request(self, timeout: timedelta) -> None:
        raise NotImplementedError

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        """Return True, or raise. If `timeout` passes, the call goes on, and can be waited for again."""
        try:
            self._wait_for_request(timeout)
        except gxcl.Error as error:
            self._membership.explain(error)
            raise
        if self._membership.pending_copies.queue:
            self._membership.pending_copies.copy_back_completed()
        self._outputs.copy_back()
        return True

    def is_completed(self) -> bool:
        if not self._request.done():
            return False
        # This copies the outputs back, which the program may read next.
        self.exception()
        return True

    def exception(self) -> gxcl.Error | None:
        try:
            if self._request.done():
                self.wait()
        except gxcl.Error as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[Tensor]:
        self.wait()
        return self._result

    def get_future(self) -> torch.futures.Future[list[Tensor]]:
        if self._future is None:
            self._future = self._make_future()
        return self._future

    def _make_future(self) -> torch.futures.Future[list[Tensor]]:
        done: torch.futures.Future[None] = torch.futures.Future()
        # C++, as in DDP, sees an error only if a callback has raised it. It would take `set_exception` for a result.
        future = done.then(lambda _: self.result())
        if self._request.done():
            done.set_result(None)
        else:
            self._request.add_done_callback(lambda _: self._membership.complete_future(lambda: done.set_result(None)))
        return future


class Collective(Work):
    def __init__(self, membership: Membership, issue: Issue, result: list[Tensor], options: Any) -> None:
        super().__init__(membership, issue, result)
        # PyTorch's options have a negative timeout unless the program has set one.
        self._own_timeout: timedelta = getattr(options, "timeout", NO_TIMEOUT)
        if self._outputs.has_copies:
            membership.pending_copies.queue.append((self._request, self._outputs))

    def _wait_for_request(self, timeout: timedelta) -> None:
        if timeout > NO_TIMEOUT:
            if not self._request.wait(timeout.total_seconds()):
                seconds = timeout.total_seconds()
                raise gxcl.TimeoutError(f"a collective is not complete after {seconds} s; `gxcl status` shows why")
        elif self._own_timeout > NO_TIMEOUT and not self._request.done():
            self._membership.wait_with_own_timeout(self._request, self._own_timeout)
        self._request.wait()


class Transfer(Work):
    """A send or a receive. `peer` is None in a receive from any source."""

    def __init__(self, membership: Membership, issue: Issue, result: list[Tensor], peer: int | None) -> None:
        super().__init__(membership, issue, result)
        self._peer = peer

    def _wait_for_request(self, timeout: timedelta) -> None:
        seconds = (timeout if timeout > NO_TIMEOUT else self._membership.timeout).total_seconds()
        if not self._request.wait(seconds):
            awaited = "a sender" if self._peer is None else f"a call of rank {self._peer}"
            own_rank = self._membership.communicator.rank
            raise gxcl.TimeoutError(f"on rank {own_rank}: a send or a receive has waited {seconds} s for {awaited}")

    def source_rank(self) -> int:
        return self._request.sources[0]

    _source_rank = source_rank
