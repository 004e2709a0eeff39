"""Instance masks from a head on a detector's boxes."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from input_pipelines.dataset import Dataset
from input_pipelines.example import Example, Record, size_of
from input_pipelines.loader import Transform
from input_pipelines.predictions import Instances
from input_pipelines.transforms import padded
from input_pipelines.transforms.instances import InstanceAugmentation
from models.mask_head.loss import mask_losses
from models.mask_head.network import MaskedDetector, MaskHead, MaskOutputs, decode
from trainers.config.keys import NOT_EXPORT, Key
from trainers.config.rules import RANGE, SHARE, Rule, number, whole
from trainers.config.settings import Settings
from trainers.distributed.mesh import Hardware
from trainers.inference import mask_pasting
from trainers.methods import defaults, detr_settings, mask_detectors
from trainers.methods.detector import Detector
from trainers.problems.instances import InstanceProblem
from trainers.task import Batch, View

_BY_FOUR = Rule("a multiple of 4, from 8 up", lambda x: whole(8).accepts(x) and x % 4 == 0)
_HEAD_RATE = 30.0  # The head starts from nothing, beside a detector that needs only a nudge.


class MaskDETRMethod(InstanceProblem, name="mask_detr"):
    config_keys = (
        *mask_detectors.KEYS,
        Key("data.mask_size", 112, whole(8, 1024),
            "The side of the grid that holds a label's mask."),
        Key("model.mask_size", 56, _BY_FOUR, "The side of the grid of a predicted mask.",
            inherit=True),
        Key("model.mask_width", None, _BY_FOUR, "Channels of the mask head's coarsest stage."),
        Key("augment.zoom", (0.75, 1.33), RANGE, "The zoom, where 1 shows the whole image."),
        defaults.FLIP, defaults.colour_key(0.25),
        Key("loss.regions", None, whole(), "RoIs per image that train the mask head."),
        Key("loss.mask_weight", 1.0, number(), "The weight of the masks' cross-entropy and Dice."),
        Key("test.mask_threshold", 0.5, SHARE, "The probability from which a pixel is in a mask.",
            commands=NOT_EXPORT),
        Key("test.nms_overlap", 0.5, SHARE, "The IoU of boxes from which NMS drops an instance.",
            commands=NOT_EXPORT),
    )  # fmt: skip

    @classmethod
    def suggest(cls, settings: Settings, dataset: Dataset, hardware: Hardware) -> None:
        generated = settings["data.path"] is None
        settings.suggest(
            "model.mask_width", 32 if generated else 128 if hardware.accelerated else 64
        )
        settings.suggest("loss.regions", 2 if generated else 16 if hardware.accelerated else 4)
        base = mask_detectors.DETECTORS[settings["model.detector"]]
        if settings["model.detector"] == "detr" and not (generated or hardware.accelerated):
            settings.suggest("train.batch_size", 2 * hardware.devices)  # A new head needs steps.
            settings.suggest("optimizer.learning_rate", 1e-4)
        for key, value in base.defaults.items():
            settings.suggest(key, value)
        with base.own_keys(settings):
            base.method.suggest(settings, dataset, hardware)

    @classmethod
    def check(cls, settings: Settings) -> None:
        base = mask_detectors.DETECTORS[settings["model.detector"]]
        with base.own_keys(settings):
            base.method.check(settings)

    def _new_detector(self) -> Detector:
        base = mask_detectors.DETECTORS[self.config.model.detector]
        detector = base.method(base.config(self.config), self.classes)
        detector.dtype = self.dtype
        return detector

    @functools.cached_property
    def detector(self) -> Detector:
        return self._new_detector()

    @functools.cached_property
    def model(self) -> MaskedDetector:
        # A copy of this task may have other classes, which `self.detector` would not follow.
        detector, model = self._new_detector(), self.config.model
        matmul_dtype = detr_settings.matmul_dtype(self.config, self.dtype)
        head = MaskHead(model.mask_size, model.mask_width, self.dtype, matmul_dtype)
        run = mask_detectors.DETECTORS[model.detector].run
        return MaskedDetector(detector.model, run, detector.decode, head, self.config.loss.regions)

    def pretrained(self) -> Mapping[str, np.ndarray]:
        return self.detector.pretrained()

    def frozen_patterns(self) -> Sequence[str]:
        return self.detector.frozen_patterns()

    def layer_rates(self) -> Sequence[tuple[str, float]]:
        nudged = self.config.model.detector == "detr" and detr_settings.is_fine_tuning(self.config)
        return (*self.detector.layer_rates(), ("mask_head", _HEAD_RATE if nudged else 1.0))

    @property
    def preprocessor(self) -> padded.PaddedInstancePreprocessor:
        data = self.config.data
        return padded.PaddedInstancePreprocessor(
            data.image_size, data.by_orientation, data.max_objects, data.mask_size, data.whole_cells
        )

    def augment(self) -> Transform:
        return InstanceAugmentation(self.preprocessor, **self.config.augment)

    def bucket(self, record: Record) -> int:
        width, height = size_of(record) if self.config.data.by_orientation else (0, 0)
        return int(height > width)

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.detector.input_names

    def inputs(self, batch: Batch) -> tuple[Any, ...]:
        return self.detector.inputs(batch), batch["boxes"], batch["crowd"]

    def infer(self, network: Callable[..., MaskOutputs], batch: Batch) -> MaskOutputs:
        return network(super().inputs(batch))

    def losses(self, outputs: MaskOutputs, batch: Batch, key: jax.Array) -> dict[str, jax.Array]:
        terms = mask_losses(outputs, *(batch[x] for x in ("boxes", "crowd", "frames", "masks")))
        weighted = {name: self.config.loss.mask_weight * x for name, x in terms.items()}
        return self.detector.losses(outputs.detector, batch, key) | weighted

    def view(self, example: Example, scale: float) -> View:
        height, width = (round(side * scale) for side in self.config.data.image_size)
        sample = dataclasses.replace(self.preprocessor, size=(height, width)).sample(example)
        return View(padded.trimmed(sample) if self.config.data.by_orientation else sample)

    def decode(self, outputs: MaskOutputs) -> dict[str, jax.Array]:
        return decode(outputs)

    def objects_in(self, example: Example, view: View, decoded: Any) -> Instances:
        size, threshold = example.image.shape[:2], self.config.test.mask_threshold
        regions = decoded["regions"] * np.tile(size[::-1] / view.sample["extent"], 2)
        scores, labels, masks = (decoded[name] for name in ("scores", "labels", "masks"))
        return mask_pasting.paste(regions, scores, labels, masks, size, threshold)

    def export_usage(self, decoded: bool) -> str:
        return detr_settings.canvas_usage(self.config) + (
            "Each of `masks` holds probabilities over one of `regions`, which are (x0, y0, x1, y1) "
            "in the image's pixels; `labels` index `classes`."
            if decoded
            else "Each of `masks` holds logits over one of `boxes`, widened by 1.2."
        )
