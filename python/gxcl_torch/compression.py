"""Lets GXCL_COMPRESSION turn a program's large sums of floats into compressed sums."""

import os
from typing import Literal

import torch

Sum = Literal["sum", "bf16sum", "int8sum"]

_VARIABLE = "GXCL_COMPRESSION"
_SUMS: dict[str, Sum] = {"": "sum", "none": "sum", "bf16": "bf16sum", "int8": "int8sum"}
_TYPES = (torch.float32, torch.float16, torch.bfloat16)
# A smaller tensor is more likely a loss, a count or a flag than weights, and would gain nothing.
_MIN_ELEMENTS = 256


def read_setting() -> Sum:
    value = os.environ.get(_VARIABLE, "").strip()
    if value.lower() not in _SUMS:
        raise ValueError(f'{_VARIABLE} is "{value}", and must be none, bf16 or int8')
    return _SUMS[value.lower()]


def sum_for(tensor: torch.Tensor, setting: Sum) -> Sum:
    is_compressed = setting != "sum" and tensor.dtype in _TYPES and tensor.numel() >= _MIN_ELEMENTS
    return setting if is_compressed else "sum"
