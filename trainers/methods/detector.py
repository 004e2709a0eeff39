"""What every detector shares: letterboxing, augmentation, and undoing them."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import cv2
import numpy as np

from input_pipelines.example import Example
from input_pipelines.loader import Transform
from input_pipelines.predictions import Detections
from input_pipelines.transforms import detection, warps
from trainers.config import rules
from trainers.config.config import Config
from trainers.config.keys import INFERENCE, Key, unless
from trainers.config.measurement import Measured, TrainingSet
from trainers.inference.framing import Framing
from trainers.methods import common_keys, measurements
from trainers.problems.detection import DetectionProblem
from trainers.problems.objects import IMAGE_SIZE
from trainers.task import View

BOXES_USAGE = "`boxes` are (x0, y0, x1, y1) in its pixels; `labels` index `classes`."


def _usual_size(config: Config, data: TrainingSet) -> tuple[int, int]:
    pixels = 512 * 512 if data.hardware.accelerated else 256 * 320
    return measurements.size_by_pixels(config, data, pixels)


class Detector(DetectionProblem):
    """The base of a detection method, which adds `model`, `losses` and `decode`.

    A batch holds `image [N, H, W, 3]` as uint8 RGB, `boxes [N, K, 4]` as (x0, y0, x1, y1) in its
    pixels, and `labels` and `crowd [N, K]`. An unused slot has a box of no size. `decode` returns
    boxes of that form, their scores and their labels.
    """

    config_keys: ClassVar[Sequence[Key]] = (
        dataclasses.replace(IMAGE_SIZE, default=Measured(_usual_size)),
        Key("augment.original", False, rules.FLAG, "Use the CenterNet paper's crops and colours."),
        Key("augment.zoom", (0.8, 1.25), rules.RANGE, "The zoom, where 1 shows the whole image.",
            applies=unless("augment.original")),
        Key("augment.shift", 0.05, rules.FRACTION, "The largest shift, as a share of the image.",
            applies=unless("augment.original")),
        Key("augment.aspect", 1.0, rules.number(1), "The largest factor on width over height.",
            applies=unless("augment.original")),
        Key("augment.mosaic", 0.0, rules.FRACTION, "The chance of a mosaic of four images.",
            applies=unless("augment.original")),
        common_keys.FLIP, common_keys.FLIP_VERTICAL, common_keys.COLOUR,
        Key("test.keep_resolution", False, rules.FLAG,
            "Run at each image's own size, and not at `data.image_size`.", commands=INFERENCE),
    )  # fmt: skip

    @property
    def preprocessor(self) -> detection.DetectionPreprocessor:
        data, black = self.config.data, self.config.augment.original
        return detection.DetectionPreprocessor(data.image_size, data.max_objects, black)

    def augment(self) -> Transform:
        return detection.DetectionAugmentation(self.preprocessor, **self.config.augment)

    def view(self, example: Example, scale: float) -> View:
        preprocessor, keep = self.preprocessor, self.config.test.keep_resolution
        matrix, size = (preprocessor.keep_resolution if keep else preprocessor.fit)(example, scale)
        return View(preprocessor.sample(example, matrix, size), matrix)

    def objects_in(self, example: Example, view: View, decoded: Any) -> Detections:
        boxes, scores, labels = decoded
        boxes = warps.warp_boxes(boxes, cv2.invertAffineTransform(view.context))
        boxes = np.clip(boxes, 0, example.image.shape[1::-1] * 2)
        real = (scores > 0) & (boxes[:, 2:] > boxes[:, :2]).all(-1)
        return Detections(boxes, scores, labels).select(real)

    def framing(self) -> Framing | None:
        size, test = self.config.data.image_size, self.config.test
        fill = 0 if self.config.augment.original else warps.GREY_FILL
        return None if test.keep_resolution else Framing(size, size, fill, trim_bars=test.trim_bars)

    def exported(self, outputs: Any) -> dict[str, Any]:
        return dict(zip(("boxes", "scores", "labels"), self.decode(outputs), strict=True))

    def export_usage(self, decoded: bool) -> str:
        fill = "black" if self.config.augment.original else "the grey 114"
        kept = self.config.test.keep_resolution
        scale = "at its own size" if kept else "scaled to fit without distortion"
        usage = f"`image` is uint8 RGB, {scale}, and centred on {fill}. "
        return usage + BOXES_USAGE if decoded else usage
