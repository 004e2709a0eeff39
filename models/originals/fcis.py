"""FCIS, from the `.npz` files that Chainer saves of ChainerCV's `FCISResNet101`."""

from typing import NamedTuple

import numpy as np

from models.fcis.pooling import GROUPS
from models.originals.conversion import Arrays, Source, chainer_conv, chainer_norm, under

#: What ChainerCV subtracts from RGB in 0..255. It divides by nothing.
MEAN = (123.15, 115.90, 103.06)
_DEPTHS = (3, 4, 23, 3)
# Their offsets are (dy, dx, dh, dw), and ours (dx, dy, dw, dh).
_X_FIRST = [1, 0, 3, 2]
# Their stem's batch norm has an epsilon of 2e-5, and ours of 1e-5.
_STEM_EPSILON_GAP = 1e-5


class FCISWeights(NamedTuple):
    tensors: Arrays  # Those of `FCIS` on a Caffe ResNet-101.
    classes: int  # Without the background.
    anchors: int  # Per cell.
    width: int
    head_width: int


def recognises(source: Source) -> bool:
    return source.has("head/cls_seg/") or source.has("head/ag_loc/")


def convert(source: Source) -> FCISWeights:
    width = source.side("extractor/conv1/conv/W", 0, 64)
    head_width = source.side("head/conv1/W", 0, 1024)
    anchors = source.side("rpn/score/W", 0, 18) // 2
    classes = max(source.side("head/cls_seg/W", 0, 2058) // (2 * GROUPS**2) - 1, 1)
    trunk = head_width // 2
    offsets = chainer_conv(source, "rpn/loc", 4 * anchors, trunk, 1)
    class_maps = chainer_conv(source, "head/cls_seg", 2 * (1 + classes) * GROUPS**2, head_width, 1)
    box_maps = chainer_conv(source, "head/ag_loc", 2 * 4 * GROUPS**2, head_width, 1)
    # The background's four offsets come first, on both sides, and then the object's.
    box_channels = _by_group(8).reshape(-1, 2, 4).swapaxes(0, 1)[..., _X_FIRST]
    modules = {
        "backbone": _resnet(source, width),
        "proposal_trunk": chainer_conv(source, "rpn/conv1", trunk, 16 * width, 3),
        "anchor_logits": chainer_conv(source, "rpn/score", 2 * anchors, trunk, 1),
        "anchor_offsets": _picked(offsets, np.arange(4 * anchors).reshape(-1, 4)[:, _X_FIRST]),
        "reduce": chainer_conv(source, "head/conv1", head_width, 32 * width, 1),
        "class_maps": _picked(class_maps, _by_group(2 * (1 + classes))),
        "box_maps": _picked(box_maps, box_channels),
    }
    source.finish("ChainerCV's FCIS")
    tensors = {n: x for module, own in modules.items() for n, x in under(module, own).items()}
    return FCISWeights(tensors, classes, anchors, width, head_width)


def _by_group(depth: int) -> np.ndarray:
    """`[49, depth]`: their channel for each of ours. They lay maps out as `[depth, 7, 7]`."""
    return np.arange(depth * GROUPS**2).reshape(depth, -1).T


def _picked(conv: Arrays, channels: np.ndarray) -> Arrays:
    return {name: x[..., channels.ravel()] for name, x in conv.items()}


def _resnet(source: Source, width: int) -> Arrays:
    tensors = under("stem", _unit(source, "extractor/conv1", width, 3, 7))
    tensors["stem/norm/var"] += _STEM_EPSILON_GAP
    inputs = width
    for stage, depth in enumerate(_DEPTHS):
        inner = width << stage
        for index in range(depth):
            theirs = f"extractor/res{stage + 2}/{f'b{index}' if index else 'a'}"
            units = {
                "unit1": _unit(source, f"{theirs}/conv1", inner, inputs, 1),
                "unit2": _unit(source, f"{theirs}/conv2", inner, inner, 3),
                "unit3": _unit(source, f"{theirs}/conv3", 4 * inner, inner, 1),
            }
            if index == 0:
                units["shortcut"] = _unit(source, f"{theirs}/residual_conv", 4 * inner, inputs, 1)
            for name, unit in units.items():
                tensors |= under(f"stage{stage + 1}_{index}/{name}", unit)
            inputs = 4 * inner
    return tensors


def _unit(source: Source, link: str, outputs: int, inputs: int, size: int) -> Arrays:
    """An unbiased convolution and its batch norm."""
    kernel = source.kernel(f"{link}/conv/W", outputs, inputs, size)
    return {"conv/kernel": kernel} | under("norm", chainer_norm(source, f"{link}/bn", outputs))
