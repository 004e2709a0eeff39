"""FCIS: instance masks from position-sensitive score maps."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from input_pipelines.example import Example
from input_pipelines.loader import Transform
from input_pipelines.predictions import Instances
from input_pipelines.transforms.instances import InstanceAugmentation, InstancePreprocessor
from models.fcis import network
from models.fcis.loss import Loss
from models.fcis.network import ScoreMaps
from models.fcis.regions import Proposer, Regions, decode
from models.fcis.targets import GroundTruth
from trainers.config.config import Config
from trainers.config.keys import INFERENCE, NOT_EXPORT, Key
from trainers.config.measurement import Measured, TrainingSet
from trainers.config.rules import FLAG, FRACTION, POSITIVE, SHARE, Rule, many, number, whole
from trainers.config.shared_keys import shared
from trainers.errors import ConfigError
from trainers.inference.mask_voting import MaskVoting
from trainers.methods import backbones, common_keys, measurements
from trainers.problems.instances import InstanceProblem
from trainers.problems.objects import MAX_DETECTIONS, object_counts
from trainers.task import Batch, View

_PREPROCESSOR_KEYS = ("image_size", "by_orientation", "max_objects", "mask_size")


def _box_sides(config: Config, data: TrainingSet) -> np.ndarray:
    """(width, height) `[M, 2]` of the objects, in the network's pixels."""
    fit = InstancePreprocessor(*(config[f"data.{key}"] for key in _PREPROCESSOR_KEYS)).fit
    sides = measurements.box_sides(measurements.examples_of(config, data, 64), lambda x: fit(x)[0])
    return sides if len(sides) else np.array(config["data.image_size"])[None] / 4


def _anchor_sizes(config: Config, data: TrainingSet) -> tuple[float, ...]:
    return _spread(np.sqrt(_box_sides(config, data).prod(1)), least_step=1.4)


def _anchor_ratios(config: Config, data: TrainingSet) -> tuple[float, ...]:
    widths, heights = _box_sides(config.untouched, data).T
    return _spread(heights / widths, least_step=1.3)


def _stride(config: Config, data: TrainingSet) -> int:
    return 8 if np.median(np.sqrt(_box_sides(config.untouched, data).prod(1))) < 48 else 16


def proposals_for(config: Config, data: TrainingSet, least: int) -> int:
    """More than the `least` if an image holds over half as many objects."""
    return max(least, 2 * min(int(object_counts(config, data).max()), 1000))


def candidates_for(config: Config, data: TrainingSet, per_proposal: int) -> int:
    return per_proposal * config["model.proposals"]


class FCIS(InstanceProblem, name="fcis"):
    config_keys: ClassVar[Sequence[Key]] = (
        Key("data.by_orientation", False, FLAG, "Turn `data.image_size` to each image's shape."),
        Key("data.mask_size", 56, whole(8, 1024),
            "The side of the grid that holds a label's mask."),
        shared("model.name", default="resnet18", rule=backbones.with_strides(8, 16, 32),
               help="The backbone."),
        *backbones.KEYS,
        Key("model.caffe", False, FLAG, "Stride and pool as the Caffe ResNets do.", inherit=True),
        Key("model.stride", Measured(_stride),
            Rule("8 or 16", lambda x: type(x) is int and x in (8, 16)),
            "Pixels per cell; by default 8 for small objects."),
        Key("model.head_width", 256, whole(2), "The head's channels; the RPN has half as many."),
        Key("model.anchor_sizes", Measured(_anchor_sizes), many(POSITIVE, 1),
            "Anchors' sides, in input pixels.", follows=("data.image_size", "data.by_orientation")),
        Key("model.anchor_ratios", Measured(_anchor_ratios), many(POSITIVE, 1),
            "Anchors' heights over their widths."),
        Key("model.candidates", 6000, whole(), "Proposals before NMS.", commands=INFERENCE,
            follows=("model.proposals",)),
        Key("model.proposals", 300, whole(), "Proposals after NMS.", commands=INFERENCE),
        Key("model.min_proposal", 2, number(), "A proposal's least side, in the image's pixels."),
        common_keys.ZOOM, common_keys.FLIP, common_keys.COLOUR,
        Key("loss.anchors", 256, whole(2), "Anchors sampled per image, at most half on objects."),
        Key("loss.regions", 128, whole(2), "RoIs sampled per image."),
        Key("loss.object_share", 0.5, SHARE, "The largest share of those RoIs that are objects."),
        Key("loss.background_from", 0.0, number(0, 0.49), "The least IoU of a background RoI."),
        Key("loss.whole_anchors", False, FLAG, "Sample only anchors wholly inside the image."),
        Key("test.refine", True, FLAG, "Read each RoI's corrected box too.", commands=INFERENCE),
        Key("test.min_side", 2, number(), "An RoI's least side in input pixels.",
            commands=INFERENCE),
        Key("test.min_score", 0.001, FRACTION, "The least score that is kept.",
            commands=NOT_EXPORT),
        Key("test.merge_overlap", 0.5, SHARE,
            "The IoU from which an RoI votes on a kept one's mask.",
            commands=NOT_EXPORT),
        Key("test.mask_threshold", 0.4, SHARE, "The probability from which a pixel is in a mask.",
            commands=NOT_EXPORT),
        dataclasses.replace(MAX_DETECTIONS, commands=NOT_EXPORT),
    )  # fmt: skip

    @classmethod
    def check(cls, config: Config) -> None:
        backbones.check(config)
        name, shown = config["model.name"], config["test.shown_score"]
        if shown is not None and shown < config["test.min_score"]:
            raise ConfigError("test.shown_score cannot be under test.min_score.")
        if config["model.caffe"] and name not in ("resnet50", "resnet101", "resnet152"):
            raise ConfigError("model.caffe is for resnet50, resnet101 and resnet152.")
        if config["model.caffe"] and config["model.pretrained"] is True:
            raise ConfigError("With model.caffe, model.pretrained must be a file or False.")

    @functools.cached_property
    def model(self) -> nn.Module:
        model, backbone = self.config.model, backbones.find(self.config)
        return network.FCIS(
            backbones.build(
                self.config, self.dtype, model.width, max_stride=model.stride, caffe=model.caffe
            ),
            len(self.classes),
            anchors_per_cell=len(model.anchor_sizes) * len(model.anchor_ratios),
            proposal_width=model.head_width // 2,
            head_width=model.head_width,
            mean=model.mean,
            std=model.std,
            dtype=self.dtype,
            level=-2 if "max_stride" in backbone.options else backbone.strides.index(model.stride),
        )

    @property
    def fine_tuning(self) -> backbones.BackboneTuning:
        return backbones.BackboneTuning(self.config, values_per_class=2)  # Outside and inside.

    @property
    def preprocessor(self) -> InstancePreprocessor:
        return InstancePreprocessor(*(self.config.data[key] for key in _PREPROCESSOR_KEYS))

    @property
    def proposer(self) -> Proposer:
        model = self.config.model
        anchors = (model.stride, model.anchor_sizes, model.anchor_ratios)
        return Proposer(*anchors, model.candidates, model.proposals, model.min_proposal)

    def augment(self) -> Transform:
        return InstanceAugmentation(self.preprocessor, **self.config.augment)

    @property
    def input_names(self) -> tuple[str, ...]:
        return "image", "extent", "scale"

    def losses(self, outputs: ScoreMaps, batch: Batch, key: jax.Array) -> dict[str, jax.Array]:
        loss = Loss(self.proposer, **self.config.loss)
        truth = GroundTruth(*(batch[field] for field in GroundTruth._fields))
        terms = jax.vmap(loss)(outputs, truth, jax.random.split(key, len(truth.boxes)))
        return jax.tree.map(jnp.mean, terms)

    def view(self, example: Example, scale: float) -> View:
        height, width = (round(side * scale) for side in self.config.data.image_size)
        return View(dataclasses.replace(self.preprocessor, size=(height, width)).sample(example))

    def decode(self, outputs: ScoreMaps) -> Regions:
        proposer, test = self.proposer, self.config.test
        return jax.vmap(lambda maps: decode(maps, proposer, test.refine, test.min_side))(outputs)

    def objects_in(self, example: Example, view: View, decoded: Any) -> Instances:
        boxes, valid, probabilities, masks = decoded
        size = example.image.shape[:2]
        boxes = np.clip(boxes[valid] / view.sample["scale"], 0, size[::-1] * 2)
        voting = MaskVoting(*(self.config.test[key] for key in MaskVoting._fields))
        return voting(boxes, probabilities[valid, 1:], masks[valid], size)

    def export_usage(self, decoded: bool) -> str:
        return (
            "`image` is uint8 RGB, magnified by `scale` to `extent` (width, height), at the top "
            "left of the grey 114. "
        ) + (
            "For each `valid` region: its box as (x0, y0, x1, y1), `probabilities` of the "
            "background and the `classes`, and a mask over the box. Run NMS per class on them."
            if decoded
            else "The outputs are the proposal network's, and the position-sensitive maps."
        )


def _spread(values: np.ndarray, least_step: float) -> tuple[float, ...]:
    """Three numbers in a geometric row, which cover all but the rarest values."""
    low, high = np.quantile(values, (0.05, 0.95))
    step = max((high / low) ** (1 / 3), least_step)
    return tuple(float(f"{np.sqrt(low * high) * step**n:.3g}") for n in (-1, 0, 1))
