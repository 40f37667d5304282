"""vLLM's own platform for this CPU, with gxcl as its back end."""

from gxcl_torch import NAME
from vllm.platforms import cpu_platform_plugin
from vllm.utils.import_utils import resolve_obj_by_qualname

_CpuPlatform = resolve_obj_by_qualname(cpu_platform_plugin())


class Platform(_CpuPlatform):  # type: ignore[misc, valid-type]
    dist_backend = NAME

    @classmethod
    def get_device_communicator_cls(cls) -> str:
        return "gxcl_vllm.communicator.Communicator"
