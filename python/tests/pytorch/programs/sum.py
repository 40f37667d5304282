"""Sums a tensor on the back end that its argument names. It knows nothing of gxcl."""

import sys

import torch
import torch.distributed as dist

dist.init_process_group(sys.argv[1])
tensor = torch.ones(1 << 20, dtype=torch.int32)
dist.all_reduce(tensor)
name = dist.group.WORLD.name()
sys.stdout.write(f"rank {dist.get_rank()} of {dist.get_world_size()} on {name}: {tensor.unique().item()}\n")
dist.destroy_process_group()
