"""Trains the defaults on each shared set, and prints the score, the minutes and the peak memory.

python -m benchmarks.time_to_accuracy [CASE ...] [--config.KEY=VALUE ...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import ROOT

DATA = Path(os.environ.get("FOVEAL_TEST_DATA", ROOT.parent / "shared" / "data"))


class Run(NamedTuple):
    config: str | None  # None leaves the choice to `train DIR`.
    data: str | None  # None trains on generated scenes.
    score: str


CASES = {
    "bccd": Run("centernet", "bccd", "ap"),
    "kangaroo": Run("centernet", "kangaroo", "ap"),
    "camvid": Run("segmentation", "camvid", "miou"),
    "trashnet": Run("classification", "trashnet", "accuracy"),
    "scenes-centernet": Run("centernet", None, "ap"),
    "scenes-segmentation": Run("segmentation", None, "miou"),
    "scenes-classification": Run("classification", None, "accuracy"),
    "scenes-keypoints": Run("keypoints", None, "keypoint_ap"),
    "scenes-rotated": Run("rotated", None, "rotated_ap"),
    "folder-bccd": Run(None, "bccd", "ap"),
    "folder-kangaroo": Run(None, "kangaroo", "ap"),
    "folder-pennfudan": Run(None, "pennfudan", "coco_ap"),
    "folder-balloon": Run(None, "balloon", "coco_ap"),
    "folder-tubes": Run(None, "tubes", "keypoint_ap"),
    "folder-thermal": Run(None, "thermal", "rotated_ap"),
}


def measure(name: str, run: Run, flags: list[str]) -> str:
    """One line of results, from an empty compile cache. The run stays in `runs/benchmarks/`."""
    workdir = ROOT / "runs" / "benchmarks" / name
    data = [f"--config.data.path={DATA / run.data}"] if run.data else []
    what = [f"--config={run.config}", *data] if run.config else [str(DATA / str(run.data))]
    command = [
        sys.executable,
        "main.py",
        "train",
        *what,
        f"--workdir={workdir}",
        "--restart",
        *flags,
    ]
    with tempfile.TemporaryDirectory() as cache:
        started = time.time()
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=sys.stderr)
        _, status, usage = os.wait4(process.pid, 0)
        minutes = (time.time() - started) / 60
    if status:
        return f"{name}: failed"
    rows = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    scores = {row["step"]: row[key] for row in rows if (key := f"val/{run.score}") in row}
    # Each evaluation writes a picture as it ends.
    times = {x: (workdir / f"pictures/step_{x}.png").stat().st_mtime - started for x in scores}
    curve = ", ".join(f"{scores[step]:.3f} at {times[step] / 60:.1f}" for step in scores)
    return f"{name}: {run.score} {curve}; {minutes:.1f} minutes, {usage.ru_maxrss / 2**20:.1f} GiB"


def main() -> None:
    flags = [word for word in sys.argv[1:] if word.startswith("--")]
    for name in [word for word in sys.argv[1:] if word not in flags] or CASES:
        print(measure(name, CASES[name], flags), flush=True)


if __name__ == "__main__":
    main()
