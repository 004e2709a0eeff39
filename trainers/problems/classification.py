"""Image classification: one class for each image."""

import abc
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from evaluators.classification import ClassificationEvaluator
from evaluators.review.whole_images import ClassReview
from input_pipelines import formats, statistics
from input_pipelines.dataset import Dataset
from input_pipelines.example import Example, Sample
from input_pipelines.formats import registry
from input_pipelines.predictions import Classification
from input_pipelines.synthetic import single_shapes
from trainers.config import rules
from trainers.config.config import Config
from trainers.config.keys import NOT_EXPORT, Key
from trainers.inference.findings import Findings
from trainers.task import Task, View
from trainers.visualization import draw_text

_LISTED = 5  # Classes per image in `predictions.json`.


class ClassificationProblem(Task):
    """A method adds `view`, and decodes probabilities `[N, classes]`. Samples hold a `label`."""

    problem, score = "classification", "accuracy"
    config_keys: ClassVar[Sequence[Key]] = (
        Key("test.flip", False, rules.FLAG, "Average with the mirror image.", commands=NOT_EXPORT),
    )
    label_stats = staticmethod(statistics.of_class)

    @abc.abstractmethod
    def view(self, example: Example) -> View:
        """The network's input for an example."""

    @classmethod
    def open_data(cls, config: Config) -> Dataset:
        if config["data.path"] is None:
            return single_shapes.dataset()
        readers = registry.for_classes()
        return formats.recognise(config["data.path"], readers, config["data.format"])

    def views(self, example: Example) -> list[View]:
        if not self.config.test.flip:
            return [self.view(example)]
        mirrored = dataclasses.replace(example, image=example.image[:, ::-1])
        return [self.view(example), self.view(mirrored)]

    def merge(self, example: Example, views: Sequence[View], decoded: Sequence[Any]) -> Any:
        probabilities = np.mean(decoded, axis=0)
        label = int(probabilities.argmax())
        name, score = self.class_names[label], float(probabilities[label])
        return Classification(label, name, score, probabilities)

    def evaluator(self) -> ClassificationEvaluator:
        return ClassificationEvaluator(self.class_names)

    def truth(self, example: Example) -> int | None:
        return example.label

    def draw_truth(self, example: Example) -> np.ndarray:
        name = "" if example.label is None else self.class_names[example.label]
        return draw_text.read(example.image, name)

    def draw_sample(self, sample: Sample) -> np.ndarray:
        return self.draw_truth(Example("", sample["image"], label=int(sample["label"])))

    def draw(self, example: Example, prediction: Any, threshold: float | None) -> np.ndarray:
        name = self.result(prediction, threshold).name or "unsure"
        return draw_text.read(example.image, f"{name} ({prediction.score:.2f})")

    def result(self, prediction: Classification, threshold: float | None) -> Classification:
        """Under the threshold, the prediction has no `label` and no `name`."""
        sure = prediction.score >= (threshold or 0)
        return prediction if sure else dataclasses.replace(prediction, label=None, name=None)

    def findings(self, prediction: Classification, threshold: float | None) -> Findings:
        name = self.result(prediction, threshold).name
        return Findings([] if name is None else [name], prediction.score)

    def labelled(self, example: Example, prediction: Classification) -> Example:
        return dataclasses.replace(example, label=prediction.label)

    def review(self) -> ClassReview:
        return ClassReview(self.class_names)

    def describe(
        self, prediction: Classification, threshold: float | None, folder: Path, stem: str
    ) -> dict[str, Any]:
        shown, chances = self.result(prediction, threshold), prediction.probabilities
        likeliest = np.argsort(-chances, kind="stable")[:_LISTED]
        return {
            "class": shown.name,
            "class_id": None if shown.label is None else self.classes[shown.label].id,
            "label": shown.label,
            "score": round(shown.score, 5),
            "top": {self.class_names[x]: round(float(chances[x]), 5) for x in likeliest},
        }
