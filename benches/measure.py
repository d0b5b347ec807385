"""Runs a command, and prints its exit code, wall time and peak resident memory as JSON.

This is a process of its own because a child's `ru_maxrss` starts at the peak of the process that
spawned it, and the driver, which holds DuckDB, can be far larger than what it measures.
"""

import json
import os
import sys
import time


def main(stdout: str, *command: str) -> None:
    """The command's output goes to the file `stdout`, and its stderr is passed on."""
    redirect = (os.POSIX_SPAWN_OPEN, 1, stdout, os.O_WRONLY | os.O_CREAT, 0o644)
    start = time.perf_counter()
    pid = os.posix_spawn(command[0], command, os.environ, file_actions=[redirect])
    _, status, usage = os.wait4(pid, 0)
    seconds = time.perf_counter() - start
    code = os.waitstatus_to_exitcode(status)
    print(json.dumps({"code": code, "seconds": seconds, "peak_bytes": usage.ru_maxrss * 1024}))


if __name__ == "__main__":
    main(*sys.argv[1:])
