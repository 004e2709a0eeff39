"""Defaults for the tasks that find objects."""

import functools
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from input_pipelines import scenes
from input_pipelines.dataset import Dataset
from input_pipelines.example import Example, Listed
from input_pipelines.readers import Reader
from input_pipelines.readers.objects import coco, instance_maps, labelme, voc, yolo
from trainers.config import rules
from trainers.config.settings import Settings
from trainers.errors import ConfigError
from trainers.reporting import console

RULES = {
    "data.max_objects": rules.optional(rules.whole()),
    "test.max_detections": rules.optional(rules.whole()),
}
_MAX_LOADED_TO_COUNT = 500


def readers_of(masks: bool, class_name: str = "object") -> dict[str, Reader]:
    """The formats that list objects. `masks` says whether the task needs more than their boxes."""
    return {
        "coco": functools.partial(coco.read, masks=masks),
        "sbd": instance_maps.read_sbd,
        "voc": lambda path: (masks and instance_maps.read_voc(path)) or voc.read(path, masks),
        "labelme": functools.partial(labelme.read, masks=masks),
        "yolo": functools.partial(yolo.read, masks=masks),
        "instance_maps": functools.partial(instance_maps.read_folders, class_name=class_name),
    }


def suggest_slots(settings: Settings, dataset: Dataset, examples: Sequence[Example]) -> int:
    """Makes room for the objects of the fullest training image, and returns their number."""
    records = dataset.splits["train"]
    if settings["data.path"] is None:
        counts = np.array([scenes.MAX_OBJECTS])
    elif isinstance(records[0], Listed):
        counts = np.array([len(record.objects) for record in cast(Sequence[Listed], records)])
    elif len(records) <= _MAX_LOADED_TO_COUNT:
        counts = np.array([len(record.load().objects) for record in records])
    else:  # Counting would mean reading the whole set, so leave room; the loader reports the rest.
        counts = np.array([len(example.objects) for example in examples])
    if not (most := int(counts.max())):
        raise ConfigError(f"The training images in {dataset.source} have no labelled objects.")
    room = (
        most if len(counts) == len(records) or settings["data.path"] is None else max(100, 2 * most)
    )
    slots = settings.suggest("data.max_objects", -(-room // 8) * 8)
    if most > slots and len(counts) == len(records):
        console.warn(
            f"{np.maximum(counts - slots, 0).sum()} objects in {(counts > slots).sum()} images are "
            f"past data.max_objects={slots}, and are left out. {most} would hold them all."
        )
    settings.suggest("test.max_detections", 100 if most <= 100 else -(-most // 80) * 100)
    return most


def box_sides(examples: Sequence[Example], scale: Callable[[Example], float]) -> np.ndarray:
    """(width, height) `[M, 2]` of all the objects but crowds, in the network's pixels."""
    boxes = np.concatenate([e.objects.boxes[~e.objects.crowd] * scale(e) for e in examples])
    return boxes[:, 2:] - boxes[:, :2]
