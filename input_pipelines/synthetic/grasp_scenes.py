"""Generated depth scenes, whose grasps follow from the objects' geometry.

Objects are made of rods. A grasp closes across a rod wherever the gripper is wide enough and both
jaws have room to descend. Slabs are too wide for it, and have none.
"""

import dataclasses
import functools
import itertools
from typing import NamedTuple

import numpy as np

from input_pipelines.dataset import Dataset
from input_pipelines.example import Example
from input_pipelines.grasping import rectangles
from input_pipelines.synthetic import scenes

#: Pixels along a side, unless the config says otherwise.
SIDE = 96
# The first two are fractions of the image's side, and the last is in metres.
_MAX_OPENING, _CLEARANCE, _JAW_DEPTH = 0.25, 0.035, 0.008
# Each object's rods, as the ends of their axes in the complex plane.
_OBJECTS = (
    [(-1, 1)],
    [(-1, 0.7), (0.7, 0.7 + 1.1j)],
    [(-1, 0.7), (0.7 - 0.7j, 0.7 + 0.7j)],
    [(-0.9, 0.9), (-0.9j, 0.9j)],
    list(itertools.pairwise(np.exp(1j * np.linspace(0, 4.5, 6)))),
)


class _Rod(NamedTuple):
    start: complex
    end: complex
    radius: float


def dataset(side: int) -> Dataset:
    return scenes.generated(lambda split, index: GraspScene(split, index, side))


@dataclasses.dataclass(frozen=True)
class GraspScene(scenes.Generated):
    side: int

    def load(self) -> Example:
        return _paint_once(self) if self.side <= SIDE else self.paint()

    def paint(self) -> Example:
        rng, side = np.random.default_rng([self.split, self.index]), self.side
        y, x = np.ogrid[:side, :side]
        plane = ((x + 1j * y) / side).astype(np.complex64)
        grasps = np.zeros((0, 5))
        while not len(grasps):
            heights, colours, rods = _arrange(rng, plane)
            grasps = _grasps(rods, heights)
        table = rng.uniform(0.5, 0.9) + (plane * complex(*rng.normal(0, 0.03, 2))).real
        depth = (table - heights + rng.normal(0, 0.001, heights.shape)).astype(np.float32)
        shade = 1 + np.clip(60 * np.gradient(heights, axis=0), -0.4, 0.4)
        image = np.clip(colours * shade[..., None], 0, 255).astype(np.uint8)
        corners = rectangles.corners(grasps * (side, side, 1, side, side))
        return Example(self.name, image, depth=depth, grasps=corners)


_paint_once = functools.lru_cache(4096)(GraspScene.paint)


def _arrange(
    rng: np.random.Generator, plane: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[_Rod]]:
    """Places random objects. Returns the height map in metres, the colours and the rods."""
    heights, owner, rods = np.zeros(plane.shape, np.float32), np.zeros(plane.shape, int), []
    count = rng.integers(1, 5)
    for number in range(1, count + 1):
        slab = rng.random() < 0.25
        radius = rng.uniform(0.13, 0.17) if slab else rng.uniform(0.02, 0.06)
        pose = rng.uniform(0.1, 0.2) * np.exp(2j * np.pi * rng.random())
        centre, top = complex(*rng.uniform(0.18, 0.82, 2)), rng.uniform(0.02, 0.06)
        roundness = rng.choice([0.5, 0.1])  # A cylinder, or a bar with a flat top.
        for start, end in _OBJECTS[0 if slab else rng.integers(len(_OBJECTS))]:
            rods.append(rod := _Rod(centre + pose * start, centre + pose * end, radius))
            local = (plane - complex(rod.start)) / complex(rod.end - rod.start)
            length_in_radii = float(abs(rod.end - rod.start) / radius)
            away = np.abs(local - np.clip(local.real, 0, 1)) * length_in_radii
            surface = top * np.maximum(1 - away**2, 0) ** float(roundness)
            owner[surface > heights] = number
            heights = np.maximum(heights, surface)
    return heights, rng.integers(40, 230, (count + 1, 3))[owner], rods


def _grasps(rods: list[_Rod], heights: np.ndarray) -> np.ndarray:
    """The feasible grasps as parameters `[G, 5]`, with lengths as fractions of the image's side."""
    found = [np.zeros((0, 5))]
    for start, end, radius in rods:
        if (opening := 2 * (radius + _CLEARANCE)) > _MAX_OPENING:
            continue
        along = (end - start) / abs(end - start)
        centres = np.linspace(start, end, 2 + int(abs(end - start) / 0.03))
        jaws = np.add.outer(np.array([-1j, 1j]) * opening / 2, np.linspace(-1, 1, 5) * opening / 4)
        points = centres[:, None] + np.append(0, jaws) * along
        cells = np.rint(np.array([points.imag, points.real]) * len(heights)).astype(int)
        seen = ((cells >= 0) & (cells < len(heights))).all((0, 2))
        under = heights[tuple(np.clip(cells, 0, len(heights) - 1))]
        free = centres[seen & (under[:, 1:].max(1) < under[:, 0] - _JAW_DEPTH)]
        shape = (rectangles.wrap(-np.angle(1j * along)), opening, opening / 2)
        found.append(np.column_stack([free.real, free.imag, np.tile(shape, (len(free), 1))]))
    return np.concatenate(found)
