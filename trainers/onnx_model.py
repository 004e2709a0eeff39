"""An exported ONNX file as a model to score and predict with. Nothing here imports JAX."""

import base64
import dataclasses
import importlib.util
import json
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from input_pipelines.example import Example, Record
from input_pipelines.splitting.history import SeenImages
from trainers.config.config import Config
from trainers.config.files import ConfigFile
from trainers.config.loading import read_config
from trainers.config.values import Values
from trainers.errors import ConfigError
from trainers.inference.trained_model import Infer, InferenceOutput
from trainers.methods import exported, find_task  # noqa: F401  # It registers its tasks.
from trainers.runs import storage
from trainers.runs.folder import RunRecord
from trainers.task import Task, declared_keys

#: The keys of a file's metadata: what its `.json` says, its run's record, and its training images.
CONTRACT, _RECORD, _SEEN = "foveal", "foveal.run", "foveal.seen"
_DATA_KEYS = ("data.path", "data.format", "data.rename", "data.value_range")
_OBJECT_KEYS = ("test.shown_score", "test.window", "test.stride")
# The graph has done all the rest of a run's test-time processing.
_KEPT = ("data.", "test.max_detections", "test.nms_overlap", *_OBJECT_KEYS)
_IR_VERSION_TAG = b"\x08"  # The first field of ONNX's protobuf.


def is_onnx(path: str) -> bool:
    if not (file := Path(path).expanduser()).is_file():
        return False
    with storage.reading(storage.absolute(file)), file.open("rb") as stream:
        start = stream.read(9)
    is_safetensors = start[8:] == b"{"
    return not is_safetensors and (start.startswith(_IR_VERSION_TAG) or file.suffix == ".onnx")


def metadata(record: RunRecord, seen: SeenImages | None) -> dict[str, str]:
    """What a file needs besides its contract, for `OnnxModel` to open it."""
    entries = {_RECORD: storage.to_json(record.to_json())}
    if seen:
        entries[_SEEN] = base64.b64encode(safetensors.numpy.save(seen.to_arrays())).decode()
    return entries


def open_session(file: bytes | Path, threads: int = 0) -> Any:
    """An ONNX Runtime session on the CPU. With 0 `threads` it uses all the cores."""
    if not importlib.util.find_spec("onnxruntime"):
        raise ConfigError("An ONNX file needs onnxruntime: pip install 'foveal[onnx]'.")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # What goes wrong is raised.
    return onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])


@dataclasses.dataclass(frozen=True)
class OnnxModel:
    """A `TrainedModel`, from a file that takes images of any size."""

    config: Config
    task: Task
    location: str
    step: int
    session: Any
    folder: None = None

    @classmethod
    def open(cls, path: str, command: str, overrides: Values | None = None) -> Self:
        """`eval` runs on one thread, which is what its latency is for, and `predict` on all."""
        try:
            session = open_session(Path(path).expanduser(), threads=int(command == "eval"))
        except ConfigError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise ConfigError(f"{path} is not a whole ONNX file ({error}).") from error
        return cls.of_session(session, path, command, overrides or {})

    @classmethod
    def of_session(cls, session: Any, path: str, command: str, overrides: Values) -> Self:
        entries = session.get_modelmeta().custom_metadata_map
        if _RECORD not in entries:
            raise ConfigError(
                f"{path} is not a model that Foveal exported for images of any size. Export the "
                "run again without --static, or give the run itself as the --workdir."
            )
        record = RunRecord.from_json(json.loads(entries[_RECORD]), path)
        kind = find_task(name := f"exported_{record.about['problem']}")
        taken = _DATA_KEYS + (_OBJECT_KEYS if "test.shown_score" in declared_keys(kind) else ())
        if fixed := [name for name in overrides if name not in taken]:
            raise ConfigError(f"{fixed[0]} is fixed in an ONNX file. It takes {', '.join(taken)}.")
        kept = (key for key in declared_keys(kind) if key.startswith(_KEPT))
        values = {key: record.values[key] for key in kept if key in record.values}
        values |= {"task": name, "train.precision": "float32", "eval.batch_size": 1}
        config = read_config(ConfigFile.of_run(values), overrides, command)
        config.resume(values, record.about["sources"])
        task = kind(config, record.classes)
        task.tuned_threshold = record.about["operating_point"].get("threshold")
        return cls(config, task, path, record.about["step"], session)

    @property
    def description(self) -> str:
        return Path(self.location).name

    def inference(self, batch_size: int, with_losses: bool = False) -> Infer:
        """Images run one by one, since their sizes differ, and the file knows no losses."""
        return self._outputs

    def _outputs(self, examples: Iterable[Example]) -> Iterator[InferenceOutput]:
        for example in examples:
            started = time.perf_counter()
            views = self.task.views(example)
            decoded = [self._run(view.sample["image"]) for view in views]
            prediction = self.task.merge(example, views, decoded)
            yield InferenceOutput(example, prediction, {}, time.perf_counter() - started)

    def _run(self, image: np.ndarray) -> dict[str, np.ndarray]:
        [source], outputs = self.session.get_inputs(), self.session.get_outputs()
        values = self.session.run(None, {source.name: np.stack([image] * source.shape[0])})
        return {output.name: x[0] for output, x in zip(outputs, values, strict=True)}

    def with_room_for(self, records: Sequence[Record]) -> Self:
        return self  # The graph's limits are fixed.

    def seen_images(self) -> SeenImages | None:
        if (text := self.session.get_modelmeta().custom_metadata_map.get(_SEEN)) is None:
            return None
        return SeenImages.from_arrays(safetensors.numpy.load(base64.b64decode(text)))
