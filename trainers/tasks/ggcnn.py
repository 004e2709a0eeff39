"""Grasp detection with GG-CNN."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import flax.linen as nn
import jax
import numpy as np
from ml_collections import ConfigDict

from evaluators.grasping import GraspEvaluator
from input_pipelines.dataset import Category
from input_pipelines.disk import files, images
from input_pipelines.errors import DataError
from input_pipelines.example import Example, Sample
from input_pipelines.grasping import camera, depth, rectangles, samples
from input_pipelines.loader import Transform
from models.ggcnn.decode import Peaks, decode
from models.ggcnn.loss import LOSSES, make_targets
from models.ggcnn.network import Maps
from trainers.pictures import grasp_pictures
from trainers.tasks import results as typed
from trainers.tasks.base import Batch, Task, View
from trainers.tasks.options import ggcnn as options


class Grasps(NamedTuple):
    """Best first."""

    grasps: np.ndarray  # [K, 5] as x, y, angle, opening and jaw, in the example's pixels.
    quality: np.ndarray  # [K]
    poses: np.ndarray | None  # [K, 5] as x, y, z, angle and opening, in the camera's frame.
    maps: Maps  # In the view's pixels.
    matrix: np.ndarray  # From the example's pixels to the view's.


class GraspTask(Task, name="ggcnn"):
    score = "grasp_accuracy"
    rules = options.RULES
    adjustable = ("data.short_side", "data.scale", "data.camera")
    scoring_only = ("data.camera", "test.paper_crop")
    not_exported = ("test.intrinsics", "test.min_quality")
    reading = ("data.channels", *options.GRASPNET_KEYS)
    open_data = staticmethod(options.open_data)
    suggest = staticmethod(options.suggest)
    check = staticmethod(options.check)

    def __init__(self, config: ConfigDict, classes: Sequence[Category]) -> None:
        super().__init__(config, classes)
        self._framing = options.framing(config.data)
        self._inputs = samples.CHANNELS[config.data.channels]

    @functools.cached_property
    def model(self) -> nn.Module:
        return options.build(self.config.model, self.config.train.remat, self.dtype)

    def augment(self) -> Transform:
        return samples.Augment(self._framing, **self.config.augment)

    @property
    def input_names(self) -> tuple[str, ...]:
        return self._inputs

    def inputs(self, batch: Batch) -> tuple[Batch]:
        return ({name: batch[name] for name in self._inputs},)

    def losses(self, outputs: Maps, batch: Batch, key: jax.Array) -> dict[str, jax.Array]:
        targets = make_targets(batch["angle"], batch["opening"], self.config.model.max_opening)
        return LOSSES[self.config.loss.name](outputs, targets)._asdict()

    def views(self, example: Example) -> list[View]:
        side, framing = self.config.test.paper_crop, self._framing
        matrix, size = framing.around_labels(example, side) if side else framing.whole(example)
        return [View(self._framing.sample(example, matrix, size), matrix)]

    def decode(self, outputs: Maps) -> tuple[Peaks, Maps]:
        test = self.config.test
        if self.config.loss.name == "masked":
            outputs = outputs._replace(quality=jax.nn.sigmoid(outputs.quality))
        return decode(outputs, test.grasps, test.blur, test.peak_distance, test.border), outputs

    def merge(self, example: Example, views: Sequence[View], decoded: Sequence[Any]) -> Grasps:
        (peaks, maps), matrix = decoded[0], views[0].context
        centres = rectangles.warp(np.c_[peaks.x, peaks.y], cv2.invertAffineTransform(matrix))
        opening = np.clip(peaks.opening, 0, 2) * self.config.model.max_opening / matrix[0, 0]
        found = np.isfinite(peaks.quality)
        grasps, poses = np.c_[centres, peaks.angle, opening, opening / 2][found], None
        if (intrinsics := self.config.test.intrinsics) and example.depth is not None:
            poses = camera.poses(grasps, depth.fill_holes(example.depth), intrinsics)
        return Grasps(grasps, peaks.quality[found].clip(0, 1), poses, maps, matrix)

    def evaluator(self) -> GraspEvaluator:
        test = self.config.test
        return GraspEvaluator(rectangles.overlaps, test.grasps, test.min_quality)

    def truth(self, example: Example) -> np.ndarray:
        return samples.labels(example)

    def find_inputs(self, folder: Path) -> list[Path]:
        found = files.find_files(folder, {*files.IMAGE_SUFFIXES, *depth.SUFFIXES})
        return [path for path in found if depth.is_depth(path) == ("depth" in self._inputs)]

    def read_input(self, name: str, path: Path) -> Example:
        if "depth" not in self._inputs:
            return super().read_input(name, path)
        metres = depth.read(path)
        colour = depth.colour_beside(path) if "image" in self._inputs else None
        return depth.example(name, metres, colour)

    def input_from(self, name: str, pixels: Any) -> Example:
        """From a depth array, or with colour from a dictionary of `depth` and `image`."""
        given = pixels if isinstance(pixels, dict) else {self._inputs[0]: pixels}
        if set(given) != set(self._inputs):
            raise DataError(f"{name} must be a dictionary of {' and '.join(self._inputs)}.")
        metres = depth.in_metres(np.asarray(given["depth"]), name) if "depth" in given else None
        image = images.from_memory(given["image"], name) if "image" in given else None
        return depth.joined(name, metres, image)

    def result(self, prediction: Grasps, threshold: float | None) -> typed.Grasps:
        count = self._confident(prediction, threshold)
        grasps, poses = prediction.grasps[:count], prediction.poses
        basics = (grasps[:, :2], grasps[:, 2], grasps[:, 3], prediction.quality[:count])
        return typed.Grasps(
            *basics, rectangles.corners(grasps), None if poses is None else poses[:count]
        )

    def exported(self, outputs: Maps) -> dict[str, jax.Array]:
        peaks, maps = self.decode(outputs)
        pixels = peaks.opening * self.config.model.max_opening
        return peaks._replace(opening=pixels, quality=peaks.quality.clip(0))._asdict() | {
            "quality_map": maps.quality
        }

    def export_usage(self, decoded: bool) -> str:
        data = self.config.data
        size = (
            f"shrunk by {data.scale}" if data.scale else f"with a shorter side of {data.short_side}"
        )
        return f"`depth` is metres without holes and `image` uint8 RGB, {size}. " + (
            "Grasps are best first: the column `x`, the row `y`, `angle` in radians anticlockwise "
            "and `opening` in pixels. A `quality` of 0 marks an empty slot."
            if decoded
            else f"The opening's map is in units of {self.config.model.max_opening} pixels."
        )

    def draw_input(self, example: Example) -> np.ndarray:
        if "image" in self._inputs or example.depth is None:
            return example.image
        return grasp_pictures.shaded(example.depth)

    def draw_truth(self, example: Example) -> np.ndarray:
        [(sample, matrix)] = self.views(example)
        picture, maps = self.draw_input(example), self._target_maps(sample)
        return grasp_pictures.panel(picture, self.truth(example), (), maps, matrix)

    def draw_sample(self, sample: Sample) -> np.ndarray:
        picture = sample["image"] if "image" in sample else grasp_pictures.shaded(sample["depth"])
        maps = self._target_maps(sample)
        return grasp_pictures.panel(picture, np.zeros((0, 4, 2)), (), maps, np.eye(2, 3))

    def _target_maps(self, sample: Sample) -> tuple[np.ndarray, ...]:
        opening = sample["opening"] / self.config.model.max_opening
        return opening > 0, sample["angle"], opening

    def draw(self, example: Example, prediction: Grasps, threshold: float | None) -> np.ndarray:
        count, maps = self._confident(prediction, threshold), prediction.maps
        return grasp_pictures.panel(
            self.draw_input(example),
            rectangles.corners(prediction.grasps[:count]),
            [f"{quality:.2f}" for quality in prediction.quality[:count]],
            (maps.quality, np.arctan2(maps.sin, maps.cos) / 2, maps.opening),
            prediction.matrix,
        )

    def describe(
        self, prediction: Grasps, threshold: float | None, folder: Path, stem: str
    ) -> dict[str, Any]:
        rows = []
        for rank, grasp in enumerate(prediction.grasps[: self._confident(prediction, threshold)]):
            x, y, angle, opening, _ = grasp.round(4).tolist()
            row = {"centre": [x, y], "angle": angle, "opening": opening}
            row["quality"] = round(float(prediction.quality[rank]), 5)
            row["corners"] = rectangles.corners(grasp[None])[0].round(2).tolist()
            if prediction.poses is not None:
                *position, angle, opening = prediction.poses[rank].round(5).tolist()
                row["camera"] = {"position": position, "angle": angle, "opening": opening}
            rows.append(row)
        return {"grasps": rows}

    def _confident(self, prediction: Grasps, threshold: float | None) -> int:
        floor = self.config.test.min_quality if threshold is None else threshold
        return int((prediction.quality > floor).sum())
