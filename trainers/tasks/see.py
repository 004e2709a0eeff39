"""Reading text, with SEE or with a CTC line recogniser."""

import copy
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from ml_collections import ConfigDict

from evaluators.text import Read, TextEvaluator, Written
from input_pipelines.dataset import Category, Dataset
from input_pipelines.example import Example, Sample
from input_pipelines.loader import Transform
from input_pipelines.text import coding, samples
from models.see import loss, sampler
from models.see.network import Reading
from trainers.pictures import text_pictures
from trainers.tasks.base import Batch, Task, View
from trainers.tasks.options import see as options
from trainers.tasks.options import see_data
from trainers.tasks.results import Text


class TextTask(Task, name="see"):
    score = "sequence_accuracy"
    rules = options.RULES
    adjustable = ("data.char_map",)
    scoring_only = ("data.char_map",)
    paths = ("data.char_map", "data.fonts")
    reading = ("data.char_map",)
    open_data = staticmethod(see_data.open_data)
    levels = staticmethod(see_data.levels)
    with_filler = staticmethod(see_data.with_filler)
    suggest = staticmethod(options.suggest)
    check = staticmethod(options.check)

    def __init__(self, config: ConfigDict, classes: Sequence[Category]) -> None:
        super().__init__(config, classes)
        unit = see_data.unit(config.model.name, config.model.form)
        shape = (config.data.max_regions, config.data.max_length)
        self._coding = coding.Coding(tuple(self.class_names), unit, *shape)
        self._by_ctc = not config.model.published

    def at_level(self, seen: Dataset) -> "TextTask":
        """With only as many regions as the texts so far need."""
        if self._coding.unit != "word":
            return self
        texts = (see_data.text_of(record) for record in seen.splits["train"])
        task = copy.copy(self)
        regions = max(1, *(len(text.split()) for text in texts))
        task._coding = dataclasses.replace(self._coding, regions=regions)
        return task

    @functools.cached_property
    def model(self) -> nn.Module:
        return options.build(self.config, len(self.classes), self.dtype)

    @property
    def _framing(self) -> samples.Framing:
        return samples.Framing(self.config.data.image_size, self._coding)

    def augment(self) -> Transform:
        return samples.Augment(self._framing, **self.config.augment)

    def inputs(self, batch: Batch) -> tuple[jax.Array, int]:
        return batch["image"], batch["labels"].shape[1]

    def losses(self, outputs: Reading, batch: Batch, key: jax.Array) -> dict[str, jax.Array]:
        config, labels, read = self.config.loss, batch["labels"], outputs.log_probabilities
        _, regions, length = labels.shape
        by_region = np.array(
            (*config.region_weights, *config.region_weights[-1:] * regions)[:regions]
        )
        times = {"regions": regions, "positions": length}.get(config.sum_over, 1)
        reading = (loss.by_ctc if self._by_ctc else loss.by_position)(read, labels)
        terms = {"reading": times * (by_region * reading).mean()}
        if outputs.counts is not None:
            terms["counting"] = config.counting * loss.counting(outputs.counts, labels)
        if outputs.crops is not None:
            height, width = batch["image"].shape[1:3]
            weights = {name: config[name] for name in options.REGULARISERS if config[name]}
            if config.area_by_accuracy:
                weights["area"] = config.area + config.area_by_accuracy * loss.word_accuracy(
                    read, labels
                )
            faults = loss.regularisers(outputs.crops, (height, width // outputs.crops.shape[1]))
            terms |= {n: w * (by_region * faults[n].sum(1)).mean() for n, w in weights.items()}
        return terms

    def views(self, example: Example) -> list[View]:
        return [View(self._framing.sample(example))]

    def decode(self, outputs: Reading) -> tuple[jax.Array, jax.Array, jax.Array | None]:
        read, crops = outputs.log_probabilities, outputs.crops
        return read.argmax(-1), read.max(-1), None if crops is None else sampler.corners(crops)

    def merge(self, example: Example, views: Sequence[View], decoded: Sequence[Any]) -> Read:
        best, sureness, corners = decoded[0]
        regions, confidences = [], []
        for labels, log_probabilities in zip(best, sureness, strict=True):
            # CTC may spend several steps on a character, which is as sure as the surest of them.
            starts = np.flatnonzero(np.diff(labels, prepend=-1) | (not self._by_ctc))
            regions.append(self._coding.decode(labels[starts]))
            confidences.append(np.exp(np.maximum.reduceat(log_probabilities, starts).sum()))
        boxes = (
            np.zeros((0, len(regions), 4, 2)) if corners is None else self._pixels(corners, example)
        )
        text = self._coding.join(regions).strip()
        return Read(text, float(np.prod(confidences)), regions, np.array(confidences), boxes)

    def _pixels(self, corners: np.ndarray, example: Example) -> np.ndarray:
        """`[views, T, 4, 2]` from -1 to 1 within each view, to the example's own pixels."""
        size = np.array(self.config.data.image_size[::-1])
        view = size / (len(corners), 1)
        origins = np.arange(len(corners))[:, None, None, None] * view * (1, 0)
        return (origins + (corners + 1) / 2 * (view - 1) + 0.5) * example.image.shape[1::-1] / size

    def evaluator(self) -> TextEvaluator:
        return TextEvaluator()

    def truth(self, example: Example) -> Written:
        centres = example.objects.boxes.reshape(-1, 2, 2).mean(1)
        return Written(example.text or "", centres, example.image[..., 0].size)

    def draw_truth(self, example: Example) -> np.ndarray:
        return text_pictures.read(example.image, example.text or "")

    def draw_sample(self, sample: Sample) -> np.ndarray:
        text = self._coding.join(map(self._coding.decode, sample["labels"]))
        return text_pictures.read(sample["image"], text)

    def draw(self, example: Example, prediction: Read, threshold: float | None) -> np.ndarray:
        text = f"{self._sure(prediction, threshold).text} ({prediction.confidence:.2f})"
        return text_pictures.read(example.image, text, prediction.boxes, prediction.regions)

    def describe(
        self, prediction: Read, threshold: float | None, folder: Path, stem: str
    ) -> dict[str, Any]:
        text, confidence, regions, confidences, boxes = self._sure(prediction, threshold)
        found = [
            {
                "text": region,
                "confidence": round(float(sure), 5),
                "corners": views.round(2).tolist(),
            }
            for region, sure, views in zip(regions, confidences, boxes.swapaxes(0, 1), strict=True)
            if region and len(views)
        ]
        return {"text": text, "confidence": round(confidence, 5), "regions": found}

    def result(self, prediction: Read, threshold: float | None) -> Text:
        text, confidence, regions, _, boxes = self._sure(prediction, threshold)
        kept = [number for number, region in enumerate(regions) if region and len(boxes)]
        return Text(text, confidence, [regions[n] for n in kept], boxes.swapaxes(0, 1)[kept])

    def exported(self, outputs: Reading) -> dict[str, jax.Array | None]:
        labels, sureness, corners = self.decode(outputs)
        return {"labels": labels, "log_probabilities": sureness, "corners": corners}

    def export_usage(self, decoded: bool) -> str:
        return (
            "`image` is uint8 RGB, stretched to this shape. For each region and step, label 0 is "
            "the blank and label n is `classes[n - 1]`. "
            + "Merge repeats, and then drop the blanks. " * self._by_ctc
            + "Corners are (x, y) from -1 to 1 across a view."
        )

    def _sure(self, prediction: Read, threshold: float | None) -> Read:
        """Without the regions that are less sure than `threshold`."""
        pairs = zip(prediction.regions, prediction.confidences, strict=True)
        regions = [region if sure >= (threshold or 0) else "" for region, sure in pairs]
        return prediction._replace(text=self._coding.join(regions).strip(), regions=regions)
