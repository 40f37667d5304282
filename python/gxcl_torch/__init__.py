"""The torch.distributed back end "gxcl". Programs need not import it: PyTorch finds it through entry points.

PyTorch calls `creation.create` for each new group. That returns a `process_group.ProcessGroup`, whose methods are in
`operations.py`. Each of those starts a gxcl request, and returns it as a `work.Work`. Read the files in that order.

This file runs in every `import torch`, so it loads the rest, and gxcl itself, only when they are needed.
"""

import os
from typing import Any

NAME = "gxcl"


def register() -> None:
    """Make the name known to PyTorch, and take Gloo's place if the user has asked for that."""
    import torch.distributed as dist

    replaces_gloo = read_switch("GXCL_REPLACE_GLOO")
    if dist.is_available() and NAME not in dist.Backend.backend_list:
        dist.Backend.register_backend(NAME, _create, extended_api=True, devices=["cpu"])
        if replaces_gloo:
            from gxcl_torch import gloo_switch

            gloo_switch.install()


def read_switch(variable: str) -> bool:
    value = os.environ.get(variable, "").strip()
    if value not in ("", "0", "1"):
        raise ValueError(f'{variable} is "{value}", and must be 0 or 1')
    return value == "1"


def _create(options: Any, _options_of_backend: object) -> Any:
    from gxcl_torch import creation

    return creation.create(options)
