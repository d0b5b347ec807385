"""Runs the icesql binary that the environment variable ICESQL names."""

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Row = dict[str, Any]
Dialect = Literal["spark", "datafusion"]

# Turns a hang into a failure that shows the statement.
_TIMEOUT_SECONDS = 300
# The exit statuses for the kinds of error. Any other but 0 is a crash or a wrong command line.
ERROR_STATUSES = (1, *range(3, 13))
OUT_OF_MEMORY = 10


class IcesqlError(Exception):
    """icesql refused a statement; the message is its stderr. A crash is never this error."""

    def __init__(self, stderr: str) -> None:
        # Drop the quoted SQL, so that a test cannot match it by mistake for the error's cause.
        super().__init__(stderr.partition("\n --> ")[0])


def binary() -> Path:
    """Returns the absolute path of the binary under test."""
    name = os.environ.get("ICESQL", "")
    found = shutil.which(name)
    if found is None:
        raise RuntimeError(f"set ICESQL to the icesql binary; {name!r} is not an executable")
    return Path(found).absolute()


def refusal(command: list[str], patience: float) -> str:
    """Runs a `command` that must be refused within `patience` seconds, and returns its output."""
    done = _run(command, patience)
    if done.returncode not in ERROR_STATUSES:
        raise RuntimeError(f"icesql ended with {done.returncode}, not an error: {done.stderr}")
    return done.stdout + done.stderr


def _run(
    command: list[str], timeout: float, cwd: Path | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
        check=False,
    )


def parse_rows(nd_json: str) -> list[Row]:
    """Parses `--format nd-json`, in which a NULL is an absent key.

    A write's result loses its `snapshot_id`, which is random, so that tests can compare the rest.
    """
    rows: list[Row] = [json.loads(line) for line in nd_json.split("\n") if line]
    for row in rows:
        if "count" in row:
            row.pop("snapshot_id", None)
    return rows


@dataclass(frozen=True)
class Icesql:
    """Runs icesql on the default catalog of `warehouse`, or on `catalog` with `properties`.

    Each call is a new process. `shell.Shell` keeps one open.
    """

    warehouse: Path
    table_defaults: Mapping[str, str] = field(default_factory=dict)
    catalog: str = "local"
    properties: Mapping[str, str] = field(default_factory=dict)
    # The methods that return rows need nd-json.
    output_format: str = "nd-json"
    dialect: Dialect = "datafusion"
    settings: Mapping[str, str] = field(default_factory=dict)

    def command(self, *arguments: str) -> list[str]:
        """Returns the command line that runs the shell with `arguments`."""
        command = [str(binary()), "--warehouse", str(self.warehouse), "-q"]
        command += ["--format", self.output_format, "--dialect", self.dialect]
        for key, value in self.settings.items():
            command += ["--conf", f"{key}={value}"]
        if self.output_format == "table":
            command += ["--maxrows", "inf"]
        defaults = {f"table-default.{key}": value for key, value in self.table_defaults.items()}
        for key, value in {**self.properties, **defaults}.items():
            command += ["--conf", f"catalog.{self.catalog}.{key}={value}"]
        return [*command, "--catalog", self.catalog, *arguments]

    def run(self, *arguments: str, cwd: Path | None = None) -> str:
        """Runs the shell with `arguments` and returns its stdout."""
        done = _run(self.command(*arguments), _TIMEOUT_SECONDS, cwd)
        if done.returncode in ERROR_STATUSES:
            raise IcesqlError(done.stderr)
        if done.returncode != 0:
            raise RuntimeError(f"icesql {arguments} ended with {done.returncode}: {done.stderr}")
        return done.stdout

    def sql(self, statement: str) -> list[Row]:
        """Runs one statement and returns its rows."""
        return parse_rows(self.run("-c", statement))
