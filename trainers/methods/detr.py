"""DETR: a transformer that predicts a set of objects, and can start from a COCO detector."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import jax
import numpy as np

from input_pipelines.dataset import Category, Dataset, sample_examples
from input_pipelines.example import Example, Record, size_of
from input_pipelines.loader import Transform
from input_pipelines.transforms import padded
from models.detr.loss import SetLoss
from models.detr.network import DETR, QueryOutputs, decode
from models.detr.transformer import TransformerShape
from models.pretrained import detr as weights
from trainers.config.settings import Settings
from trainers.distributed.mesh import Hardware
from trainers.methods import backbones, defaults, detr_settings
from trainers.methods.detector import Detector
from trainers.task import Batch, View

_BACKBONE_RATE, _CLASS_HEAD_RATE = 0.1, 20.0


class DETRMethod(Detector, backbones.BackboneMethod, name="detr"):
    """A sample also holds `extent`, the (width, height) of the image at the canvas's top left."""

    backbone_key = "model.name"
    config_keys = (*detr_settings.CANVAS_KEYS, *detr_settings.KEYS, *backbones.KEYS)

    @classmethod
    def published(cls, settings: Settings) -> Sequence[Category]:
        """Fills the open settings for the published model as it is, and returns its classes."""
        settings.suggest_size((800, 1333))
        as_published = {
            "data.by_orientation": True,
            "data.whole_cells": False,
            "data.max_objects": 100,
            "model.pretrained": True,
            "model.frozen": "nothing",
            "test.max_detections": 100,
            "eval.batch_size": 1,
            "train.precision": "float32",
        }
        for key, value in as_published.items():
            settings.suggest(key, value)
        detr_settings.suggest_network(cls, settings, Hardware("cpu", 1))
        return [Category(*pair) for pair in weights.COCO_IDS.items()]

    @classmethod
    def suggest(cls, settings: Settings, dataset: Dataset, hardware: Hardware) -> None:
        train = dataset.splits["train"]
        examples = sample_examples(train)
        detr_settings.suggest_canvas(settings, examples, hardware)
        cls.suggest_slots(settings, dataset)
        detr_settings.suggest_network(cls, settings, hardware)
        detr_settings.suggest_training(settings, hardware, len(train))

    @classmethod
    def check(cls, settings: Settings) -> None:
        defaults.require_size(settings["data.image_size"], multiple=1, least=padded.CELL)
        detr_settings.check(cls, settings)

    @functools.cached_property
    def model(self) -> DETR:
        model = self.config.model
        return DETR(
            self.build_backbone(model.width, max_stride=model.stride),
            len(self.classes),
            TransformerShape(*(self.config[key] for key in detr_settings.SHAPE_KEYS)),
            model.stride,
            model.dropout,
            detr_settings.FROZEN[model.frozen],
            model.mean,
            model.std,
            self.dtype,
            detr_settings.matmul_dtype(self.config, self.dtype),
        )

    def pretrained(self) -> Mapping[str, np.ndarray]:
        model = self.config.model
        if model.pretrained_part == "backbone":
            return super().pretrained()
        tensors = weights.RESNET50.load(model.pretrained)
        return weights.adapted(tensors, self.class_names, model.queries)

    def frozen_patterns(self) -> Sequence[str]:
        return (*super().frozen_patterns(), *detr_settings.FROZEN[self.config.model.frozen])

    def layer_rates(self) -> Sequence[tuple[str, float]]:
        rates = list(super().layer_rates())
        if not self.config.model.blocks and detr_settings.starts_trained(self.config):
            rates.append(("backbone", _BACKBONE_RATE))
        if detr_settings.is_fine_tuning(self.config):
            rates.append(("class_head", _CLASS_HEAD_RATE))
        return rates

    @property
    def preprocessor(self) -> padded.PaddedBoxPreprocessor:
        data = self.config.data
        return padded.PaddedBoxPreprocessor(
            data.image_size, data.max_objects, whole_cells=data.whole_cells
        )

    def augment(self) -> Transform:
        return padded.PaddedAugmentation(super().augment(), self.config.data.by_orientation)

    def bucket(self, record: Record) -> int:
        width, height = size_of(record) if self.config.data.by_orientation else (0, 0)
        return int(height > width)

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
        return decode(outputs, self.config.test.max_detections)

    def export_usage(self, decoded: bool) -> str:
        return detr_settings.canvas_usage(self.config) + (
            "`boxes` are (x0, y0, x1, y1) in its pixels; `labels` index `classes`."
            if decoded
            else "Each decoder layer gives `logits`, with no-object first, and `boxes` as "
            "(cx, cy, w, h) in shares of `extent`."
        )
