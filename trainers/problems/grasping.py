"""Grasp detection: rectangles at which a parallel gripper can close, from depth or colour."""

import abc
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from evaluators.grasping import GraspEvaluator
from input_pipelines import formats, statistics
from input_pipelines.dataset import Dataset
from input_pipelines.disk import files, images
from input_pipelines.errors import DataError
from input_pipelines.example import Example, Sample
from input_pipelines.formats import registry
from input_pipelines.formats.grasps import folds, layouts
from input_pipelines.grasping import camera, depth, rectangles
from input_pipelines.predictions import Grasps
from input_pipelines.synthetic import grasp_scenes
from input_pipelines.transforms import grasping
from trainers.config import rules
from trainers.config.config import Config
from trainers.config.keys import INFERENCE, NOT_EXPORT, Key, unless
from trainers.inference.reading import ImageReader
from trainers.task import Task
from trainers.visualization import draw_grasps

WITH_DEPTH = unless("data.channels", "rgb")
_FOLD_KEYS = ("data.split", "data.ds_rotate", "data.split_by")
_GRASPNET_KEYS = ("data.camera", "data.best_grasps")
_INTRINSICS = rules.row("(fx, fy, cx, cy)", *[rules.POSITIVE] * 2, *[rules.number(-np.inf)] * 2)


def _read_intrinsics(value: Any) -> Any:
    return camera.read_intrinsics(Path(value).expanduser()) if isinstance(value, str) else value


class GraspReader(ImageReader):
    """Reads depth, colour or both, as `data.channels` says."""

    @property
    def _names(self) -> tuple[str, ...]:
        return grasping.CHANNELS[self._config.data.channels]

    def find(self, folder: Path) -> list[Path]:
        found = files.find_files(folder, {*files.IMAGE_SUFFIXES, *depth.SUFFIXES})
        return [path for path in found if depth.is_depth(path) == ("depth" in self._names)]

    def read(self, name: str, path: Path) -> Example:
        if "depth" not in self._names:
            return super().read(name, path)
        metres = depth.read(path)
        colour = depth.colour_beside(path) if "image" in self._names else None
        return depth.example(name, metres, colour)

    def from_memory(self, name: str, pixels: Any) -> Example:
        """From a depth array, or with colour from a dictionary of `depth` and `image`."""
        given = pixels if isinstance(pixels, dict) else {self._names[0]: pixels}
        if set(given) != set(self._names):
            raise DataError(f"{name} must be a dictionary of {' and '.join(self._names)}.")
        metres = depth.in_metres(np.asarray(given["depth"]), name) if "depth" in given else None
        image = images.from_memory(given["image"], name) if "image" in given else None
        return depth.joined(name, metres, image)

    def picture(self, example: Example) -> np.ndarray:
        if "image" in self._names or example.depth is None:
            return example.image
        return draw_grasps.shaded(example.depth)


class GraspProblem(Task):
    """A method's view has the matrix from the example's pixels to its own as its context."""

    problem, score = "grasping", "grasp_accuracy"
    config_keys: ClassVar[Sequence[Key]] = (
        Key("data.channels", "depth", rules.one_of(*grasping.CHANNELS), "What the network sees.",
            commands=("pack",), inherit=True),
        Key("data.short_side", None, rules.whole(16), "Resize images to this shorter side.",
            applies=unless("data.scale"), commands=INFERENCE),
        Key("data.scale", None, rules.number(0.1, 100), "Divide the images' sides by this.",
            commands=INFERENCE),
        Key("data.split", 0.8, rules.number(0.01, 0.999),
            "The share of an unsplit set to train on."),
        Key("data.ds_rotate", 0.0, rules.DECAY, "Move this share to the end first, for folds."),
        Key("data.split_by", None, rules.one_of("image", "object"),
            "What to hold out; by default whole objects, where the names tell."),
        Key("data.camera", "realsense", rules.one_of("realsense", "kinect"), "GraspNet's camera.",
            commands=("eval", "pack")),
        Key("data.best_grasps", 0.05, rules.SHARE, "The share of GraspNet's grasps to keep.",
            commands=("pack",)),
        Key("test.grasps", 5, rules.whole(1, 64),
            "The most grasps per image, and the N of the top-N score.", commands=INFERENCE),
        Key("test.min_quality", 0.2, rules.FRACTION, "The quality that a grasp must pass.",
            commands=NOT_EXPORT),
        Key("test.intrinsics", None, rules.either(_INTRINSICS, rules.TEXT),
            "The camera's intrinsics, or its matrix's file, for grasps in metres.",
            applies=WITH_DEPTH, load=_read_intrinsics, commands=NOT_EXPORT),
    )  # fmt: skip
    label_stats = staticmethod(statistics.of_grasps)

    @abc.abstractmethod
    def target_maps(self, sample: Sample) -> tuple[np.ndarray, ...]:
        """A sample's quality, angle in radians and opening from 0 to 1, each `[H, W]`, to draw."""

    @classmethod
    def open_data(cls, config: Config) -> Dataset:
        if config["data.path"] is None:
            dataset = grasp_scenes.dataset(max(32, config["data.short_side"] or grasp_scenes.SIDE))
        else:
            inputs = grasping.CHANNELS[config["data.channels"]]
            readers = registry.for_grasps(inputs, *(config[key] for key in _GRASPNET_KEYS))
            dataset = formats.recognise(config["data.path"], readers, config["data.format"])
        if dataset.format != layouts.GRASPNET:
            config.refuse(_GRASPNET_KEYS, "the data are not in GraspNet's layout")
        if dataset.held_out() or config["data.val_split"] or not config["eval.enabled"]:
            config.refuse(_FOLD_KEYS, "no part of the training images is set aside")
        share, rotate, by = (config[key] for key in _FOLD_KEYS)
        hold_out = functools.partial(folds.hold_out, share=share, rotate=rotate, by=by)
        return dataclasses.replace(dataset, hold_out=hold_out)

    @property
    def input_names(self) -> tuple[str, ...]:
        return grasping.CHANNELS[self.config.data.channels]

    @property
    def reader(self) -> GraspReader:
        return GraspReader(self.config)

    def grasps(self, example: Example, found: np.ndarray, qualities: np.ndarray) -> Grasps:
        """A prediction from rows `[K, 4]` of x, y, angle and opening in the example's pixels."""
        grasps, poses = np.c_[found, found[:, 3] / 2], None
        if (intrinsics := self.config.test.intrinsics) and example.depth is not None:
            poses = camera.poses(grasps, depth.fill_holes(example.depth), intrinsics)
        return Grasps(
            found[:, :2], found[:, 2], found[:, 3], qualities, rectangles.corners(grasps), poses
        )

    def evaluator(self) -> GraspEvaluator:
        return GraspEvaluator(self.config.test.grasps, self.config.test.min_quality)

    def truth(self, example: Example) -> np.ndarray:
        return grasping.labels(example)

    def result(self, prediction: Grasps, threshold: float | None) -> Grasps:
        floor = self.config.test.min_quality if threshold is None else threshold
        names = ("centres", "angles", "openings", "qualities", "corners", "poses")
        lists = {name: x for name in names if (x := getattr(prediction, name)) is not None}
        kept = {name: x[prediction.qualities > floor] for name, x in lists.items()}
        return dataclasses.replace(prediction, **kept)

    def draw_truth(self, example: Example) -> np.ndarray:
        [(sample, matrix)] = self.views(example)
        picture, maps = self.reader.picture(example), self.target_maps(sample)
        return draw_grasps.panel(picture, self.truth(example), (), maps, matrix)

    def draw_sample(self, sample: Sample) -> np.ndarray:
        picture = sample["image"] if "image" in sample else draw_grasps.shaded(sample["depth"])
        maps = self.target_maps(sample)
        return draw_grasps.panel(picture, np.zeros((0, 4, 2)), (), maps, np.eye(2, 3))

    def draw(self, example: Example, prediction: Grasps, threshold: float | None) -> np.ndarray:
        shown, picture = self.result(prediction, threshold), self.reader.picture(example)
        captions = [f"{quality:.2f}" for quality in shown.qualities]
        return draw_grasps.panel(picture, shown.corners, captions, shown.maps, shown.matrix)

    def describe(
        self, prediction: Grasps, threshold: float | None, folder: Path, stem: str
    ) -> dict[str, Any]:
        shown, rows = self.result(prediction, threshold), []
        for rank, grasp in enumerate(np.c_[shown.centres, shown.angles, shown.openings]):
            x, y, angle, opening = grasp.round(4).tolist()
            row = {"centre": [x, y], "angle": angle, "opening": opening}
            row["quality"] = round(float(shown.qualities[rank]), 5)
            row["corners"] = shown.corners[rank].round(2).tolist()
            if shown.poses is not None:
                *position, angle, opening = shown.poses[rank].round(5).tolist()
                row["camera"] = {"position": position, "angle": angle, "opening": opening}
            rows.append(row)
        return {"grasps": rows}
