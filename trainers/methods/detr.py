"""DETR: a transformer that predicts a set of objects, and can start from a COCO detector."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import ClassVar

import jax
import numpy as np

from input_pipelines.dataset import Category
from input_pipelines.example import Example
from input_pipelines.loader import Transform
from input_pipelines.transforms import padded, warps
from models.detr import network
from models.detr.loss import SetLoss
from models.detr.network import QueryOutputs, decode
from models.detr.transformer import TransformerShape
from models.pretrained import detr as weights
from trainers.config.config import Config
from trainers.config.keys import Key
from trainers.inference.framing import Framing
from trainers.methods import backbones, detr_keys
from trainers.methods.detector import BOXES_USAGE, Detector
from trainers.task import Batch, View


class DETRTuning(backbones.BackboneTuning):
    def __init__(self, config: Config, class_names: Sequence[str]) -> None:
        super().__init__(config)
        self._names = class_names

    def pretrained(self) -> Mapping[str, np.ndarray]:
        model = self.config.model
        if model.pretrained_part == "backbone":
            return super().pretrained()
        return weights.adapted(weights.RESNET50.load(model.pretrained), self._names, model.queries)

    def frozen_patterns(self) -> Sequence[str]:
        return (*super().frozen_patterns(), *detr_keys.FROZEN[self.config.model.frozen])

    def layer_rates(self) -> Sequence[tuple[str, float]]:
        optimizer = self.config.optimizer
        own = ("backbone", optimizer.convolution_rate), ("class_head", optimizer.class_head_rate)
        return (*super().layer_rates(), *own)


class DETR(Detector, name="detr"):
    """A sample also holds `extent`, the (width, height) of the image at the canvas's top left."""

    config_keys: ClassVar[Sequence[Key]] = (*detr_keys.BACKBONE_KEYS, *detr_keys.KEYS)
    #: The classes of the config's recipe `published`.
    published_classes = tuple(Category(*pair) for pair in weights.COCO_IDS.items())

    @classmethod
    def check(cls, config: Config) -> None:
        detr_keys.check(config)

    @functools.cached_property
    def model(self) -> network.DETR:
        model = self.config.model
        return network.DETR(
            backbones.build(self.config, self.dtype, model.width, max_stride=model.stride),
            len(self.classes),
            TransformerShape(*(self.config[key] for key in detr_keys.SHAPE_KEYS)),
            model.stride,
            model.dropout,
            detr_keys.FROZEN[model.frozen],
            model.mean,
            model.std,
            self.dtype,
            backbones.matmul_dtype(self.config, self.dtype),
            model.prototypes,
        )

    @property
    def fine_tuning(self) -> DETRTuning:
        return DETRTuning(self.config, self.class_names)

    @property
    def preprocessor(self) -> padded.PaddedBoxPreprocessor:
        data = self.config.data
        return padded.PaddedBoxPreprocessor(
            data.image_size, data.max_objects, whole_cells=data.whole_cells
        )

    def augment(self) -> Transform:
        return padded.PaddedAugmentation(super().augment(), self.config.data.by_orientation)

    def view(self, example: Example, scale: float) -> View:
        preprocessor, turn = self.preprocessor, self.config.data.by_orientation
        if self.config.test.keep_resolution:
            return View(*preprocessor.place(example, *preprocessor.keep_resolution(example, scale)))
        if turn:
            size = padded.oriented(preprocessor.size, example)
            preprocessor = dataclasses.replace(preprocessor, size=size)
        sample, matrix = preprocessor.place(example, *preprocessor.fit(example, scale))
        return View(padded.trimmed(sample) if turn else sample, matrix)

    @property
    def input_names(self) -> tuple[str, ...]:
        return "image", "extent"

    def losses(self, outputs: QueryOutputs, batch: Batch, key: jax.Array) -> dict[str, jax.Array]:
        loss = SetLoss(*(self.config.loss[field] for field in SetLoss._fields))
        return loss(outputs, batch["boxes"], batch["labels"], batch["crowd"])

    def decode(self, outputs: QueryOutputs) -> tuple[jax.Array, ...]:
        test = self.config.test
        return decode(outputs, test.max_detections, test.max_deviation)

    def framing(self) -> Framing | None:
        return None if self.config.test.keep_resolution else padded_framing(self.config)

    def export_usage(self, decoded: bool) -> str:
        return canvas_usage(self.config) + (
            BOXES_USAGE
            if decoded
            else "Each decoder layer gives `logits`, with no-object first, and `boxes` as "
            "(cx, cy, w, h) in shares of `extent`."
        )


def padded_framing(config: Config) -> Framing:
    """The image at the top left of a canvas that holds it in any orientation that it may have."""
    size, turn = config.data.image_size, config.data.by_orientation
    canvas = padded.canvas_for((max(size),) * 2 if turn else size)
    cell, trim = padded.CELL if config.data.whole_cells else 1, config.test.trim_bars
    return Framing(canvas, size, warps.GREY_FILL, turn=turn, cell=cell, trim_bars=trim)


def canvas_usage(config: Config) -> str:
    """How an exported model's `image` is made."""
    sides = ", with each side rounded to a multiple of 32" if config.data.whole_cells else ""
    return (
        f"`image` is uint8 RGB, scaled to an `extent` (width, height){sides}, at the top left "
        "of the grey 114. "
    )
