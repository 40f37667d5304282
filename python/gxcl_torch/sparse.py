"""The all-reduce of a sparse tensor: every rank gathers all entries, and adds those with the same index."""

import gxcl
import torch
from torch import Tensor

from gxcl_torch.membership import Membership
from gxcl_torch.staging import Outputs, contiguous_input
from gxcl_torch.work import Collective, Issue


def prepare_all_reduce(membership: Membership, tensor: Tensor, operator: str) -> Issue:
    if operator != "sum":
        raise gxcl.InvalidArgumentError(f"a sparse all-reduce can only sum, and the operator is {operator}")
    own = tensor.detach().coalesce()
    # The indices are transposed, so that they too have a row for each entry.
    own_indices = contiguous_input(own.indices().t())
    own_values = contiguous_input(own.values())
    entries = _gather_numbers_of_entries(membership, own)
    indices = own.indices().new_empty((sum(entries), own.sparse_dim()))
    values = own.values().new_empty((sum(entries), *own.values().shape[1:]))

    def add_entries() -> None:
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            gathered = torch.sparse_coo_tensor(indices.t(), values, tensor.shape, device="cpu", check_invariants=False)
            tensor.copy_(gathered.coalesce())

    def issue(staged: Outputs) -> None:
        staged.copy_back_by(add_entries)
        for own_rows, rows in [(own_indices, indices), (own_values, values)]:
            row_length = rows.shape[1:].numel()
            membership.communicator.all_gather(own_rows, rows, counts=[count * row_length for count in entries])

    return issue


def _gather_numbers_of_entries(membership: Membership, own: Tensor) -> list[int]:
    """This blocks, since the calls that depend on it must be issued before the program's next collective."""
    communicator = membership.communicator
    # Tuples of integers have the same hash in every process.
    shape_hash = hash((own.sparse_dim(), *own.shape))
    gathered = torch.empty((communicator.size, 2), dtype=torch.int64, device="cpu")
    own_row = torch.tensor([len(own.values()), shape_hash], device="cpu")
    Collective(membership, lambda _: communicator.all_gather(own_row, gathered), [], None).wait()
    entries, shape_hashes = gathered.t().tolist()
    for rank, other_hash in enumerate(shape_hashes):
        if other_hash != shape_hash:
            raise gxcl.InvalidUsageError(
                f"rank {rank} has a sparse tensor of another shape than rank {communicator.rank}'s {tuple(own.shape)}"
            )
    return list(entries)
