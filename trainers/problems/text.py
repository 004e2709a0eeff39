"""Text recognition: what an image says."""

import abc
import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from evaluators.review.whole_images import TextReview
from evaluators.text import TextEvaluator
from input_pipelines import formats, statistics
from input_pipelines.dataset import Dataset, alphabet
from input_pipelines.errors import DataError
from input_pipelines.example import Example
from input_pipelines.formats import registry
from input_pipelines.formats.text import fsns
from input_pipelines.predictions import Text
from input_pipelines.synthetic import text_scenes
from trainers.config import rules
from trainers.config.config import Config
from trainers.config.keys import Key, unless
from trainers.errors import ConfigError
from trainers.task import Task
from trainers.visualization import draw_text

#: The `format` of a data set whose images are four views of a sign, side by side.
SIGNS = fsns.FORMAT


class TextProblem(Task):
    problem, score = "text", "sequence_accuracy"
    config_keys: ClassVar[Sequence[Key]] = (
        Key("data.alphabet", None, rules.TEXT, "All characters; by default the labels'.",
            text=True),
        Key("data.char_map", None, rules.TEXT, "The char map of SEE's ground-truth files.",
            path=True, commands=("eval", "pack")),
        Key("data.house_numbers", False, rules.FLAG,
            "Generate larger numbers, which stray further from fixed places at each level.",
            applies=unless("data.path")),
    )  # fmt: skip
    label_stats = staticmethod(statistics.of_text)

    @abc.abstractmethod
    def join(self, regions: Iterable[str]) -> str:
        """The text that the regions spell together."""

    @classmethod
    def open_data(cls, config: Config) -> Dataset:
        if config["data.rename"]:
            raise ConfigError("data.rename is for classes, and texts have none.")
        if config["data.path"] is None:
            wants_houses = config["data.house_numbers"]
            dataset = text_scenes.house_numbers() if wants_houses else text_scenes.dataset()
        else:
            extra = "extra" in (config["data.train_split"], config["data.val_split"])
            readers = registry.for_text(config["data.char_map"], extra)
            dataset = formats.recognise(config["data.path"], readers, config["data.format"])
        if dataset.format != "SEE":
            config.refuse(("data.char_map",), "the data are not SEE's ground-truth files")
        if given := config["data.alphabet"]:
            return dataclasses.replace(dataset, classes=alphabet(given))
        if not dataset.classes:
            raise DataError(f"All the texts in {dataset.source} are empty.")
        return dataset

    def evaluator(self) -> TextEvaluator:
        return TextEvaluator()

    def review(self) -> TextReview:
        return TextReview()

    def truth(self, example: Example) -> Example:
        return example

    def draw_truth(self, example: Example) -> np.ndarray:
        return draw_text.read(example.image, example.text or "")

    def draw(self, example: Example, prediction: Text, threshold: float | None) -> np.ndarray:
        text = f"{self.result(prediction, threshold).text} ({prediction.confidence:.2f})"
        return draw_text.read(
            example.image, text, prediction.corners.swapaxes(0, 1), prediction.regions
        )

    def result(self, prediction: Text, threshold: float | None) -> Text:
        """The text without the regions that are empty, or less sure than `threshold`."""
        regions, sure = np.array(prediction.regions, object), np.array(prediction.confidences)
        kept = (regions != "") & (sure >= (threshold or 0))
        text = self.join(regions[kept]).strip()
        kept &= prediction.corners.shape[1] > 0  # A plain line has no located regions.
        located = regions[kept].tolist(), prediction.corners[kept], sure[kept].tolist()
        return Text(text, prediction.confidence, *located)

    def describe(
        self, prediction: Text, threshold: float | None, folder: Path, stem: str
    ) -> dict[str, Any]:
        shown = self.result(prediction, threshold)
        regions = [
            {"text": text, "confidence": round(sure, 5), "corners": views.round(2).tolist()}
            for text, sure, views in zip(
                shown.regions, shown.confidences, shown.corners, strict=True
            )
        ]
        return {"text": shown.text, "confidence": round(shown.confidence, 5), "regions": regions}
