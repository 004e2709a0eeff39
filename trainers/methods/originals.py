"""The method, settings and classes that go with the weights of an original program.

Such a file holds tensors alone. Their shapes tell a few settings, and the rest are those of the
method's preset, which is the original's recipe.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from input_pipelines.dataset import Category, alphabet, numbered
from models.errors import ModelError
from models.originals import fcis, ggcnn, see
from models.originals.conversion import Arrays, Source
from models.pretrained.detr import COCO_IDS
from trainers.config.files import recipes_of
from trainers.config.values import Values

_SBD_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)
_FCIS_PRESETS = {9: "sbd", 12: "coco"}  # By the anchors per cell.
# A run measures these, or takes them from its hardware.
_INFERENCE = {"train.precision": "float32", "eval.batch_size": 1, "model.pretrained": False}


class Original(NamedTuple):
    tensors: Arrays  # Parameters and batch statistics, under our names.
    values: Values
    classes: tuple[Category, ...]
    summary: str  # Completes "The file is ...".
    #: Test-time settings that the file does not tell. They are printed, and flags may change them.
    assumed: tuple[str, ...] = ()


def convert(tensors: Mapping[str, np.ndarray]) -> Original:
    """Raises `ModelError`, with a reason that goes after the file's name."""
    # PyTorch's wrappers for several GPUs put this before every name.
    source = Source({name.removeprefix("module."): x for name, x in tensors.items()})
    if ggcnn.recognises(source):
        return _ggcnn(source)
    if fcis.recognises(source):
        return _fcis(source)
    if see.recognises(source):
        return _see(source)
    raise ModelError(
        "it was not written by `export --format=weights`, nor does it hold the original GG-CNN, "
        "GG-CNN2, FCIS or SEE. For a backbone's own weights, use model.pretrained."
    )


def _values(task: str, preset: str, own: Values) -> Values:
    recipe = recipes_of(task).presets[preset]
    # What describes the preset's data and score is not true of just any file.
    kept = {k: x for k, x in recipe.items() if not k.startswith(("preset.", "description"))}
    plain = {k: x for k, x in kept.items() if not callable(x)}
    return plain | _INFERENCE | own | {"task": task}


def _ggcnn(source: Source) -> Original:
    weights = ggcnn.convert(source)
    own = {
        "model.name": weights.name,
        "model.width": weights.width,
        "data.channels": weights.channels,
        "data.scale": None,  # Unscaled too, but a user may then set `data.short_side`.
        # The original crops about the labels, which a new image lacks. Given a whole Cornell
        # image, its networks grasp the table's edge.
        "test.centre_crop": 300,
        "test.border": 20,
    }
    values = _values("ggcnn", "cornell", own)
    summary = f"the original {weights.name} on {weights.channels}"
    return Original(weights.tensors, values, (), summary, ("test.centre_crop",))


def _fcis(source: Source) -> Original:
    weights = fcis.convert(source)
    if (preset := _FCIS_PRESETS.get(weights.anchors)) is None:
        raise ModelError(
            f"it has {weights.anchors} anchors per cell, and does not tell their sizes. Only "
            "ChainerCV's 9 for SBD and 12 for COCO are known."
        )
    if weights.classes == len(_SBD_CLASSES):
        classes, named = numbered(_SBD_CLASSES), "SBD's classes"
    elif weights.classes == len(COCO_IDS):
        classes, named = tuple(Category(*pair) for pair in COCO_IDS.items()), "COCO's classes"
    else:
        classes = numbered([f"class_{label}" for label in range(weights.classes)])
        named = "classes named from class_0 on"
    own = {
        "model.width": weights.width,
        "model.head_width": weights.head_width,
        "model.caffe": True,
        "model.mean": tuple(value / 255 for value in fcis.MEAN),
        "model.std": (1 / 255,) * 3,
    }
    summary = f"ChainerCV's FCIS, taken to have the anchors of fcis:{preset} and {named}"
    return Original(weights.tensors, _values("fcis", preset, own), classes, summary)


def _see(source: Source) -> Original:
    assumed = {"data.max_regions": 4, "data.max_length": 4, "model.keep_rotation": 0.5}
    values, classes = _values("see", "svhn", assumed), alphabet(see.ALPHABET)
    return Original(see.convert(source), values, classes, "SEE's SVHN form", tuple(assumed))
