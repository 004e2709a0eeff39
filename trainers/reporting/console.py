"""Messages for the person at the terminal or reading a batch log, from the primary host only."""

import re
import sys

from trainers import hosts

# File and class names are the user's text, and must not steer the terminal.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str) -> None:
    if hosts.is_primary():
        print(printable(text), flush=True)


def warn(text: str) -> None:
    if hosts.is_primary():
        print(f"Warning: {printable(text)}", file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
