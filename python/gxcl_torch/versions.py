"""What differs among the versions of PyTorch, from 2.6 on."""

import torch

_VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])

# C++ holds on to the Python object of a Work that it has got from Python.
KEEPS_PYTHON_WORK_ALIVE = _VERSION >= (2, 8)

# A Backend, and not only a ProcessGroup, can be written in Python.
HAS_PYTHON_BACKENDS = _VERSION >= (2, 14)

# `dist.monitored_barrier` takes a group that is not named "gloo".
ALLOWS_ANY_MONITORED_BARRIER = _VERSION >= (2, 14)

# The Work of such a Backend reaches the program with its `is_completed` and its source rank.
FORWARDS_ALL_OF_A_WORK = _VERSION >= (2, 16)
