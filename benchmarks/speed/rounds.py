"""Timing two sides in turns, since a machine's speed drifts more than they may differ."""

import contextlib
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.common import ROOT

#: Does one round's work, and returns the seconds that it took.
Side = Callable[[], float]
#: Takes that many train steps, and returns the seconds.
Steps = Callable[[int], float]
_SETTLE_S = 0.2  # The other side's idle threads spin for a while.


class UnavailableError(Exception):
    """This machine lacks what a measure needs."""


def timed(work: Callable[[], object]) -> Side:
    def side() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return side


def in_turns(*sides: Side, rounds: int, warm_up: int = 1) -> np.ndarray:
    """Seconds `[sides, rounds]`."""

    def turn(side: Side) -> float:
        time.sleep(_SETTLE_S)
        return side()

    return np.array([list(map(turn, sides)) for _ in range(warm_up + rounds)])[warm_up:].T


def spread(values: np.ndarray, form: str = ".2f") -> str:
    low, median, high = np.percentile(values, (25, 50, 75))
    return f"{median:{form}} ({low:{form}} to {high:{form}})"


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def compare(name: str, images: int, ours: np.ndarray, theirs: np.ndarray, note: str = "") -> float:
    """Prints both rates and their ratio, and returns its median."""
    rates = (images / np.median(seconds) for seconds in (ours, theirs))
    row(name, *(f"{x:.3g}" if x < 100 else f"{x:,.0f}" for x in rates), spread(theirs / ours), note)
    return float(np.median(theirs / ours))


@contextlib.contextmanager
def peer(
    python: str | None, module: str, parameters: int, slack: float = 0, /, **options: Any
) -> Iterator[Steps]:
    """One of `benchmarks.peers`, whose network must have our `parameters`, within a `slack`."""
    if python is None:
        raise UnavailableError("its environment was not given")
    command = [python, "-m", f"benchmarks.peers.{module}", json.dumps(options)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT) as process:

        def answer() -> Any:
            for line in process.stdout or ():
                if line.startswith("answer "):
                    return json.loads(line.removeprefix("answer "))
            raise RuntimeError(f"{module} ended without an answer.")

        def steps(count: int) -> float:
            print(count, file=process.stdin, flush=True)
            return answer()

        if "refused" in (stats := answer()):
            raise UnavailableError(stats["refused"])
        if abs(stats["parameters"] - parameters) > slack * parameters:
            raise RuntimeError(f"{module} has {stats['parameters']} parameters, not {parameters}.")
        yield steps
