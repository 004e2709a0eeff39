"""Follows a real run's resident memory over 5,000 steps, with saves and evaluations. Linux only."""

import re
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import launch

STEPS = 5000
_SMALL = {"data.image_size": 32, "model.width": 4, "train.batch_size": 4}
_SMALL |= {"eval.batch_size": 50, "log.tensorboard": False}


def main(workdir: Path) -> None:
    intervals = {"log.every": 50, "eval.every": 500, "checkpoint.every": 100}
    megabytes = {}
    with launch("centernet", workdir, _SMALL | intervals | {"train.steps": STEPS}) as process:
        assert process.stdout is not None
        for line in process.stdout:
            if step := re.match(r"step +(\d+)", line):
                resident = re.findall(
                    r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()
                )
                megabytes[int(step[1])] = int(resident[0]) / 1024
    assert process.returncode == 0
    for end in range(1000, STEPS + 1, 1000):
        window = [size for step, size in megabytes.items() if end - 500 < step <= end]
        print(f"steps {end - 499} to {end}: {np.median(window):.0f} MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
