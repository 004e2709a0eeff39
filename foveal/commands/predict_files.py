"""The `predict` command."""

import collections
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from foveal.predictor import require_threshold
from input_pipelines.errors import DataError
from input_pipelines.example import Example
from trainers.errors import ConfigError
from trainers.inference.batching import Inference
from trainers.reporting import console
from trainers.runs import storage
from trainers.saved_run import SavedRun
from trainers.task import Task
from trainers.visualization import drawing


def predict(
    run: SavedRun, source: str, output: str, threshold: float | None
) -> list[dict[str, Any]]:
    """Writes `predictions.json` and pictures to `output`, and returns the entries."""
    require_threshold(threshold)
    folder = Path(output).expanduser()
    inputs = _find_inputs(run.task, Path(source).expanduser(), folder)
    entries: dict[str, dict[str, Any]] = {name: {"file": name} for name in inputs}

    def readable() -> Iterator[Example]:
        for name, path in inputs.items():
            try:
                yield run.task.read_input(name, path)
            except DataError as error:
                if len(inputs) == 1:
                    raise
                console.warn(str(error))
                entries[name]["error"] = str(error)

    stems = _output_stems(list(inputs))
    batch_size = min(run.task.config.eval.batch_size, len(inputs))
    inference = Inference(run.task, run.mesh, batch_size, with_losses=False)
    for example, prediction, _ in inference(run.weights(), readable()):
        stem, (height, width) = stems[example.name], example.image.shape[:2]
        picture = drawing.encode(run.task.draw(example, prediction, threshold), "JPEG")
        storage.write(storage.absolute(folder / f"{stem}_prediction.jpg"), picture)
        entries[example.name] |= {
            "width": width,
            "height": height,
            "picture": f"{stem}_prediction.jpg",
        }
        entries[example.name] |= run.task.describe(prediction, threshold, folder, stem)
    storage.write_json(storage.absolute(folder / "predictions.json"), list(entries.values()))
    done = sum("error" not in entry for entry in entries.values())
    if not done:
        raise DataError(f"None of the {len(inputs)} images in {source} could be read.")
    console.say(f"Predicted {done} of {len(inputs)} images with {run.description}, into {output}.")
    return list(entries.values())


def _find_inputs(task: Task, source: Path, output: Path) -> dict[str, Path]:
    if not source.exists():
        raise DataError(f"--input: {source} does not exist.")
    if output.exists() and not output.is_dir():
        raise ConfigError(f"--output: {output} is a file, and must be a folder.")
    if source.is_file():
        return {source.name: source}
    if output.resolve() == source.resolve():
        raise ConfigError("--output must differ from --input, or its pictures become inputs.")
    found = task.find_inputs(source)
    if output.resolve().is_relative_to(source.resolve()):
        found = [path for path in found if not path.resolve().is_relative_to(output.resolve())]
    if not found:
        raise DataError(f"--input: {source} holds no images that this run takes. See docs/data.md.")
    return {path.relative_to(source).as_posix(): path for path in found}


def _output_stems(names: list[str]) -> dict[str, str]:
    """Names without their suffixes, except where `a.jpg` and `a.png` would then collide."""
    stems = {name: name.removesuffix(Path(name).suffix) for name in names}
    counts = collections.Counter(stem.lower() for stem in stems.values())
    return {name: stem if counts[stem.lower()] == 1 else name for name, stem in stems.items()}
