"""Runs a command of Foveal's, and prints where its main thread's time went.

python -m benchmarks.timeline train FOLDER ...
python -m benchmarks.timeline photos FOLDER COUNT     # writes a large set of generated scenes
"""

import pkgutil
import sys
import time
from pathlib import Path
from typing import Any

from trainers.reporting.stopwatch import Stopwatch

ACTIVITIES = {
    "reading and checking the data": (
        "trainers.methods.selection:problem_of",
        "trainers.distillation:training_data",
    ),
    "DETR's trial": ("trainers.methods.selection:_choose_detector",),
    "loading and drawing weights": (
        "trainers.run_setup:fresh_state",
        "trainers.saved_run:SavedRun.weights",
    ),
    "tracing, and waiting for the compiler": (
        "trainers.experiment:Experiment.make",
        "trainers.experiment:Experiment.lower",
        "trainers.programs:Programs.train_step",
    ),
    "loading, augmenting and DINOv2": ("trainers.device_loader:DeviceLoader.take",),
    "train steps": ("trainers.loop:Loop._train", "trainers.time_budget:TimeBudget._time_steps"),
    "scoring": ("trainers.loop:Loop._evaluate",),
    "saving and reporting": (
        "trainers.loop:Loop._save",
        "trainers.reporting.reporter:Reporter.report",
        "trainers.reporting.reporter:Reporter.close",
    ),
    "predict's tracing and network": (
        "trainers.inference.batching:Inference._start",
        "trainers.inference.batching:_collect",
    ),
}
_WHOLE = ("DETR's trial", "scoring")  # What these call counts towards them.


def timed(target: str, activity: str, stopwatch: Stopwatch, under_way: list[str]) -> None:
    module, _, path = target.partition(":")
    owner_name, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{owner_name}")
    function = getattr(owner, name)

    def wrapper(*arguments: Any, **options: Any) -> Any:
        under_way.append(next((x for x in under_way if x in _WHOLE), activity))
        try:
            with stopwatch(under_way[-1]):
                return function(*arguments, **options)
        finally:
            under_way.pop()

    setattr(owner, name, wrapper)


def write_photos(folder: Path, count: int) -> None:
    """As JPEGs of 640x480 with YOLO's labels."""
    import cv2

    from input_pipelines.synthetic import scenes

    folder.mkdir(parents=True)
    for index in range(count):
        scene = scenes.Scene(3, index, (240, 320)).load()
        cv2.imwrite(str(folder / f"{index}.jpg"), cv2.resize(scene.image, (640, 480)))
        corners = scene.objects.boxes.reshape(-1, 2, 2) / (320, 240)
        rows = zip(scene.objects.labels, corners, strict=True)
        lines = (" ".join(map(str, (label, *x.mean(0), *(x[1] - x[0])))) for label, x in rows)
        (folder / f"{index}.txt").write_text("\n".join(lines))


def main() -> None:
    if sys.argv[1] == "photos":
        write_photos(Path(sys.argv[2]), int(sys.argv[3]))
        return
    stopwatch, under_way = Stopwatch(time.monotonic()), list[str]()
    with stopwatch("importing"):
        from foveal import cli

        for activity, targets in ACTIVITIES.items():
            for target in targets:
                timed(target, activity, stopwatch, under_way)
    with stopwatch("the rest"):
        cli.main(sys.argv[1:])
    for activity, seconds in stopwatch.seconds.items():
        print(f"{seconds:7.1f} s  {activity}")


if __name__ == "__main__":
    main()
