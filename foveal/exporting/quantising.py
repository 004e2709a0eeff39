"""`export --int8`: 8-bit weights and activations, where they are faster and about as good."""

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from foveal.exporting.formats import quietly
from foveal.exporting.onnx_files import TIMED_RUNS, OnnxFile, latencies_ms
from input_pipelines.example import Record
from trainers.errors import ConfigError
from trainers.onnx_model import OnnxModel
from trainers.reporting import console
from trainers.saved_run import SavedRun
from trainers.scoring import evenly_spaced, score
from trainers.scoring_data import split_to_score

_CALIBRATION_IMAGES, _SCORED_IMAGES = 32, 500
_MIN_SPEED_UP, _MAX_LOSS = 1.1, 0.02
# Narrower layers, such as the heads, cost little and are the most sensitive to rounding.
_MIN_CONV_CHANNELS, _MIN_MATMUL_CHANNELS = 64, 192


@dataclasses.dataclass(frozen=True)
class Images:
    """A run's own images: some that it trained on, to calibrate, and some to score."""

    train: Sequence[Record]
    val: Sequence[Record]

    @classmethod
    def of(cls, run: SavedRun) -> "Images":
        if run.folder is None:
            raise ConfigError("--int8 calibrates on a run's images, so give the run's folder.")
        parts = (split_to_score(run, split) for split in ("train", None))
        train, val = (dataset.splits[name] for dataset, name in parts)
        return cls(evenly_spaced(train, _CALIBRATION_IMAGES), evenly_spaced(val, _SCORED_IMAGES))


def in_int8_if_better(
    file: OnnxFile, images: Images, batch_size: int, score_name: str
) -> tuple[OnnxFile, dict[str, Any]]:
    """The file to ship, and both forms' scores and latencies."""
    from foveal.exporting import any_size

    assert file.framing is not None
    task = _model(file.session()).task

    def batch_of(record: Record) -> np.ndarray:
        """Of the image, or of its middle tile."""
        views = task.views(record.load())
        return np.stack([views[len(views) // 2].sample["image"]] * batch_size)

    with console.waiting(f"Calibrating INT8 on {len(images.train)} training images"):
        inputs = [any_size.network_inputs(batch_of(x), file.framing) for x in images.train]
        small = dataclasses.replace(file, network=_quantised(file.network, inputs))
    with console.waiting(f"Scoring both forms on {len(images.val)} validation images"):
        sessions = [file.session(), small.session()]
        before, after = (_score(x, images.val, score_name) for x in sessions)
        timed = list(map(batch_of, evenly_spaced(images.val, TIMED_RUNS)))
        slow, fast = latencies_ms(sessions, timed)
    console.say(
        f"With INT8, {score_name} goes from {before:.3f} to {after:.3f}, and the time on one "
        f"thread from {slow} to {fast} ms."
    )
    objection = None
    if slow < _MIN_SPEED_UP * fast:
        objection = "is hardly faster on this processor, or slower"
    elif after < before - _MAX_LOSS:
        objection = f"loses more than {_MAX_LOSS} of the score"
    if objection:
        console.warn(f"INT8 {objection}, so the file stays in float32.")
    report = {
        "used": not objection,
        "score": {"float32": before, "int8": after},
        "latency_ms": {"float32": slow, "int8": fast},
    }
    return file if objection else small, report


def _model(session: Any) -> OnnxModel:
    return OnnxModel.of_session(session, "The exported model", "eval", {})


def _score(session: Any, records: Sequence[Record], name: str) -> float:
    model = _model(session)
    evaluation = score(model.task, records, model.inference(1))
    assert evaluation is not None
    return evaluation.values[f"val/{name}"]


def _quantised(network: bytes, inputs: list[dict[str, np.ndarray]]) -> bytes:
    """Convolutions get fixed ranges from the `inputs`. A transformer's vary too much for that."""
    import onnx
    from onnxruntime import quantization

    model = onnx.load_from_string(network)
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    feeds = iter([{x.name: arrays[x.name] for x in model.graph.input} for arrays in inputs])

    def wide(kinds: tuple[str, ...], channels: int) -> list[str]:
        nodes = (x for x in model.graph.node if x.op_type in kinds and x.input[1] in shapes)
        return [x.name for x in nodes if min(shapes[x.input[1]][:2]) >= channels]

    class Calibration(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    convolutions = wide(("Conv",), _MIN_CONV_CHANNELS)
    matmuls = wide(("MatMul", "Gemm"), _MIN_MATMUL_CHANNELS)
    with tempfile.TemporaryDirectory() as scratch, quietly():
        (path := Path(scratch, "model.onnx")).write_bytes(network)
        # With 7-bit weights, sums cannot saturate on processors without VNNI.
        options = {"per_channel": True, "reduce_range": True}
        if convolutions:
            quantization.quantize_static(
                path,
                path,
                Calibration(),
                activation_type=quantization.QuantType.QUInt8,
                nodes_to_quantize=_with_what_joins_them(model.graph.node, convolutions),
                **options,
            )
        if matmuls:
            # The quantiser splits each Gemm, and names its product so.
            names = [*matmuls, *(f"{name}_MatMul" for name in matmuls)]
            quantization.quantize_dynamic(
                path, path, op_types_to_quantize=["MatMul"], nodes_to_quantize=names, **options
            )
        return path.read_bytes()


def _with_what_joins_them(nodes: Sequence[Any], convolutions: list[str]) -> list[str]:
    """Also the ReLUs and sums that read only their results, which then need not be converted."""
    chosen, results = [], set[str]()
    for node in nodes:
        joins = node.op_type in ("Relu", "Add") and results.issuperset(node.input)
        if joins or node.name in convolutions:
            chosen.append(node.name)
            results.update(node.output)
    return chosen
