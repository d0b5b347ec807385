"""The interactive shell, driven through a pseudo-terminal of 80 columns."""

import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import termios
import time
from contextlib import contextmanager, suppress

import pytest

from tests.harness.engines.icesql import binary

UP, LEFT, TAB, CTRL_C, CTRL_D = "\x1b[A", "\x1b[D", "\t", "\x03", "\x04"
# The line editor enables bracketed paste whenever it starts to read, so this marks a prompt.
READY = re.escape("\x1b[?2004h")


class Terminal:
    def __init__(self, keyboard, process):
        self.keyboard, self.process, self.unseen = keyboard, process, ""

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def until(self, pattern):
        """Returns what is shown up to the end of `pattern`."""
        deadline = time.monotonic() + 60
        while not (found := re.search(pattern, self.unseen)):
            assert time.monotonic() < deadline, f"no {pattern!r} in {self.unseen!r}"
            if select.select([self.keyboard], [], [], 1)[0]:
                with suppress(OSError):
                    self.unseen += os.read(self.keyboard, 65536).decode(errors="replace")
        shown, self.unseen = self.unseen[: found.end()], self.unseen[found.end() :]
        return shown

    def enter(self, keys):
        self.type(keys + "\r")
        return self.until(READY)


@contextmanager
def terminal(home, *flags):
    keyboard, device = os.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    process = subprocess.Popen(
        [binary(), *flags],
        cwd=home,
        env=os.environ | {"HOME": str(home), "TERM": "xterm"},
        stdin=device,
        stdout=device,
        stderr=device,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    try:
        opened = Terminal(keyboard, process)
        opened.until(READY)
        yield opened
    finally:
        process.kill()
        process.wait()
        os.close(keyboard)
        os.close(device)


@pytest.fixture
def shell(tmp_path):
    with terminal(tmp_path) as opened:
        opened.enter("CREATE TABLE orders AS SELECT 41 AS amount;")
        yield opened


def test_a_statement_of_several_lines_is_recalled_and_edited_as_one(shell):
    assert "| 42 " in shell.enter("SELECT amount + 1 AS n\rFROM orders LIMIT 1;")
    assert "| 42 " in shell.enter(f"{UP}{LEFT}0")
    assert "0 row(s)" in shell.enter(f"{UP}{LEFT} OFFSET 1")


def test_the_history_outlasts_the_shell_but_keeps_no_secret(shell, tmp_path):
    shell.enter("SELECT amount * 2 AS n FROM orders;")
    shell.enter("ALTER TABLE orders SET TBLPROPERTIES ('my.password' = 'hunter2');")
    shell.enter("CALL system.erase('orders', 'amount = length(''hunter2'')');")
    shell.type(CTRL_D)
    assert shell.process.wait(60) == 0
    assert "hunter2" not in (tmp_path / ".icesql_history").read_text()
    with terminal(tmp_path) as later:
        assert "| 82 " in later.enter(UP)


@pytest.mark.parametrize(
    "name", [f"or{TAB}", f"def{TAB}o{TAB}", f"local.default.ORD{TAB}", f"'chan{TAB}'"]
)
def test_tab_completes_tables_and_files(shell, tmp_path, name):
    (tmp_path / "changes.csv").write_text("amount\n41\n")
    assert "| 41 " in shell.enter(f"SEL{TAB} * FROM {name};")


def test_tab_quotes_a_name_that_needs_it(shell):
    shell.enter("CREATE TABLE `Top sales` AS SELECT 43 AS amount;")
    assert "| 43 " in shell.enter(f"SELECT * FROM to{TAB};")


@pytest.mark.parametrize(
    ("keys", "shown"),
    [
        (f"SELECT 1 FROM orders WHERE amo{TAB} = 41;", "1 row(s)"),
        (f"SELECT 1 FROM orders AS o WHERE o.{TAB} = 41;", "1 row(s)"),
        (f"SELECT array_jo{TAB}array(1, 2), '+') AS n;", "| 1+2 "),
        (f"CALL sy{TAB}rewrite_m{TAB}'orders');", "rewritten_manifests_count"),
    ],
)
def test_tab_completes_columns_functions_and_procedures(shell, keys, shown):
    assert shown in shell.enter(keys)


def test_the_startup_file_runs_and_color_marks_keywords(tmp_path):
    (tmp_path / ".icesqlrc").write_text("CREATE TEMPORARY VIEW v AS SELECT 7 AS n;")
    with terminal(tmp_path, "--color") as shell:
        shown = shell.enter("select n FROM v WHERE 'a' = 'a';")
    assert "| 7 " in shown
    assert "\x1b[34mselect\x1b[0m n" in shown
    assert "\x1b[32m'a'" in shown


def test_commands(shell):
    assert "| orders " in shell.enter("\\d")
    assert "| amount " in shell.enter("\\d orders")
    assert "Elapsed" in shell.enter("SELECT 1;")
    shell.enter("\\timing")
    assert "Elapsed" not in shell.enter("SELECT 1;")
    assert "no such command" in shell.enter("\\y")
    shell.type("\\q\r")
    assert shell.process.wait(60) == 0


def test_an_error_ends_neither_the_shell_nor_the_transaction(shell):
    shell.enter("BEGIN; DELETE FROM orders;")
    assert "Did you mean orders?" in shell.enter("SELECT * FROM ordes;")
    shell.until(r"\*> ")
    assert "0 row(s)" in shell.enter("SELECT * FROM orders;")


def test_a_long_write_shows_its_progress_and_ctrl_c_undoes_it(shell, tmp_path):
    shell.enter("ALTER TABLE orders SET TBLPROPERTIES ('write.target-file-size-bytes' = 100000);")
    before = set(tmp_path.rglob("*.parquet"))
    shell.type("INSERT INTO orders SELECT * FROM range(1000000000000);\r")
    shell.until(r"[1-9][\d,]* file\(s\), [1-9][\d,]* rows, [\d.]+ [KM]iB written")
    shell.type(CTRL_C)
    assert "error: interrupted" in shell.until(READY)
    assert set(tmp_path.rglob("*.parquet")) == before
    assert "1 row(s)" in shell.enter("SELECT * FROM orders;")


def test_ctrl_c_drops_what_was_typed(shell):
    shell.type(f"DELETE FROM orders\r{CTRL_C}")
    shell.until(READY)
    assert "| 41 " in shell.enter("; SELECT * FROM orders;")


def test_a_signal_leaves_the_terminal_usable(shell):
    assert not termios.tcgetattr(shell.keyboard)[3] & termios.ECHO
    shell.process.send_signal(signal.SIGTERM)
    assert shell.process.wait(60) == 143
    assert termios.tcgetattr(shell.keyboard)[3] & termios.ECHO
