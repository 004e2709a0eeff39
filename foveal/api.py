"""The command line's commands as functions, with the same defaults.

`config` is `FILE[:PRESET]`, a packaged config's name, or a `ConfigDict`. `overrides` are what
`--config.KEY=VALUE` would set, as `{"KEY": VALUE}`.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from ml_collections import ConfigDict

from foveal.commands import (
    check_data,
    compare_runs,
    describe_config,
    evaluate_run,
    pack_data,
    predict_files,
)
from foveal.exporting import export_model
from foveal.predictor import Predictor
from foveal.reporting.page import Report
from input_pipelines.errors import DataError
from input_pipelines.predictions import (
    Detections,
    Grasps,
    Instances,
    Prediction,
    Result,
    Segmentation,
    Text,
)
from models.errors import ModelError
from trainers.config.loading import load_recipe
from trainers.distributed import hosts
from trainers.errors import ConfigError, Interrupted, RunError
from trainers.reporting.callbacks import Callback, Event
from trainers.saved_run import SavedRun
from trainers.train import run_training

__all__ = [
    "Callback",
    "ConfigError",
    "DataError",
    "Detections",
    "Event",
    "Grasps",
    "Instances",
    "Interrupted",
    "ModelError",
    "Prediction",
    "Predictor",
    "Result",
    "RunError",
    "Segmentation",
    "Text",
    "check",
    "compare",
    "describe",
    "eval",
    "export",
    "fetch",
    "load",
    "pack",
    "predict",
    "train",
]

Location = str | os.PathLike[str]
Config: TypeAlias = Location | ConfigDict
Overrides = Mapping[str, Any] | None


def train(
    config: Config,
    workdir: Location | None = None,
    *,
    overrides: Overrides = None,
    callbacks: Sequence[Callback] = (),
    restart: bool = False,
    resume_from: Location | None = None,
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> dict[str, Any]:
    """Trains or resumes. Returns `summary.json`'s content, with `workdir` and `finished`.

    `finished` is False if a callback stopped the run. A signal or `train.max_minutes` raises
    `Interrupted`, after saving.
    """
    for callback in callbacks:
        if not isinstance(callback, Callback):
            raise ConfigError(f"callbacks takes instances of foveal.Callback, not {callback!r}.")
    cluster = hosts.Cluster(coordinator, num_processes, process_id)
    places = (_plain(workdir), restart, _plain(resume_from))
    return run_training(
        _recipe(config), _values(overrides), *places, cluster, [*callbacks, Report()]
    )


def check(
    config: Config, *, overrides: Overrides = None, output: Location | None = None
) -> dict[str, Any]:
    """Inspects the data, and returns what `check --json` prints."""
    return check_data.check(_recipe(config), _values(overrides), _plain(output))


def describe(config: Config, *, overrides: Overrides = None) -> dict[str, Any]:
    """Returns what `describe --json` prints."""
    return describe_config.describe(_recipe(config), _values(overrides))


def fetch(config: Config, *, overrides: Overrides = None) -> None:
    """Downloads the pretrained weights, for a machine that is offline later."""
    describe_config.fetch(_recipe(config), _values(overrides))


def pack(config: Config, output: Location, *, overrides: Overrides = None) -> None:
    """Writes the data as a few large files, into the new folder `output`."""
    pack_data.pack(_recipe(config), _values(overrides), _plain(output))


def eval(
    workdir: Location,
    *,
    checkpoint: str | int | None = None,
    split: str | None = None,
    overrides: Overrides = None,
    results: Location | None = None,
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> dict[str, Any]:
    """Scores a run, and returns what `eval --json` prints."""
    cluster = hosts.Cluster(coordinator, num_processes, process_id)
    return evaluate_run.evaluate(
        _plain(workdir), checkpoint, split, _values(overrides), cluster, _plain(results)
    )


def predict(
    workdir: Location,
    input: Location,
    output: Location,
    *,
    checkpoint: str | int | None = None,
    threshold: float | None = None,
    overrides: Overrides = None,
) -> list[dict[str, Any]]:
    """Writes `predictions.json` and pictures into `output`, and returns the entries."""
    workdir, input, output = map(_plain, (workdir, input, output))
    return predict_files.predict(workdir, input, output, checkpoint, threshold, _values(overrides))


def load(
    workdir: Location, *, checkpoint: str | int | None = None, overrides: Overrides = None
) -> Predictor:
    """A run's model, ready to call. It needs neither the training data nor TensorFlow."""
    return Predictor(
        SavedRun.open(_plain(workdir), "predict", checkpoint, _values(overrides), guest=True)
    )


def export(
    workdir: Location,
    output: Location,
    *,
    format: str,
    checkpoint: str | int | None = None,
    input: Location | None = None,
    batch_size: int = 1,
    overrides: Overrides = None,
) -> dict[str, Any]:
    """Writes the model as `onnx` or `stablehlo`, and returns the contract that travels with it."""
    values = export_model.IN_FLOAT32 | _values(overrides)
    run = SavedRun.open(_plain(workdir), "export", checkpoint, values)
    return export_model.export(run, format, _plain(output), _plain(input), batch_size)


def compare(workdirs: Sequence[Location], *, output: Location | None = None) -> dict[str, Any]:
    """Prints several runs as one table, plots them, and returns what `compare --json` prints."""
    return compare_runs.compare([_plain(workdir) for workdir in workdirs], _plain(output))


def _recipe(config: Config) -> Any:
    return load_recipe(_plain(config))


def _values(overrides: Overrides) -> dict[str, Any]:
    return {key: _plain(value) for key, value in (overrides or {}).items()}


def _plain(value: Any) -> Any:
    """Paths and NumPy's numbers as what a config can hold."""
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value
