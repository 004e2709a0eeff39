"""Records `format_2/`: runs and weights files of the networks that format 1 lacked.

Copy this folder into a checkout of commit 6f82f62, and there run
`python -m tests.release.record_format_2`.
"""

import os
import sys
import tarfile
import tempfile
from pathlib import Path

import foveal
from tests.release import observe, record
from tests.support import jobs


def main():
    sys.argv = ["main.py"]  # A run saves it, and this one would be an absolute path.
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        assert jobs.run(*jobs.tiny_flags("detr"), "--workdir=source") == 0
        for case in observe.CASES[2]:
            record_run(case, Path(scratch, case))


def record_run(case, folder):
    overrides, task = jobs.tiny_overrides(case), jobs.config_of(case)
    if "detr" in task:  # Fine-tuning gives some of its parts other learning rates.
        overrides |= {"model.init_from": "source"}
    unbroken, stopped = folder / "unbroken", folder / "stopped"
    foveal.train(task, unbroken, overrides=overrides)
    foveal.train(task, stopped, overrides=overrides, callbacks=[observe.StopAt(record.STOP_STEP)])
    foveal.export(stopped, stopped / "weights.safetensors", format="weights")
    record.scrub(stopped)
    with tarfile.open(observe.HERE / f"format_2/{case}.tar.xz", "w:xz") as archive:
        for name in (*record.KEPT, "frozen", "weights.safetensors"):
            if (stopped / name).exists():
                archive.add(stopped / name, f"{case}/{name}", filter=record.without_owner)
    workdir = observe.unpack(case, folder, 2)
    values = {
        "flags": [f"--config={task}", *jobs.flags(overrides)],
        "stopped_at": record.STOP_STEP,
        "prediction": observe.load_and_call(task, workdir),
        "eval": observe.score(workdir),
        "log": jobs.log(unbroken),
    }
    (observe.HERE / f"format_2/{case}.json").write_text(record.to_json(values) + "\n")


if __name__ == "__main__":
    main()
