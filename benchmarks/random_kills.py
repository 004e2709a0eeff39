"""Kills real training runs at random moments, and compares each with the unbroken run.

The kills hit a chain of restarts, so that errors would add up; whenever a run reaches
its end it is compared, and the next begins.
"""

import argparse
import collections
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
_PROBE = f"--import={Path(__file__).with_name('phase_probe.py')}"
_RUN_SECONDS = 1.5  # About as long as its steps take, once they have begun.


class Strike(NamedTuple):
    early: bool  # Whether the seconds count from the start, and not from the first logged step.
    seconds: float
    signal: signal.Signals
    phase: str | None  # After the seconds, the strike also waits for this phase.


def outcome(workdir: Path) -> tuple[Any, ...]:
    rows = metrics_log.read(epath.Path(workdir) / "metrics.jsonl")
    return summary(workdir), [{k: x for k, x in row.items() if "time/" not in k} for row in rows]


class Ending(NamedTuple):
    status: int
    start_up: float  # Seconds until the first logged step, or 0 if it did not wait for one.
    phase: str  # What the run was doing when it was struck.


def run(task: str, workdir: Path, workers: int, strike: Strike | None) -> Ending:
    phase, phase_file = "", Path(os.environ["PHASE_FILE"])
    phase_file.write_text("start-up")
    overrides = jobs.tiny_overrides(task) | SHORT | {"data.workers": workers}
    began, started = time.monotonic(), 0.0
    with launch(jobs.config_of(task), workdir, overrides, _PROBE) as process:
        assert process.stdout is not None
        if not (strike and strike.early) and any(x.startswith("step") for x in process.stdout):
            started = time.monotonic() - began
        if strike:
            time.sleep(strike.seconds)
            while (phase := phase_file.read_text().strip()) != (strike.phase or phase):
                if process.poll() is not None:
                    break
                time.sleep(0.005)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, strike.signal)
        process.stdout.read()
    return Ending(process.returncode, started, phase)


def survived(
    task: str, kills: int, aim: str | None, rng: random.Random, folder: Path
) -> tuple[int, list[str]]:
    """How many kills left no trace, and the phase in which each landed."""
    status, start_up, _ = run(task, folder / "unbroken", 0, None)
    assert status == 0
    expected, landed, harmless, runs = outcome(folder / "unbroken"), list[str](), 0, 0
    while len(landed) < kills:
        workdir, runs, before = folder / f"run{runs}", runs + 1, len(landed)
        while not (workdir / "summary.json").exists():
            early, number = rng.random() < 0.4, rng.choice(_SIGNALS)
            strike = Strike(early, rng.uniform(0, start_up if early else _RUN_SECONDS), number, aim)
            status, started, phase = run(
                task, workdir, rng.choice([0, 0, 1]), strike if len(landed) < kills else None
            )
            assert status in (0, 75, -signal.SIGKILL, -signal.SIGTERM), status
            start_up = min(start_up, started or start_up)
            if not (workdir / "summary.json").exists():
                landed.append(phase)
        if aim and len(landed) == before and runs > 3 * kills:
            raise RuntimeError(f"{task} is hardly ever in the phase {aim}.")
        if outcome(workdir) == expected:
            harmless += len(landed) - before
    return harmless, landed


def main(tasks: list[str], kills: int, phase: str | None, seed: int, folder: Path) -> bool:
    rng, all_alike = random.Random(seed), True
    os.environ["PHASE_FILE"] = str(folder / "phase")
    for task in tasks:
        harmless, landed = survived(task, -(-kills // len(tasks)), phase, rng, folder / task)
        phases = ", ".join(f"{n} in {x}" for x, n in collections.Counter(landed).most_common())
        print(f"{task}: {harmless} of {len(landed)} kills left no trace; {phases}", flush=True)
        all_alike &= harmless == len(landed)
    return all_alike


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=jobs.default_paths())
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--phase", choices=["features", "steps", "scoring", "saving"])
    parser.add_argument("--seed", type=int, default=0)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(**vars(parser.parse_args()), folder=Path(scratch)))
