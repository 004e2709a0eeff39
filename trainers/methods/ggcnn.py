"""GG-CNN and GR-ConvNet: a grasp's quality, angle and opening at every pixel."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import cv2
import flax.linen as nn
import jax
import numpy as np

from input_pipelines.example import Example, Sample
from input_pipelines.grasping import rectangles
from input_pipelines.loader import Transform
from input_pipelines.predictions import Grasps
from input_pipelines.transforms import grasping
from models.ggcnn.bodies import GGCNN, GGCNN2, GGCNN3, GGCNN4, GRConvNet
from models.ggcnn.decode import GraspPeaks, decode
from models.ggcnn.loss import LOSSES, ON_LOGITS, make_targets
from models.ggcnn.network import GraspMaps, GraspNetwork
from trainers.config.config import Config
from trainers.config.keys import INFERENCE, Key, unless, when
from trainers.config.measurement import Measured, TrainingSet
from trainers.config.rules import FLAG, FRACTION, POSITIVE, RANGE, number, one_of, whole
from trainers.config.shared_keys import shared
from trainers.errors import ConfigError
from trainers.methods import backbones, common_keys
from trainers.problems.grasping import WITH_DEPTH, GraspProblem
from trainers.task import Batch, View

_PLAIN: dict[str, Any] = {
    "ggcnn": GGCNN,
    "ggcnn2": GGCNN2,
    "ggcnn4": GGCNN4,
    "grconvnet": GRConvNet,
}
_OPENING = ("model.max_opening",)


def _typical_side(data: TrainingSet) -> int:
    return int(np.median([min(example.image.shape[:2]) for example in data.examples()]))


def _gain(config: Config, example: Example) -> float:
    """The network's pixels per pixel of the example."""
    scale, side = config["data.scale"], config["data.short_side"]
    return grasping.GraspPreprocessor(config["data.channels"], (0, 0), scale, side).gain(example)


def short_side_for(config: Config, data: TrainingSet, most: int) -> int:
    """The typical image's shorter side, up to the `most` pixels."""
    return min(_typical_side(data), most)


def crop_for(config: Config, data: TrainingSet, openings: float) -> tuple[int, int]:
    """A square of so many of the widest `openings`, from 60 pixels up to the whole image."""
    crop = max(12 * round(config["model.max_opening"] * openings / 12), 60)
    side = min(crop, max(round(_typical_side(data) * _gain(config, data.examples()[0])), 16))
    return side, side


def _max_opening(config: Config, data: TrainingSet) -> float:
    openings = np.concatenate(
        [
            rectangles.parameters(grasping.labels(x))[:, 3] * _gain(config, x)
            for x in data.examples()
        ]
    )
    if not openings.any():
        raise ConfigError(f"The training images in {data.dataset.source} have no labelled grasps.")
    return round(1.25 * np.quantile(openings, 0.98), 1).item()


# The published blur of 2 and distance of 20 are for openings of up to 150 pixels.
def _blur(config: Config, data: TrainingSet) -> float:
    return round(min(max(config["model.max_opening"] / 75, 1), 20), 1)


def _peak_distance(config: Config, data: TrainingSet) -> int:
    return max(round(config["model.max_opening"] / 7.5), 5)


def _backbone(config: Config, data: TrainingSet) -> str | None:
    return "dla60" if config["model.name"] == "ggcnn3" else None


def _width(config: Config, data: TrainingSet) -> int:
    return (_PLAIN.get(config["model.name"]) or backbones.find(config)).width


class GraspCNN(GraspProblem, name="ggcnn"):
    config_keys: ClassVar[Sequence[Key]] = (
        shared("data.image_size", help="The training crop; at test time it sees whole images.",
               follows=_OPENING),
        shared("model.name", default="ggcnn2", rule=one_of(*sorted([*_PLAIN, "ggcnn3"]))),
        Key("model.backbone", _backbone, backbones.with_strides(2, 4, 8, 16, 32),
            "GGCNN3's backbone; by default dla60.", applies=when("model.name", "ggcnn3")),
        Key("model.width", _width, whole(4), "Channels; by default as published.",
            follows=("model.name", "model.backbone")),
        *backbones.TUNING_KEYS,
        Key("model.max_opening", Measured(_max_opening), POSITIVE,
            "The widest opening, in the network's pixels.",
            follows=("data.scale", "data.short_side")),
        Key("model.remove_table", True, FLAG, "Subtract the depth's main plane, not just its mean.",
            applies=WITH_DEPTH, inherit=True),
        Key("model.depth_gain", 10.0, POSITIVE, "Multiplies the depth, which is then clipped to 1.",
            applies=WITH_DEPTH, inherit=True),
        Key("augment.rotate", "any", one_of("any", "quarter", "off"), "The angles to turn by."),
        Key("augment.zoom", (0.8, 1.25), RANGE, "The zoom."),
        Key("augment.shift", 0.3, FRACTION,
            "A crop's distance from one label, as a share of its size; 0 centres it on them all."),
        common_keys.FLIP,
        Key("augment.depth_noise", 0.003, number(0, 0.1), "The height of added waves, in metres.",
            applies=WITH_DEPTH),
        Key("loss.name", "masked", one_of(*LOSSES),
            "GG-CNN's is squared, GGCNN4's cross_entropy, GR-ConvNet's smooth_l1.", inherit=True),
        Key("test.blur", _blur, number(0, 20), "The sigma of the maps' blur.", commands=INFERENCE,
            follows=_OPENING),
        Key("test.peak_distance", _peak_distance, whole(), "Least pixels between grasps.",
            commands=INFERENCE, follows=_OPENING),
        Key("test.border", 0, whole(0), "Least pixels from a grasp to the edge.",
            commands=INFERENCE),
        Key("test.centre_crop", None, whole(16, 4096),
            "Look only at a square of this side in the middle of the resized image.",
            applies=unless("test.paper_crop"), commands=INFERENCE),
        Key("test.paper_crop", None, whole(16, 4096),
            "Score a crop of this side around the labels, as the papers do.", commands=("eval",)),
    )  # fmt: skip

    @classmethod
    def check(cls, config: Config) -> None:
        backbones.check(config, least=16, pads=True)

    @property
    def fine_tuning(self) -> backbones.BackboneTuning:
        return backbones.BackboneTuning(self.config, "body/backbone")

    @functools.cached_property
    def model(self) -> nn.Module:
        model = self.config.model
        if model.name in _PLAIN:
            body = _PLAIN[model.name](model.width)
        else:
            body = GGCNN3(backbones.build(self.config, self.dtype, model.width))
        return GraspNetwork(body, model.remove_table, model.depth_gain, self.dtype)

    @property
    def preprocessor(self) -> grasping.GraspPreprocessor:
        data = self.config.data
        return grasping.GraspPreprocessor(
            data.channels, data.image_size, data.scale, data.short_side
        )

    def augment(self) -> Transform:
        return grasping.GraspAugmentation(self.preprocessor, **self.config.augment)

    def inputs(self, batch: Batch) -> tuple[Batch]:
        return ({name: batch[name] for name in self.input_names},)

    def losses(self, outputs: GraspMaps, batch: Batch, key: jax.Array) -> dict[str, jax.Array]:
        targets = make_targets(batch["angle"], batch["opening"], self.config.model.max_opening)
        return LOSSES[self.config.loss.name](outputs, targets)._asdict()

    def views(self, example: Example) -> list[View]:
        test, preprocessor = self.config.test, self.preprocessor
        if test.paper_crop:
            matrix, size = preprocessor.around_labels(example, test.paper_crop)
        elif test.centre_crop:
            matrix, size = preprocessor.around_centre(example, test.centre_crop)
        else:
            matrix, size = preprocessor.whole(example)
        return [View(preprocessor.sample(example, matrix, size), matrix)]

    def decode(self, outputs: GraspMaps) -> tuple[GraspPeaks, GraspMaps]:
        test = self.config.test
        if self.config.loss.name in ON_LOGITS:
            outputs = outputs._replace(quality=jax.nn.sigmoid(outputs.quality))
        return decode(outputs, test.grasps, test.blur, test.peak_distance, test.border), outputs

    def merge(self, example: Example, views: Sequence[View], decoded: Sequence[Any]) -> Grasps:
        (peaks, maps), matrix = decoded[0], views[0].context
        centres = rectangles.warp(np.c_[peaks.x, peaks.y], cv2.invertAffineTransform(matrix))
        opening = np.clip(peaks.opening, 0, 2) * self.config.model.max_opening / matrix[0, 0]
        found = np.isfinite(peaks.quality)
        rows = np.c_[centres, peaks.angle, opening][found]
        grasps = self.grasps(example, rows, peaks.quality[found].clip(0, 1))
        drawn = maps.quality, np.arctan2(maps.sin, maps.cos) / 2, maps.opening
        return dataclasses.replace(grasps, maps=drawn, matrix=matrix)

    def target_maps(self, sample: Sample) -> tuple[np.ndarray, ...]:
        opening = sample["opening"] / self.config.model.max_opening
        return opening > 0, sample["angle"], opening

    def exported(self, outputs: GraspMaps) -> dict[str, jax.Array]:
        peaks, maps = self.decode(outputs)
        pixels = peaks.opening * self.config.model.max_opening
        return peaks._replace(opening=pixels, quality=peaks.quality.clip(0))._asdict() | {
            "quality_map": maps.quality
        }

    def export_usage(self, decoded: bool) -> str:
        data = self.config.data
        size = f"with a shorter side of {data.short_side}" if data.short_side else "not resized"
        if data.scale:
            size = f"shrunk by {data.scale}"
        if side := self.config.test.centre_crop:
            size += f", and cut to the central {side}x{side} pixels"
        return f"`depth` is metres without holes and `image` uint8 RGB, {size}. " + (
            "Grasps are best first: the column `x`, the row `y`, `angle` in radians anticlockwise "
            "and `opening` in pixels. A `quality` of 0 marks an empty slot."
            if decoded
            else f"The opening's map is in units of {self.config.model.max_opening} pixels."
        )
