"""Semantic segmentation."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from ml_collections import ConfigDict

from evaluators.segmentation import SegmentationEvaluator
from input_pipelines import scenes, tiling
from input_pipelines.dataset import Category, Dataset
from input_pipelines.example import IGNORE, Example, Sample
from input_pipelines.readers.masks import class_files
from input_pipelines.segmentation import Augment, Sizing
from models.segmentation.edges import edge_mask
from trainers.config import rules
from trainers.config.settings import Settings
from trainers.config.values import nest
from trainers.errors import ConfigError
from trainers.machines.devices import Hardware
from trainers.pictures import drawing
from trainers.runs import storage
from trainers.tasks.base import Batch, Task, View
from trainers.tasks.options import (
    defaults,
    segmentation_data,
    segmentation_losses,
    segmentation_networks,
)
from trainers.tasks.results import Segmentation

_PAIR = rules.row("(height, width)", rules.whole(), rules.whole())
_RULES = segmentation_networks.RULES | {
    "data.classes": rules.optional(rules.many(rules.TEXT, least=1)),
    "data.long_side": rules.optional(rules.RANGE),
    "data.stretch": rules.FLAG,
    "augment.scale": rules.optional(rules.RANGE),
    "augment.scale_step": rules.number(),
    "augment.aspect": rules.RANGE,
    "augment.rotation": rules.number(0, 180),
    "augment.flip": rules.FRACTION,
    "augment.flip_vertical": rules.FRACTION,
    "augment.colour": rules.FRACTION,
    "augment.hue": rules.whole(0),
    "augment.blur": rules.FRACTION,
    "loss.outputs": rules.optional(segmentation_losses.OUTPUTS_RULE),
    "loss.coefficients": rules.optional(rules.many(rules.number(), least=1)),
    "loss.edge_radius": rules.whole(),
    "loss.edges_like_paddleseg": rules.FLAG,
    "test.scales": rules.many(rules.POSITIVE, least=1),
    "test.flip": rules.FLAG,
    "test.flip_vertical": rules.FLAG,
    "test.window": rules.optional(_PAIR),
    "test.stride": rules.optional(_PAIR),
}


class SegmentationTask(Task, name="segmentation"):
    score = "miou"
    reading = ("data.classes",)
    rules = _RULES
    adjustable = ("data.long_side",)
    not_exported = ("test.scales", "test.flip", "test.flip_vertical", "test.stride")

    def __init__(self, config: ConfigDict, classes: Sequence[Category]) -> None:
        super().__init__(config, classes)
        outputs, loss, data = (
            segmentation_networks.output_names(config.model),
            config.loss,
            config.data,
        )
        self._terms = segmentation_losses.build_terms(
            outputs, loss.outputs, loss.coefficients, len(classes)
        )
        self._sizing = Sizing(data.long_side, data.image_size if data.stretch else None)

    @classmethod
    def open_data(cls, settings: Settings) -> Dataset:
        if settings["data.path"] is None:
            settings.refuse(("data.classes",), "the images are generated")
            size = settings.suggest_size((96, 96))
            cls.check(settings)
            return scenes.dataset(size, with_background=True)
        names, path = settings["data.classes"], Path(settings["data.path"])
        inherited = "data.path" in settings.overrides and "data.classes" not in settings.overrides
        if inherited and path.is_dir() and class_files.find(path):
            names = None  # Names given for another folder yield to this one's own.
        return defaults.recognise(settings, segmentation_data.readers_for(names))

    @classmethod
    def suggest(cls, settings: Settings, dataset: Dataset, hardware: Hardware) -> None:
        train, roomy = dataset.splits["train"], hardware.accelerated
        examples = defaults.a_few(train, 100)
        longest = min(max(max(e.image.shape[:2]) for e in examples), 2048 if roomy else 512)
        sizing = Sizing(settings.suggest("data.long_side", (1, longest)))
        typical = np.median([sizing(example.image) for example in examples], axis=0)
        height, width = np.clip(typical // 32 * 32, 64, 512 if roomy else 256).astype(int).tolist()
        settings.suggest_size((height, width))
        # Generated objects already come in all sizes.
        settings.suggest("augment.scale", (0.75, 1.5) if settings["data.path"] else (1, 1.15))
        segmentation_networks.suggest(settings, roomy)
        _suggest_losses(settings, examples, len(dataset.classes))

        generated, on_cpu = defaults.Budget(8, 25_600, 9e-3), defaults.Budget(4, 7200, 1e-3)
        budget = defaults.image_budget(settings, hardware, len(train), generated, on_cpu)
        defaults.suggest_budget(settings, hardware, len(train), budget)
        batch = settings["train.batch_size"]
        together = min(batch // settings["train.accumulate"], settings["train.group_size"] or batch)
        if together == 1 and settings["model.name"] != "unet":
            raise ConfigError(
                f"{settings['model.name']} normalises a global average over the batch, so a pass "
                "needs two images. Raise train.batch_size, or lower train.accumulate."
            )
        settings.suggest("eval.batch_size", hardware.devices * (2 if longest > 256 else 8))

    @classmethod
    def check(cls, settings: Settings) -> None:
        defaults.require_size(settings["data.image_size"], multiple=1, least=32)
        window, stride = settings["test.window"], settings["test.stride"]
        if stride and not (window and np.less_equal(stride, window).all()):
            raise ConfigError(f"test.stride={stride} needs a test.window at least as large.")
        if settings["data.stretch"]:
            settings.refuse(("data.long_side",), "data.stretch is True")
        if not settings["model.edge_head"]:
            settings.refuse(
                ("loss.edge_radius", "loss.edges_like_paddleseg"), "model.edge_head is off"
            )

    @functools.cached_property
    def model(self) -> nn.Module:
        config = self.config
        return segmentation_networks.build(
            config.model, len(self.classes), config.train.remat, self.dtype
        )

    def pretrained(self) -> Mapping[str, np.ndarray]:
        model = self.config.model
        tensors = defaults.imagenet_weights(self.config, model.backbone)
        return {name: x for name, x in tensors.items() if model.stages == 4 or "stage4" not in name}

    def augment(self) -> Augment:
        return Augment(self.config.data.image_size, self._sizing, **self.config.augment)

    def losses(
        self, outputs: list[jax.Array], batch: Batch, key: jax.Array
    ) -> dict[str, jax.Array]:
        loss, labels = self.config.loss, batch["mask"]
        targets = {"labels": labels}
        if self.config.model.edge_head:
            targets["edges"] = edge_mask(labels, loss.edge_radius, loss.edges_like_paddleseg)
        return {name: term(outputs, targets) for name, term in self._terms.items()}

    def views(self, example: Example) -> list[View]:
        return [
            View(*view) for view in tiling.Tiling(self._sizing, **self.config.test).cut(example)
        ]

    def decode(self, outputs: list[jax.Array]) -> jax.Array:
        return outputs[0].transpose(0, 3, 1, 2)

    def merge(self, example: Example, views: Sequence[View], decoded: Sequence[Any]) -> np.ndarray:
        tiles = [view.context for view in views]
        return tiling.best_classes(tiling.mean_logits(tiles, decoded, example.image.shape[:2]))

    def evaluator(self) -> SegmentationEvaluator:
        return SegmentationEvaluator(self.class_names)

    def truth(self, example: Example) -> np.ndarray:
        assert example.mask is not None
        return example.mask

    def draw_truth(self, example: Example) -> np.ndarray:
        return self.draw(example, self.truth(example), None)

    def draw_sample(self, sample: Sample) -> np.ndarray:
        return drawing.class_mask(sample["image"], sample["mask"], self.class_names)

    def draw(self, example: Example, prediction: np.ndarray, threshold: float | None) -> np.ndarray:
        _refuse(threshold)
        return drawing.class_mask(example.image, prediction, self.class_names)

    def result(self, prediction: np.ndarray, threshold: float | None) -> Segmentation:
        _refuse(threshold)
        return Segmentation(prediction, self.class_names)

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

    def describe(
        self, prediction: np.ndarray, threshold: float | None, folder: Path, stem: str
    ) -> dict[str, Any]:
        ids = [category.id for category in self.classes]
        storage.write(
            storage.absolute(folder / f"{stem}_classes.png"), drawing.palette_png(prediction, ids)
        )
        counts = np.bincount(prediction.ravel(), minlength=len(ids)).tolist()
        found = [
            {"class": category.name, "class_id": category.id, "pixels": count}
            for category, count in zip(self.classes, counts, strict=True)
            if count
        ]
        return {"mask": f"{stem}_classes.png", "classes": found}


def _refuse(threshold: float | None) -> None:
    if threshold is not None:
        raise ConfigError("--threshold has no effect here: every pixel gets its likeliest class.")


def _suggest_losses(settings: Settings, examples: Sequence[Example], classes: int) -> None:
    """Rare classes count as much as common ones in mIoU, so the default loss favours them."""
    pixels = sum(
        np.bincount(e.mask.ravel(), minlength=IGNORE + 1) for e in examples if e.mask is not None
    )
    shares = np.asarray(pixels)[:classes] / max(1, np.asarray(pixels)[:classes].sum())
    weights = (np.log(1.05 + shares) ** -0.5).round(1).tolist()
    entropy = {"name": "cross_entropy", "class_weights": weights}
    by_output: dict[str, tuple[Any, float]] = {
        "main": ([entropy, {"name": "dice", "whole_batch": True}], 1.0),
        segmentation_losses.EDGE: ({"name": "bce", "target": "edges", "balance": True}, 4.0),
    }
    outputs = segmentation_networks.output_names(nest(settings.values)["model"])
    losses, coefficients = zip(
        *(by_output.get(name, (entropy, 0.4)) for name in outputs), strict=True
    )
    settings.suggest("loss.outputs", losses)
    settings.suggest("loss.coefficients", coefficients)
