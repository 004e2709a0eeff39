"""Test-time augmentation for objects: an image's flipped and scaled views, and pooling them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeVar

from input_pipelines.example import Example
from input_pipelines.predictions import Detections
from input_pipelines.transforms.warps import mirror_boxes
from trainers.task import View

D = TypeVar("D", bound=Detections)


def views(
    example: Example, view: Callable[[Example, float], View], scales: Sequence[float], flip: bool
) -> list[View]:
    """One `view` of the example per scale, followed with `flip` by those of its mirror image."""
    images = (example, _mirrored(example)) if flip else (example,)
    return [view(image, scale) for image in images for scale in scales]


def pooled(example: Example, parts: Sequence[D], flip: bool) -> D:
    """The objects of all the `views` together, in the example's own pixels. NMS comes next."""
    plain, width = len(parts) // (2 if flip else 1), example.image.shape[1]
    return type(parts[0]).concatenate([*parts[:plain], *(x.mirrored(width) for x in parts[plain:])])


def _mirrored(example: Example) -> Example:
    boxes = mirror_boxes(example.objects.boxes, example.image.shape[1])
    image, objects = example.image[:, ::-1], dataclasses.replace(example.objects, boxes=boxes)
    instances = example.instances and [mask[:, ::-1] for mask in example.instances]
    return dataclasses.replace(example, image=image, objects=objects, instances=instances)
