"""A platform plug-in that makes vLLM for CPUs split its models over gxcl. GXCL_VLLM=1 turns it on.

vLLM allows only one active platform plug-in, so this one stays out of the way unless it is asked for.
"""

import warnings

from gxcl_torch import NAME, read_switch

_SWITCH = "GXCL_VLLM"


def choose_platform() -> str | None:
    if not read_switch(_SWITCH):
        return None
    from vllm.platforms import cpu_platform_plugin

    return None if cpu_platform_plugin() is None else "gxcl_vllm.platform.Platform"


def check_platform() -> None:
    """vLLM ignores a platform plug-in's errors, and can skip the plug-in, in silence. This runs later, and says so."""
    if not read_switch(_SWITCH):
        return
    from vllm.platforms import current_platform

    if current_platform.dist_backend != NAME:
        reason = "it needs a vLLM that is built for CPUs, and VLLM_TARGET_DEVICE unset"
        warnings.warn(f"{_SWITCH} is set, but vLLM does not use gxcl: {reason}", RuntimeWarning, stacklevel=1)
