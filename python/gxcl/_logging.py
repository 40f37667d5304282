"""Sends the library's log lines to the logger "gxcl"."""

import atexit
import logging
import os
import sys

from gxcl import _native

logger = logging.getLogger("gxcl")


def install() -> None:
    # GXCL_DEBUG has already chosen the lines, so by default the logger lets all of them through.
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    flush = _native.send_logs_to(_log)
    atexit.register(flush)

    def connect_forked_child() -> None:
        # A child starts without the library's log callback. The queue that it has inherited holds the parent's lines.
        nonlocal flush
        atexit.unregister(flush)
        flush = _native.send_logs_to(_log)
        atexit.register(flush)

    os.register_at_fork(after_in_child=connect_forked_child)


def _log(level: int, line: str) -> None:
    if logger.hasHandlers():
        logger.log(level, "%s", line)
    elif logger.isEnabledFor(level):
        # The program has not set up logging, which would then drop all but warnings, and not say whose they are.
        sys.stderr.write(f"gxcl: {line}\n")
