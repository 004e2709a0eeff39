"""From what an earlier format saved to today's form. No other code knows of those formats."""

from collections.abc import Collection
from typing import Any

from input_pipelines.dataset import Category
from input_pipelines.disk import files
from trainers.config.values import Values

# The keys that format 1 lacked, where today's defaults do not mean what its runs did.
_FORMAT_1: dict[str, Values] = {
    "centernet": {"model.boxes": "sizes", "data.crop_size": 0, "eval.score": None},
    "fcis": {"data.crop_size": 0, "eval.score": None},
}


def migrate(
    version: int, values: Values, classes: tuple[Category, ...], about: dict[str, Any]
) -> tuple[Values, tuple[Category, ...], dict[str, Any]]:
    """A run's config, classes and remaining record, as the current format has them."""
    if version < 2:
        values = values | {"data.value_range": "per_file", "train.matmul_precision": "float32"}
        values = _FORMAT_1.get(values["task"], {}) | values
    if version < 3:
        values, classes = _with_rates(_with_score(values)), _tidied(classes)
        about = about | {"sources": dict.fromkeys(about.get("derived", ()), "data")}
    return values, classes, about


def _with_score(values: Values) -> Values:
    if values.get("eval.score", "") is not None:
        return values
    return values | {"eval.score": "mask_ap50" if "data.mask_size" in values else "ap50"}


def _with_rates(values: Values) -> Values:
    """DETR's factors on the learning rate, which were no keys."""
    if values["task"] != "detr" and values.get("model.detector") != "detr":
        return values
    source, pretrained = values["model.init_from"], values["model.pretrained"]
    rates = {}
    if (source or pretrained) and not values["model.blocks"]:
        rates["optimizer.convolution_rate"] = 0.1
    whole_run = source and not values["model.init_only"]
    if whole_run or (pretrained and values["model.pretrained_part"] == "detector"):
        rates["optimizer.class_head_rate"] = 20.0
        if values["task"] == "mask_detr":
            rates["optimizer.mask_head_rate"] = 30.0
    return values | rates


def _tidied(classes: tuple[Category, ...]) -> tuple[Category, ...]:
    """Readers now tidy names. A text's characters stay, and so do names that would merge."""
    tidied = tuple(Category(files.tidy_name(name), id) for name, id in classes)
    is_safe = all(len(name) > 1 for name, _ in classes) and len(dict(tidied)) == len(classes)
    return tidied if is_safe else classes


def is_obsolete_array(name: str, wanted: Collection[str]) -> bool:
    """Format 1 has an EMA of the frozen tensors too."""
    return name.startswith("average/") and any(x.startswith("average/") for x in wanted)
