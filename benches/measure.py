"""Runs a command, and prints its wall time and peak resident memory as JSON.

This is a process of its own because a child's `ru_maxrss` starts at the peak of the process that
spawned it, and the driver, which holds DuckDB, can be far larger than what it measures.
"""

import json
import os
import sys
import time


def main(command: list[str]) -> int:
    """Returns 0 if the command succeeded. Its stdout is discarded and its stderr passed on."""
    discard_stdout = (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)
    start = time.perf_counter()
    pid = os.posix_spawn(command[0], command, os.environ, file_actions=[discard_stdout])
    _, status, usage = os.wait4(pid, 0)
    seconds = time.perf_counter() - start
    if code := os.waitstatus_to_exitcode(status):
        print(f"{command[0]} ended with {code}", file=sys.stderr)
        return 1
    unit = 1 if sys.platform == "darwin" else 1024
    print(json.dumps({"seconds": seconds, "peak_bytes": usage.ru_maxrss * unit}))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
