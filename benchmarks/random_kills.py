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
from typing import Any

from etils import epath

from benchmarks.common import launch, summary
from trainers.reporting import metrics_log

SMALL = {
    "data.image_size": 32,
    "model.width": 4,
    "train.batch_size": 4,
    "train.steps": 200,
    "log.every": 3,
    "log.tensorboard": False,
    "eval.every": 50,
    "eval.batch_size": 50,
    "checkpoint.every": 10,
}


def outcome(workdir: Path) -> tuple[Any, ...]:
    rows = metrics_log.read(epath.Path(workdir) / "metrics.jsonl")
    return summary(workdir), [{k: x for k, x in row.items() if "time/" not in k} for row in rows]


def run(
    config: str, workdir: Path, workers: int, strike: tuple[float, signal.Signals] | None
) -> int:
    """`strike` is how many seconds after the first log line to signal the group, and with what."""
    with launch(config, workdir, SMALL | {"data.workers": workers}) as process:
        assert process.stdout is not None
        if strike and any(line.startswith("step") for line in process.stdout):
            time.sleep(strike[0])
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, strike[1])
        process.stdout.read()
    return process.returncode


def main(config: str, kills: int, seed: int, folder: Path) -> bool:
    rng = random.Random(seed)
    assert run(config, folder / "unbroken", 0, None) == 0
    expected = outcome(folder / "unbroken")
    landed = survived = torn = runs = 0
    while landed < kills:
        workdir, runs, before = folder / f"run{runs}", runs + 1, landed
        while not (workdir / "summary.json").exists():
            strike = (
                rng.uniform(0, 1.2),
                rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]),
            )
            status = run(config, workdir, rng.choice([0, 0, 1]), strike if landed < kills else None)
            assert status in (0, 75, -signal.SIGKILL, -signal.SIGTERM), status
            landed += not (workdir / "summary.json").exists()
            torn += any(not (p / "checksums.json").exists() for p in workdir.glob("*/step_*/"))
        same = outcome(workdir) == expected
        survived += (landed - before) * same
        print(
            f"run {runs}: {landed - before} kills, {'identical' if same else 'DIFFERENT'}",
            flush=True,
        )
    print(f"{survived} of {landed} kills left no trace; {torn} of them tore a checkpoint.")
    return survived == landed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="centernet")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(**vars(parser.parse_args()), folder=Path(scratch)))
