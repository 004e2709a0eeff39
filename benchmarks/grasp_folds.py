"""The default grasp recipe, over folds that hold out whole objects."""

import argparse
import re
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import launch, summary

GOAL = 0.65

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder in Jacquard's layout")
    parser.add_argument("--rotations", nargs="+", type=float, default=[0, 0.29, 0.58, 0.86])
    arguments = parser.parse_args()
    right = images = 0
    for rotation in arguments.rotations:
        with tempfile.TemporaryDirectory() as scratch:
            began = time.monotonic()
            overrides = {"data.path": arguments.data, "data.ds_rotate": rotation}
            with launch("ggcnn", Path(scratch), overrides) as process:
                [held] = map(int, re.findall(r"train, (\d+) val", process.communicate()[0]))
            hits = round(held * summary(Path(scratch))["val/grasp_accuracy"])
        right, images = right + hits, images + held
        print(
            f"ds_rotate {rotation}: {hits} of {held} in {time.monotonic() - began:.0f} s",
            flush=True,
        )
    print(f"{right} of {images}: {right / images:.3f}")
    sys.exit(right / images < GOAL)
