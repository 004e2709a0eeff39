"""SEE, which finds text and then reads it, and a CTC recogniser for cropped lines."""

import copy
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import numpy as np

from input_pipelines.dataset import Category, Dataset
from input_pipelines.example import Example, Sample, text_of
from input_pipelines.loader import Transform
from input_pipelines.predictions import Text
from input_pipelines.transforms import text, tokenizer
from models.see import loss, sampler
from models.see.network import Reading
from trainers.config.config import Config
from trainers.config.keys import Key
from trainers.distributed.hardware import Hardware
from trainers.errors import ConfigError
from trainers.methods import backbones, see_data, see_networks
from trainers.problems.text import TextProblem
from trainers.task import Batch, View


class SEE(TextProblem, name="see"):
    config_keys: ClassVar[Sequence[Key]] = (*see_data.KEYS, *see_networks.KEYS)
    fit_levels = staticmethod(see_data.fit_levels)
    prepend_synthetic_level = staticmethod(see_data.prepend_synthetic_level)

    @classmethod
    def suggest(cls, config: Config, dataset: Dataset, hardware: Hardware) -> None:
        see_networks.require_room_for_texts(config, dataset)

    @classmethod
    def check(cls, config: Config) -> None:
        backbones.check(config, least=16, pads=True)
        if config["model.frozen_blocks"]:
            raise ConfigError("model.frozen_blocks would cut SEE's localiser off its gradient.")
        see_networks.check(config)

    @property
    def fine_tuning(self) -> backbones.BackboneTuning:
        return backbones.BackboneTuning(self.config, "recogniser/backbone")

    def __init__(self, config: Config, classes: Sequence[Category]) -> None:
        super().__init__(config, classes)
        unit = see_data.unit(config.model.name, config.model.form)
        shape = (config.data.max_regions or 1, config.data.max_length)
        self._tokenizer = tokenizer.Tokenizer(tuple(self.class_names), unit, *shape)
        self._by_ctc = not config.model.published

    def at_level(self, seen: Dataset) -> "SEE":
        """The task with only as many regions as the texts so far need."""
        if self._tokenizer.unit != "word":
            return self
        texts = (text_of(record) for record in seen.splits["train"])
        task = copy.copy(self)
        regions = max(1, *(len(text.split()) for text in texts))
        task._tokenizer = dataclasses.replace(self._tokenizer, regions=regions)
        return task

    @functools.cached_property
    def model(self) -> nn.Module:
        return see_networks.build(self.config, len(self.classes), self.dtype)

    @property
    def _preprocessor(self) -> text.TextPreprocessor:
        return text.TextPreprocessor(self.config.data.image_size, self._tokenizer)

    def augment(self) -> Transform:
        return text.TextAugmentation(self._preprocessor, **self.config.augment)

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
            weights = {name: config[name] for name in see_networks.REGULARISERS if config[name]}
            if config.area_by_accuracy:
                weights["area"] = config.area + config.area_by_accuracy * loss.word_accuracy(
                    read, labels
                )
            faults = loss.regularisers(outputs.crops, (height, width // outputs.crops.shape[1]))
            terms |= {n: w * (by_region * faults[n].sum(1)).mean() for n, w in weights.items()}
        return terms

    def views(self, example: Example) -> list[View]:
        return [View(self._preprocessor.sample(example))]

    def decode(self, outputs: Reading) -> tuple[jax.Array, jax.Array, jax.Array | None]:
        read, crops = outputs.log_probabilities, outputs.crops
        return read.argmax(-1), read.max(-1), None if crops is None else sampler.corners(crops)

    def merge(self, example: Example, views: Sequence[View], decoded: Sequence[Any]) -> Text:
        best, sureness, corners = decoded[0]
        regions, confidences = [], []
        for labels, log_probabilities in zip(best, sureness, strict=True):
            # CTC may spend several steps on a character, which is as sure as the surest of them.
            starts = np.flatnonzero(np.diff(labels, prepend=-1) | (not self._by_ctc))
            regions.append(self._tokenizer.decode(labels[starts]))
            confidences.append(np.exp(np.maximum.reduceat(log_probabilities, starts).sum()))
        boxes = (
            np.zeros((0, len(regions), 4, 2)) if corners is None else self._pixels(corners, example)
        )
        text = self._tokenizer.join(regions).strip()
        return Text(text, float(np.prod(confidences)), regions, boxes.swapaxes(0, 1), confidences)

    def _pixels(self, corners: np.ndarray, example: Example) -> np.ndarray:
        """`[views, T, 4, 2]` from -1 to 1 within each view, to the example's own pixels."""
        size = np.array(self.config.data.image_size[::-1])
        view = size / (len(corners), 1)
        origins = np.arange(len(corners))[:, None, None, None] * view * (1, 0)
        return (origins + (corners + 1) / 2 * (view - 1) + 0.5) * example.image.shape[1::-1] / size

    def join(self, regions: Iterable[str]) -> str:
        return self._tokenizer.join(regions)

    def draw_sample(self, sample: Sample) -> np.ndarray:
        label = self.join(map(self._tokenizer.decode, sample["labels"]))
        return self.draw_truth(Example("", sample["image"], text=label))

    def exported(self, outputs: Reading) -> dict[str, jax.Array | None]:
        labels, sureness, corners = self.decode(outputs)
        return {"labels": labels, "log_probabilities": sureness, "corners": corners}

    def export_usage(self, decoded: bool) -> str:
        merging = "Merge repeats, and then drop the blanks. " if self._by_ctc else ""
        return (
            "`image` is uint8 RGB, stretched to this shape. For each region and step, label 0 is "
            f"the blank and label n is `classes[n - 1]`. {merging}"
            "Corners are (x, y) from -1 to 1 across a view."
        )
