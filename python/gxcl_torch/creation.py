"""Makes a group when PyTorch asks for one, in the form that suits the other back ends of that group."""

import inspect
from typing import Any

import gxcl

from gxcl_torch import patches, versions
from gxcl_torch.membership import Membership
from gxcl_torch.process_group import ProcessGroup


def create(options: Any) -> Any:
    """`options` is PyTorch's `_DistributedBackendOptions`."""
    caller = _variables_of_pytorchs_caller()
    backends_by_device = dict(caller["backend_config"].get_device_backend_map())
    if backends_by_device.pop("cpu", None) != "gxcl" or "gxcl" in backends_by_device.values():
        raise gxcl.InvalidArgumentError('gxcl\'s PyTorch back end serves only the CPU, as in "cpu:gxcl,cuda:nccl"')

    patches.apply()
    global_ranks = options.global_ranks_in_group
    membership = Membership(options.store, options.group_rank, options.group_size, options.timeout, global_ranks)
    if not backends_by_device:
        return ProcessGroup(options.store, membership)
    # PyTorch would take a ProcessGroup for the whole group, and drop the other devices' back ends in silence.
    # With a bound GPU it makes subgroups by splitting each Backend, which outweighs the Work's gaps in 2.14.
    is_bound_to_gpu = caller.get("device_id") is not None
    if versions.FORWARDS_ALL_OF_A_WORK or (versions.HAS_PYTHON_BACKENDS and is_bound_to_gpu):
        from gxcl_torch.backend import Backend

        return Backend(membership)
    from gxcl_torch.other_devices import GroupWithOtherDevices

    return GroupWithOtherDevices(options.store, membership, backends_by_device, caller)


def _variables_of_pytorchs_caller() -> dict[str, Any]:
    """PyTorch does not tell a back end which others the group has, so this reads it from the function that calls us."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "_new_process_group_helper" and "backend_config" in frame.f_locals:
            return dict(frame.f_locals)
        frame = frame.f_back
    raise gxcl.Error("this version of PyTorch makes its groups in a way that gxcl does not know; update gxcl")
