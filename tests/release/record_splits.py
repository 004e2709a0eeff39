"""Records a stopped run on a folder without splits, for `test_stored_splits.py`.

In a checkout of a release, run `python PATH/TO/record_splits.py OUTPUT.tar.xz`. The archive holds
the folder, the run, and the log of the unbroken run.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import cv2
import numpy as np

OVERRIDES = {
    "data.image_size": 8,
    "model.width": 2,
    "train.steps": 8,
    "train.batch_size": 4,
    "log.every": 2,
    "log.tensorboard": False,
    "log.report": False,
    "checkpoint.every": 4,
}


def main():
    output, sys.argv = sys.argv[1], ["main.py"]
    sys.path[:0] = [".", "examples"]
    import classify  # noqa: F401

    import foveal

    class Stop(foveal.Callback):
        def on_checkpoint(self, event):
            event.stop()

    root = Path(tempfile.mkdtemp())
    for number in range(40):  # Each image is there twice, which a split by group would not divide.
        image = np.random.default_rng(number // 2).integers(256, size=(8, 8, 3), dtype=np.uint8)
        (folder := root / "data" / "ab"[number // 20]).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(folder / f"{number}.png", image)
    config, overrides = "examples/classify_config.py", OVERRIDES | {"data.path": str(root / "data")}
    foveal.train(config, root / "unbroken", overrides=overrides)
    foveal.train(config, root / "run", overrides=overrides, callbacks=[Stop()])
    saved = json.loads((root / "run/config.json").read_text())
    saved["config"]["data"]["path"] = "/data"
    (root / "run/config.json").write_text(json.dumps(saved))
    shutil.rmtree(root / "run/source")
    for checkpoint in root.glob("run/checkpoints/*"):  # Orbax notes the absolute path there.
        checksums = json.loads((checkpoint / "checksums.json").read_text())
        if checksums.pop(note := "arrays/commit_success.txt", None):
            (checkpoint / note).write_text("")
        (checkpoint / "checksums.json").write_text(json.dumps(checksums))
    with tarfile.open(output, "w:xz") as archive:
        for name in ("data", "run", "unbroken/metrics.jsonl"):
            archive.add(root / name, name)


if __name__ == "__main__":
    main()
