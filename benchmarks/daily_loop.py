"""How well `review` finds spoilt labels, what tiling costs, false alarms, and a video's memory.

python -m benchmarks.daily_loop labels FOLDER WORKDIR   # trains on a spoilt copy
python -m benchmarks.daily_loop tiles WORKDIR
python -m benchmarks.daily_loop alarms WORKDIR FOLDER   # of images without its classes
python -m benchmarks.daily_loop video WORKDIR
python -m benchmarks.daily_loop page WORKDIR
"""

import dataclasses
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import foveal
from benchmarks.common import ROOT
from evaluators.detection import DetectionEvaluator
from input_pipelines.dataset import sample_examples
from input_pipelines.disk import videos
from input_pipelines.example import Example, Objects
from input_pipelines.formats import registry
from input_pipelines.formats.labelled import Labels
from input_pipelines.transforms import warps
from trainers.config.files import load_file
from trainers.config.loading import read_config
from trainers.data_splits import training_data
from trainers.saved_run import SavedRun
from trainers.scoring_data import split_to_score
from trainers.visualization import drawing

_SPOILT, _LOOKED_AT = 10, 20
_MOSAIC, _CELL = (3000, 4000), (500, 666)


def spoilt(objects: Objects, how: str, rng: np.random.Generator) -> Objects:
    """With one random box removed, moved by half its size, or shrunk to half its sides."""
    boxes, index = objects.boxes.copy(), rng.integers(len(objects))
    sides = np.tile(boxes[index, 2:] - boxes[index, :2], 2)
    if how == "removed":
        return objects.select(np.arange(len(objects)) != index)
    direction = np.tile(rng.permutation([rng.choice([-1, 1]), 0]), 2)
    boxes[index] += sides * (direction / 2 if how == "moved" else np.array([1, 1, -1, -1]) / 4)
    return dataclasses.replace(objects, boxes=boxes)


def labels(data: str, workdir: str) -> None:
    dataset = training_data(read_config(load_file("centernet"), {"data.path": data}))[-1]
    rng, copy = np.random.default_rng(0), Path(f"{workdir}-data")
    chosen = rng.choice([x.name for x in dataset.splits["train"]], _SPOILT, replace=False).tolist()
    ways = dict(zip(chosen, itertools.cycle(("removed", "moved", "shrunk")), strict=False))
    writer = registry.WRITERS["coco"](copy, dataset.classes)
    for split, records in dataset.splits.items():
        for record in records:
            given = Labels.of(record.load())
            if record.name in ways:
                objects = spoilt(given.objects, ways[record.name], rng)
                given = Labels(given.size, objects, [b""] * len(objects))
            writer.add(split, Path(record.name).name, record.image_file(), given)
    writer.finish()
    foveal.train(copy, workdir)
    found = foveal.review(workdir, split="train")
    orders = {"worst": found["worst"], "suspects": [x["file"] for x in found["suspects"]]}
    for title, order in orders.items():
        ranks = [
            (how, order.index(x) + 1 if (x := Path(n).name) in order else 999)
            for n, how in ways.items()
        ]
        hits = sum(rank <= _LOOKED_AT for _, rank in ranks)
        print(f"{title}: {hits} of {_SPOILT} among the first {_LOOKED_AT}; ranks {ranks}")


def _examples(workdir: str) -> tuple[SavedRun, list[Example]]:
    run = SavedRun.open(workdir, "eval")
    dataset, split = split_to_score(run, None)
    return run, sample_examples(dataset.splits[split], 36)


def _in_cell(example: Example, size: tuple[int, int]) -> Example:
    """Stretched to `size` (height, width)."""
    gains = np.tile(np.divide(size, example.image.shape[:2])[::-1], 2)
    objects = Objects.of(example.objects.boxes * gains, example.objects.labels)
    return Example(example.name, warps.resize(example.image, size), objects)


def tiles(workdir: str) -> None:
    """A mosaic of six by six validation images, against the same images one by one."""
    examples = _examples(workdir)[1]
    cells = [_in_cell(x, _CELL) for x in itertools.islice(itertools.cycle(examples), 36)]
    mosaic, boxes = np.full((*_MOSAIC, 3), warps.GREY_FILL, np.uint8), []
    for number, cell in enumerate(cells):
        y, x = np.multiply(divmod(number, 6), _CELL)
        mosaic[y : y + _CELL[0], x : x + _CELL[1]] = cell.image
        boxes.append(cell.objects.boxes + np.array([x, y, x, y]))
    whole = Objects.of(np.concatenate(boxes), np.concatenate([x.objects.labels for x in cells]))

    def score(examples: list[Example], window: tuple[int, int] | None) -> str:
        predictor = foveal.load(workdir, overrides={"test.window": window})
        evaluator, began = DetectionEvaluator(predictor.classes, 10_000), time.monotonic()
        for index, found in enumerate(predictor([x.image for x in examples], threshold=0)):
            evaluator.add(index, examples[index].objects, found)
        return f"AP {evaluator.compute()['ap']:.3f} in {time.monotonic() - began:.0f} s"

    print(f"one by one: {score(cells, None)}")
    for window in (_CELL, (640, 864)):
        print(f"test.window={window}: {score([Example('', mosaic, whole)], window)}", flush=True)


def _letterboxed(example: Example) -> Example:
    """Made square with grey bars, as many tools do."""
    extent = np.array(example.image.shape[1::-1])
    size = (int(extent.max()),) * 2
    matrix = warps.placement(extent / 2, 1, size)
    objects = Objects.of(warps.warp_boxes(example.objects.boxes, matrix), example.objects.labels)
    return Example(example.name, warps.warp(example.image, matrix, size, warps.GREY_FILL), objects)


def alarms(workdir: str, others: str) -> None:
    """The AP with and without bars around the images, and the objects found in `others`."""
    examples, predictor = _examples(workdir)[1], foveal.load(workdir)
    for title, shown in (("plain", examples), ("letterboxed", list(map(_letterboxed, examples)))):
        evaluator = DetectionEvaluator(predictor.classes)
        for index, found in enumerate(predictor([x.image for x in shown], threshold=0)):
            evaluator.add(index, shown[index].objects, found)
        print(f"{title}: AP {evaluator.compute()['ap']:.3f}", flush=True)
    found = list(predictor(sorted(Path(others).rglob("*.jpg"))))
    scores = np.concatenate([x.scores for x in found])
    print(f"{len(scores)} false alarms in {len(found)} images, up to {scores.max(initial=0):.2f}")


def video(workdir: str) -> None:
    frames = [_in_cell(example, (360, 480)).image for example in _examples(workdir)[1]]
    for count in (300, 3000):
        with tempfile.TemporaryDirectory() as scratch:
            writer = videos.VideoWriter(clip := Path(scratch, "clip.mp4"), 30)
            for number, frame in enumerate(itertools.islice(itertools.cycle(frames), count)):
                writer.add(frame, number / 30)
            writer.close()
            flags = f"--workdir={workdir}", f"--input={clip}", f"--output={scratch}/out"
            process = subprocess.Popen([sys.executable, str(ROOT / "main.py"), "predict", *flags])
            print(f"{count} frames: {os.wait4(process.pid, 0)[2].ru_maxrss / 2**10:,.0f} MiB")


def page(workdir: str) -> None:
    """Reviews 5,000 copies of the validation images, which a browser can then be timed on."""
    run, examples = _examples(workdir)
    cells = [_in_cell(example, (480, 640)) for example in examples]
    jpegs = [drawing.encode(cell.image, "JPEG") for cell in cells]
    with tempfile.TemporaryDirectory() as scratch:
        writer = registry.WRITERS["coco"](Path(scratch), run.task.classes)
        for number in range(5000):
            index = number % len(cells)
            writer.add("val", f"{number}.jpg", jpegs[index], Labels.of(cells[index]))
        writer.finish()
        began = time.monotonic()
        size = Path(foveal.review(workdir, overrides={"data.path": scratch})["page"]).stat().st_size
    print(f"5,000 images: {time.monotonic() - began:.0f} s, and a page of {size / 1e6:.0f} MB")


if __name__ == "__main__":
    measures: dict[str, Any] = {x.__name__: x for x in (labels, tiles, alarms, video, page)}
    measures[sys.argv[1]](*sys.argv[2:])
