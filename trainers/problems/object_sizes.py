"""How large objects are in the network's input, and when to crop images and not shrink them."""

import math
from collections.abc import Sequence

import numpy as np

from input_pipelines.disk.scan import ExampleStats
from input_pipelines.errors import DataIssue
from input_pipelines.example import Example

# An object's side in the input's pixels: hardly found under the first, and well from the last.
_TOO_SMALL, _SMALL, _ENOUGH = 6, 12, 24
_NOTABLE_SHARE = 0.05


def crop_side(examples: Sequence[Example], input_side: int) -> int:
    """The side of training crops in the images' pixels, or 0 if whole images will do.

    `input_side` is that of the largest square input that the machine can afford.
    """
    boxes = np.concatenate([x.objects.boxes for x in examples])
    if not len(sides := boxes[:, 2:] - boxes[:, :2]):
        return 0
    typical = float(np.median(np.sqrt(sides.prod(1))))
    image_side = float(np.median([math.sqrt(x.image[..., 0].size) for x in examples]))
    if typical * input_side / image_side >= _SMALL:
        return 0
    side = max(input_side * max(1, typical / _ENOUGH), 1.5 * np.quantile(sides.max(1), 0.95))
    return math.ceil(side / 32) * 32 if side < 0.7 * image_side else 0


def too_small(
    source: str, stats: Sequence[ExampleStats], size: tuple[int, int], crop: int
) -> list[DataIssue]:
    """An issue if many objects shrink to a few pixels at the input's `size` (height, width)."""
    shown = [np.minimum(x.size, crop or np.inf) for x in stats]
    scales = (min(np.divide(sorted(size), sorted(extent))) for extent in shown)
    sides = np.concatenate([np.multiply(x.sides, k) for x, k in zip(stats, scales, strict=True)])
    if not (count := int((sides < _TOO_SMALL).sum())) or count < _NOTABLE_SHARE * len(sides):
        return []
    advice = (
        f"{count:,} of the {len(sides):,} are under {_TOO_SMALL} pixels across at data.image_size="
        f"{size}. Raise that, or train on windows of the images with data.crop_size."
    )
    return [DataIssue(source, "Objects too small for the chosen size", advice)]
