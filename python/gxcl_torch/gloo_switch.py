"""Gives a program that asks for Gloo a gxcl group instead. GXCL_REPLACE_GLOO=1 turns this on.

Before 2.14 PyTorch ignores a back end that registers under Gloo's name. So this wraps the function through which every
version makes its groups. `get_backend` still says "gloo", since programs choose their code by it.
"""

import functools
import inspect
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

# This has the attribute `is_making_group` while the thread is in the wrapped function.
_this_thread = threading.local()


def install() -> None:
    make_group = getattr(c10d, "_new_process_group_helper", None)
    if make_group is None or "backend" not in inspect.signature(make_group).parameters:
        _warn(f"PyTorch {torch.__version__} makes its groups in a way that gxcl does not know")
        return
    c10d._new_process_group_helper = _with_gloo_replaced(make_group)
    if dist.is_gloo_available():
        _warn_when_gloo_is_made_directly()


def _warn(reason: str) -> None:
    warnings.warn(f"GXCL_REPLACE_GLOO is set, but Gloo stays in use: {reason}", RuntimeWarning, stacklevel=3)


def _with_gloo_replaced(make_group: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(make_group)
    def make_group_with_gxcl(*arguments: Any, **keywords: Any) -> Any:
        call = inspect.signature(make_group).bind(*arguments, **keywords)
        requested = call.arguments["backend"]
        config = c10d.BackendConfig(requested)
        call.arguments["backend"] = _replace_gloo(requested, config.get_device_backend_map())
        _this_thread.is_making_group = True
        try:
            group, store = make_group(*call.args, **call.kwargs)
        finally:
            del _this_thread.is_making_group
        if isinstance(group, dist.ProcessGroup):
            c10d._world.pg_map[group] = (requested, store)
            c10d._world.pg_backend_config[group] = str(config)
        return group, store

    return make_group_with_gxcl


def _replace_gloo(requested: str, backends_by_device: dict[str, Any]) -> str:
    if backends_by_device.get("cpu") != dist.Backend.GLOO:
        return requested
    backends = {**backends_by_device, "cpu": "gxcl"}
    # Plain "gloo" serves CUDA tensors too. Those stay with Gloo, where the machine can have any.
    if requested == dist.Backend.GLOO and torch.cuda.device_count() == 0:
        backends = {"cpu": "gxcl"}
    return dist.Backend(",".join(f"{device}:{name}" for device, name in backends.items()))


def _warn_when_gloo_is_made_directly() -> None:
    initialize = dist.ProcessGroupGloo.__init__

    def warn_and_initialize(*arguments: Any, **keywords: Any) -> None:
        if not hasattr(_this_thread, "is_making_group"):
            _warn("the program makes a ProcessGroupGloo itself")
        initialize(*arguments, **keywords)

    dist.ProcessGroupGloo.__init__ = warn_and_initialize  # type: ignore[method-assign]
