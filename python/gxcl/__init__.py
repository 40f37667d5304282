"""Collective communication for models that are split over CPUs and machines, in the style of NCCL.

Start at `Communicator`. The calls are in the extension module `_native`, whose stub file documents them.
"""

from gxcl import _logging
from gxcl._errors import Error, InvalidArgumentError, InvalidUsageError, RemoteError, TimeoutError
from gxcl._native import VERSION, Communicator, Group, Range, Request, unique_id

__all__ = [
    "Communicator",
    "Error",
    "Group",
    "InvalidArgumentError",
    "InvalidUsageError",
    "Range",
    "RemoteError",
    "Request",
    "TimeoutError",
    "unique_id",
]
__version__ = VERSION

_logging.install()
