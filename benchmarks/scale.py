"""Starts the default detector on large generated sets, and prints the waits and the peak memory.

python -m benchmarks.scale [CASE ...]

Each run is stopped after its first step, and then resumed until its next.
"""

import os
import resource
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.common import launch
from input_pipelines.disk import files


class Case(NamedTuple):
    images: int
    classes: int = 3
    boxes: int = 3  # In each image.
    side: int = 96


CASES = {
    "100": Case(100),
    "10k": Case(10_000),
    "100k": Case(100_000),
    "3000-classes": Case(1000, classes=3000),
    "1000-boxes": Case(100, boxes=1000, side=512),
}


def generate(root: Path, case: Case) -> None:
    """Squares on noise, in YOLO's format, which has the most files."""
    rng, side = np.random.default_rng(0), 12
    files.write(root / "classes.txt", "\n".join(f"class {n}" for n in range(case.classes)))
    for number in range(case.images):
        image, lines = rng.integers(99, size=(case.side, case.side, 3), dtype=np.uint8), []
        for index, (x, y) in enumerate(rng.integers(case.side - side, size=(case.boxes, 2))):
            image[y : y + side, x : x + side] = 255
            box = np.array([x + side / 2, y + side / 2, side, side]) / case.side
            label = (number * case.boxes + index) % case.classes
            lines.append(f"{label} " + " ".join(f"{value:.5f}" for value in box))
        files.write(root / f"images/{number}.jpg", cv2.imencode(".jpg", image)[1].tobytes())
        files.write(root / f"labels/{number}.txt", "\n".join(lines))


def first_step(data: Path, workdir: Path) -> str:
    """The seconds until a step is logged, and the peak memory by then."""
    started, seconds = time.monotonic(), None
    with launch("centernet", workdir, {"data.path": data, "log.every": 1}) as process:
        for line in process.stdout or ():
            if seconds is None and line.startswith("step"):
                seconds = time.monotonic() - started
                process.send_signal(signal.SIGTERM)
        usage: resource.struct_rusage = os.wait4(process.pid, 0)[2]
    return "failed" if seconds is None else f"{seconds:.0f} s, {usage.ru_maxrss / 2**20:.1f} GiB"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
        os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
        for name in sys.argv[1:] or CASES:
            generate(data := Path(scratch, name), CASES[name])
            os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{data}-compiled"
            first, resumed = (first_step(data, Path(f"{data}-run")) for _ in range(2))
            print(f"{name}: first step {first}; resumed {resumed}", flush=True)


if __name__ == "__main__":
    main()
