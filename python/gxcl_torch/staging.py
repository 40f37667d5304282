"""gxcl takes contiguous memory. This copies the tensors that are not, and lists of tensors, to such memory and back."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Sequence

import gxcl
import torch
from torch import Tensor

# A subclass may have no memory of its own.
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def check_is_dense_on_cpu(tensor: Tensor) -> None:
    if not tensor.is_cpu:
        raise gxcl.InvalidArgumentError(
            f"gxcl's PyTorch back end takes CPU tensors, and this one is on {tensor.device}; "
            'give its device a back end too, as in "cpu:gxcl,cuda:nccl"'
        )
    if tensor.layout != torch.strided:
        raise gxcl.InvalidArgumentError(f"this call takes dense tensors, and one has the layout {tensor.layout}")


def _is_usable_in_place(tensor: Tensor) -> bool:
    check_is_dense_on_cpu(tensor)
    return type(tensor) in _PLAIN_TYPES and tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def _empty(count: int, like: Sequence[Tensor]) -> Tensor:
    dtypes = {tensor.dtype for tensor in like}
    if len(dtypes) != 1:
        raise gxcl.InvalidArgumentError(f"the tensors of a list must have one type, and these have {dtypes}")
    for tensor in like:
        check_is_dense_on_cpu(tensor)
    # The device is named, since the program may have made another one the default.
    return torch.empty(count, dtype=dtypes.pop(), device="cpu")


def _pair_with_blocks(tensors: Sequence[Tensor], joined: Tensor) -> list[tuple[Tensor, Tensor]]:
    blocks = joined.split([tensor.numel() for tensor in tensors])
    return [(tensor, block.view(tensor.shape)) for tensor, block in zip(tensors, blocks, strict=True)]


def joined_input(tensors: Sequence[Tensor]) -> Tensor:
    """Return a copy of the tensors, one after the other."""
    joined = _empty(sum(tensor.numel() for tensor in tensors), tensors)
    for tensor, block in _pair_with_blocks(tensors, joined):
        block.copy_(tensor.detach())
    return joined


def contiguous_input(tensor: Tensor) -> Tensor:
    return tensor if _is_usable_in_place(tensor) else joined_input([tensor])


def input_beside(output: Tensor, tensor: Tensor, in_place_offset: int | None) -> Tensor:
    """Like `contiguous_input`, for a call that writes `output`. The two must have one type.

    gxcl lets them overlap only if the input starts `in_place_offset` bytes after the output, so otherwise it is copied.
    """
    if output.dtype != tensor.dtype:
        raise gxcl.InvalidArgumentError(f"the input is {tensor.dtype} and the output {output.dtype}; make them alike")
    memory = contiguous_input(tensor)
    offset = memory.data_ptr() - output.data_ptr()
    overlaps = -memory.nbytes < offset < output.nbytes
    return joined_input([memory]) if overlaps and offset != in_place_offset else memory


class Outputs:
    """Gives a call the memory to write, and copies that to the program's tensors once the call is complete."""

    def __init__(self) -> None:
        self._targets_and_copies: list[tuple[Tensor, Tensor]] = []
        self._other_step: Callable[[], None] | None = None
        self._lock = threading.Lock()

    @property
    def has_copies(self) -> bool:
        return bool(self._targets_and_copies) or self._other_step is not None

    def copy_back_by(self, step: Callable[[], None]) -> None:
        """Have `step` write the program's tensors, for a result that takes more than a copy."""
        self._other_step = step

    def contiguous(self, tensor: Tensor) -> Tensor:
        return tensor if _is_usable_in_place(tensor) else self.joined([tensor])

    def in_place(self, tensor: Tensor) -> Tensor:
        """Like `contiguous`, for a tensor that the call reads too."""
        if _is_usable_in_place(tensor):
            return tensor
        copy = joined_input([tensor])
        self._targets_and_copies += _pair_with_blocks([tensor], copy)
        return copy

    def joined(self, tensors: Sequence[Tensor]) -> Tensor:
        """Return memory for the tensors, one after the other."""
        joined = _empty(sum(tensor.numel() for tensor in tensors), tensors)
        self._targets_and_copies += _pair_with_blocks(tensors, joined)
        return joined

    def copy_back(self) -> None:
        """The call must have succeeded. Any thread may call this, any number of times."""
        if not self.has_copies:
            return
        with self._lock:
            # Only this mode can write every kind of tensor, whichever mode the thread is in.
            with torch.inference_mode():
                for target, copy in self._targets_and_copies:
                    target.copy_(copy)
            self._targets_and_copies = []
            if self._other_step is not None:
                self._other_step()
                self._other_step = None


class PendingCopies:
    """The outputs of a group's collectives that are yet to be copied back, in the order of the calls.

    A program may wait only for its last collective, or for a barrier, and then read the outputs of all.
    """

    def __init__(self) -> None:
        self.queue: deque[tuple[gxcl.Request, Outputs]] = deque()
        self._lock = threading.RLock()

    def copy_back_completed(self) -> None:
        with self._lock:
            while self.queue and self.queue[0][0].done():
                request, outputs = self.queue[0]
                # A call that has failed reports that through its own Work.
                with contextlib.suppress(gxcl.Error):
                    request.wait()
                    outputs.copy_back()
                self.queue.popleft()
