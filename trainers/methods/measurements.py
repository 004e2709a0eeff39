"""What recipes measure from the data: a run's length, its batch, and the size of the input."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from input_pipelines.example import Example
from input_pipelines.transforms.detection import fit_scale
from models.backbones import dinov2
from trainers.config.config import Config
from trainers.config.measurement import Measured, TrainingSet

_MIN_MINORITY = 0.1  # The share of images in the rarer orientation that gets it its own canvas.


def steps_for(
    config: Config,
    data: TrainingSet,
    images: int = 0,
    megapixels: float = 0,
    overhead: float = 0,
    epochs: float = 0,
    max_images: float = math.inf,
    min_epochs: float = 0,
) -> int:
    """The steps, to two significant digits, in which a run sees enough images.

    That is the most of `images`, of `megapixels` of input and of `epochs` over the set, up to
    `max_images`, but at least `min_epochs`. An image counts `overhead` megapixels over its area.
    """
    if megapixels:
        area = math.prod(config.untouched["data.image_size"]) / 1e6
        images = max(images, int(megapixels / (area + overhead)))
    wanted = max(min(max(images, epochs * data.images), max_images), min_epochs * data.images)
    return max(1, int(float(f"{wanted / config['train.batch_size']:.2g}")))


def batch_for(config: Config, data: TrainingSet, per_device: int, one_more_per: int) -> int:
    """One device's batch, plus an image for each `one_more_per` in the set, while devices last."""
    return min(per_device * data.hardware.devices, per_device + data.images // one_more_per)


def by_budget(
    config: Config, data: TrainingSet, size: Measured, teraflops: float
) -> tuple[int, int]:
    """`size`, scaled for a `train.compute_budget` other than the recipe's usual `teraflops`.

    The area grows with the budget's cube root, from 0.6 to 1.5 times its own.
    """
    height, width = size(config, data)
    if not (budget := config["train.compute_budget"]):
        return height, width
    factor = math.sqrt(np.clip((budget / teraflops) ** (1 / 3), 0.6, 1.5))
    rows, columns = (max(2, round(side * factor / 32)) for side in (height, width))
    return rows * 32, columns * 32


def examples_of(config: Config, data: TrainingSet, count: int = 32) -> list[Example]:
    """Training examples as the network gets them: windows of the images, under `data.crop_size`."""
    return data.examples(count, config.get("data.crop_size") or 0)


def has_both_orientations(config: Config, data: TrainingSet) -> bool:
    """Whether the network gets enough tall and wide images to compile a canvas for each."""
    shapes = np.array([example.image.shape[:2] for example in data.examples()])
    tall, wide = (shapes[:, 0] > shapes[:, 1]).mean(), (shapes[:, 0] < shapes[:, 1]).mean()
    return bool(min(tall, wide) >= _MIN_MINORITY) and not config["data.crop_size"]


def size_by_pixels(
    config: Config, data: TrainingSet, pixels: int, count: int = 32
) -> tuple[int, int]:
    """A (height, width) of the typical image's shape, with about `pixels` but not enlarging it."""
    return size_like(examples_of(config, data, count), pixels)


def size_like(examples: Sequence[Example], pixels: int) -> tuple[int, int]:
    height, width = np.median([example.image.shape[:2] for example in examples], axis=0)
    scale = min(1, math.sqrt(pixels / (height * width)))
    rows, columns = (max(2, round(side * scale / 32)) for side in (height, width))
    return rows * 32, columns * 32


def size_by_tokens(config: Config, data: TrainingSet, tokens: float) -> tuple[int, int]:
    """A (height, width) of the typical image's shape, with about `tokens` of 16x16 pixels."""
    shapes = [example.image.shape for example in examples_of(config, data)]
    aspect = float(np.median([shape[1] / shape[0] for shape in shapes]))
    rows, columns = (max(2, round(math.sqrt(tokens * x))) for x in (1 / aspect, aspect))
    return rows * dinov2.STRIDE, columns * dinov2.STRIDE


def size_of_area(config: Config, data: TrainingSet) -> tuple[int, int]:
    """A (height, width) of the typical image's shape, with about `data.pixels`."""
    return size_by_tokens(config, data, config["data.pixels"] / dinov2.STRIDE**2)


def detections_for(config: Config, data: TrainingSet, least: int) -> int:
    """Twice the most objects in an image, as refining each detection takes time."""
    return max(least, 2 * config["data.max_objects"])


def size_for_objects(
    config: Config, data: TrainingSet, tokens: tuple[int, int], object_side: int
) -> tuple[int, int]:
    """The size, within (least, most) `tokens`, at which each class spans `object_side` pixels."""
    least, most = tokens
    base = size_by_tokens(config, data, least)
    gain = object_side / _smallest_side(examples_of(config, data), base)
    return size_by_tokens(config, data, min(max(least * gain**2, least), most))


def by_object_side(
    config: Config, data: TrainingSet, under: float, small: object, large: object
) -> object:
    """`small` if some class spans `under` so many pixels of the recipe's input, else `large`."""
    untouched = config.untouched
    side = _smallest_side(examples_of(untouched, data), untouched["data.image_size"])
    chosen = small if side < under else large
    return chosen(config, data) if isinstance(chosen, Measured) else chosen


def _smallest_side(examples: Sequence[Example], size: tuple[int, int]) -> float:
    """The least of the classes' median roots of a box's area, in pixels at the input's `size`."""
    sides = np.sqrt(box_sides(examples, lambda x: fit_scale(x, size)).prod(-1))
    labels = np.concatenate([x.objects.labels[~x.objects.crowd] for x in examples])
    medians = (float(np.median(sides[labels == label])) for label in np.unique(labels))
    return max(1, min(medians, default=math.inf))


def box_sides(examples: Sequence[Example], scale: Callable[[Example], float]) -> np.ndarray:
    """(width, height) `[M, 2]` of all the objects but crowds, in the network's pixels."""
    boxes = np.concatenate([e.objects.boxes[~e.objects.crowd] * scale(e) for e in examples])
    return boxes[:, 2:] - boxes[:, :2]
