"""The `export` command."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

import foveal
from foveal.exporting import onnx_files, quantising
from foveal.exporting.agreement import agreements
from foveal.exporting.export_weights import portable_record
from foveal.exporting.formats import FORMATS
from foveal.exporting.onnx_files import OnnxFile
from input_pipelines.dataset import NUMBERING, described
from input_pipelines.example import Example, Sample
from input_pipelines.loader import stack
from input_pipelines.synthetic import scenes
from models.layers.ops import portable_layers, tuned_layers
from trainers import onnx_model
from trainers.errors import ConfigError, RunError
from trainers.inference.findings import default_threshold
from trainers.inference.framing import FramesImages, Framing
from trainers.inference.reading import reader_of
from trainers.reporting import console
from trainers.runs import storage
from trainers.saved_run import SavedRun
from trainers.task import Task

IN_FLOAT32 = {"train.precision": "float32"}
_USAGE = "`image` is uint8 RGB, prepared as in validation."
_ANY_SIZE = "`image` is uint8 RGB of any size. "
_ANY_SIZE_USAGE = {
    "detection": "`boxes` are (x0, y0, x1, y1) in its pixels; `labels` index `classes`.",
    "keypoints": "`keypoints` are (x, y, confidence) and `boxes` (x0, y0, x1, y1) in its pixels; "
    "`labels` index `classes`.",
    "rotated": "`corners` are (x, y) in its pixels, and `boxes` the upright ones around them; "
    "`labels` index `classes`.",
    "instances": "Each of `masks` holds probabilities over one of `regions`, which are "
    "(x0, y0, x1, y1) in its pixels; `labels` index `classes`.",
    "segmentation": "`mask` indexes `classes` for each of its pixels, by the largest of `logits`.",
    "classification": "`probabilities` follow `classes`.",
}
_MAX_GREY_LEVELS = 4  # Between the graph's canvas and the task's own, on average.


@runtime_checkable
class ExplainsExport(Protocol):
    def export_usage(self, decoded: bool) -> str:
        """How to feed an exported model, and to read it. Not `decoded`, it is the bare network."""


def exported(task: Task, outputs: Any) -> Any:
    """The task's `exported` outputs, or else the decoded ones. Their keys become their names."""
    return getattr(task, "exported", task.decode)(outputs)


def export(
    run: SavedRun,
    kind: str,
    output: str,
    source: str | None = None,
    batch_size: int = 1,
    static: bool = False,
    int8: bool = False,
) -> dict[str, Any]:
    """A model with fixed shapes has those that `source`, or an image of the training size, gets."""
    if kind not in FORMATS:
        raise ConfigError(f"The format must be weights, {' or '.join(FORMATS)}, not {kind!r}.")
    if batch_size < 1 or Path(output).is_dir():
        raise ConfigError("Export needs a file as its output, and a batch size from 1 up.")
    FORMATS[kind].require()
    storage.require_free(output, f"{output}.json")
    file, contract = converted(run, kind, source, batch_size, static, int8)
    storage.write_output(output, file)
    storage.write_output(f"{output}.json", storage.to_json(contract, indent=2))
    console.say(
        f"Wrote {output}, of {len(file) / 1e6:.1f} MB, and {output}.json, with its classes and "
        f"usage. In float32 its outputs are within {contract['difference']:.1g} of the run's."
    )
    return contract


def converted(
    run: SavedRun,
    kind: str,
    source: str | None = None,
    batch_size: int = 1,
    static: bool = False,
    int8: bool = False,
) -> tuple[bytes, dict[str, Any]]:
    """The checked file's content, and the contract that describes it."""
    run = _without_test_time_extras(run)
    task = run.task
    example = (
        reader_of(task).read(source, Path(source).expanduser())
        if source
        else scenes.blotches(task.config.data.image_size)
    )
    batch, framing = network_batch(task, example, batch_size, kind == "onnx" and not static)
    if int8 and not framing:
        raise ConfigError("--int8 is for ONNX models that take images of any size.")
    images = quantising.Images.of(run) if int8 else None
    with console.waiting(f"Converting the network to {kind}, and checking it"):
        file, contract = _decoded_or_bare(run, kind, batch)
    framing = framing if contract["decoded"] else None
    if kind == "onnx":
        if not (framing or static):
            console.say(f"This model has fixed shapes. {contract['usage']}")
        file, contract = _shipped(run, OnnxFile(file, framing), contract, images, batch_size)
    if "window" in contract:
        console.warn(f"The model was trained on tiles of {contract['window']}, so give it those.")
    return file, contract


def network_batch(
    task: Task, example: Example, batch_size: int, any_size: bool
) -> tuple[Sample, Framing | None]:
    """The network's input for an example and, for `any_size`, the framing that makes it."""
    batch = stack([task.views(example)[0].sample] * batch_size)
    if not (any_size and isinstance(task, FramesImages) and (framing := task.framing())):
        return batch, None
    from foveal.exporting.any_size import network_inputs

    probe = scenes.blotches(framing.fit)
    own = task.views(probe)[0].sample["image"]
    framed = network_inputs(probe.image[None], framing)["image"][0]
    rows, columns = np.minimum(own.shape[:2], framing.fit) // 2
    differences = np.abs(own[:rows, :columns].astype(int) - framed[:rows, :columns])
    # A subclass may prepare its images in a way of its own.
    if not task.config.get("test.window") and differences.mean() > _MAX_GREY_LEVELS:
        return batch, None
    return batch | network_inputs(np.stack([example.image] * batch_size), framing), framing


def _without_test_time_extras(run: SavedRun) -> SavedRun:
    keys = (x for x in run.config.declared.values() if "export" not in x.commands)
    plain = (x for x in keys if "predict" in x.commands and not callable(x.default))
    tuned = (x for x in plain if x.default is not None and run.config[x.name] != x.default)
    if not (defaults := {key.name: key.default for key in tuned}):
        return run
    console.say(f"An exported model leaves out the run's {', '.join(defaults)}.")
    return run.with_values(defaults)


def _decoded_or_bare(run: SavedRun, kind: str, batch: Sample) -> tuple[bytes, dict[str, Any]]:
    """With the decoding if the format can hold that, and else the bare network."""
    failures = []
    for decoded in (True, False):
        try:
            checked = _checked(run, kind, batch, decoded)
        except (ConfigError, RunError):
            raise
        except Exception as error:  # A converter may raise anything.
            failures.append(f"{type(error).__name__}: {str(error).strip()[:300]}")
            continue
        if failures:
            console.warn(f"Decoding is left out, as {kind} could not hold it. {failures[0]}")
        return checked
    raise RunError(f"{run.config.model.name} cannot be exported as {kind}. {failures[-1]}")


def _shipped(
    run: SavedRun,
    file: OnnxFile,
    contract: dict[str, Any],
    images: quantising.Images | None,
    batch_size: int,
) -> tuple[bytes, dict[str, Any]]:
    """The ONNX file with its metadata, and in INT8 if there are `images` to calibrate on."""
    if file.framing:
        record, problem = portable_record(run), str(run.task.problem)
        record.about["problem"] = problem
        file = dataclasses.replace(file, metadata=onnx_model.metadata(record, run.seen_images()))
        usage = _ANY_SIZE + _ANY_SIZE_USAGE[problem]
        if "scores" in contract["outputs"]:
            usage += " Keep the objects whose `scores` reach `threshold`."
        contract = contract | onnx_files.signature(file.session()) | {"usage": usage}
        if images:
            score = run.config.get("eval.score") or run.task.score
            file, contract["int8"] = quantising.in_int8_if_better(file, images, batch_size, score)
    return file.serialised(contract), contract


def _checked(
    run: SavedRun, kind: str, batch: Sample, decoded: bool
) -> tuple[bytes, dict[str, Any]]:
    task = run.task
    inputs = [batch[name] for name in task.input_names]
    named = named_outputs(task, run.weights().variables(), batch, decoded)
    with tuned_layers(False), jax.default_matmul_precision("highest"):
        expected = jax.device_get(jax.jit(named)(*inputs))
    contract = {
        "task": task.config.task,
        "model": task.config.model.name,
        "step": run.step,
        "foveal": foveal.__version__,
        "classes": described(task.classes),
        "numbering": NUMBERING,
        "inputs": dict(zip(task.input_names, map(_spec, inputs), strict=True)),
        "outputs": {name: _spec(x) for name, x in expected.items()},
        "decoded": decoded,
        "usage": task.export_usage(decoded) if isinstance(task, ExplainsExport) else _USAGE,
    }
    hints = {
        "threshold": default_threshold(task),
        "window": task.config.get("test.window"),
        "keypoint_names": task.config.get("data.keypoints"),
    }
    contract |= {name: value for name, value in hints.items() if value is not None}
    with portable_layers():
        file = FORMATS[kind].write(named, dict(zip(task.input_names, inputs, strict=True)))
    compared = agreements(
        expected, dict(zip(expected, FORMATS[kind].run(file, inputs), strict=True))
    )
    for name, (difference, is_rounding) in compared.items():
        if not is_rounding:
            raise RunError(
                f"{task.config.model.name} cannot be exported as {kind}: its `{name}` differs by "
                f"{difference:.2g}. If that is from a tie in a ranking, try another --input."
            )
    return file, contract | {"difference": max(x.difference for x in compared.values())}


def named_outputs(
    task: Task, variables: Any, batch: Sample, decoded: bool
) -> Callable[..., dict[str, Any]]:
    def model(*inputs: jax.Array) -> dict[str, Any]:
        # TensorRT takes uint8 only as an input.
        floats = (x.astype(jnp.float32) if x.dtype == jnp.uint8 else x for x in inputs)
        fed: Any = batch | dict(zip(task.input_names, floats, strict=True))
        outputs = task.infer(functools.partial(task.model.apply, variables), fed)
        leaves = jax.tree.leaves_with_path(exported(task, outputs) if decoded else outputs)
        names = (jax.tree_util.keystr(path, simple=True, separator="_") for path, _ in leaves)
        pairs = zip(names, (x for _, x in leaves), strict=True)
        return {name or "output": x for name, x in pairs if name not in task.input_names}

    return model


def _spec(array: np.ndarray) -> dict[str, Any]:
    return {"shape": list(array.shape), "dtype": array.dtype.name}
