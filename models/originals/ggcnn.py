"""GG-CNN and GG-CNN2, from the PyTorch state dicts of their author's code and of its forks."""

from typing import NamedTuple

import numpy as np

from models.originals.conversion import Arrays, Source

_HEADS = ("pos_output", "cos_output", "sin_output", "width_output")
_CHANNELS = {1: "depth", 3: "rgb", 4: "rgbd"}


class GraspWeights(NamedTuple):
    tensors: Arrays  # Those of a `GraspNetwork`.
    name: str  # `ggcnn` or `ggcnn2`.
    channels: str  # `depth`, `rgb` or `rgbd`.
    width: int


def recognises(source: Source) -> bool:
    """GGCNN3 and GGCNN4 have `features` too, but their heads are of several layers."""
    has_plain_heads = any(source.has(f"{head}.weight") for head in _HEADS)
    return source.has("convt") or (source.has("features.") and has_plain_heads)


def convert(source: Source) -> GraspWeights:
    is_first = source.has("convt")
    first_kernel = "conv1.weight" if is_first else "features.0.weight"
    width = source.side(first_kernel, 0, 32 if is_first else 16)
    inputs = source.side(first_kernel, 1, 1)
    if inputs not in _CHANNELS:
        inputs = 1  # The kernel is then reported as unfit.
    tensors = (_ggcnn if is_first else _ggcnn2)(source, inputs, width)
    source.finish("GG-CNN" if is_first else "GG-CNN2")
    return GraspWeights(tensors, "ggcnn" if is_first else "ggcnn2", _CHANNELS[inputs], width)


def _ggcnn(source: Source, inputs: int, width: int) -> Arrays:
    tensors: Arrays = {}
    tensors |= _conv(source, "conv1", "down0", width, inputs, 9)
    tensors |= _conv(source, "conv2", "down1", width // 2, width, 5)
    tensors |= _conv(source, "conv3", "down2", width // 4, width // 2, 3)
    tensors |= _transposed(source, "convt1", "up2", width // 4, width // 4, 3)
    tensors |= _transposed(source, "convt2", "up1", width // 2, width // 4, 5)
    tensors |= _transposed(source, "convt3", "up0", width, width // 2, 9)
    return tensors | _heads(source, width, 2)


def _ggcnn2(source: Source, inputs: int, width: int) -> Arrays:
    tensors: Arrays = {}
    tensors |= _conv(source, "features.0", "down0_0", width, inputs, 11)
    tensors |= _conv(source, "features.2", "down0_1", width, width, 5)
    tensors |= _conv(source, "features.5", "down1_0", width, width, 5)
    tensors |= _conv(source, "features.7", "down1_1", width, width, 5)
    tensors |= _conv(source, "features.10", "dilated2", 2 * width, width, 5)
    tensors |= _conv(source, "features.12", "dilated4", 2 * width, 2 * width, 5)
    tensors |= _conv(source, "features.15", "up1", width, 2 * width, 3)
    tensors |= _conv(source, "features.18", "up0", width, width, 3)
    return tensors | _heads(source, width, 1)


def _conv(source: Source, theirs: str, ours: str, outputs: int, inputs: int, size: int) -> Arrays:
    return {
        f"body/{ours}/kernel": source.kernel(f"{theirs}.weight", outputs, inputs, size),
        f"body/{ours}/bias": source.take(f"{theirs}.bias", outputs),
    }


def _transposed(
    source: Source, theirs: str, ours: str, outputs: int, inputs: int, size: int
) -> Arrays:
    """Both sides keep such a kernel as that of the convolution which it is the transpose of."""
    return {
        f"body/{ours}/kernel": source.kernel(f"{theirs}.weight", inputs, outputs, size),
        f"body/{ours}/bias": source.take(f"{theirs}.bias", outputs),
    }


def _heads(source: Source, inputs: int, size: int) -> Arrays:
    """Their four convolutions as our one."""
    heads = [_conv(source, head, "heads", 1, inputs, size) for head in _HEADS]
    return {name: np.concatenate([head[name] for head in heads], -1) for name in heads[0]}
