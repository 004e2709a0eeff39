"""GG-CNN and GR-ConvNet: a grasp's quality, angle and opening at every pixel."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import cv2
import flax.linen as nn
import jax
import numpy as np

from input_pipelines.dataset import Dataset, sample_examples
from input_pipelines.example import Example, Sample
from input_pipelines.grasping import rectangles
from input_pipelines.loader import Transform
from input_pipelines.predictions import Grasps
from input_pipelines.transforms import grasping
from models.backbones import registry
from models.ggcnn.bodies import GGCNN, GGCNN2, GGCNN3, GRConvNet
from models.ggcnn.decode import GraspPeaks, decode
from models.ggcnn.loss import LOSSES, make_targets
from models.ggcnn.network import GraspMaps, GraspNetwork
from trainers.config.keys import INFERENCE, Key, when
from trainers.config.rules import FLAG, FRACTION, POSITIVE, RANGE, number, one_of, whole
from trainers.config.settings import Settings
from trainers.config.shared_keys import shared
from trainers.distributed.mesh import Hardware
from trainers.errors import ConfigError
from trainers.methods import backbones, defaults
from trainers.problems.grasping import WITH_DEPTH, GraspProblem
from trainers.task import Batch, View

_PLAIN: dict[str, Any] = {"ggcnn": GGCNN, "ggcnn2": GGCNN2, "grconvnet": GRConvNet}


class GGCNNMethod(GraspProblem, backbones.BackboneMethod, name="ggcnn"):
    backbone_path = "body/backbone"
    config_keys = (
        shared("data.image_size", help="The training crop; at test time it sees whole images."),
        shared("model.name", default="ggcnn2", rule=one_of(*_PLAIN, "ggcnn3")),
        Key("model.backbone", None, backbones.with_strides(2, 4, 8, 16, 32),
            "GGCNN3's backbone; by default dla60.", applies=when("model.name", "ggcnn3")),
        Key("model.width", None, whole(4), "Channels; by default as published."),
        Key("model.max_opening", None, POSITIVE, "The widest opening, in the network's pixels."),
        Key("model.remove_table", True, FLAG, "Subtract the depth's main plane, not just its mean.",
            applies=WITH_DEPTH, inherit=True),
        Key("model.depth_gain", 10.0, POSITIVE, "Multiplies the depth, which is then clipped to 1.",
            applies=WITH_DEPTH, inherit=True),
        Key("augment.rotate", "any", one_of("any", "quarter", "off"), "The angles to turn by."),
        Key("augment.zoom", (0.8, 1.25), RANGE, "The zoom."),
        Key("augment.shift", 0.3, FRACTION,
            "A crop's distance from one label, as a share of its size; 0 centres it on them all."),
        defaults.FLIP,
        Key("augment.depth_noise", 0.003, number(0, 0.1), "The height of added waves, in metres.",
            applies=WITH_DEPTH),
        Key("loss.name", "masked", one_of(*LOSSES), "GG-CNN's is squared, GR-ConvNet's smooth_l1."),
        Key("test.blur", None, number(0, 20), "The sigma of the maps' blur.", commands=INFERENCE),
        Key("test.peak_distance", None, whole(), "Least pixels between grasps.",
            commands=INFERENCE),
        Key("test.border", 0, whole(0), "Least pixels from a grasp to the edge.",
            commands=INFERENCE),
        Key("test.paper_crop", None, whole(16, 4096),
            "Score a crop of this side around the labels, as the papers do.", commands=("eval",)),
    )  # fmt: skip

    @classmethod
    def suggest(cls, settings: Settings, dataset: Dataset, hardware: Hardware) -> None:
        train, name = dataset.splits["train"], settings["model.name"]
        examples = sample_examples(train)
        side = int(np.median([min(example.image.shape[:2]) for example in examples]))
        if settings["data.scale"] is None:
            settings.suggest("data.short_side", min(side, 480 if hardware.accelerated else 320))
        keys = ("data.channels", "data.image_size", "data.scale", "data.short_side")
        gain = grasping.GraspPreprocessor(*(settings[key] for key in keys)).gain
        openings = np.concatenate(
            [rectangles.parameters(grasping.labels(e))[:, 3] * gain(e) for e in examples]
        )
        if not openings.any():
            raise ConfigError(f"The training images in {dataset.source} have no labelled grasps.")
        widest = settings.suggest(
            "model.max_opening", round(1.25 * np.quantile(openings, 0.98), 1).item()
        )
        # The published blur and distance are for openings of up to 150 pixels.
        settings.suggest("test.blur", round(min(max(widest / 75, 1), 20), 1))
        settings.suggest("test.peak_distance", max(round(widest / 7.5), 5))
        crop = 12 * round(widest * (3 if hardware.accelerated else 1.6) / 12)
        settings.suggest_size((min(max(crop, 60), max(round(side * gain(examples[0])), 16)),) * 2)

        body = _PLAIN.get(name) or registry.find(settings.suggest("model.backbone", "dla60"))
        if name == "ggcnn3" and body.blocks:
            cls.suggest_backbone(settings, hardware)
        settings.suggest("model.width", body.width)
        if hardware.accelerated and settings["data.path"]:
            budget = defaults.accelerator_budget(hardware, len(train))._replace(rate=2e-3)
        else:
            images = (
                10_000 if settings["data.path"] is None else max(6000, min(20 * len(train), 60_000))
            )
            budget = defaults.Budget(8, images, 3e-3)
        defaults.suggest_budget(settings, hardware, len(train), budget)

    @classmethod
    def check(cls, settings: Settings) -> None:
        defaults.require_size(settings["data.image_size"], multiple=1, least=16)
        has_backbone = settings["model.name"] == "ggcnn3"
        cls.check_backbone(settings, settings["model.backbone"] if has_backbone else None)
        if settings["train.remat"] and not has_backbone:
            raise ConfigError("train.remat would have no effect, because model.name is not ggcnn3.")

    @functools.cached_property
    def model(self) -> nn.Module:
        model = self.config.model
        if model.name in _PLAIN:
            body = _PLAIN[model.name](model.width)
        else:
            body = GGCNN3(self.build_backbone(model.width))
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
        side, preprocessor = self.config.test.paper_crop, self.preprocessor
        matrix, size = (
            preprocessor.around_labels(example, side) if side else preprocessor.whole(example)
        )
        return [View(self.preprocessor.sample(example, matrix, size), matrix)]

    def decode(self, outputs: GraspMaps) -> tuple[GraspPeaks, GraspMaps]:
        test = self.config.test
        if self.config.loss.name == "masked":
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
        size = (
            f"shrunk by {data.scale}" if data.scale else f"with a shorter side of {data.short_side}"
        )
        return f"`depth` is metres without holes and `image` uint8 RGB, {size}. " + (
            "Grasps are best first: the column `x`, the row `y`, `angle` in radians anticlockwise "
            "and `opening` in pixels. A `quality` of 0 marks an empty slot."
            if decoded
            else f"The opening's map is in units of {self.config.model.max_opening} pixels."
        )
