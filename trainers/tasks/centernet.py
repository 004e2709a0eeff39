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
from input_pipelines.example import Example, Objects
from input_pipelines.loader import Transform
from input_pipelines.readers import coco, packed, tfds, voc
from models.centernet.decode import Peaks, decode, with_mirror
from models.centernet.loss import losses
from models.centernet.network import STRIDE, Maps
from models.centernet.targets import make_targets
from trainers.config import rules
from trainers.config.settings import Settings
from trainers.devices import Hardware
from trainers.errors import ConfigError
from trainers.reporting import console, drawing
from trainers.tasks.base import Batch, Task, View
from trainers.tasks.options import centernet_networks, defaults

_THRESHOLD = 0.3
_READERS: dict[str, readers.Reader] = {
    "packed": packed.read,
    "TensorFlow Datasets": tfds.read,
    "COCO": coco.read,
    "Pascal VOC": voc.read,
}
_RULES = centernet_networks.RULES | {
    "data.max_objects": rules.optional(rules.whole()),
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
    "test.max_detections": rules.optional(rules.whole()),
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

    @classmethod
    def open_data(cls, settings: Settings) -> Dataset:
        if settings["data.path"] is None:
            size = settings.suggest_size((128, 128))
            cls.check(settings)
            return scenes.dataset(size)
        return readers.recognise(settings["data.path"], _READERS)

    @classmethod
    def suggest(cls, settings: Settings, dataset: Dataset, hardware: Hardware) -> None:
        train = dataset.splits["train"]
        examples = defaults.a_few(train)
        pixels = 512 * 512 if hardware.accelerated else 256 * 320
        size = settings.suggest_size(defaults.size_like(examples, pixels))
        _suggest_box_settings(settings, dataset, examples, size)
        centernet_networks.suggest(settings, roomy=hardware.accelerated)

        if settings["data.path"] is None:
            budget = defaults.Budget(8, 14_400, 5e-3)
        elif hardware.accelerated:
            budget = defaults.accelerator_budget(hardware, len(train))
        else:
            budget = defaults.Budget(4, max(2400, min(8 * len(train), 40_000)), 1e-3)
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
        found = Detections(boxes, scores, labels).select(
            (scores > 0) & (boxes[:, 2:] > boxes[:, :2]).all(-1)
        )
        if test.nms == "plain":
            found = suppression.nms(found, test.nms_overlap)
        elif test.nms == "soft" or (test.nms == "auto" and len(views) > 1):
            found = suppression.soft_nms(found)
        return found.select(np.argsort(-found.scores, kind="stable")[: test.max_detections])

    def evaluator(self) -> DetectionEvaluator:
        return DetectionEvaluator(self.class_names, self.config.test.max_detections)

    def truth(self, example: Example) -> Objects:
        return example.objects

    def results(
        self, example: Example, prediction: Detections, ids: Mapping[int, int]
    ) -> list[dict[str, Any]]:
        image = example.name if example.image_id is None else example.image_id
        return [
            {
                "image_id": image,
                "category_id": ids[label],
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "score": score,
            }
            for (x0, y0, x1, y1), score, label in zip(
                *(x.tolist() for x in prediction), strict=True
            )
            if label in ids
        ]

    def draw_truth(self, example: Example) -> np.ndarray:
        objects = example.objects
        captions = [self.class_names[label] for label in objects.labels]
        return drawing.boxes(example.image, objects.boxes, objects.labels, captions)

    def draw(self, example: Example, prediction: Detections, threshold: float | None) -> np.ndarray:
        boxes, scores, labels = _confident(prediction, threshold)
        captions = [f"{self.class_names[c]} {s:.2f}" for c, s in zip(labels, scores, strict=True)]
        return drawing.boxes(example.image, boxes, labels, captions)

    def describe(
        self, prediction: Detections, threshold: float | None, folder: Path, stem: str
    ) -> dict[str, Any]:
        return {
            "detections": [
                {
                    "box": box.round(2).tolist(),
                    "score": round(float(score), 5),
                    "class": self.classes[label].name,
                    "class_id": self.classes[label].id,
                }
                for box, score, label in zip(*_confident(prediction, threshold), strict=True)
            ]
        }


def _confident(found: Detections, threshold: float | None) -> Detections:
    return found.select(found.scores >= (_THRESHOLD if threshold is None else threshold))


def _suggest_box_settings(
    settings: Settings, dataset: Dataset, examples: Sequence[Example], size: tuple[int, int]
) -> None:
    records: Sequence[Any] = dataset.splits["train"]
    if settings["data.path"] is None:
        counts = np.array([scenes.MAX_OBJECTS])
    elif hasattr(records[0], "objects"):
        counts = np.array([len(record.objects) for record in records])
    else:  # Counting would mean reading the whole set, so leave room; the loader reports the rest.
        counts = np.array([max(100, 2 * max(len(example.objects) for example in examples))])
    if not (most := int(counts.max())):
        raise ConfigError(f"The training images in {dataset.source} have no labelled objects.")
    slots = settings.suggest("data.max_objects", -(-most // 8) * 8)
    if most > slots and len(counts) == len(records):
        console.warn(
            f"{np.maximum(counts - slots, 0).sum()} objects in {(counts > slots).sum()} images are "
            f"past data.max_objects={slots}, and are left out. {most} would hold them all."
        )
    settings.suggest("test.max_detections", 100 if most <= 100 else -(-most // 80) * 100)
    sides = np.concatenate(
        [
            np.diff(e.objects.boxes.reshape(-1, 2, 2), axis=1) * detection.fit_scale(e, size)
            for e in examples
        ]
    )
    settings.suggest(
        "model.size_prior", round(float(np.median(sides)) / STRIDE, 1) if sides.size else 0
    )
