"""Segmentation by a backbone and a decoder: a context neck, PP-LiteSeg, DeepLabV3+ or U-Net."""

import functools
import math
from collections.abc import Sequence
from typing import ClassVar

import flax.linen as nn
import jax
import numpy as np

from input_pipelines.dataset import Category
from input_pipelines.transforms.padded import canvas_for
from input_pipelines.transforms.segmentation import ResizeRule, SegmentationAugmentation
from models.segmentation.edges import edge_mask
from trainers.config import rules
from trainers.config.config import Config
from trainers.config.keys import INFERENCE, Key, unless, when
from trainers.config.measurement import Measured, TrainingSet
from trainers.config.shared_keys import shared
from trainers.config.values import as_pair
from trainers.inference.framing import Framing
from trainers.methods import backbones, common_keys, segmentation_losses, segmentation_networks
from trainers.problems.segmentation import SegmentationProblem
from trainers.task import Batch

_OUTPUTS = ("model.head_widths", "model.aux_heads", "model.edge_head")


def long_side_for(
    config: Config, data: TrainingSet, most: int, enlarge: float | None = None
) -> tuple[int, int]:
    """The range of the images' longer side, up to the `most` pixels.

    With `enlarge`, the range begins at the typical side, and both its ends grow by that factor.
    """
    sides = [max(example.image.shape[:2]) for example in data.examples(100)]
    if enlarge is None:
        return 1, min(max(sides), most)
    return min(int(np.median(sides) * enlarge), most), min(int(max(sides) * enlarge), most)


def long_side_of_area(config: Config, data: TrainingSet) -> tuple[int, int]:
    """The longer side, a multiple of 32, at which the typical image has about `data.pixels`."""
    short, long = np.median([sorted(x.image.shape[:2]) for x in data.examples(100)], axis=0)
    side = max(2, round(math.sqrt(config["data.pixels"] * long / short) / 32)) * 32
    return side, side


def crop_for(config: Config, data: TrainingSet, most: int) -> list[int]:
    """The typical scaled image's (height, width), as multiples of 32 from 64 to the `most`."""
    rule = ResizeRule(config["data.long_side"] or config.untouched["data.long_side"])
    typical = np.median([rule(example.image) for example in data.examples(100)], axis=0)
    return np.clip(typical // 32 * 32, 64, most).astype(int).tolist()


def _canvas(config: Config, data: TrainingSet) -> tuple[int, int]:
    rule = ResizeRule(config["data.long_side"])
    largest = np.max([rule(example.image) for example in data.examples(100)], axis=0)
    return canvas_for(tuple(map(round, largest)))


def _eval_batch_size(config: Config, data: TrainingSet) -> int:
    return data.hardware.devices * (2 if config.untouched["data.long_side"][1] > 256 else 8)


class Segmenter(SegmentationProblem, name="segmentation"):
    config_keys: ClassVar[Sequence[Key]] = (
        shared("data.image_size", help="The training crop.", follows=("data.long_side",)),
        shared("eval.batch_size", default=_eval_batch_size, follows=()),
        Key("data.long_side", None, rules.RANGE,
            "Scale images so their longer side is in this range.",
            applies=unless("data.stretch"), commands=INFERENCE, follows=("data.pixels",)),
        Key("data.canvas", Measured(_canvas), rules.SIZE,
            "An exported model's canvas; by default what holds the scaled training images.",
            applies=unless("data.stretch"), follows=("data.long_side",), load=as_pair,
            resume=True, commands=("export",)),
        Key("data.stretch", False, rules.FLAG,
            "Stretch images to `data.image_size`, and do not crop."),
        *segmentation_networks.KEYS,
        Key("augment.scale", (1.0, 1.0), rules.RANGE, "The range of random scales."),
        Key("augment.scale_step", 0.0, rules.number(), "Draw scales in these steps; 0 draws any."),
        Key("augment.aspect", (1.0, 1.0), rules.RANGE,
            "The range of factors on width over height."),
        Key("augment.rotation", 0.0, rules.number(0, 180), "The largest rotation, in degrees."),
        common_keys.FLIP, common_keys.FLIP_VERTICAL, common_keys.COLOUR,
        Key("augment.hue", 0, rules.whole(0),
            "The largest shift of hue, of 256 around the circle."),
        Key("augment.blur", 0.0, rules.FRACTION, "The chance of a Gaussian blur."),
        Key("loss.outputs", None, segmentation_losses.OUTPUTS_RULE,
            "For each output a loss, or a list of losses to mix.", follows=_OUTPUTS),
        Key("loss.coefficients", (1,), rules.many(rules.number(), least=1),
            "The weight of each output's loss, or one for all.", follows=_OUTPUTS),
        Key("loss.edge_radius", 2, rules.whole(), "Pixels this near to another class are edges.",
            applies=when("model.edge_head")),
        Key("loss.edges_like_paddleseg", False, rules.FLAG,
            "The frame and ignored regions' outlines are edges too.",
            applies=when("model.edge_head")),
    )  # fmt: skip

    def __init__(self, config: Config, classes: Sequence[Category]) -> None:
        super().__init__(config, classes)
        outputs, loss = segmentation_losses.output_names(config), config.loss
        self._terms = segmentation_losses.build_terms(
            outputs, loss.outputs, loss.coefficients, len(classes)
        )

    @classmethod
    def check(cls, config: Config) -> None:
        super().check(config)
        backbones.check(config)
        segmentation_networks.check(config)

    @property
    def fine_tuning(self) -> backbones.BackboneTuning:
        return backbones.BackboneTuning(self.config)

    @functools.cached_property
    def model(self) -> nn.Module:
        model = self.config.model
        options = {"max_stride": model.max_stride, "stages": model.stages}
        options["tokens"] = model.name == "context"
        backbone = backbones.build(self.config, self.dtype, model.width, **options)
        return segmentation_networks.build(self.config, len(self.classes), backbone, self.dtype)

    @property
    def resize_rule(self) -> ResizeRule:
        data = self.config.data
        return ResizeRule(data.long_side, data.image_size if data.stretch else None)

    def augment(self) -> SegmentationAugmentation:
        config = self.config
        return SegmentationAugmentation(config.data.image_size, self.resize_rule, **config.augment)

    def losses(
        self, outputs: list[jax.Array], batch: Batch, key: jax.Array
    ) -> dict[str, jax.Array]:
        loss, labels = self.config.loss, batch["mask"]
        targets = {"labels": labels}
        if self.config.model.edge_head:
            targets["edges"] = edge_mask(labels, loss.edge_radius, loss.edges_like_paddleseg)
        if outputs[0].shape[1:3] != labels.shape[1:]:
            targets = {name: _one_of_four(x, key) for name, x in targets.items()}
        return {name: term(outputs, targets) for name, term in self._terms.items()}

    def decode(self, outputs: list[jax.Array]) -> jax.Array:
        return outputs[0].transpose(0, 3, 1, 2)

    def framing(self) -> Framing | None:
        data = self.config.data
        if self.config.test.window or not (data.stretch or data.long_side):
            return None
        if data.stretch:
            return Framing(canvas_for(data.image_size), data.image_size, stretch=True, cell=1)
        flags = self.config.flags
        is_outdated = "data.long_side" in flags and "data.canvas" not in flags
        square = (data.long_side[1],) * 2
        canvas = canvas_for(square if is_outdated else data.canvas or square)
        return Framing(canvas, canvas, long_side=data.long_side, cell=1)

    def exported(self, outputs: list[jax.Array]) -> dict[str, jax.Array]:
        return {"logits": outputs[0]}

    def export_usage(self, decoded: bool) -> str:
        data = self.config.data
        scaled = f"scaled so that its longer side lies within {data.long_side}"
        sized = f"stretched to {data.image_size}" if data.stretch else scaled
        return (
            f"`image` is uint8 RGB, {sized}, and mirrored at the bottom and right to this shape. "
            "Each pixel's largest logit, along the last axis, is its index in `classes`."
        )


def _one_of_four(labels: jax.Array, key: jax.Array) -> jax.Array:
    """`labels [N, H, W]` at half the size: a random one of the pixels in each 2x2 block."""
    (n, height, width), (y, x) = labels.shape, jax.random.randint(key, (2,), 0, 2)
    blocks = labels[:, : height // 2 * 2, : width // 2 * 2].reshape(n, height // 2, 2, -1, 2)
    return blocks[:, :, y][..., x]
