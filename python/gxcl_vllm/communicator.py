"""vLLM's communicator for CPUs, without its own shared-memory kernels, which would bypass the back end."""

from vllm.distributed.device_communicators.cpu_communicator import CpuCommunicator


class Communicator(CpuCommunicator):  # type: ignore[misc]
    def _all_group_ranks_share_shm_group_name(self) -> bool:
        """With this answer vLLM makes its calls through torch.distributed."""
        return False
