"""Generated images to classify: the largest object of a generated scene, cut out."""

import dataclasses
import functools

import numpy as np

from input_pipelines.dataset import Dataset
from input_pipelines.example import Example
from input_pipelines.synthetic import scenes
from input_pipelines.transforms import warps

SIDE = 48
_SCENE_SIZE = (96, 96)
_FILL = 0.85  # The share of the image's side that the object spans.


def dataset() -> Dataset:
    return scenes.generated(SingleShape, scenes.SHAPES)


@dataclasses.dataclass(frozen=True)
class SingleShape(scenes.Generated):
    def load(self) -> Example:
        return _cut_out(self)


@functools.lru_cache(4096)
def _cut_out(record: SingleShape) -> Example:
    scene = scenes.Scene(record.split, record.index, _SCENE_SIZE).load()
    largest = int(np.argmax(scene.objects.areas))
    near, far = scene.objects.boxes[largest].reshape(2, 2)
    matrix = warps.placement((near + far) / 2, _FILL * SIDE / max(far - near), (SIDE, SIDE))
    image = warps.warp(scene.image, matrix, (SIDE, SIDE), fill=None)
    return Example(record.name, image, label=int(scene.objects.labels[largest]))
