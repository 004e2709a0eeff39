"""The peak memory of a short run, plain, with `train.remat`, and with the batch in four parts.

python -m benchmarks.training_memory
"""

import os
import tempfile
from pathlib import Path

from benchmarks.common import launch

# U-Net's activations fill the memory: its 13 million weights are little beside them.
_CONFIG = "segmentation:cityscapes_unet"
_RUN = {"preset.data": None, "data.image_size": 256, "train.batch_size": 8, "train.steps": 2}
_RUN |= {"eval.enabled": False, "checkpoint.enabled": False, "log.tensorboard": False}


def peak_gib(changes: dict[str, object]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        with launch(_CONFIG, Path(scratch), _RUN | changes) as process:
            list(process.stdout or ())
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"The run with {changes} failed.")
    return usage.ru_maxrss / 2**20


if __name__ == "__main__":
    print(f"plain: {(plain := peak_gib({})):.2f} GiB", flush=True)
    for key, value in (("train.remat", True), ("train.accumulate", 4)):
        peak = peak_gib({key: value})
        print(f"{key}={value}: {peak:.2f} GiB, {peak / plain:.2f} of that", flush=True)
