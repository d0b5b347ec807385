"""The `icesql` command: the SQL shell, which the package's native module contains."""

import signal
import sys

from icesql import _native


def main() -> None:
    """Runs the shell with this process's arguments, and exits with its status."""
    # The shell handles Ctrl-C. Python's handler would raise it again once the shell had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.run_shell(["icesql", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
