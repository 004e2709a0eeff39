"""The commands that use a trained model. For an ONNX file, they import no JAX."""

from typing import Any

from foveal.api_types import ConfigSource, Location, Overrides, plain, plain_values
from foveal.commands import evaluate_run
from foveal.predicting import predict_files
from foveal.predictor import Predictor
from input_pipelines.disk import outputs
from trainers.config.files import load_file
from trainers.distributed import hosts
from trainers.errors import ConfigError
from trainers.inference.opening import open_model
from trainers.inference.trained_model import TrainedModel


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
    """Scores `workdir` or a `config`'s published model. Returns what `eval --json` prints."""
    cluster = hosts.Cluster(coordinator, num_processes, process_id)
    if overwrite and results is None:
        raise ConfigError("--overwrite has no effect on eval without --results.")
    run = _open("eval", workdir, config, checkpoint, overrides, cluster)
    with outputs.command(overwrite):
        return evaluate_run.evaluate(run, split, plain(results))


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

    It uses the run, weights file or ONNX file `workdir`, or else the published model of `config`.
    `input` is an image, a video, a folder or a glob. `labels` is a format, as in `convert`.
    """
    if input is None or output is None:
        raise ConfigError("predict needs an input and an output.")
    run = _open("predict", workdir, config, checkpoint, overrides)
    with outputs.command(overwrite):
        return predict_files.predict(
            run, plain(input), plain(output), threshold, labels, not no_pictures
        )


def load(
    workdir: Location, *, checkpoint: str | int | None = None, overrides: Overrides = None
) -> Predictor:
    """The model of a run, a weights file or an ONNX file, ready to call."""
    return Predictor(
        open_model(
            plain(workdir), "predict", checkpoint, plain_values(overrides), tune_process=False
        )
    )


def _open(
    command: str,
    workdir: Location | None,
    config: ConfigSource | None,
    checkpoint: str | int | None,
    overrides: Overrides,
    cluster: hosts.Cluster | None = None,
) -> TrainedModel:
    if config is None and workdir is not None:
        return open_model(plain(workdir), command, checkpoint, plain_values(overrides), cluster)
    if config is None or workdir is not None or checkpoint is not None:
        raise ConfigError(
            f"{command} takes a run's --workdir and --checkpoint, or else a --config."
        )
    from trainers.saved_run import SavedRun

    return SavedRun.published(load_file(plain(config)), command, plain_values(overrides), cluster)
