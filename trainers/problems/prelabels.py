"""Predictions as a data set, for a person to correct in a labelling tool."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from input_pipelines import instance_masks
from input_pipelines.dataset import UNSPLIT, Category
from input_pipelines.disk import outputs
from input_pipelines.example import IGNORE, Example
from input_pipelines.formats import labelled, registry
from input_pipelines.formats.labelled import Labels
from input_pipelines.formats.objects import outlines, tracing
from input_pipelines.skeleton import Skeleton
from trainers.errors import ConfigError
from trainers.runs import storage

_TOLERANCE, _MIN_IOU = 0.8, 0.96  # Of a polygon that is simple enough to edit, to its mask.
_WRITTEN = (
    *("images", "JPEGImages", "annotations", "Annotations", "labels", "masks", UNSPLIT),
    *("ImageSets", "data.yaml", "labels.txt", "classes.txt", "labelmap.txt"),
)


class PreLabels:
    """Writes into `root` as `convert` does. `labels_of` turns a prediction into its `Labels`."""

    def __init__(
        self,
        format: str,
        root: Path,
        classes: Sequence[Category],
        has_masks: bool,
        labels_of: Callable[[Example, Any, float | None], Labels],
        skeleton: Skeleton | None = None,
    ) -> None:
        if format not in registry.WRITERS:
            raise ConfigError(f"--labels must be one of {', '.join(registry.WRITERS)}.")
        for name in _WRITTEN:
            if (root / name).exists():
                message = f"{root / name} exists, and may hold corrected labels."
                raise ConfigError(f"{message} Choose a new --output.")
        kind, self._background = registry.WRITERS[format], labelled.background_of(classes)
        if skeleton and not kind.takes_keypoints:
            able = (name for name, writer in registry.WRITERS.items() if writer.takes_keypoints)
            raise ConfigError(f"--labels={format} holds no keypoints. Choose {', '.join(able)}.")
        if has_masks and not kind.takes_masks:
            classes = [x for label, x in enumerate(classes) if label != self._background]
        elif kind.takes_masks and not has_masks:
            if len(classes) >= IGNORE:
                raise ConfigError(f"--labels=masks holds at most {IGNORE - 1} classes.")
            name = "_background_" if "background" in dict(classes) else "background"
            classes = [Category(name, 0), *classes]
        self._format, self._writer, self._labels_of = (
            format,
            kind(root, classes, skeleton),
            labels_of,
        )
        with storage.writing(storage.absolute(root)):
            outputs.Manifest(root).add_prelabels(_WRITTEN)

    def add(
        self, name: str, file: bytes, example: Example, prediction: Any, threshold: float | None
    ) -> None:
        """Copies the image's `file` to the relative path `name`, and writes its labels."""
        labels = self._labels_of(example, prediction, threshold)
        if self._writer.takes_masks:
            labels = labels if labels.mask is not None else _painted(labels)
        else:
            labels = labels if labels.mask is None else labels.as_regions(self._background)
            editable = [x and _editable(x, labels.size) for x in labels.outlines]
            labels = dataclasses.replace(labels, outlines=editable)
        self._writer.add(UNSPLIT, name, file, labels)

    def finish(self) -> list[str]:
        self._writer.finish()
        root, images = self._writer.root, self._writer.image_folder.format(split=UNSPLIT)
        return [
            f"{root} is now a model-labelled data set in the {self._format} format, whose images "
            f"are in {root / images}. Correct it all before training, as a part will validate.",
            *self._writer.notes(),
        ]


def _painted(labels: Labels) -> Labels:
    """Objects, which are best first, as a class mask in which the better cover the others."""
    mask = np.zeros(labels.size, np.uint8)
    for outline, label in zip(labels.outlines[::-1], labels.objects.labels[::-1], strict=True):
        if outline:
            mask[outlines.to_mask(outline, labels.size, "")] = label + 1
    return dataclasses.replace(labels, mask=mask)


def _editable(outline: bytes, size: tuple[int, ...]) -> bytes:
    """Polygons of few corners in place of a bitmap, unless they would change it."""
    if outlines.polygons(outline):
        return outline
    box, mask = instance_masks.cut(outlines.to_mask(outline, size, ""))
    exact = (polygon.astype(np.float32) for polygon in tracing.polygons_of(mask))
    polygons = [cv2.approxPolyDP(polygon, _TOLERANCE, True)[:, 0] for polygon in exact]
    if not (simple := outlines.of_polygons(polygons)):
        return outline
    drawn = outlines.to_mask(simple, mask.shape, "")
    close = (drawn & mask).sum() >= _MIN_IOU * (drawn | mask).sum()
    return outlines.of_polygons(polygon + box[:2] for polygon in polygons) if close else outline
