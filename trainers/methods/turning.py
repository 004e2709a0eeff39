"""What the methods for keypoints and rotated boxes share: a canvas on which images may turn."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from input_pipelines import rotated_boxes
from input_pipelines.example import Example, Objects
from input_pipelines.transforms import turning, warps
from trainers.config import rules
from trainers.config.config import Config
from trainers.config.keys import Key
from trainers.config.measurement import Measured, TrainingSet
from trainers.config.shared_keys import shared
from trainers.errors import ConfigError
from trainers.inference.framing import Framing
from trainers.methods import backbones, centernet, common_keys, measurements
from trainers.task import View

# Directions that agree less than this, as the length of their mean unit vector, have no usual one.
_MAX_AGREEMENT = 0.4

KEYS = (
    shared("model.name", rule=backbones.with_strides(4, 8, 16, 32), help="The backbone."),
    *backbones.KEYS,
    *(dataclasses.replace(x, applies=x.applies[1:]) for x in centernet.HEAD_KEYS),  # Its only head.
    Key("data.by_orientation", Measured(measurements.has_both_orientations), rules.FLAG,
        "Swap the sides of `data.image_size` for upright images; by default if some are.",
        follows=("data.crop_size",)),
    common_keys.ZOOM, common_keys.COLOUR,
    Key("augment.shift", 0.0, rules.FRACTION, "The largest shift, as a share of the image."),
    Key("augment.rotation", 0.0, rules.number(0, 180), "The largest turn, in degrees."),
    Key("augment.window", 0, rules.whole(0),
        "Train on squares of so many input pixels, mostly around objects, or with 0 on the whole "
        "input. Unlike with `data.crop_size`, images are predicted whole.",
        follows=("data.image_size", "data.by_orientation")),
)  # fmt: skip


def check(config: Config) -> None:
    centernet.CenterNet.check(config)
    if config["augment.window"] % 32:
        raise ConfigError("augment.window must be a multiple of 32.")


def by_directions(config: Config, data: TrainingSet, usual: float, any_angle: float) -> float:
    """`any_angle` if the objects lie in all directions alike, and else `usual`."""
    listed = [example.objects for example in data.examples(64)]
    angles = _directions([x.select(~x.crowd) for x in listed if len(x)])
    # Twice the angle takes left and right for one direction, and four times also up and down.
    agreement = max(abs(np.exp(1j * n * angles).mean()) for n in (2, 4)) if len(angles) else 1
    return any_angle if agreement < _MAX_AGREEMENT else usual


def _directions(listed: Sequence[Objects]) -> np.ndarray:
    """Radians of each object's longer sides, or of the line between the two most distant points."""
    keypoints = [x.keypoints for x in listed if x.keypoints is not None]
    if not keypoints:
        corners = [x.corners for x in listed if x.corners is not None]
        return rotated_boxes.long_axes(np.concatenate([np.zeros((0, 4, 2)), *corners]))
    x, y, visibility = np.concatenate(keypoints).T
    places, labelled = x + 1j * y, visibility > 0

    def farthest_from(point: int) -> int:
        return int((np.abs(places - places[point]) * labelled * labelled[point]).sum(1).argmax())

    first = farthest_from(int(labelled.sum(1).argmax()))
    second = farthest_from(first)
    return np.angle(places[first] - places[second])[labelled[first] & labelled[second]]


def window_for(config: Config, data: TrainingSet, least: int) -> int:
    """A side that holds all but the largest objects, or 0 if that is most of the input."""
    size, examples = config["data.image_size"], measurements.examples_of(config, data)
    scale = preprocessor(config, turning.rotated_targets).scale
    sides = measurements.box_sides(examples, scale).max(1)
    side = (
        max(least, 32 * math.ceil(1.2 * np.quantile(sides, 0.95) / 32)) if len(sides) else math.inf
    )
    return int(side) if side**2 < math.prod(size) / 2 else 0


def _sample_pixels(config: Config) -> int:
    """Of the recipe's own window, or else of its whole input."""
    return config.untouched["augment.window"] ** 2 or math.prod(config.untouched["data.image_size"])


def batch_of_windows(config: Config, data: TrainingSet, pixels: int, least: int) -> int:
    """So many samples that they have about `pixels`."""
    return max(least, round(pixels / _sample_pixels(config)))


def steps_of_windows(config: Config, data: TrainingSet, megapixels: float, **more: float) -> int:
    """`steps_for` as many samples as have `megapixels`, or more by its other arguments."""
    images = int(megapixels * 1e6 / _sample_pixels(config))
    return measurements.steps_for(config, data, images, **more)


def preprocessor(config: Config, targets: Any) -> turning.TurningPreprocessor:
    data = config.data
    return turning.TurningPreprocessor(
        data.image_size, data.by_orientation, data.max_objects, targets
    )


def view(own: turning.TurningPreprocessor, example: Example, scale: float) -> View:
    matrix, size = own.fit(example, scale)
    return View(own.sample(example, matrix, size), matrix)


def in_the_images_pixels(example: Example, view: View, decoded: Any, points: str) -> dict[str, Any]:
    """The fields of a prediction, from those `decoded` on the canvas. One of them is `points`."""
    matrix = cv2.invertAffineTransform(view.context)
    boxes = np.clip(warps.warp_boxes(decoded["boxes"], matrix), 0, example.image.shape[1::-1] * 2)
    fields = decoded | {"boxes": boxes, points: warps.warp_points(decoded[points], matrix)}
    real = np.flatnonzero((decoded["scores"] > 0) & (boxes[:, 2:] > boxes[:, :2]).all(-1))
    order = real[np.argsort(-decoded["scores"][real], kind="stable")]
    return {name: values[order] for name, values in fields.items()}


def framing(config: Config) -> Framing:
    size, turn = config.data.image_size, config.data.by_orientation
    canvas = (max(size), max(size)) if turn else size
    return Framing(canvas, size, warps.GREY_FILL, turn=turn, trim_bars=config.test.trim_bars)


USAGE = "`image` is uint8 RGB, scaled to fit without distortion, and centred on the grey 114. "
