"""Messages for the person at the terminal or reading a batch log, from the primary host only."""

import contextlib
import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import rich.console
import rich.progress
from rich.markup import escape

from trainers.distributed import hosts

T = TypeVar("T")
_LOG_SECONDS, _CELL_WIDTH = 10, 50
# File and class names are the user's text, so their control codes are escaped.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(name: str) -> str:
    """A user's name for a cell of a table, with line breaks escaped, and cut if it is long."""
    text = printable(name).replace("\n", "\\n")
    return text if len(text) <= _CELL_WIDTH else f"{text[: _CELL_WIDTH - 3]}..."


def ends_of(rows: Sequence[T], count: int = 20) -> tuple[Sequence[T], int]:
    """The first and last `count` rows of a long table, and how many lie between."""
    if len(rows) <= 5 * count:
        return rows, 0
    return [*rows[:count], *rows[-count:]], len(rows) - 2 * count


def say(text: str) -> None:
    if hosts.is_primary():
        print(printable(text), flush=True)


def warn(text: str) -> None:
    if hosts.is_primary():
        print(f"Warning: {printable(text)}", file=sys.stderr, flush=True)


def progress(items: Iterable[T], total: int, title: str) -> Iterator[T]:
    """Yields `items` with a progress bar on a terminal, or else an occasional log line."""
    if sys.stderr.isatty():
        screen = rich.console.Console(stderr=True)
        yield from rich.progress.track(items, escape(title), total, console=screen, transient=True)
        return
    due = time.monotonic() + _LOG_SECONDS
    for done, item in enumerate(items):
        if time.monotonic() > due:
            print(f"{printable(title)}: {done:,} of {total:,}", file=sys.stderr, flush=True)
            due += 3 * _LOG_SECONDS
        yield item


@contextlib.contextmanager
def waiting(title: str) -> Iterator[None]:
    """Announces work whose length is unknown, and says now and then that it goes on."""
    started, done = time.monotonic(), threading.Event()

    def remind() -> None:
        while not done.wait(_LOG_SECONDS):
            print(f"  {duration(time.monotonic() - started)} so far", file=sys.stderr, flush=True)

    say(f"{title}.")
    threading.Thread(target=remind, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
