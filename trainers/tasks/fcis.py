"""Instance segmentation with FCIS."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from evaluators.instances import InstanceEvaluator, Instances
from evaluators.voting import Voting
from input_pipelines.example import Example, Measured, Objects, Record, Sample
from input_pipelines.instances import crops, samples
from input_pipelines.loader import Transform
from models.fcis.loss import Loss
from models.fcis.network import Maps
from models.fcis.regions import Regions, decode
from models.fcis.targets import Truth
from trainers.pictures import drawing
from trainers.tasks import found
from trainers.tasks import results as typed
from trainers.tasks.base import Batch, Task, View
from trainers.tasks.options import defaults
from trainers.tasks.options import fcis as options


class FCISTask(Task, name="fcis"):
    score = "mask_ap50"
    rules = options.RULES
    adjustable = ("data.image_size", "model.proposals", "model.candidates")
    not_exported = (*(f"test.{key}" for key in Voting._fields), "test.shown_score")
    reading = ("data.class_name",)
    open_data = staticmethod(options.open_data)
    suggest = staticmethod(options.suggest)
    check = staticmethod(options.check)

    @functools.cached_property
    def model(self) -> nn.Module:
        config = self.config
        return options.build(config.model, len(self.classes), config.train.remat, self.dtype)

    def pretrained(self) -> Mapping[str, np.ndarray]:
        return defaults.imagenet_weights(self.config, self.config.model.name)

    def augment(self) -> Transform:
        return samples.Augment(options.framing(self.config.data), **self.config.augment)

    def bucket(self, record: Record) -> int:
        if not self.config.data.by_orientation:
            return 0
        width, height = (
            record.size() if isinstance(record, Measured) else record.load().image.shape[1::-1]
        )
        return int(height > width)

    @property
    def input_names(self) -> tuple[str, ...]:
        return "image", "extent", "scale"

    def losses(self, outputs: Maps, batch: Batch, key: jax.Array) -> dict[str, jax.Array]:
        loss = Loss(options.proposer(self.config.model), **self.config.loss)
        truth = Truth(*(batch[field] for field in Truth._fields))
        terms = jax.vmap(loss)(outputs, truth, jax.random.split(key, len(truth.boxes)))
        return jax.tree.map(jnp.mean, terms)

    def views(self, example: Example) -> list[View]:
        return [View(options.framing(self.config.data).sample(example))]

    def decode(self, outputs: Maps) -> Regions:
        proposer, test = options.proposer(self.config.model), self.config.test
        return jax.vmap(lambda maps: decode(maps, proposer, test.refine, test.min_side))(outputs)

    def merge(self, example: Example, views: Sequence[View], decoded: Sequence[Any]) -> Instances:
        boxes, valid, probabilities, masks = decoded[0]
        size = example.image.shape[:2]
        boxes = np.clip(boxes[valid] / views[0].sample["scale"], 0, size[::-1] * 2)
        voting = Voting(*(self.config.test[key] for key in Voting._fields))
        return voting(boxes, probabilities[valid, 1:], masks[valid], size)

    def evaluator(self) -> InstanceEvaluator:
        return InstanceEvaluator(self.class_names, self.config.test.max_detections)

    def truth(self, example: Example) -> tuple[Objects, Sequence[np.ndarray]]:
        return example.objects, example.instances or ()

    def results(
        self, example: Example, prediction: Instances, ids: Mapping[int, int]
    ) -> list[dict[str, Any]]:
        return found.coco_rows(example, *prediction[:3], ids, segmentation=_rles(prediction))

    def draw_truth(self, example: Example) -> np.ndarray:
        objects, masks = self.truth(example)
        captions = found.captions(self.classes, objects.labels)
        return drawing.instances(example.image, objects.boxes.astype(int), masks, captions)

    def draw_sample(self, sample: Sample) -> np.ndarray:
        return self.draw_truth(samples.as_example(sample))

    def draw(self, example: Example, prediction: Instances, threshold: float | None) -> np.ndarray:
        boxes, scores, labels, masks, _ = self._confident(prediction, threshold)
        captions = found.captions(self.classes, labels, scores)
        return drawing.instances(example.image, boxes, masks, captions)

    def describe(
        self, prediction: Instances, threshold: float | None, folder: Path, stem: str
    ) -> dict[str, Any]:
        shown = self._confident(prediction, threshold)
        rows = zip(found.entries(self.classes, *shown[:3]), _rles(shown), strict=True)
        return {"instances": [row | {"mask": mask} for row, mask in rows]}

    def result(self, prediction: Instances, threshold: float | None) -> typed.Instances:
        boxes, scores, labels, cut, size = self._confident(prediction, threshold)
        masks = np.zeros((len(cut), *size), bool)
        for whole, (x0, y0, x1, y1), mask in zip(masks, boxes, cut, strict=True):
            whole[y0:y1, x0:x1] = mask
        return typed.Instances(boxes, scores, labels, found.captions(self.classes, labels), masks)

    def export_usage(self, decoded: bool) -> str:
        return (
            "`image` is uint8 RGB, magnified by `scale` to `extent` (width, height), at the top "
            "left of the grey 114. "
        ) + (
            "For each `valid` region: its box as (x0, y0, x1, y1), `probabilities` of the "
            "background and the `classes`, and a mask over the box. Run NMS per class on them."
            if decoded
            else "The outputs are the proposal network's, and the position-sensitive maps."
        )

    def _confident(self, prediction: Instances, threshold: float | None) -> Instances:
        return prediction.from_score(
            self.config.test.shown_score if threshold is None else threshold
        )


def _rles(prediction: Instances) -> list[dict[str, Any]]:
    pairs = zip(prediction.boxes, prediction.masks, strict=True)
    return [crops.to_rle(box, mask, prediction.size) for box, mask in pairs]
