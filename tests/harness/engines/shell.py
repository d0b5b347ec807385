"""An icesql process that stays open, since starting one costs as much as a statement."""

import subprocess
from collections.abc import Sequence
from pathlib import Path
from threading import Timer

from tests.harness.engines.icesql import ERROR_STATUSES, Icesql, IcesqlError, Row, parse_rows

_TIMEOUT_SECONDS = 120
_ASK_IF_DONE = "SELECT true AS done;\n"
# The answer to that, in each output format that a shell may have.
_DONE = {
    "nd-json": '{"done":true}\n',
    "table": "+------+\n| done |\n+------+\n| true |\n+------+\n",
}


class KilledError(Exception):
    """`Shell.kill` ended the process, so its statements may or may not have run."""


class Shell:
    """Sends statements to one icesql process. An error ends it; the next call starts another."""

    def __init__(
        self, icesql: Icesql, *, cwd: Path | None = None, timeout: float = _TIMEOUT_SECONDS
    ) -> None:
        self._icesql = icesql
        self._cwd = cwd
        self._timeout = timeout
        self._process: subprocess.Popen[str] | None = None
        self._killed: subprocess.Popen[str] | None = None

    def kill(self) -> None:
        """Sends SIGKILL. Another thread may call it."""
        if process := self._process:
            self._killed = process
            process.kill()

    def run(self, statements: Sequence[str]) -> list[Row]:
        """Runs `statements` and returns the rows that they print.

        Raises `IcesqlError` if one fails, `KilledError` after `kill`, and `RuntimeError` for a
        crash or a hang.
        """
        return parse_rows(self.output(statements))

    def output(self, statements: Sequence[str]) -> str:
        """As `run`, but returns the text that the statements print."""
        pipe, done = subprocess.PIPE, _DONE[self._icesql.output_format]
        process = self._process = self._process or subprocess.Popen(
            self._icesql.command(),
            cwd=self._cwd,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            encoding="utf-8",
        )
        assert process.stdin
        assert process.stdout
        watchdog = Timer(self._timeout, process.kill)
        watchdog.start()
        try:
            process.stdin.write("".join(f"{each};\n" for each in statements) + _ASK_IF_DONE)
            process.stdin.flush()
            printed = ""
            for line in process.stdout:
                printed += line
                if printed.endswith(done):
                    return printed.removesuffix(done)
        except BrokenPipeError:
            pass
        finally:
            watchdog.cancel()
        message = self.close()
        if process is self._killed:
            raise KilledError
        if process.returncode in ERROR_STATUSES and "panicked" not in message:
            raise IcesqlError(message)
        raise RuntimeError(f"icesql crashed or hung, with status {process.returncode}: {message}")

    def close(self) -> str:
        """Ends the process, and returns what it wrote to standard error."""
        process, self._process = self._process, None
        return process.communicate()[1] if process else ""
