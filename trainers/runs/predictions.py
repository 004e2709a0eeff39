"""The best checkpoint's validation predictions, which `review` then need not compute again."""

import contextlib
import dataclasses
import hashlib
import io
import zipfile
from typing import Any

import numpy as np

from input_pipelines import instance_masks
from input_pipelines.example import Example
from input_pipelines.instance_masks import ROIMasks
from input_pipelines.predictions import (
    Classification,
    Detections,
    Instances,
    Keypoints,
    RotatedBoxes,
    Segmentation,
    Text,
)
from trainers.inference.trained_model import InferenceOutput
from trainers.runs import storage
from trainers.runs.folder import RunFolder
from trainers.state import Weights

_TYPES = {
    x.__name__: x
    for x in (Classification, Detections, Instances, Keypoints, RotatedBoxes, Segmentation, Text)
}
_MAX_BYTES = 64 * 2**20  # Further images are left out.


class StoredPredictions:
    """Predictions by their images' pixels, so they stay right when labels are corrected."""

    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}
        self._bytes = 0

    def add(self, output: InferenceOutput) -> None:
        if type(output.prediction) in _TYPES.values() and self._bytes < _MAX_BYTES:
            self._files[_name(output.example)] = data = _encoded(output.prediction)
            self._bytes += len(data)

    def get(self, example: Example) -> Any | None:
        data = self._files.get(_name(example)) if self._files else None
        return _decoded(data) if data else None

    def __len__(self) -> int:
        return len(self._files)

    def save(self, folder: RunFolder, weights: Weights) -> None:
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.comment = weights.sha256().encode()
            for name, data in self._files.items():
                archive.writestr(zipfile.ZipInfo(name), data)
        storage.write(folder.predictions, buffer.getvalue())

    @classmethod
    def load(cls, folder: RunFolder, weights: Weights) -> "StoredPredictions":
        """None of them if the file is missing or damaged, or is of other weights."""
        stored = cls()
        with contextlib.suppress(OSError, zipfile.BadZipFile):
            archive = zipfile.ZipFile(io.BytesIO(folder.predictions.read_bytes()))
            if archive.comment == weights.sha256().encode():
                stored._files = {name: archive.read(name) for name in archive.namelist()}
        return stored


def _name(example: Example) -> str:
    digest = hashlib.sha256(str(example.image.shape).encode() + example.image.tobytes())
    return f"{digest.hexdigest()}.npz"


def _encoded(prediction: Any) -> bytes:
    fields = {x.name: getattr(prediction, x.name) for x in dataclasses.fields(prediction) if x.init}
    for name in ("names", "keypoint_names"):  # Empty until a predictor fills them in.
        fields.pop(name, None)
    if isinstance(prediction, Instances):
        masks = prediction.masks
        fields |= {"masks": instance_masks.to_bytes(masks.crops), "size": masks.size}
    np.savez_compressed(buffer := io.BytesIO(), type=type(prediction).__name__, **fields)
    return buffer.getvalue()


def _decoded(data: bytes) -> Any:
    arrays = np.load(io.BytesIO(data))
    fields = {k: x.tolist() if x.dtype.kind == "U" or not x.ndim else x for k, x in arrays.items()}
    if "masks" in fields:
        crops = instance_masks.from_bytes(fields["masks"], fields["boxes"])
        fields["masks"] = ROIMasks(fields["boxes"], crops, tuple(fields.pop("size").tolist()))
    return _TYPES[fields.pop("type")](**fields)
