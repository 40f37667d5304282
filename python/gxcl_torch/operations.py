"""The calls of a group, with the names and arguments of PyTorch's Backend and ProcessGroup.

Many of them take a list that holds one tensor, from the time when a rank could have several GPUs.
"""

import inspect
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Literal, TypeVar

import gxcl
from torch import Tensor
from torch.distributed import ProcessGroup, ReduceOp

from gxcl_torch import compression, sparse
from gxcl_torch.membership import Membership
from gxcl_torch.staging import Outputs, contiguous_input, input_beside, joined_input
from gxcl_torch.work import Issue, Transfer, Work
from gxcl_torch.work_lifetime import COLLECTIVE_CLASS

_Item = TypeVar("_Item")
_Operator = Literal["sum", "prod", "min", "max", "avg", "band", "bor", "bxor"]

_OPERATORS: dict[object, _Operator] = {
    ReduceOp.SUM: "sum",
    ReduceOp.PRODUCT: "prod",
    ReduceOp.MIN: "min",
    ReduceOp.MAX: "max",
    ReduceOp.AVG: "avg",
    ReduceOp.BAND: "band",
    ReduceOp.BOR: "bor",
    ReduceOp.BXOR: "bxor",
}

# A call that only moves data takes its tensors as bytes, so it serves types that gxcl does not know.
_BYTES = "uint8"


def _operator_of(options: Any) -> _Operator:
    kind = ReduceOp.SUM if options is None else options.reduceOp.op
    if kind not in _OPERATORS:
        raise gxcl.InvalidArgumentError(f"gxcl's PyTorch back end lacks the operator {kind}, as Gloo does")
    return _OPERATORS[kind]


def _root_of(options: Any) -> int:
    return 0 if options is None else int(options.rootRank)


def _only(items: Sequence[_Item]) -> _Item:
    if len(items) != 1:
        raise gxcl.InvalidArgumentError(f"the call takes one tensor from each rank, and was given {len(items)}")
    return items[0]


def _counts(tensors: Sequence[Tensor]) -> list[int]:
    return [tensor.numel() for tensor in tensors]


def _counts_unless_equal(tensors: Sequence[Tensor]) -> list[int] | None:
    counts = _counts(tensors)
    return None if len(set(counts)) == 1 else counts


class Operations:
    """A mix-in for the subclasses of ProcessGroup and of Backend."""

    _membership: Membership
    _communicator: gxcl.Communicator
    _sum: compression.Sum

    def _attach(self, membership: Membership) -> None:
        self._membership = membership
        self._communicator = membership.communicator
        self._sum = compression.read_setting()

    def _start(self, issue: Issue, result: list[Tensor], options: Any) -> Work:
        return COLLECTIVE_CLASS(self._membership, issue, result, options)

    def _one_for_each_rank(self, tensors: list[Tensor]) -> list[Tensor]:
        size = self._communicator.size
        if len(tensors) != size:
            raise gxcl.InvalidArgumentError(
                f"a list has {len(tensors)} tensors, and needs one for each of {size} ranks"
            )
        return tensors

    def barrier(self, opts: Any = None) -> Work:
        return self._start(lambda _: self._communicator.barrier(), [], opts)

    def broadcast(self, tensors: list[Tensor], opts: Any = None) -> Work:
        tensor = _only(tensors)
        root = _root_of(opts)

        def issue(staged: Outputs) -> None:
            memory = contiguous_input(tensor) if root == self._communicator.rank else staged.contiguous(tensor)
            self._communicator.broadcast(memory, root, dtype=_BYTES)

        return self._start(issue, tensors, opts)

    def allreduce(self, tensors: list[Tensor], opts: Any = None) -> Work | None:
        tensor = _only(tensors)
        if tensor.is_sparse:
            return self._start(sparse.prepare_all_reduce(self._membership, tensor, _operator_of(opts)), tensors, opts)
        return Operations.allreduce_coalesced(self, tensors, opts)

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any = None) -> Work:
        operator = _operator_of(opts)

        def issue(staged: Outputs) -> None:
            for tensor in tensors:
                op = compression.sum_for(tensor, self._sum) if operator == "sum" else operator
                self._communicator.all_reduce(staged.in_place(tensor), op=op)

        return self._start(issue, tensors, opts)

    def reduce(self, tensors: list[Tensor], opts: Any = None) -> Work:
        tensor = _only(tensors)
        root = _root_of(opts)

        def issue(staged: Outputs) -> None:
            memory = staged.in_place(tensor) if root == self._communicator.rank else contiguous_input(tensor)
            self._communicator.reduce(memory, root=root, op=_operator_of(opts))

        return self._start(issue, tensors, opts)

    def allgather(self, output_lists: list[list[Tensor]], inputs: list[Tensor], opts: Any = None) -> Work:
        """`output_lists[i][r]` gets input i of rank r."""

        def issue(staged: Outputs) -> None:
            for outputs, tensor in zip(output_lists, inputs, strict=True):
                joined = staged.joined(self._one_for_each_rank(outputs))
                self._communicator.all_gather(contiguous_input(tensor), joined, counts=_counts_unless_equal(outputs))

        return self._start(issue, [output for outputs in output_lists for output in outputs], opts)

    def allgather_coalesced(self, output_lists: list[list[Tensor]], inputs: list[Tensor], opts: Any = None) -> Work:
        """`output_lists[r][i]` gets input i of rank r."""
        lists_by_input = [list(outputs) for outputs in zip(*output_lists, strict=True)]
        return Operations.allgather(self, lists_by_input, inputs, opts)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return Operations.all_gather_single_coalesced(self, [output], [tensor], opts)

    def all_gather_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        def issue(staged: Outputs) -> None:
            for output, tensor in zip(outputs, inputs, strict=True):
                whole = staged.contiguous(output)
                block = input_beside(whole, tensor, self._communicator.rank * tensor.nbytes)
                self._communicator.all_gather(block, whole, dtype=_BYTES)

        return self._start(issue, outputs, opts)

    def reduce_scatter(self, outputs: list[Tensor], input_lists: list[list[Tensor]], opts: Any = None) -> Work:
        operator = _operator_of(opts)

        def issue(staged: Outputs) -> None:
            for output, inputs in zip(outputs, input_lists, strict=True):
                joined = joined_input(self._one_for_each_rank(inputs))
                counts = _counts_unless_equal(inputs)
                self._communicator.reduce_scatter(joined, staged.contiguous(output), op=operator, counts=counts)

        return self._start(issue, outputs, opts)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return Operations.reduce_scatter_single_coalesced(self, [output], [tensor], opts)

    def reduce_scatter_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        operator = _operator_of(opts)

        def issue(staged: Outputs) -> None:
            for output, tensor in zip(outputs, inputs, strict=True):
                block = staged.contiguous(output)
                whole = input_beside(block, tensor, -self._communicator.rank * block.nbytes)
                self._communicator.reduce_scatter(whole, block, op=operator)

        return self._start(issue, outputs, opts)

    def gather(self, output_lists: list[list[Tensor]], inputs: list[Tensor], opts: Any = None) -> Work:
        root = _root_of(opts)
        outputs = self._one_for_each_rank(_only(output_lists)) if root == self._communicator.rank else []
        return self._gather(lambda staged: staged.joined(outputs), _only(inputs), outputs, opts)

    def gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self._gather(lambda staged: staged.contiguous(output), tensor, [output], opts)

    def _gather(self, stage: Callable[[Outputs], Tensor], tensor: Tensor, result: list[Tensor], opts: Any) -> Work:
        """`stage` gives the memory that the root gathers into."""
        root = _root_of(opts)

        def issue(staged: Outputs) -> None:
            if root == self._communicator.rank:
                whole = stage(staged)
                block = input_beside(whole, tensor, root * tensor.nbytes)
                self._communicator.gather(block, whole, root=root, dtype=_BYTES)
            else:
                self._communicator.gather(contiguous_input(tensor), root=root, dtype=_BYTES)

        return self._start(issue, result, opts)

    def scatter(self, outputs: list[Tensor], input_lists: list[list[Tensor]], opts: Any = None) -> Work:
        root = _root_of(opts)

        def issue(staged: Outputs) -> None:
            block = staged.contiguous(_only(outputs))
            whole = None
            if root == self._communicator.rank:
                whole = input_beside(block, joined_input(self._one_for_each_rank(_only(input_lists))), None)
            self._communicator.scatter(whole, block, root=root, dtype=_BYTES)

        return self._start(issue, outputs, opts)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        def issue(staged: Outputs) -> None:
            self._communicator.all_to_all(
                joined_input(self._one_for_each_rank(inputs)),
                staged.joined(self._one_for_each_rank(outputs)),
                send_counts=_counts(inputs),
                recv_counts=_counts(outputs),
            )

        return self._start(issue, outputs, opts)

    def all_to_all_single(
        self, output: Tensor, tensor: Tensor, output_rows: list[int], input_rows: list[int], opts: Any = None
    ) -> Work:
        def issue(staged: Outputs) -> None:
            memory = staged.contiguous(output)
            # The call always has counts, because equal blocks on this rank say nothing about the other ranks' blocks.
            self._communicator.all_to_all(
                input_beside(memory, tensor, None),
                memory,
                send_counts=self._bytes_of_blocks(tensor, input_rows),
                recv_counts=self._bytes_of_blocks(output, output_rows),
                dtype=_BYTES,
            )

        return self._start(issue, [output], opts)

    def _bytes_of_blocks(self, tensor: Tensor, rows_of_blocks: list[int]) -> list[int]:
        """The blocks are cut along the first dimension. An empty list asks for equal ones."""
        size = self._communicator.size
        rows = len(tensor)
        rows_of_blocks = rows_of_blocks or [rows // size] * size
        if sum(rows_of_blocks) != rows or min(rows_of_blocks) < 0:
            raise gxcl.InvalidArgumentError(f"a tensor of {rows} rows cannot be split into {rows_of_blocks}")
        row_bytes = tensor.nbytes // max(rows, 1)
        return [block_rows * row_bytes for block_rows in rows_of_blocks]

    def send(self, tensors: list[Tensor], peer: int, tag: int) -> Work:
        def issue(_: Outputs) -> None:
            self._communicator.send(contiguous_input(_only(tensors)), peer, tag=tag, dtype=_BYTES)

        return Transfer(self._membership, issue, tensors, peer)

    def recv(self, tensors: list[Tensor], peer: int | None, tag: int) -> Work:
        def issue(staged: Outputs) -> None:
            self._communicator.recv(staged.contiguous(_only(tensors)), peer, tag=tag, dtype=_BYTES)

        return Transfer(self._membership, issue, tensors, peer)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work:
        return Operations.recv(self, tensors, None, tag)

    def set_timeout(self, timeout: timedelta) -> None:
        self._membership.set_timeout(timeout)

    def abort(self) -> None:
        # A revoke ends every call as gxcl's abort does, and later calls still get an error that says why.
        self._communicator.revoke()

    def shutdown(self) -> None:
        """As with Gloo, the group stays usable until its last reference has gone."""

    def getBackendName(self) -> str:
        return "gxcl"

    # Earlier versions of PyTorch, and parts of the later ones, use these names.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    gather_into_tensor = gather_single
    alltoall_base = all_to_all_single
    allreduce_sparse = allreduce
    recvAnysource = recv_anysource
    _set_default_timeout = set_timeout


_NOT_CALLS = {"abort", "set_timeout", "shutdown"}

# These are the methods above that communicate, as far as this version of PyTorch has them.
CALLS = [
    name
    for name, method in vars(Operations).items()
    if inspect.isfunction(method) and hasattr(ProcessGroup, name) and method.__name__ not in _NOT_CALLS
]
