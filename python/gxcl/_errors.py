"""The exceptions. There is a class for each of gxcl's result codes that a program can act on."""

import builtins
from collections.abc import Iterable


class Error(RuntimeError):
    """A call has failed. The message says what happened, on which rank, and what to do."""

    __module__ = "gxcl"

    failed_ranks: list[int]
    """The communicator's ranks that were known to be gone or silent, as `Communicator.shrink` takes them."""

    def __init__(self, message: str, failed_ranks: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.failed_ranks = list(failed_ranks)


class InvalidArgumentError(Error, ValueError):
    """An argument or a setting is invalid. The call has had no effect."""

    __module__ = "gxcl"


class InvalidUsageError(Error):
    """Calls that are valid alone do not fit together, on one rank or among several."""

    __module__ = "gxcl"


class RemoteError(Error):
    """A rank that the call needs has died, or has ended its communicator."""

    __module__ = "gxcl"


class TimeoutError(Error, builtins.TimeoutError):
    """One of gxcl's timeouts has expired."""

    __module__ = "gxcl"
