"""The types and the documentation of the extension module, whose source is in python/src."""

from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any, Literal, Protocol, Self, TypeAlias, final, type_check_only

from typing_extensions import Buffer

__all__ = ["VERSION", "Communicator", "Group", "Range", "Request", "run_tool", "send_logs_to", "unique_id"]

@type_check_only
class _HasDLPack(Protocol):
    def __dlpack__(self) -> Any: ...

_Array: TypeAlias = Buffer | _HasDLPack
_Op: TypeAlias = Literal["sum", "prod", "min", "max", "avg", "band", "bor", "bxor"]
_CompressedSum: TypeAlias = Literal["bf16sum", "int8sum"]

VERSION: str

def unique_id() -> bytes:
    """Make the id of one new communicator. Hand it to the other ranks by any means, and keep it secret."""
@final
class Communicator:
    """One rank of a communicator. Its calls block, unless they are inside a `Group` or a `Request`.

    An array must be contiguous host memory. Its shape does not matter. `dtype`, such as "bfloat16", makes a call take
    the bytes of its arrays as that type. Counts and displacements are in elements, and have an entry for each rank.
    """

    def __new__(cls, unique_id: bytes, rank: int, size: int, *, timeout: float | None = None) -> Self:
        """Join the communicator with this id, and wait at most `timeout` seconds for its other ranks."""

    @staticmethod
    def from_env(*, timeout: float | None = None) -> Communicator:
        """Join the job that a launcher has started this process in. Without one, the process is the only rank."""

    @staticmethod
    def init_all(size: int) -> list[Communicator]:
        """Make every rank of a communicator. Give each a thread, or drive them all from one in a `Group`."""

    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    def barrier(self) -> None:
        """Return once every rank has made the call."""

    def broadcast(self, array: _Array, root: int = 0, *, dtype: str | None = None) -> None:
        """Copy the root's array to every rank's."""

    def all_reduce(
        self, array: _Array, out: _Array | None = None, *, op: _Op | _CompressedSum = ..., dtype: str | None = None
    ) -> None:
        """Reduce every rank's array into every rank's `out`, or in place. The default `op` is "sum"."""

    def reduce(
        self, array: _Array, out: _Array | None = None, *, root: int = 0, op: _Op = ..., dtype: str | None = None
    ) -> None:
        """Reduce every rank's array into the root's `out`, or into its array."""

    def reduce_scatter(
        self,
        array: _Array,
        out: _Array,
        *,
        op: _Op = ...,
        counts: Sequence[int] | None = None,
        dtype: str | None = None,
    ) -> None:
        """Reduce every rank's array, and give rank r block r of the result. Without `counts` the blocks are equal."""

    def all_gather(
        self,
        array: _Array,
        out: _Array,
        *,
        counts: Sequence[int] | None = None,
        displacements: Sequence[int] | None = None,
        dtype: str | None = None,
    ) -> None:
        """Put rank r's array in block r of every rank's `out`. Without `counts` the blocks are equal."""

    def gather(self, array: _Array, out: _Array | None = None, *, root: int = 0, dtype: str | None = None) -> None:
        """Put rank r's array in block r of the root's `out`. The other ranks need no `out`."""

    def scatter(self, array: _Array | None, out: _Array, *, root: int = 0, dtype: str | None = None) -> None:
        """Put block r of the root's array in rank r's `out`. The other ranks need no array."""

    def all_to_all(
        self,
        array: _Array,
        out: _Array,
        *,
        send_counts: Sequence[int] | None = None,
        recv_counts: Sequence[int] | None = None,
        send_displacements: Sequence[int] | None = None,
        recv_displacements: Sequence[int] | None = None,
        dtype: str | None = None,
    ) -> None:
        """Put block j of rank i's array in block i of rank j's `out`. Without counts the blocks are equal."""

    def send(self, array: _Array, peer: int, *, tag: int = 0, dtype: str | None = None) -> None:
        """Send the array to a peer, whose receive must have as many bytes. Messages with one tag keep their order."""

    def recv(self, array: _Array, peer: int | None = None, *, tag: int = 0, dtype: str | None = None) -> int | None:
        """Receive the next message with this tag from a peer, or from any. Return the sender, or None in a group."""

    def split(self, color: int | None, key: int = 0) -> Communicator | None:
        """Make a communicator of the ranks with the same color, in the order of their keys. All ranks must call it."""

    def shrink(self, excluded: Sequence[int]) -> Communicator:
        """Make a communicator of the ranks that are not excluded. Those alone call it, with the same list."""

    def shrink_to_survivors(self) -> Communicator:
        """Revoke this communicator, agree on the failed ranks, and make one of the rest. Every live rank calls it."""

    def unique_id(self) -> bytes:
        """Make the id for the next `grow`. One rank calls it, and hands the id to the newcomers."""

    def grow(self, size: int) -> Communicator:
        """Make a communicator of `size` ranks: all of these, which call it, and newcomers, which join the id."""

    def set_timeout(self, seconds: float | None, *, collectives_only: bool = False) -> None:
        """Set how long a call waits for a live peer to make its own. None is for ever."""

    def share_between_threads(self) -> None:
        """Let several threads be in calls at once.

        A cycle of waits is then a warning, and no longer an error. A call that Ctrl-C interrupts goes on unseen.
        """

    def failed_ranks(self) -> list[int]:
        """Return the ranks that are known to be gone or silent."""

    def counters(self) -> dict[str, float]:
        """Return this rank's calls, bytes, seconds in calls, seconds waiting and reconnects so far."""

    def peer_counters(self, peer: int) -> dict[str, float]:
        """Return what this rank has sent to and received from a peer, and how long it has waited for it."""

    def range(self, name: str) -> Range:
        """Name a `with` block in this rank's timeline. Without GXCL_TIMELINE it does nothing."""

    def check(self) -> None:
        """Raise the error that has ended the communicator, if there is one."""

    def finalize(self) -> None:
        """Wait until the peers have made this rank's calls, and raise any mismatch. No call may follow."""

    def revoke(self) -> None:
        """Make every call fail, from any thread. The communicator can still be shrunk or split."""

    def abort(self) -> None:
        """Make every call fail, from any thread, and free the communicator."""

    def close(self) -> None:
        """Free the communicator, once what it has sent has been delivered. Dropping it does the same."""

    def __enter__(self) -> Self: ...
    def __exit__(
        self, kind: type[BaseException] | None, exception: BaseException | None, traceback: TracebackType | None, /
    ) -> None:
        """Close the communicator, or abort it after an exception."""

@final
class Range:
    """A named range of this thread in a rank's timeline."""

    def __enter__(self) -> None: ...
    def __exit__(
        self, kind: type[BaseException] | None, exception: BaseException | None, traceback: TracebackType | None, /
    ) -> None: ...

@final
class Group:
    """Collects the calls that this thread makes in a `with` block, and runs them together when the block ends."""

    def __enter__(self) -> None: ...
    def __exit__(
        self, kind: type[BaseException] | None, exception: BaseException | None, traceback: TracebackType | None, /
    ) -> None: ...

@final
class Request:
    """A group that starts when its `with` block ends, and runs in the background. It keeps its arrays alive."""

    def __enter__(self) -> Self: ...
    def __exit__(
        self, kind: type[BaseException] | None, exception: BaseException | None, traceback: TracebackType | None, /
    ) -> None: ...
    def wait(self, timeout: float | None = None) -> bool:
        """Wait until it is done, and raise its error if it has one. Return False if `timeout` seconds pass first."""

    def done(self) -> bool:
        """Return whether it has ended, well or not."""

    @property
    def sources(self) -> list[int]:
        """The senders of its receives, in the order of the calls. It must be done."""

    def add_done_callback(self, callback: Callable[[Request], object]) -> None:
        """Have `callback(request)` run once it is done. All callbacks run on one thread of gxcl's, in turn."""

def send_logs_to(function: Callable[[int, str], None]) -> Callable[[], None]: ...
def run_tool(program: Sequence[str], arguments: Sequence[str]) -> int: ...
