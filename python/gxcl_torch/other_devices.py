"""A group such as "cpu:gxcl,cuda:nccl" on an older PyTorch, where gxcl has to be the whole ProcessGroup.

PyTorch makes an ordinary group for the other devices, and ours passes it the calls on their tensors.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from gxcl_torch.membership import Membership
from gxcl_torch.operations import CALLS
from gxcl_torch.process_group import ProcessGroup


class GroupWithOtherDevices(ProcessGroup):
    def __init__(
        self, store: dist.Store, membership: Membership, backends_by_device: dict[str, str], caller: dict[str, Any]
    ) -> None:
        """`caller` has the variables of the function in which PyTorch makes the group."""
        super().__init__(store, membership)
        self.others = _make_unlisted_group(backends_by_device, caller)
        self.bound_device_id = self.others.bound_device_id
        for device, name in backends_by_device.items():
            backend_type = dist.Backend.backend_type_map.get(name, self.BackendType.CUSTOM)
            self._register_backend(torch.device(device), backend_type, self.others._get_backend(torch.device(device)))

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), *self.others._device_types]

    def split_group(self, *arguments: Any, **keywords: Any) -> Any:
        """PyTorch splits only groups that are bound to a GPU, for their GPUs' sake. The subgroup lacks the CPU."""
        return self.others.split_group(*arguments, **keywords)

    def abort(self) -> None:
        super().abort()
        self.others.abort()

    def shutdown(self) -> None:
        self.others.shutdown()


def _make_unlisted_group(backends_by_device: dict[str, str], caller: dict[str, Any]) -> Any:
    make_group = inspect.unwrap(c10d._new_process_group_helper)
    arguments = {name: caller[name] for name in inspect.signature(make_group).parameters}
    arguments["backend"] = ",".join(f"{device}:{name}" for device, name in backends_by_device.items())
    arguments["group_name"] = f"{caller['group_name']}:other-devices"
    arguments["pg_tag"] = None
    group, _ = make_group(**arguments)

    # To the program it is a part of our group, and no group of its own.
    world = c10d._world
    for table in (world.pg_map, world.pg_names, world.pg_backend_config):
        del table[group]
    del world.tags_to_pg[world.pg_to_tag.pop(group)]
    world.tags_to_pg[""].remove(group)
    c10d._unregister_process_group(arguments["group_name"])  # type: ignore[attr-defined]
    return group


def _is_on_other_device(argument: object) -> bool:
    if isinstance(argument, list):
        return any(_is_on_other_device(item) for item in argument)
    return isinstance(argument, torch.Tensor) and not argument.is_cpu


def _by_device(name: str) -> Callable[..., Any]:
    on_cpu = getattr(ProcessGroup, name)

    def method(self: GroupWithOtherDevices, *arguments: Any, **keywords: Any) -> Any:
        if _is_on_other_device([*arguments, *keywords.values()]):
            return getattr(self.others, name)(*arguments, **keywords)
        return on_cpu(self, *arguments, **keywords)

    return method


for _name in CALLS:
    setattr(GroupWithOtherDevices, _name, _by_device(_name))
