"""Semantic segmentation: a class for each pixel."""

import abc
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from evaluators.segmentation import SegmentationEvaluator
from input_pipelines import formats, statistics
from input_pipelines.dataset import Dataset
from input_pipelines.example import Example, Sample
from input_pipelines.formats import registry
from input_pipelines.formats.masks import class_files
from input_pipelines.predictions import Segmentation
from input_pipelines.synthetic import scenes
from input_pipelines.transforms.segmentation import ResizeRule
from trainers.config import rules
from trainers.config.keys import INFERENCE, NOT_EXPORT, Key
from trainers.config.settings import Settings
from trainers.errors import ConfigError
from trainers.inference import tiling
from trainers.runs import storage
from trainers.task import Task, View
from trainers.visualization import draw_masks

_PAIR = rules.row("(height, width)", rules.whole(), rules.whole())


class SegmentationProblem(Task):
    """A method decodes logits `[N, classes, H, W]`, and gets flips, scales and windows."""

    problem, score = "segmentation", "miou"
    config_keys: ClassVar[Sequence[Key]] = (
        Key("data.classes", None, rules.many(rules.TEXT, least=1),
            "Names in the order of the masks' values, if no file gives them.", commands=("pack",)),
        Key("test.scales", (1.0,), rules.many(rules.POSITIVE, least=1),
            "Average the logits at these scales.", commands=NOT_EXPORT),
        Key("test.flip", False, rules.FLAG, "Also use the mirror image.", commands=NOT_EXPORT),
        Key("test.flip_vertical", False, rules.FLAG, "Also flip up-down.", commands=NOT_EXPORT),
        Key("test.window", None, _PAIR, "The size of a sliding window.", commands=INFERENCE),
        Key("test.stride", None, _PAIR, "Its step; by default two thirds.", commands=NOT_EXPORT),
    )  # fmt: skip
    label_stats = staticmethod(statistics.of_mask)

    @property
    @abc.abstractmethod
    def resize_rule(self) -> ResizeRule:
        """The size at which the network sees an image."""

    @classmethod
    def open_data(cls, settings: Settings) -> Dataset:
        if settings["data.path"] is None:
            settings.refuse(("data.classes",), "the images are generated")
            return scenes.dataset(settings.suggest_size((96, 96)), with_background=True)
        names, path = settings["data.classes"], Path(settings["data.path"])
        inherited = "data.path" in settings.overrides and "data.classes" not in settings.overrides
        if inherited and path.is_dir() and class_files.find(path):
            names = None  # Names given for another folder yield to this one's own.
        readers = registry.for_class_masks(names)
        return formats.recognise(settings["data.path"], readers, settings["data.format"])

    @classmethod
    def check(cls, settings: Settings) -> None:
        window, stride = settings["test.window"], settings["test.stride"]
        if stride and not (window and np.less_equal(stride, window).all()):
            raise ConfigError(f"test.stride={stride} needs a test.window at least as large.")

    def views(self, example: Example) -> list[View]:
        tiles = tiling.Tiling(self.resize_rule, **self.config.test).cut(example)
        return [View(*tile) for tile in tiles]

    def merge(self, example: Example, views: Sequence[View], decoded: Sequence[Any]) -> Any:
        logits = tiling.mean_logits([x.context for x in views], decoded, example.image.shape[:2])
        return Segmentation(tiling.best_classes(logits), self.class_names)

    def evaluator(self) -> SegmentationEvaluator:
        return SegmentationEvaluator(self.class_names)

    def truth(self, example: Example) -> np.ndarray:
        assert example.mask is not None
        return example.mask

    def draw_truth(self, example: Example) -> np.ndarray:
        return draw_masks.class_mask(example.image, self.truth(example), self.class_names)

    def draw_sample(self, sample: Sample) -> np.ndarray:
        return draw_masks.class_mask(sample["image"], sample["mask"], self.class_names)

    def draw(self, example: Example, prediction: Any, threshold: float | None) -> np.ndarray:
        return draw_masks.class_mask(
            example.image, self.result(prediction, threshold).mask, self.class_names
        )

    def result(self, prediction: Segmentation, threshold: float | None) -> Segmentation:
        if threshold is not None:
            raise ConfigError("--threshold has no effect: every pixel gets its likeliest class.")
        return prediction

    def describe(
        self, prediction: Segmentation, threshold: float | None, folder: Path, stem: str
    ) -> dict[str, Any]:
        ids, name = [category.id for category in self.classes], f"{stem}_classes.png"
        storage.write(storage.absolute(folder / name), draw_masks.palette_png(prediction.mask, ids))
        counts = np.bincount(prediction.mask.ravel(), minlength=len(ids)).tolist()
        found = [
            {"class": category.name, "class_id": category.id, "pixels": count}
            for category, count in zip(self.classes, counts, strict=True)
            if count
        ]
        return {"mask": name, "classes": found}
