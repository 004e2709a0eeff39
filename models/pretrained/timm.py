"""ImageNet weights for our ResNets and DLAs, from timm's safetensors files."""

import re
from collections.abc import Collection

from models.pretrained.hub import Arrays, PublishedWeights

_NORM_NAMES = {"weight": "scale", "bias": "bias", "running_mean": "mean", "running_var": "var"}


def imagenet(variant: str) -> PublishedWeights:
    recipe = "in1k" if variant.startswith("dla") else "a1_in1k"
    return PublishedWeights(
        f"timm/{variant}.{recipe}", convert, architecture={"architecture": variant}
    )


def convert(tensors: Arrays) -> Arrays:
    """Parameters and batch statistics under our names, such as `stem/conv/kernel`."""
    weights = {}
    for key, value in tensors.items():
        if key.startswith("fc.") or key.endswith("num_batches_tracked") or _is_unused(key, tensors):
            continue
        name = _resnet_name(key) or _dla_name(key)
        if name is None or name in weights:
            raise KeyError(key)
        weights[name] = value.transpose(2, 3, 1, 0) if value.ndim == 4 else value
    return weights


def _resnet_name(key: str) -> str | None:
    match = re.fullmatch(r"(?:layer(\d)\.(\d+)\.)?(conv|bn|downsample\.)(\d)\.(\w+)", key)
    if match is None or match[5] not in _NORM_NAMES:
        return None
    stage, block, kind, number, tensor = match.groups()
    if kind == "downsample.":
        unit, is_conv = "shortcut", number == "0"
    else:
        unit, is_conv = f"unit{number}", kind == "conv"
    place = f"stage{stage}_{block}/{unit}" if stage else "stem"
    return _tensor_name(place, is_conv, tensor)


def _dla_name(key: str) -> str | None:
    match = re.fullmatch(
        r"(base_layer|level\d(?:\.tree\d)*(?:\.root|\.project)?)\.(conv|bn|)(\d?)\.(\w+)", key
    )
    if match is None or match[4] not in _NORM_NAMES:
        return None
    path, kind, number, tensor = match.groups()
    place = path.replace("base_layer", "stem").replace("project", "shortcut").replace(".", "/")
    unit = f"/unit{number}" if kind and number else ""
    return _tensor_name(place + unit, kind == "conv" or (not kind and number == "0"), tensor)


def _is_unused(key: str, keys: Collection[str]) -> bool:
    """A DLA file may have shortcuts for trees of trees, which no output depends on."""
    tree, project, _ = key.partition(".project.")
    return bool(project) and f"{tree}.root.conv.weight" not in keys


def _tensor_name(place: str, is_conv: bool, tensor: str) -> str | None:
    if is_conv:
        return f"{place}/conv/kernel" if tensor == "weight" else None
    return f"{place}/norm/{_NORM_NAMES[tensor]}"
