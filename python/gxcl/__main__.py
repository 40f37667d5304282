"""The `gxcl` command, which is the same tool that cargo builds."""

import signal
import sys
from typing import NoReturn

from gxcl import _native


def main() -> NoReturn:
    # Python's handler would only note a Ctrl-C, since the tool never returns to the interpreter to raise it.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Python ignores this signal, and the programs that the tool starts would inherit that.
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    # -P keeps a folder named gxcl in the working folder from being taken for this package.
    sys.exit(_native.run_tool([sys.executable, "-P", "-m", "gxcl"], sys.argv[1:]))


if __name__ == "__main__":
    main()
