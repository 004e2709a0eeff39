"""ImageNet weights for our ResNets and DLAs, from timm's safetensors files."""

import logging
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from models.errors import ModelError

_FROM_SCRATCH = "To train from scratch, pass --config.model.pretrained=False."
_FILE_NAME = "model.safetensors"
_NORM_NAMES = {"weight": "scale", "bias": "bias", "running_mean": "mean", "running_var": "var"}


def default_hub_name(variant: str) -> str:
    """The hub repository that `model.pretrained=True` means."""
    return f"timm/{variant}.in1k" if variant.startswith("dla") else f"timm/{variant}.a1_in1k"


def fetch(source: str) -> Path:
    """The weights file for a file, a folder or a hub name. A cached one needs no network."""
    local = Path(source).expanduser()
    if local.is_dir():
        local /= _FILE_NAME
    if local.is_file():
        return local
    if source.endswith(".safetensors") or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source):
        raise ModelError(f"model.pretrained: {local} does not exist. {_FROM_SCRATCH}")

    import huggingface_hub  # Slow to import, and most runs never need it.

    cached = huggingface_hub.try_to_load_from_cache(source, _FILE_NAME)
    if isinstance(cached, str):
        return Path(cached)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        # The download would retry for half a minute before admitting that it is offline.
        huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(source, _FILE_NAME))
        return Path(huggingface_hub.hf_hub_download(source, _FILE_NAME))
    except Exception as error:  # The hub's client raises the errors of several HTTP libraries.
        raise ModelError(
            f"Could not fetch the ImageNet weights {source} from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the connection, or name a local file "
            f"with --config.model.pretrained=FILE.safetensors. {_FROM_SCRATCH}"
        ) from error


def load(source: str, prefix: str = "backbone") -> dict[str, np.ndarray]:
    """Parameters and batch statistics under our names, such as `backbone/stem/conv/kernel`."""
    path = fetch(source)
    try:
        tensors = safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError) as error:
        raise ModelError(f"{path} is not a readable safetensors file: {error}") from error
    weights = {}
    for key, value in tensors.items():
        if key.startswith("fc.") or key.endswith("num_batches_tracked") or _is_unused(key, tensors):
            continue
        name = _resnet_name(key) or _dla_name(key)
        if name is None:
            raise ModelError(f"{path} is not a timm ResNet or DLA: it holds the tensor {key}.")
        value = value.transpose(2, 3, 1, 0) if value.ndim == 4 else value
        weights[f"{prefix}/{name}"] = value.astype(np.float32)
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


def _tensor_name(place: str, is_conv: bool, tensor: str) -> str:
    return f"{place}/conv/kernel" if is_conv else f"{place}/norm/{_NORM_NAMES[tensor]}"
