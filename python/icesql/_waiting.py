"""What Python does while the engine works: draws progress, and passes on a cancellation."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")

_DELAY_SECONDS = 1.0
_INTERVAL_SECONDS = 0.2
_BAR_WIDTH = 16

_cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)


class _Cancelled(BaseException):
    """Ends the thread of a cancelled `to_thread`."""


class Waiter:
    """The engine calls this as it works. Use it in a `with`, which clears its bar."""

    def __init__(self, shows_progress: bool) -> None:
        self._start = time.monotonic()
        self._next_draw = self._start + _DELAY_SECONDS if shows_progress else float("inf")
        self._cancellation = _cancellation.get()
        self._draw: Callable[[str], None] | None = None

    def __enter__(self) -> "Waiter":
        return self

    def __exit__(self, *_: object) -> None:
        if self._draw:
            self._draw("")

    def __call__(self, files: int, rows: int, size: int) -> None:
        if self._cancellation and self._cancellation.is_set():
            raise _Cancelled
        if (now := time.monotonic()) < self._next_draw:
            return
        self._next_draw = now + _INTERVAL_SECONDS
        self._draw = self._draw or _drawer()
        # No total is known, so the bar only shows that work goes on.
        step = int((now - self._start) / _INTERVAL_SECONDS) % _BAR_WIDTH
        bar = "".join("#" if (at - step) % _BAR_WIDTH < 4 else "-" for at in range(_BAR_WIDTH))
        written = f", {rows:,} rows in {files:,} file(s), {size / 1e6:,.0f} MB" if files else ""
        self._draw(f"[{bar}] {now - self._start:.0f} s{written}")


def _drawer() -> Callable[[str], None]:
    """Returns what replaces the line of progress: in a notebook, at a terminal, or nowhere."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        handle = ipython.display.display({"text/plain": ""}, raw=True, display_id=True)
        return lambda text: handle.update({"text/plain": text}, raw=True)
    # Bars from several threads would overwrite one another.
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and sys.stderr and sys.stderr.isatty():
        return lambda text: print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)
    return lambda _: None


def note_outcome(interruption: Any, committed: bool | None) -> None:
    """Records on the exception that interrupted a statement what became of that statement."""
    interruption.committed = committed
    if committed is False:
        return
    if committed:
        note = "too late to cancel: the statement has committed"
    else:
        note = "interrupted during a commit, which may or may not have happened"
    interruption.args = (*interruption.args, note)


async def to_thread(function: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
    """Like `asyncio.to_thread`, but cancelling the task also cancels the running statement.

    The `CancelledError` comes once the statement has cleaned up. Its attribute `committed` is
    False if the statement was stopped in time, True if it had committed, and None if that is not
    known.
    """
    import asyncio

    cancellation, context = threading.Event(), copy_context()
    context.run(_cancellation.set, cancellation)
    loop = asyncio.get_running_loop()
    call = loop.run_in_executor(None, lambda: context.run(function, *args, **kwargs))
    try:
        return await asyncio.shield(call)
    except asyncio.CancelledError as error:
        cancellation.set()
        committed = None
        with suppress(Exception):
            try:
                await call
            except _Cancelled as stopped:
                committed = getattr(stopped, "committed", None)
        note_outcome(error, committed)
        raise
