"""The command line's commands as functions, with the same defaults.

`config` is `FILE[:PRESET]`, a packaged config's name, or a `ConfigDict`. `overrides` are what
`--config.KEY=VALUE` would set, as `{"KEY": VALUE}`. Outputs replace only Foveal's own files,
unless `overwrite` is set.
"""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from ml_collections import ConfigDict

from foveal.building import Method
from foveal.commands import (
    check_data,
    compare_runs,
    convert_data,
    describe_config,
    evaluate_run,
    from_folder,
    pack_data,
    review_run,
)
from foveal.exporting import export_model, export_weights
from foveal.predicting import predict_files
from foveal.predictor import Predictor
from foveal.reporting.page import Report
from foveal.reproducing import reproduce_preset
from input_pipelines.disk import outputs
from input_pipelines.errors import DataError
from input_pipelines.predictions import (
    Classification,
    Detections,
    Grasps,
    Instances,
    Prediction,
    Result,
    Segmentation,
    Text,
)
from models.errors import ModelError
from trainers.config.files import load_file
from trainers.distributed import hosts
from trainers.errors import ConfigError, Interrupted, RunError
from trainers.reporting.callbacks import Callback, Event, require_valid
from trainers.runs import resume
from trainers.saved_run import SavedRun
from trainers.train import run_training

__all__ = [
    "Callback",
    "Classification",
    "ConfigError",
    "DataError",
    "Detections",
    "Event",
    "Grasps",
    "Instances",
    "Interrupted",
    "Method",
    "ModelError",
    "Prediction",
    "Predictor",
    "Result",
    "RunError",
    "Segmentation",
    "Text",
    "build",
    "check",
    "compare",
    "convert",
    "describe",
    "eval",
    "export",
    "fetch",
    "load",
    "pack",
    "predict",
    "pretrained",
    "reproduce",
    "review",
    "train",
]

Location = str | os.PathLike[str]
ConfigSource: TypeAlias = Location | ConfigDict
Data: TypeAlias = Location | Sequence[Location]
Overrides = Mapping[str, Any] | None


def train(
    config: ConfigSource | Data | None = None,
    workdir: Location | None = None,
    *,
    data: Data | None = None,
    minutes: float | None = None,
    overrides: Overrides = None,
    callbacks: Sequence[Callback] = (),
    restart: bool = False,
    resume_from: Location | None = None,
    problem: str | None = None,
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> dict[str, Any]:
    """Trains or resumes. Returns `summary.json`'s content, with `workdir` and `finished`.

    Given a data folder in place of `config`, it chooses the method, for the `problem` or for the
    one that the labels suggest. With a `config`, name the folder as `data`. Given only a `workdir`,
    it resumes that run. `minutes` is about how long the call should take.

    `finished` is False if a callback stopped the run. A signal or
    `train.max_minutes` raises `Interrupted`, after saving.
    """
    started = time.monotonic()
    for callback in callbacks:
        require_valid(callback)
    cluster = hosts.Cluster(coordinator, num_processes, process_id)
    config, values = _with_data(config, data, _values(overrides))
    if minutes is not None:
        if "train.minutes" in values:
            raise ConfigError("Set --minutes or train.minutes, not both.")
        values["train.minutes"] = _plain(minutes)
    if config is None:
        if workdir is None or problem is not None or resume_from is not None:
            raise ConfigError("train needs a data folder or a --config, or else just a --workdir.")
        file = resume.file_of(_plain(workdir))
    elif from_folder.is_data(folders := _plain(config)):
        values = from_folder.with_data(folders, values)
        workdir = workdir or from_folder.default_workdir(values)
        sources = _plain(resume_from), values.get("model.init_from")
        earlier = from_folder.earlier_run(_plain(workdir), restart, *sources)
        file = from_folder.file_for(problem, values, earlier, cluster)
    else:
        file = _file(config, problem)
    places = _plain(workdir), restart, _plain(resume_from)
    return run_training(file, values, *places, cluster, [*callbacks, Report()], started)


def reproduce(
    config: ConfigSource,
    workdir: Location | None = None,
    *,
    overrides: Overrides = None,
    restart: bool = False,
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> dict[str, Any]:
    """Trains or resumes a preset, or takes its finished run, and compares it with its paper.

    It returns what `reproduce --json` prints. `reproduced` is True only if the `score` lies within
    the `tolerance` of the `published` one, and there are no `differences` in recipe or data.
    """
    cluster = hosts.Cluster(coordinator, num_processes, process_id)
    file, values = _file(config), _values(overrides)
    return reproduce_preset.reproduce(file, values, _plain(workdir), restart, cluster)


def check(
    config: ConfigSource | Data | None = None,
    *,
    data: Data | None = None,
    overrides: Overrides = None,
    output: Location | None = None,
    problem: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Inspects a folder, a config's data, or `data` for a config. Returns `check --json`'s."""
    config, values = _with_data(config, data, _values(overrides))
    if config is None:
        raise ConfigError("check needs a data folder or a --config.")
    with outputs.command(overwrite):
        if from_folder.is_data(folders := _plain(config)):
            values = from_folder.with_data(folders, values)
            return check_data.check_folder(problem, values, _plain(output))
        return check_data.check(_file(config, problem), values, _plain(output))


def describe(config: ConfigSource, *, overrides: Overrides = None) -> dict[str, Any]:
    """Returns what `describe --json` prints."""
    return describe_config.describe(_file(config), _values(overrides))


def build(config: ConfigSource, overrides: Overrides = None) -> Method:
    """The config's method as pure functions, for a loop of your own. It writes no run folder."""
    return Method(describe_config.dry_run(_file(config), _values(overrides), tune_process=False))


def fetch(config: ConfigSource, *, overrides: Overrides = None) -> None:
    """Downloads the pretrained weights, for a machine that is offline later."""
    describe_config.fetch(_file(config), _values(overrides))


def pack(config: ConfigSource, output: Location, *, overrides: Overrides = None) -> None:
    """Writes the data as a few large files, into the new folder `output`."""
    pack_data.pack(_file(config), _values(overrides), _plain(output))


def convert(
    data: Data,
    output: Location,
    *,
    format: str,
    problem: str | None = None,
    overrides: Overrides = None,
) -> dict[str, Any]:
    """Writes a labelled folder as `coco`, `yolo`, `voc`, `labelme` or `masks`, into a new one.

    It returns what `convert --json` prints, in which `notes` say what the format could not hold.
    """
    values = from_folder.with_data(_plain(data), _values(overrides))
    return convert_data.convert(format, _plain(output), problem, values)


def eval(
    workdir: Location | None = None,
    *,
    config: ConfigSource | None = None,
    checkpoint: str | int | None = None,
    split: str | None = None,
    overrides: Overrides = None,
    results: Location | None = None,
    overwrite: bool = False,
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> dict[str, Any]:
    """Scores a run or a `config`'s published model, and returns what `eval --json` prints."""
    cluster = hosts.Cluster(coordinator, num_processes, process_id)
    if overwrite and results is None:
        raise ConfigError("--overwrite has no effect on eval without --results.")
    run = _open("eval", workdir, config, checkpoint, overrides, cluster)
    with outputs.command(overwrite):
        return evaluate_run.evaluate(run, split, _plain(results))


def predict(
    workdir: Location | None = None,
    input: Location | None = None,
    output: Location | None = None,
    *,
    config: ConfigSource | None = None,
    checkpoint: str | int | None = None,
    threshold: float | None = None,
    labels: str | None = None,
    no_pictures: bool = False,
    overwrite: bool = False,
    overrides: Overrides = None,
) -> list[dict[str, Any]]:
    """Writes `predictions.json` and pictures into `output`, and returns the entries.

    It uses the run or weights file `workdir`, or else the published model of `config`. `input` is
    an image, a video, a folder or a glob. `labels` is a format for pre-labels, as in `convert`.
    """
    if input is None or output is None:
        raise ConfigError("predict needs an input and an output.")
    run = _open("predict", workdir, config, checkpoint, overrides)
    with outputs.command(overwrite):
        return predict_files.predict(
            run, _plain(input), _plain(output), threshold, labels, not no_pictures
        )


def review(
    workdir: Location,
    *,
    split: str | None = None,
    checkpoint: str | int | None = None,
    overrides: Overrides = None,
) -> dict[str, Any]:
    """Writes `review.html` of a split's mistakes, and returns what `review --json` prints."""
    return review_run.review(_open("eval", workdir, None, checkpoint, overrides), split)


def pretrained(config: ConfigSource, *, overrides: Overrides = None) -> Predictor:
    """A method's published model, such as that of `detr`, ready to call without any training."""
    return Predictor(
        SavedRun.published(_file(config), "predict", _values(overrides), tune_process=False)
    )


def load(
    workdir: Location, *, checkpoint: str | int | None = None, overrides: Overrides = None
) -> Predictor:
    """The model of a run or a weights file, ready to call. It needs no training data."""
    return Predictor(
        SavedRun.open(
            _plain(workdir), "predict", checkpoint, _values(overrides), tune_process=False
        )
    )


def export(
    workdir: Location,
    output: Location,
    *,
    format: str,
    checkpoint: str | int | None = None,
    input: Location | None = None,
    batch_size: int = 1,
    overwrite: bool = False,
    overrides: Overrides = None,
) -> dict[str, Any]:
    """Writes the model as `weights`, `onnx` or `stablehlo`, and returns what describes it."""
    if format == "weights":
        if input is not None or batch_size != 1:
            raise ConfigError("--input and --batch_size have no effect on a weights file.")
        run = _open("predict", workdir, None, checkpoint, overrides)
        with outputs.command(overwrite):
            return export_weights.export(run, _plain(output))
    values = export_model.IN_FLOAT32 | _values(overrides)
    run = SavedRun.open(_plain(workdir), "export", checkpoint, values)
    with outputs.command(overwrite):
        return export_model.export(run, format, _plain(output), _plain(input), batch_size)


def compare(
    workdirs: Sequence[Location], *, output: Location | None = None, overwrite: bool = False
) -> dict[str, Any]:
    """Prints several runs as one table, plots them, and returns what `compare --json` prints."""
    with outputs.command(overwrite):
        return compare_runs.compare([_plain(workdir) for workdir in workdirs], _plain(output))


def _open(
    command: str,
    workdir: Location | None,
    config: ConfigSource | None,
    checkpoint: str | int | None,
    overrides: Overrides,
    cluster: hosts.Cluster | None = None,
) -> SavedRun:
    if config is None and workdir is not None:
        return SavedRun.open(_plain(workdir), command, checkpoint, _values(overrides), cluster)
    if config is None or workdir is not None or checkpoint is not None:
        raise ConfigError(
            f"{command} takes a run's --workdir and --checkpoint, or else a --config."
        )
    return SavedRun.published(_file(config), command, _values(overrides), cluster)


def _with_data(
    config: ConfigSource | Data | None, data: Data | None, values: dict[str, Any]
) -> tuple[ConfigSource | Data | None, dict[str, Any]]:
    """Beside a config, `data` is its `data.path`. Alone, it stands in the config's place."""
    if not data:
        return config, values
    if config is None:
        return data, values
    return config, from_folder.with_data(_plain(data), values)


def _file(config: ConfigSource | Data, problem: str | None = None) -> Any:
    if problem is not None:
        raise ConfigError("--problem is for a folder without a config, as a config has its own.")
    return load_file(_plain(config))


def _values(overrides: Overrides) -> dict[str, Any]:
    return {key: _plain(value) for key, value in (overrides or {}).items()}


def _plain(value: Any) -> Any:
    """Paths and NumPy's numbers as what a config can hold."""
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value
