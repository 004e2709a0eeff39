"""Timings of the real command: its whole loop, and its way to the first step."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import launch, make_plan
from benchmarks.speed import rounds, steps
from trainers.config.values import Values

_CONFIG, _BATCH, _SIDE = "centernet:coco_resnet18", 8, 256


@contextlib.contextmanager
def _running(config: str, overrides: Values) -> Iterator[subprocess.Popen[str]]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        process = launch(config, Path(folder) / "run", overrides)
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _next_log(process: subprocess.Popen[str]) -> None:
    if not any(line.startswith("step") for line in process.stdout or ()):
        raise RuntimeError("The run ended early.")


def whole_loop(name: str, data: Path, precision: str, peer: Callable[..., Any]) -> None:
    """With its loading and logging. The run and its workers are frozen during the peer's turns."""
    count = 4 * steps.per_turn()
    overrides = {"data.path": str(data / "coco_mini"), "data.image_size": _SIDE, "log.every": count}
    overrides |= {"train.batch_size": _BATCH, "train.precision": precision, "train.devices": 1}
    overrides |= {"train.steps": 100_000, "eval.every": 100_000, "checkpoint.every": 100_000}
    experiment = make_plan(_CONFIG, overrides)
    with peer(experiment) as their_steps, _running(_CONFIG, overrides) as process:

        def turn() -> None:
            os.killpg(process.pid, signal.SIGCONT)
            _next_log(process)
            os.killpg(process.pid, signal.SIGSTOP)

        turn()
        product, flops = steps.matmul(precision)
        sides = rounds.timed(turn), lambda: their_steps(count), product
        ours, theirs, best = rounds.in_turns(*sides, rounds=7)
    share = steps.share_of_peak(experiment, ours / count, flops / best)
    rounds.compare(name, count * _BATCH, ours, theirs, share)


def first_step() -> None:
    """The default CenterNet, with an empty compile cache and then with what that run left."""

    def seconds(cache: str) -> float:
        began = time.perf_counter()
        with _running("centernet", {"log.every": 1, "train.compile_cache": cache}) as process:
            _next_log(process)
            return time.perf_counter() - began

    pairs = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            pairs.append([seconds(cache), seconds(cache)])
    for name, values in zip(("an empty", "a warm"), np.transpose(pairs), strict=True):
        rounds.row(f"Seconds to the first step, with {name} cache", rounds.spread(values, ".1f"))
