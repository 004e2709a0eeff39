"""Object detection with CenterNet."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import jax
import numpy as np

from evaluators.detection import DetectionEvaluator, Detections
from input_pipelines import detection, readers, scenes, transforms
from input_pipelines.dataset import Dataset
from input_pipelines.example import Example, Objects
from input_pipelines.readers import coco, voc
from models.backbones.resnet import RESNETS, ResNet
from models.centernet.decode import Peaks, decode
from models.centernet.loss import losses
from models.centernet.network import STRIDE, CenterNet, DeconvNeck, Heads, Maps
from models.centernet.targets import make_targets
from trainers.config import derive, rules
from trainers.config.settings import Settings
from trainers.devices import Hardware
from trainers.errors import ConfigError
from trainers.reporting import drawing
from trainers.tasks import defaults
from trainers.tasks.base import Batch, Task, View

_THRESHOLD = 0.3
_RULES = {
    "data.max_objects": rules.optional(rules.whole()),
    "model.name": rules.one_of(*RESNETS),
    "model.width": rules.optional(rules.whole()),
    "model.neck": rules.optional(rules.row("three widths", *[rules.whole()] * 3)),
    "model.skips": rules.FLAG,
    "model.head_width": rules.optional(rules.whole()),
    "model.size_prior": rules.optional(rules.number()),
    "augment.zoom": rules.RANGE,
    "augment.shift": rules.FRACTION,
    "augment.flip": rules.FRACTION,
    "augment.flip_vertical": rules.FRACTION,
    "augment.colour": rules.FRACTION,
    "loss.size_weight": rules.number(),
    "loss.offset_weight": rules.number(),
    "loss.round_radius_up": rules.FLAG,
    "loss.l1_per_object": rules.FLAG,
    "test.max_detections": rules.whole(),
}


class CenterNetTask(Task, name="centernet"):
    score = "ap50"
    rules = _RULES

    @classmethod
    def open_data(cls, settings: Settings) -> Dataset:
        if settings["data.path"] is None:
            size = settings.suggest_size((128, 128))
            cls.check(settings)
            return scenes.dataset(size)
        return readers.recognise(settings["data.path"], {"COCO": coco.read, "Pascal VOC": voc.read})

    @classmethod
    def suggest(cls, settings: Settings, dataset: Dataset, hardware: Hardware) -> None:
        train, generated = dataset.splits["train"], settings["data.path"] is None
        examples = defaults.a_few(train)
        pixels = 512 * 512 if hardware.accelerated else 256 * 320
        size = settings.suggest_size(defaults.size_like(examples, pixels))
        _suggest_box_settings(settings, dataset, examples, size)
        defaults.suggest_resnet(settings, scratch_width=16)
        width = settings["model.width"]
        settings.suggest("model.neck", (2 * width, max(width, 32), max(width, 32)))
        settings.suggest("model.head_width", 64 if hardware.accelerated else 32)

        if generated:
            batch, images, rate = 8, 14_400, 5e-3
        elif hardware.accelerated:
            batch, images, rate = defaults.accelerator_budget(hardware, len(train))
        else:
            batch, images, rate = 4, max(2400, min(8 * len(train), 40_000)), 1e-3
        batch = defaults.suggest_batch(settings, hardware, batch)
        derive.suggest_steps(settings, defaults.round_steps(images / batch), len(train))
        settings.suggest("optimizer.learning_rate", rate)

    @classmethod
    def check(cls, settings: Settings) -> None:
        defaults.require_size(settings["data.image_size"], multiple=STRIDE, least=32)

    @functools.cached_property
    def model(self) -> CenterNet:
        model = self.config.model
        return CenterNet(
            ResNet(model.name, model.width, self.config.train.remat),
            DeconvNeck(model.neck, model.skips),
            Heads(len(self.classes), model.head_width, size_prior=model.size_prior),
            self.dtype,
        )

    def pretrained(self) -> Mapping[str, np.ndarray]:
        return defaults.resnet_weights(self.config, self.config.model.name)

    def augment(self) -> detection.Augment:
        data = self.config.data
        return detection.Augment(data.image_size, data.max_objects, **self.config.augment)

    def losses(self, outputs: Maps, batch: Batch, key: jax.Array) -> dict[str, jax.Array]:
        loss, shape = self.config.loss, outputs.heatmap.shape[1:]
        targets = make_targets(
            batch["boxes"], batch["labels"], shape, loss.round_radius_up, batch["crowd"]
        )
        weights = {"heatmap": 1, "size": loss.size_weight, "offset": loss.offset_weight}
        terms = losses(outputs, targets, loss.l1_per_object)
        return {name: weights[name] * term for name, term in terms.items()}

    def views(self, example: Example) -> list[View]:
        size, slots = self.config.data.image_size, self.config.data.max_objects
        matrix = detection.fit(example, size)
        return [View(detection.to_sample(example, matrix, size, slots), matrix)]

    def decode(self, outputs: Maps) -> Peaks:
        return decode(outputs, self.config.test.max_detections)

    def merge(self, example: Example, views: Sequence[View], decoded: Sequence[Any]) -> Detections:
        (view,), (peaks,) = views, decoded
        boxes = transforms.warp_boxes(peaks.boxes, cv2.invertAffineTransform(view.context))
        boxes = np.clip(boxes, 0, example.image.shape[1::-1] * 2)
        real = (peaks.scores > 0) & (boxes[:, 2:] > boxes[:, :2]).all(-1)
        return Detections(boxes[real], peaks.scores[real], peaks.labels[real])

    def evaluator(self) -> DetectionEvaluator:
        return DetectionEvaluator(self.class_names, self.config.test.max_detections)

    def truth(self, example: Example) -> Objects:
        return example.objects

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
    keep = found.scores >= (_THRESHOLD if threshold is None else threshold)
    return Detections(*(values[keep] for values in found))


def _suggest_box_settings(
    settings: Settings, dataset: Dataset, examples: Sequence[Example], size: tuple[int, int]
) -> None:
    records: Sequence[Any] = dataset.splits["train"]
    if settings["data.path"] is None:
        most, fullest = scenes.MAX_OBJECTS, "a generated scene"
    else:
        most, fullest = max((len(record.objects), record.name) for record in records)
    if not most:
        raise ConfigError(f"The training images in {dataset.source} have no labelled objects.")
    if most > settings.suggest("data.max_objects", -(-most // 8) * 8):
        raise ConfigError(
            f"{fullest} has {most} objects, and those past data.max_objects would be trained as "
            f"background. Pass --config.data.max_objects={most}."
        )
    sides = np.concatenate(
        [
            np.diff(e.objects.boxes.reshape(-1, 2, 2), axis=1) * detection.fit_scale(e, size)
            for e in examples
        ]
    )
    settings.suggest(
        "model.size_prior", round(float(np.median(sides)) / STRIDE, 1) if sides.size else 0
    )
