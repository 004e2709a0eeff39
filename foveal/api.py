"""The command line's commands as functions, with the same defaults.

`config` is `FILE[:PRESET]`, a packaged config's name, or a `ConfigDict`. `overrides` are what
`--config.KEY=VALUE` would set, as `{"KEY": VALUE}`. Outputs replace only Foveal's own files,
unless `overwrite` is set.
"""

import time
from collections.abc import Sequence
from typing import Any

from foveal.api_types import ConfigSource, Data, Location, Overrides, plain, plain_values
from foveal.building import Method
from foveal.commands import (
    check_data,
    compare_runs,
    convert_data,
    describe_config,
    from_folder,
    pack_data,
    review_run,
    train_for_latency,
)
from foveal.exporting import export_model, export_weights
from foveal.model_api import eval, load, predict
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
    Keypoints,
    Prediction,
    Result,
    RotatedBoxes,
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
    "Keypoints",
    "Method",
    "ModelError",
    "Prediction",
    "Predictor",
    "Result",
    "RotatedBoxes",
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


def train(
    config: ConfigSource | Data | None = None,
    workdir: Location | None = None,
    *,
    data: Data | None = None,
    minutes: float | None = None,
    latency_ms: float | None = None,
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
    it resumes that run. `minutes` is about how long the training should take. With `latency_ms` it
    trains the best network that ONNX Runtime runs that fast here, and exports it into the run.

    `finished` is False if a callback stopped the run. A signal or
    `train.max_minutes` raises `Interrupted`, after saving.
    """
    started = time.monotonic()
    for callback in callbacks:
        require_valid(callback)
    cluster = hosts.Cluster(coordinator, num_processes, process_id)
    config, values = _with_data(config, data, plain_values(overrides))
    for name, value in (("minutes", minutes), ("latency_ms", latency_ms)):
        if value is not None:
            if f"train.{name}" in values:
                raise ConfigError(f"Set --{name} or train.{name}, not both.")
            values[f"train.{name}"] = plain(value)
    if config is None:
        if workdir is None or problem is not None or resume_from is not None:
            raise ConfigError("train needs a data folder or a --config, or else just a --workdir.")
        file = resume.file_of(plain(workdir))
    elif from_folder.is_data(folders := plain(config)):
        values = from_folder.with_data(folders, values)
        workdir = workdir or from_folder.default_workdir(values)
        sources = plain(resume_from), values.get("model.init_from")
        earlier = from_folder.earlier_run(plain(workdir), restart, *sources)
        file = from_folder.file_for(problem, values, earlier, cluster)
    else:
        file = _file(config, problem)
    places = plain(workdir), restart, plain(resume_from)
    listeners, choose = [*callbacks, Report()], train_for_latency.choose
    summary = run_training(file, values, *places, cluster, listeners, started, choose)
    return train_for_latency.exported_if_asked(summary)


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
    file, values = _file(config), plain_values(overrides)
    return reproduce_preset.reproduce(file, values, plain(workdir), restart, cluster)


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
    config, values = _with_data(config, data, plain_values(overrides))
    if config is None:
        raise ConfigError("check needs a data folder or a --config.")
    with outputs.command(overwrite):
        if from_folder.is_data(folders := plain(config)):
            values = from_folder.with_data(folders, values)
            return check_data.check_folder(problem, values, plain(output))
        return check_data.check(_file(config, problem), values, plain(output))


def describe(config: ConfigSource, *, overrides: Overrides = None) -> dict[str, Any]:
    """Returns what `describe --json` prints."""
    return describe_config.describe(_file(config), plain_values(overrides))


def build(config: ConfigSource, overrides: Overrides = None) -> Method:
    """The config's method as pure functions, for a loop of your own. It writes no run folder."""
    return Method(
        describe_config.dry_run(_file(config), plain_values(overrides), tune_process=False)
    )


def fetch(config: ConfigSource, *, overrides: Overrides = None) -> None:
    """Downloads the pretrained weights, for a machine that is offline later."""
    describe_config.fetch(_file(config), plain_values(overrides))


def pack(config: ConfigSource, output: Location, *, overrides: Overrides = None) -> None:
    """Writes the data as a few large files, into the new folder `output`."""
    pack_data.pack(_file(config), plain_values(overrides), plain(output))


def convert(
    data: Data,
    output: Location,
    *,
    format: str,
    problem: str | None = None,
    overrides: Overrides = None,
) -> dict[str, Any]:
    """Writes a labelled folder as `coco`, `yolo`, `voc`, `labelme`, `dota` or `masks`.

    It returns what `convert --json` prints, in which `notes` say what the format could not hold.
    """
    values = from_folder.with_data(plain(data), plain_values(overrides))
    return convert_data.convert(format, plain(output), problem, values)


def review(
    workdir: Location,
    *,
    split: str | None = None,
    checkpoint: str | int | None = None,
    overrides: Overrides = None,
) -> dict[str, Any]:
    """Writes `review.html` of a split's mistakes, and returns what `review --json` prints."""
    run = SavedRun.open(plain(workdir), "eval", checkpoint, plain_values(overrides))
    return review_run.review(run, split)


def pretrained(config: ConfigSource, *, overrides: Overrides = None) -> Predictor:
    """A method's published model, such as that of `detr`, ready to call without any training."""
    return Predictor(
        SavedRun.published(_file(config), "predict", plain_values(overrides), tune_process=False)
    )


def export(
    workdir: Location,
    output: Location,
    *,
    format: str,
    checkpoint: str | int | None = None,
    input: Location | None = None,
    batch_size: int = 1,
    static: bool = False,
    int8: bool = False,
    overwrite: bool = False,
    overrides: Overrides = None,
) -> dict[str, Any]:
    """Writes the model as `weights`, `onnx` or `stablehlo`, and returns what describes it.

    An ONNX model takes images of any size, unless it is `static`. With `int8` it is quantised, if
    that makes it faster here and costs little of its score.
    """
    if format != "onnx" and (static or int8):
        raise ConfigError("--static and --int8 are for --format=onnx.")
    if format == "weights":
        if input is not None or batch_size != 1:
            raise ConfigError("--input and --batch_size have no effect on a weights file.")
        run = SavedRun.open(plain(workdir), "predict", checkpoint, plain_values(overrides))
        with outputs.command(overwrite):
            return export_weights.export(run, plain(output))
    values = export_model.IN_FLOAT32 | plain_values(overrides)
    run = SavedRun.open(plain(workdir), "export", checkpoint, values)
    with outputs.command(overwrite):
        return export_model.export(
            run, format, plain(output), plain(input), batch_size, static, int8
        )


def compare(
    workdirs: Sequence[Location], *, output: Location | None = None, overwrite: bool = False
) -> dict[str, Any]:
    """Prints several runs as one table, plots them, and returns what `compare --json` prints."""
    with outputs.command(overwrite):
        return compare_runs.compare([plain(workdir) for workdir in workdirs], plain(output))


def _with_data(
    config: ConfigSource | Data | None, data: Data | None, values: dict[str, Any]
) -> tuple[ConfigSource | Data | None, dict[str, Any]]:
    """Beside a config, `data` is its `data.path`. Alone, it stands in the config's place."""
    if not data:
        return config, values
    if config is None:
        return data, values
    return config, from_folder.with_data(plain(data), values)


def _file(config: ConfigSource | Data, problem: str | None = None) -> Any:
    if problem is not None:
        raise ConfigError("--problem is for a folder without a config, as a config has its own.")
    return load_file(plain(config))
