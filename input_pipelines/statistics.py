"""What `check` counts of each kind of label."""

import collections
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from input_pipelines.example import IGNORE, Example


class LabelStats(NamedTuple):
    objects: int  # Or grasps, or words, or the classes in a mask.
    classes: Mapping[Any, int]  # By label, or by character.
    sides: np.ndarray = np.zeros(0)  # The objects' sizes in pixels.


def of_boxes(example: Example) -> LabelStats:
    objects = example.objects
    sides = np.prod(objects.boxes[:, 2:] - objects.boxes[:, :2], 1) ** 0.5
    return LabelStats(
        len(objects), collections.Counter(objects.labels[~objects.crowd].tolist()), sides
    )


def of_mask(example: Example) -> LabelStats:
    counts = np.bincount(np.asarray(example.mask).ravel())[:IGNORE].tolist()
    pixels = {label: count for label, count in enumerate(counts) if count}
    return LabelStats(len(pixels), pixels)


def of_grasps(example: Example) -> LabelStats:
    corners = np.zeros((0, 4, 2)) if example.grasps is None else example.grasps
    openings = np.linalg.norm(corners[:, 1] - corners[:, 0], axis=1)
    return LabelStats(len(openings), {}, openings[:: len(openings) // 100 + 1])


def of_text(example: Example) -> LabelStats:
    return LabelStats(len((example.text or "").split()), collections.Counter(example.text))


def of_class(example: Example) -> LabelStats:
    return LabelStats(0, {}) if example.label is None else LabelStats(1, {example.label: 1})


def of_any_labels(example: Example) -> LabelStats:
    """The default, which goes by the labels that the example has."""
    kinds = (example.text, of_text), (example.grasps, of_grasps), (example.mask, of_mask)
    return next((count for labels, count in kinds if labels is not None), of_boxes)(example)
