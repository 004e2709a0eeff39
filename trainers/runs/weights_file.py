"""A model in one safetensors file: its weights for inference, with its settings as metadata."""

import dataclasses
import json
import os
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from input_pipelines.splitting.history import SeenImages
from trainers.errors import ConfigError
from trainers.onnx_model import is_onnx
from trainers.runs import checkpoint_manager, storage
from trainers.runs.checkpoint import Checkpoint
from trainers.runs.folder import RunFolder, RunRecord
from trainers.runs.original_file import OriginalFile, is_archive
from trainers.state import Tensors, Weights

_METADATA, _SEEN = "foveal", "seen/"


@dataclasses.dataclass(frozen=True)
class WeightsFile:
    """It offers what inference needs of a `Checkpoint`."""

    path: Path
    record: RunRecord

    @property
    def step(self) -> int:
        return self.record.about["step"]

    def operating_point(self) -> dict[str, float]:
        return self.record.about["operating_point"]

    def arrays(self) -> Tensors:
        return safetensors.numpy.load_file(self.path)

    def seen_images(self) -> SeenImages | None:
        """None for a file of format 2, which does not record them."""
        with safetensors.safe_open(self.path, "numpy") as file:
            names = [name for name in list(file.keys()) if name.startswith(_SEEN)]
            arrays = {name.removeprefix(_SEEN): file.get_tensor(name) for name in names}
        return SeenImages.from_arrays(arrays) if arrays else None


SavedModel = Checkpoint | WeightsFile | OriginalFile


def open_file(path: Path) -> WeightsFile | OriginalFile:
    """A file of `write`, or else of an original program. Its content tells which, not its name."""
    try:
        if is_archive(path):
            saved = None
        else:
            with safetensors.safe_open(path, "numpy") as file:
                saved = json.loads((file.metadata() or {}).get(_METADATA, "null"))
    except (safetensors.SafetensorError, OSError, json.JSONDecodeError) as error:
        message = f"{path} is neither a run folder nor a whole weights file ({error})."
        raise ConfigError(message) from error
    if saved is None:
        return OriginalFile.open(path)
    return WeightsFile(path, RunRecord.from_json(saved, path))


def write(path: str, weights: Weights, record: RunRecord, seen: SeenImages | None) -> None:
    """`record.about` holds the `step` and the `operating_point`."""
    arrays = {
        f"weights/{part}/{name}": np.asarray(x, order="C")
        for part, tensors in weights._asdict().items()
        for name, x in tensors.items()
    }
    if seen:
        arrays |= {_SEEN + name: x for name, x in seen.to_arrays().items()}
    metadata = {_METADATA: storage.to_json(record.to_json())}
    storage.write_output(path, safetensors.numpy.save(arrays, metadata))


def locate_model(
    path: str, which: str | int | None = None
) -> tuple[RunFolder | None, RunRecord | None, SavedModel]:
    """The run's folder, its record and a checkpoint. A weights file has no folder."""
    if not os.path.isfile(file := Path(path).expanduser()):
        folder, checkpoint = checkpoint_manager.locate(path, which)
        return folder, folder.record(), checkpoint
    if is_onnx(path):
        raise ConfigError(f"{path} is an ONNX file, which serves only `eval` and `predict`.")
    if which is not None:
        raise ConfigError(f"{path} holds one model, so --checkpoint={which} has no say.")
    weights = open_file(file)
    return None, weights.record, weights


def seen_by(folder: RunFolder | None, model: SavedModel | None) -> SeenImages | None:
    """The images that a model from `locate_model` has seen, if that is known."""
    if isinstance(model, WeightsFile):
        return model.seen_images()
    return folder.seen_images() if folder else None
