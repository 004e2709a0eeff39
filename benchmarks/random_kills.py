"""Kills real training runs at random moments, and compares each with the unbroken run.

The kills hit a chain of restarts, so that errors would add up; whenever a run reaches
its end it is compared, and the next begins.
"""

import argparse
import contextlib
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from etils import epath

from benchmarks.common import launch, summary
from tests.support import jobs
from trainers.reporting import metrics_log

# A run of tiny networks, with many saves and evaluations, so that kills land in all of them.
SHORT = {"train.steps": 120, "log.every": 3, "eval.every": 20, "checkpoint.every": 10}
_SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM)
_RUN_SECONDS = 1.5  # About as long as its steps take, once they have begun.


class Strike(NamedTuple):
    early: bool  # Whether the seconds count from the start, and not from the first logged step.
    seconds: float
    signal: signal.Signals


def outcome(workdir: Path) -> tuple[Any, ...]:
    rows = metrics_log.read(epath.Path(workdir) / "metrics.jsonl")
    return summary(workdir), [{k: x for k, x in row.items() if "time/" not in k} for row in rows]


def run(task: str, workdir: Path, workers: int, strike: Strike | None) -> tuple[int, float]:
    """The exit status, and the seconds until the first logged step, if it came to one."""
    overrides = jobs.tiny_overrides(task) | SHORT | {"data.workers": workers}
    began, started = time.monotonic(), 0.0
    with launch(jobs.config_of(task), workdir, overrides) as process:
        assert process.stdout is not None
        if not (strike and strike.early) and any(x.startswith("step") for x in process.stdout):
            started = time.monotonic() - began
        if strike:
            time.sleep(strike.seconds)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, strike.signal)
        process.stdout.read()
    return process.returncode, started


def survived(task: str, kills: int, rng: random.Random, folder: Path) -> tuple[int, int]:
    """How many kills left no trace, and how many landed."""
    status, start_up = run(task, folder / "unbroken", 0, None)
    assert status == 0
    expected, landed, harmless, runs = outcome(folder / "unbroken"), 0, 0, 0
    while landed < kills:
        workdir, runs, before = folder / f"run{runs}", runs + 1, landed
        while not (workdir / "summary.json").exists():
            early, number = rng.random() < 0.5, rng.choice(_SIGNALS)
            strike = Strike(early, rng.uniform(0, start_up if early else _RUN_SECONDS), number)
            status, started = run(
                task, workdir, rng.choice([0, 0, 1]), strike if landed < kills else None
            )
            assert status in (0, 75, -signal.SIGKILL, -signal.SIGTERM), status
            start_up = min(start_up, started or start_up)
            landed += not (workdir / "summary.json").exists()
        harmless += (landed - before) * (outcome(workdir) == expected)
    return harmless, landed


def main(tasks: list[str], kills: int, seed: int, folder: Path) -> bool:
    rng, all_alike = random.Random(seed), True
    for task in tasks:
        harmless, landed = survived(task, -(-kills // len(tasks)), rng, folder / task)
        print(f"{task}: {harmless} of {landed} kills left no trace", flush=True)
        all_alike &= harmless == landed
    return all_alike


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=jobs.default_paths())
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(**vars(parser.parse_args()), folder=Path(scratch)))
