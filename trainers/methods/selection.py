"""Choosing the method for a folder of labelled images."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from input_pipelines.boxes import box_iou
from input_pipelines.combining import merged
from input_pipelines.errors import DataError
from input_pipelines.example import Example
from input_pipelines.splitting.roles import own_splits
from input_pipelines.transforms import warps
from trainers.config.files import ConfigFile, load_file
from trainers.config.loading import read_config
from trainers.config.values import Values, data_paths
from trainers.data_sources import open_folders
from trainers.data_splits import split_rule
from trainers.errors import ConfigError
from trainers.methods import measurements
from trainers.problems import recognition
from trainers.reporting import console
from trainers.saved_run import SavedRun

#: Each problem's config. For objects, `choose` may switch the detector.
METHODS = {
    "detection": "centernet",
    "keypoints": "keypoints",
    "rotated": "rotated",
    "instances": "mask_detr",
    "segmentation": "segmentation",
    "classification": "classification",
    "grasping": "ggcnn",
    "text": "see",
}
_ALSO_SERVES = {
    "instances": ("detection", "segmentation"),
    "keypoints": ("detection",),
    "rotated": ("detection", "instances"),
}
_TRIAL_IMAGES, _TRIAL_PIXELS = 16, 384 * 512
# DETR adapts quickly to objects that it already finds, and slowly to any others. In photos like
# COCO's, where it is sure of people or furniture, it is enough that some query boxes them.
_MIN_TRIAL_AP, _MIN_TRIAL_RECALL, _MIN_FAMILIAR = 0.1, 0.3, 0.9
_ENOUGH_OBJECTS, _HOPELESS_RECALL = 30, 0.1  # To end the trial after a quarter of its images.
_MAX_DETR_OBJECTS = 50  # Half of its queries.


class Choice(NamedTuple):
    file: ConfigFile
    reason: str


def problem_of(problem: str | None, overrides: Values) -> tuple[str, str]:
    """The `problem`, or else the one that the labels at `data.path` pose, and the reason."""
    if problem is not None:
        if problem not in METHODS:
            raise ConfigError(f"--problem must be one of {', '.join(METHODS)}, not {problem!r}.")
        return problem, "It was asked for."
    paths = data_paths(overrides)
    found = [recognition.recognise(path, overrides.get("data.format")) for path in paths]
    names = {name for name, _ in found}
    serving = [
        x for x in found if all(x[0] in (name, *_ALSO_SERVES.get(name, ())) for name in names)
    ]
    if not serving:
        each = ", ".join(f"{path} for {name}" for path, (name, _) in zip(paths, found, strict=True))
        raise DataError(f"The folders' labels are for different problems: {each}.")
    return serving[0]


def choose(problem: str | None, overrides: Values) -> Choice:
    """The config for the data at `overrides["data.path"]`. Without a `problem` it is recognised."""
    problem, reason = problem_of(problem, overrides)
    console.say(f"Problem:  {problem}. {reason}")  # The trial below takes a while.
    file, why = load_file(METHODS[problem]), "It is the method for this problem."
    if overrides.get("train.latency_ms") and problem == "detection":
        why = "Its networks are the small ones."
    elif problem in ("detection", "instances") and not overrides.get("train.latency_ms"):
        detector, why = _choose_detector(file, overrides)
        if problem == "detection":
            file = load_file(detector)
        else:
            file = file.with_values({"model.detector": detector})
    return Choice(file, f"Method:   {file.name}. {why}")


def _choose_detector(file: ConfigFile, overrides: Values) -> tuple[str, str]:
    declared = read_config(file, {}).declared
    config = read_config(file, {key: x for key, x in overrides.items() if key in declared})
    if config["model.name"] or config["model.pretrained"] is False:
        return "centernet", "Its network was set by hand, so DETR's COCO weights were not tried."
    dataset = merged(own_splits(open_folders(config), split_rule(config)))
    examples = recognition.readable_examples(dataset.splits["train"], _TRIAL_IMAGES)
    listed = (getattr(x, "objects", None) for split in dataset.splits.values() for x in split)
    counts = [len(objects or ()) for objects in (*listed, *(x.objects for x in examples))]
    if (most := max(counts) if examples else 0) > _MAX_DETR_OBJECTS:
        return "centernet", f"With {most} objects in an image, DETR would run short of queries."
    scores = _published_scores(examples, config["train.compile_cache"]) if most else {}
    ap, recall = scores.get("ap", 0.0), scores.get("ar", 0.0)
    measured = f"(AP {ap:.2f} and recall {recall:.2f} on {scores.get('images', 0):.0f} images)"
    start = "DETR, as it comes,"
    if ap >= _MIN_TRIAL_AP:
        return "detr", f"{start} already finds such objects {measured}, so it is fine-tuned."
    if recall >= _MIN_TRIAL_RECALL and scores["familiar"] >= _MIN_FAMILIAR:
        return "detr", f"{start} knows photos like these {measured}, so it is fine-tuned."
    return "centernet", f"{start} does not know such objects {measured}, so CenterNet learns them."


def _published_scores(examples: Sequence[Example], compile_cache: bool | str) -> dict[str, float]:
    """The untouched DETR's scores with classes ignored, on one small canvas, to compile once.

    `familiar` is how sure it typically is of some object besides the labelled ones, and `images`
    is how many it has seen.
    """
    size = measurements.size_like(examples, _TRIAL_PIXELS)
    small = {"data.image_size": size, "train.compile_cache": compile_cache}
    run = SavedRun.published(load_file("detr"), "predict", small)
    infer, evaluator, familiar, objects = run.inference(1), run.task.evaluator(), list[float](), 0
    for part in (examples[::4], [x for index, x in enumerate(examples) if index % 4]):
        for example, found, *_ in infer(_letterboxed(x, size) for x in part):
            unlabelled = box_iou(found.boxes, example.objects.boxes).max(1, initial=0) < 0.3
            found = dataclasses.replace(found, labels=np.zeros_like(found.labels))
            evaluator.add(len(familiar), example.objects, found)
            familiar.append(found.scores[unlabelled].max(initial=0))
            objects += len(example.objects)
        scores = evaluator.compute()
        if objects >= _ENOUGH_OBJECTS and scores.get("ar", 0) < _HOPELESS_RECALL:
            break
    return scores | {"familiar": float(np.median(familiar)), "images": len(familiar)}


def _letterboxed(example: Example, size: tuple[int, int]) -> Example:
    """The example fitted into `size` (height, width), with all its objects in class 0."""
    extent, objects = np.array(example.image.shape[1::-1]), example.objects
    matrix = warps.placement(extent / 2, min(size[::-1] / extent), size)
    boxes, labels = warps.warp_boxes(objects.boxes, matrix), np.zeros_like(objects.labels)
    image = warps.warp(example.image, matrix, size, warps.GREY_FILL)
    return Example(example.name, image, dataclasses.replace(objects, boxes=boxes, labels=labels))
