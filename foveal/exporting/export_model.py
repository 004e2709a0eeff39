"""The `export` command."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import jax
import numpy as np

import foveal
from foveal.exporting.agreement import agreements
from foveal.exporting.formats import FORMATS
from input_pipelines.dataset import NUMBERING, described
from input_pipelines.example import Sample
from input_pipelines.loader import stack
from input_pipelines.synthetic import scenes
from models.layers.ops import portable_layers, tuned_layers
from trainers.errors import ConfigError, RunError
from trainers.inference.findings import default_threshold
from trainers.inference.reading import reader_of
from trainers.reporting import console
from trainers.runs import storage
from trainers.saved_run import SavedRun
from trainers.task import Task

IN_FLOAT32 = {"train.precision": "float32"}
_USAGE = "`image` is uint8 RGB, prepared as in validation."


@runtime_checkable
class ExplainsExport(Protocol):
    def export_usage(self, decoded: bool) -> str:
        """How to feed an exported model, and to read it. Not `decoded`, it is the bare network."""


def exported(task: Task, outputs: Any) -> Any:
    """The task's `exported` outputs, or else the decoded ones. Their keys become their names."""
    return getattr(task, "exported", task.decode)(outputs)


def export(
    run: SavedRun, kind: str, output: str, source: str | None, batch_size: int
) -> dict[str, Any]:
    """The model's input has the shape that `source`, or an image of the training size, is given."""
    if kind not in FORMATS:
        raise ConfigError(f"The format must be weights, {' or '.join(FORMATS)}, not {kind!r}.")
    if batch_size < 1 or Path(output).is_dir():
        raise ConfigError("Export needs a file as its output, and a batch size from 1 up.")
    FORMATS[kind].require()
    storage.require_free(output, f"{output}.json")
    keys = (x for x in run.config.declared.values() if "export" not in x.commands)
    plain = (x for x in keys if "predict" in x.commands and not callable(x.default))
    tuned = (x for x in plain if x.default is not None and run.config[x.name] != x.default)
    if defaults := {key.name: key.default for key in tuned}:
        console.say(f"An exported model leaves out the run's {', '.join(defaults)}.")
        run = run.with_values(defaults)
    task = run.task
    example = (
        reader_of(task).read(source, Path(source).expanduser())
        if source
        else scenes.blotches(task.config.data.image_size)
    )
    batch = stack([task.views(example)[0].sample] * batch_size)
    failures = []
    for decoded in (True, False):
        try:
            file, contract = _checked(run, kind, batch, decoded)
        except (ConfigError, RunError):
            raise
        except Exception as error:  # A converter may raise anything.
            failures.append(f"{type(error).__name__}: {str(error).strip()[:300]}")
            continue
        storage.write_output(output, file)
        storage.write_output(f"{output}.json", storage.to_json(contract, indent=2))
        if failures:
            console.warn(f"Decoding is left out, as {kind} could not hold it. {failures[0]}")
        console.say(
            f"Wrote {output} and {output}.json. Its outputs are within "
            f"{contract['difference']:.1g} of the checkpoint's."
        )
        return contract
    raise RunError(f"{task.config.model.name} cannot be exported as {kind}. {failures[-1]}")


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
    }
    contract |= {name: value for name, value in hints.items() if value is not None}
    with portable_layers():
        file = FORMATS[kind].write(lambda *x: tuple(map(named(*x).get, expected)), inputs, contract)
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
        fed: Any = batch | dict(zip(task.input_names, inputs, strict=True))
        outputs = task.infer(functools.partial(task.model.apply, variables), fed)
        leaves = jax.tree.leaves_with_path(exported(task, outputs) if decoded else outputs)
        names = (jax.tree_util.keystr(path, simple=True, separator="_") for path, _ in leaves)
        pairs = zip(names, (x for _, x in leaves), strict=True)
        return {name or "output": x for name, x in pairs if name not in task.input_names}

    return model


def _spec(array: np.ndarray) -> dict[str, Any]:
    return {"shape": list(array.shape), "dtype": array.dtype.name}
