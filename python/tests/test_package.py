"""What is installed: no dependency, a command, stubs and docstrings; and the manual's code."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import icesql
import icesql.dbapi

ROOT = Path(__file__).parents[2]


def test_it_needs_nothing_but_the_standard_library(script):
    printed = script(
        """
        import importlib.util, icesql, icesql.dbapi
        assert not importlib.util.find_spec("pyarrow")
        lake = icesql.connect("warehouse")
        lake.sql("CREATE TABLE t AS SELECT 1 AS id")
        lake.table("t").upsert(lake.sql("SELECT 2 AS id"), ["id"])
        print(sorted(lake.table("t").scan()))
        """,
        "-S",
    )
    assert printed == "[(1,), (2,)]\n"


def test_the_shell_is_in_the_package(users, warehouse):
    def shell(statement):
        command = [sys.executable, "-m", "icesql", "--warehouse", warehouse, "--format", "csv"]
        done = subprocess.run([*command, "-qc", statement], capture_output=True, text=True)
        return done.returncode, done.stdout

    assert shell("SELECT sum(n) AS n FROM users") == (0, "n\n30\n")
    assert shell("SELECT * FROM nobody") == (4, "")


def test_the_stub_matches_the_native_module(tmp_path):
    command = [sys.executable, "-m", "mypy.stubtest", "--mypy-config-file", ROOT / "pyproject.toml"]
    done = subprocess.run(
        [*command, "icesql._native"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_everything_public_has_a_docstring():
    public = [getattr(icesql, name) for name in icesql.__all__]
    public += [icesql.dbapi.connect, icesql.dbapi.Connection, icesql.dbapi.Cursor]
    members = [
        member
        for owner in filter(inspect.isclass, public)
        for name, member in inspect.getmembers(owner)
        if name[0] != "_" and (inspect.isfunction(member) or isinstance(member, property))
    ]
    assert [it for it in public + members if not it.__doc__] == []


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/python-moves.md"])
def test_the_manuals_code_runs_and_prints_what_it_says(script, page):
    """A page's blocks are one program. A comment after `print(...)` is what that prints."""
    code = "\n".join(re.findall(r"^```python\n(.*?)^```$", (ROOT / page).read_text(), re.M | re.S))
    expected = re.findall(r"^\s*print\(.*\)  # (.*)$", code, re.M)
    assert expected
    assert script(code).splitlines() == expected
