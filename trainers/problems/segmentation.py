"""Semantic segmentation: a class for each pixel."""

import abc
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from evaluators.review.class_masks import MaskReview
from evaluators.segmentation import SegmentationEvaluator
from input_pipelines import formats, statistics
from input_pipelines.dataset import Dataset
from input_pipelines.disk import outputs
from input_pipelines.example import Example, Objects, Sample
from input_pipelines.formats import registry
from input_pipelines.formats.labelled import Labels, background_of
from input_pipelines.formats.masks import class_files
from input_pipelines.predictions import Segmentation
from input_pipelines.synthetic import scenes
from input_pipelines.transforms.segmentation import ResizeRule
from trainers.config import rules
from trainers.config.config import Config
from trainers.config.keys import NOT_EXPORT, Key
from trainers.errors import ConfigError
from trainers.inference import tiling
from trainers.inference.findings import Findings
from trainers.problems.prelabels import PreLabels
from trainers.runs import storage
from trainers.task import Task, View
from trainers.visualization import draw_masks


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
        tiling.WINDOW, tiling.STRIDE,
    )  # fmt: skip
    label_stats = staticmethod(statistics.of_mask)

    @property
    @abc.abstractmethod
    def resize_rule(self) -> ResizeRule:
        """The size at which the network sees an image."""

    @classmethod
    def open_data(cls, config: Config) -> Dataset:
        if config["data.path"] is None:
            config.refuse(("data.classes",), "the images are generated")
            return scenes.dataset(config["data.image_size"] or (96, 96), with_background=True)
        names, path = config["data.classes"], Path(config["data.path"])
        inherited = "data.path" in config.flags and "data.classes" not in config.flags
        if inherited and path.is_dir() and class_files.find(path):
            names = None  # Names given for another folder yield to this one's own.
        readers = registry.for_class_masks(names, config["data.format"])
        return formats.recognise(config["data.path"], readers, config["data.format"])

    @classmethod
    def check(cls, config: Config) -> None:
        tiling.require_stride_within(config["test.window"], config["test.stride"])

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

    def findings(self, prediction: Segmentation, threshold: float | None) -> Findings:
        present = np.flatnonzero(np.bincount(prediction.mask.ravel()))
        return Findings([self.class_names[label] for label in present])

    def prelabels(self, format: str, folder: Path) -> PreLabels:
        def labels_of(example: Example, prediction: Segmentation, _: float | None) -> Labels:
            return Labels(prediction.mask.shape, Objects.of(), [], prediction.mask)

        return PreLabels(format, folder, self.classes, True, labels_of)

    def labelled(self, example: Example, prediction: Segmentation) -> Example:
        return dataclasses.replace(example, mask=prediction.mask)

    def review(self) -> MaskReview:
        return MaskReview(self.class_names, background_of(self.classes))

    def describe(
        self, prediction: Segmentation, threshold: float | None, folder: Path, stem: str
    ) -> dict[str, Any]:
        ids, name = [category.id for category in self.classes], stem + outputs.MASK_ENDING
        storage.write_output(folder / name, draw_masks.palette_png(prediction.mask, ids))
        counts = np.bincount(prediction.mask.ravel(), minlength=len(ids)).tolist()
        found = [
            {"class": category.name, "class_id": category.id, "label": label, "pixels": count}
            for label, (category, count) in enumerate(zip(self.classes, counts, strict=True))
            if count
        ]
        return {"mask": name, "classes": found}
