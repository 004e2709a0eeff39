"""Object detection with CenterNet."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from evaluators import suppression
from evaluators.detection import DetectionEvaluator, Detections
from input_pipelines import detection, readers, scenes, transforms
from input_pipelines.dataset import Dataset
from input_pipelines.example import Example, Objects, Sample
from input_pipelines.loader import Transform
from input_pipelines.readers import packed, tfds
from models.centernet.decode import Peaks, decode, with_mirror
from models.centernet.loss import losses
from models.centernet.network import STRIDE, Maps
from models.centernet.targets import make_targets
from trainers.config import rules
from trainers.config.settings import Settings
from trainers.machines.devices import Hardware
from trainers.pictures import drawing
from trainers.tasks import found
from trainers.tasks import results as typed
from trainers.tasks.base import Batch, Task, View
from trainers.tasks.options import centernet_networks, defaults, objects

_THRESHOLD = 0.3
_READERS: dict[str, readers.Reader] = {
    "packed": packed.read,
    "tfds": tfds.read,
    **objects.readers_of(masks=False),
}
_RULES = centernet_networks.RULES | {
    **objects.RULES,
    "augment.original": rules.FLAG,
    "augment.zoom": rules.RANGE,
    "augment.shift": rules.FRACTION,
    "augment.flip": rules.FRACTION,
    "augment.flip_vertical": rules.FRACTION,
    "augment.colour": rules.FRACTION,
    "loss.size_weight": rules.number(),
    "loss.offset_weight": rules.number(),
    "loss.round_radius_up": rules.FLAG,
    "loss.l1_per_object": rules.FLAG,
    "test.keep_resolution": rules.FLAG,
    "test.scales": rules.many(rules.POSITIVE, least=1),
    "test.flip": rules.FLAG,
    "test.nms": rules.one_of("auto", "off", "soft", "plain"),
    "test.nms_overlap": rules.FRACTION,
}


class CenterNetTask(Task, name="centernet"):
    score = "ap50"
    rules = _RULES
    adjustable = ("data.image_size",)
    not_exported = ("test.scales", "test.nms", "test.nms_overlap")

    @classmethod
    def open_data(cls, settings: Settings) -> Dataset:
        if settings["data.path"] is None:
            size = settings.suggest_size((128, 128))
            cls.check(settings)
            return scenes.dataset(size)
        return defaults.recognise(settings, _READERS)

    @classmethod
    def suggest(cls, settings: Settings, dataset: Dataset, hardware: Hardware) -> None:
        train = dataset.splits["train"]
        examples = defaults.a_few(train)
        pixels = 512 * 512 if hardware.accelerated else 256 * 320
        size = settings.suggest_size(defaults.size_like(examples, pixels))
        objects.suggest_slots(settings, dataset, examples)
        sides = objects.box_sides(examples, lambda example: detection.fit_scale(example, size))
        prior = round(float(np.median(sides)) / STRIDE, 1) if sides.size else 0
        settings.suggest("model.size_prior", prior)
        centernet_networks.suggest(settings, roomy=hardware.accelerated)

        generated, on_cpu = defaults.Budget(8, 14_400, 5e-3), defaults.Budget(4, 3600, 1e-3)
        budget = defaults.image_budget(settings, hardware, len(train), generated, on_cpu)
        defaults.suggest_budget(settings, hardware, len(train), budget)

    @classmethod
    def check(cls, settings: Settings) -> None:
        multiple = centernet_networks.size_multiple(settings["model.name"])
        defaults.require_size(settings["data.image_size"], multiple, least=32)
        if settings["augment.original"]:
            settings.refuse(("augment.zoom", "augment.shift"), "augment.original is True")
        if settings["test.nms"] != "plain":
            settings.refuse(("test.nms_overlap",), "test.nms is not plain")

    @functools.cached_property
    def model(self) -> nn.Module:
        config = self.config
        return centernet_networks.build(
            config.model, len(self.classes), config.train.remat, self.dtype
        )

    def pretrained(self) -> Mapping[str, np.ndarray]:
        return defaults.imagenet_weights(self.config, self.config.model.name)

    def augment(self) -> Transform:
        return detection.Augment(self._framing, **self.config.augment)

    @functools.cached_property
    def _framing(self) -> detection.Framing:
        config = self.config
        return detection.Framing(
            config.data.image_size, config.data.max_objects, config.augment.original
        )

    def losses(self, outputs: list[Maps], batch: Batch, key: jax.Array) -> dict[str, jax.Array]:
        loss, shape = self.config.loss, outputs[0].heatmap.shape[1:]
        targets = make_targets(
            batch["boxes"], batch["labels"], shape, loss.round_radius_up, batch["crowd"]
        )
        weights = {"heatmap": 1, "size": loss.size_weight, "offset": loss.offset_weight}
        stacks = [losses(maps, targets, loss.l1_per_object) for maps in outputs]
        return {
            name: w * jnp.stack([terms[name] for terms in stacks]).mean()
            for name, w in weights.items()
        }

    def views(self, example: Example) -> list[View]:
        test = self.config.test
        place = self._framing.keep_resolution if test.keep_resolution else self._framing.fit
        placements = (place(example, scale) for scale in test.scales)
        return [
            View(self._framing.sample(example, matrix, size), matrix) for matrix, size in placements
        ]

    def infer(self, network: Callable[..., list[Maps]], batch: Batch) -> list[Maps]:
        outputs = network(batch["image"])
        if not self.config.test.flip:
            return outputs
        return list(map(with_mirror, outputs, network(batch["image"][:, :, ::-1])))

    def decode(self, outputs: list[Maps]) -> Peaks:
        return decode(outputs[-1], self.config.test.max_detections)

    def merge(self, example: Example, views: Sequence[View], decoded: Sequence[Any]) -> Detections:
        test = self.config.test
        restored = [
            peaks._replace(
                boxes=transforms.warp_boxes(peaks.boxes, cv2.invertAffineTransform(view.context))
            )
            for view, peaks in zip(views, decoded, strict=True)
        ]
        boxes, scores, labels = map(np.concatenate, zip(*restored, strict=True))
        boxes = np.clip(boxes, 0, example.image.shape[1::-1] * 2)
        kept = Detections(boxes, scores, labels).select(
            (scores > 0) & (boxes[:, 2:] > boxes[:, :2]).all(-1)
        )
        if test.nms == "plain":
            kept = suppression.nms(kept, test.nms_overlap)
        elif test.nms == "soft" or (test.nms == "auto" and len(views) > 1):
            kept = suppression.soft_nms(kept)
        return kept.select(np.argsort(-kept.scores, kind="stable")[: test.max_detections])

    def evaluator(self) -> DetectionEvaluator:
        return DetectionEvaluator(self.class_names, self.config.test.max_detections)

    def truth(self, example: Example) -> Objects:
        return example.objects

    def results(
        self, example: Example, prediction: Detections, ids: Mapping[int, int]
    ) -> list[dict[str, Any]]:
        return found.coco_rows(example, *prediction, ids)

    def draw_truth(self, example: Example) -> np.ndarray:
        boxes, labels = example.objects.boxes, example.objects.labels
        return drawing.boxes(example.image, boxes, labels, found.captions(self.classes, labels))

    def draw_sample(self, sample: Sample) -> np.ndarray:
        used = (sample["boxes"][:, 2:] > sample["boxes"][:, :2]).all(-1)
        return self.draw_truth(
            Example("", sample["image"], Objects.of(sample["boxes"][used], sample["labels"][used]))
        )

    def draw(self, example: Example, prediction: Detections, threshold: float | None) -> np.ndarray:
        boxes, scores, labels = _confident(prediction, threshold)
        captions = found.captions(self.classes, labels, scores)
        return drawing.boxes(example.image, boxes, labels, captions)

    def result(self, prediction: Detections, threshold: float | None) -> typed.Detections:
        kept = _confident(prediction, threshold)
        return typed.Detections(*kept, found.captions(self.classes, kept.labels))

    def export_usage(self, decoded: bool) -> str:
        fill = "black" if self.config.augment.original else "the grey 114"
        kept = self.config.test.keep_resolution
        scale = "at its own size" if kept else "scaled to fit without distortion"
        return f"`image` is uint8 RGB, {scale}, and centred on {fill}. " + (
            "`boxes` are (x0, y0, x1, y1) in its pixels, best first; `labels` index `classes`."
            if decoded
            else "The maps have a stride of 4: class logits, (width, height) and (x, y) offsets."
        )

    def describe(
        self, prediction: Detections, threshold: float | None, folder: Path, stem: str
    ) -> dict[str, Any]:
        return {"detections": found.entries(self.classes, *_confident(prediction, threshold))}


def _confident(kept: Detections, threshold: float | None) -> Detections:
    return kept.select(kept.scores >= (_THRESHOLD if threshold is None else threshold))
