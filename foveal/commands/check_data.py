"""The `check` command."""

import collections
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from foveal.commands import from_folder
from input_pipelines.combining import merged
from input_pipelines.dataset import Dataset
from input_pipelines.disk.scan import ExampleStats, stats_of
from input_pipelines.errors import DataError, DataIssue, UnreadableError, distinct, summary
from input_pipelines.loader import transformed
from input_pipelines.splitting import roles
from trainers import data_advice, data_splits, data_validation
from trainers.config.config import Config
from trainers.config.files import ConfigFile
from trainers.config.loading import read_config
from trainers.config.values import Values, data_paths
from trainers.data_sources import open_folders
from trainers.distributed import backend
from trainers.errors import ConfigError
from trainers.experiment import Experiment, training_transform
from trainers.methods import find_task
from trainers.reporting import console, data_summary
from trainers.runs import storage
from trainers.scoring import evenly_spaced
from trainers.train import default_workdir
from trainers.visualization import drawing

STOPS, IN_CONFIG = "Stops training", "A fault of the config, and not of the data"
_SHEET = (3, 4)  # Rows and columns.


@runtime_checkable
class JudgesData(Protocol):
    def data_issues(self, source: str, stats: Sequence[ExampleStats]) -> list[DataIssue]:
        """What `check` should say of the training images, given the config."""


def check(file: ConfigFile, overrides: Values, output: str | None = None) -> dict[str, Any]:
    """Prints what the data hold and what is wrong, and draws training samples into `output`."""
    config = read_config(file, overrides)
    if config["data.path"] is None:
        raise ConfigError("Name the data to check with --config.data.path=DIR.")
    sheet = output or f"{default_workdir(file, config)}-check.png"
    storage.require_free(sheet)
    backend.prepare(config)
    kind = find_task(config["task"])
    result = _empty_result(kind.problem, config["task"])
    problems: list[DataIssue] = []
    try:
        folders = [data_validation.scanned(x, config) for x in open_folders(config)]
        problems += _faults(folders, config)
        stopped = any(problem.kind == STOPS for problem in problems)
        readable = list(map(data_validation.readable, folders))
        dataset = merged(readable) if stopped else data_splits.all_splits(readable, config)
        counted = summary(dataset.problems)
        result["notes"] = [note for note in dataset.notes if note not in counted]
        result |= _contents(dataset)
        problems += data_advice.alike_classes(dataset) + data_advice.identical_images(dataset)
        if not stopped:
            levels = data_splits.levels_up_to(readable, config)
            experiment = Experiment.make(config, data_splits.with_synthetic_level(config, levels))
            problems = _with_training_issues(problems, experiment)
            said = {*dataset.notes, *summary(experiment.dataset.problems)}
            for note in (x for x in experiment.dataset.notes if x not in said):
                console.say(note)
                result["notes"].append(note)
            _draw_samples(experiment, sheet)
            result["contact_sheet"] = sheet
    except ConfigError as error:
        problems.append(DataIssue(str(file.path or file.name), IN_CONFIG, str(error)))
    except DataError as error:
        problems += _stops(error, data_paths(config)[0])
    return _conclude(result, problems)


def check_folder(problem: str | None, overrides: Values, output: str | None) -> dict[str, Any]:
    """`check` with the config that `train DIR` would choose."""
    try:
        file = from_folder.file_for(problem, overrides)
    except DataError as error:
        undecided = _empty_result(problem or error.problem, None)
        return _conclude(undecided, _stops(error, data_paths(overrides)[0]))
    return check(file, overrides, output)


def _empty_result(problem: str | None, method: str | None) -> dict[str, Any]:
    found: dict[str, Any] = {"format": None, "classes": [], "splits": {}, "contact_sheet": None}
    return {"problem": problem, "method": method, **found, "notes": [], "unused": []}


def _stops(error: Exception, path: str) -> list[DataIssue]:
    return [_issue(reason, STOPS, path) for reason in getattr(error, "reasons", ()) or [error]]


def _conclude(result: dict[str, Any], problems: list[DataIssue]) -> dict[str, Any]:
    console.say(data_summary.problems(problems))
    result["trainable"] = not any(problem.kind in (STOPS, IN_CONFIG) for problem in problems)
    if result["trainable"]:
        console.say(
            "It can be trained on. Augmented samples with their labels are in "
            f"{result['contact_sheet']}."
        )
    listed = [{"file": file, "message": f"{kind}: {detail}"} for file, kind, detail in problems]
    return result | {"problems": listed}


def _faults(folders: Sequence[Dataset], config: Config) -> list[DataIssue]:
    """What the readers and the scan found wrong with scanned folders."""
    faults: list[DataIssue] = []
    used = roles.own_splits(folders, data_splits.split_rule(config)._replace(validate=True))
    for folder, chosen in zip(folders, used, strict=True):
        errors = distinct(x for y in folder.splits.values() for x in data_validation.errors_in(y))
        unreadable = (error for error in errors if isinstance(error, UnreadableError))
        faults += folder.problems
        faults += [_issue(error, data_validation.SKIPPED, folder.source) for error in unreadable]
        found: dict[str, DataIssue] = {}
        for split in folder.splits:
            needed = split in chosen.origins.values()
            kind = STOPS if needed else "Stops the scoring of a split that training leaves out"
            for reason in data_validation.refusals(folder, split):
                if needed or str(reason) not in found:
                    found[str(reason)] = _issue(reason, kind, folder.source)
        faults += found.values()
    return faults


def _contents(dataset: Dataset) -> dict[str, Any]:
    """Prints and returns the counts of each split."""
    order = sorted(dataset.splits, key=lambda name: (name != "train", name != "val", name))
    stats = {name: list(map(stats_of, dataset.splits[name])) for name in order}
    splits = {
        name: {"images": len(split), "objects": sum(x.objects for x in split)}
        for name, split in stats.items()
    }
    names = [category.name for category in dataset.classes]
    balance = {name: _class_counts(split, names) for name, split in stats.items()}
    console.say(data_summary.contents(dataset, stats, balance))
    unused = [{"kind": kind, "count": count, "example": x} for kind, count, x in dataset.unused]
    counts = {"splits": splits, "class_counts": balance, "unused": unused}
    return {"format": dataset.format, "classes": names, **counts}


def _class_counts(split: Sequence[ExampleStats], names: Sequence[str]) -> dict[str, int]:
    counts: collections.Counter[str] = collections.Counter(dict.fromkeys(names, 0))
    for stats in split:
        counts.update({names[x] if isinstance(x, int) else x: n for x, n in stats.classes})
    return dict(counts)


def _with_training_issues(problems: list[DataIssue], experiment: Experiment) -> list[DataIssue]:
    """Adds what the split leaves out, and what does not suit the settings."""
    level = experiment.levels[-1]
    left_out = [x for x in level.problems if x.kind in (roles.NOT_TRAINED, roles.NOT_SCORED)]
    explained = {issue.file for issue in left_out}
    kept = [x for x in problems if x.kind not in data_advice.IDENTICAL or x.file not in explained]
    stats = list(map(stats_of, level.splits["train"]))
    if isinstance(experiment.task, JudgesData):
        return [*kept, *left_out, *experiment.task.data_issues(level.source, stats)]
    return [*kept, *left_out]


def _draw_samples(experiment: Experiment, file: str) -> None:
    records, (rows, columns) = experiment.levels[-1].splits["train"], _SHEET
    augment = training_transform(experiment.task)
    chosen = evenly_spaced(records, rows * columns)
    draw = getattr(experiment.task, "draw_sample", lambda sample: sample["image"])
    pictures = [
        draw(transformed(augment, chosen, n % len(chosen), np.random.default_rng(n)))
        for n in range(rows * columns)
    ]
    page = drawing.grid([pictures[row::rows] for row in range(rows)], [""] * columns)
    storage.write_output(file, drawing.encode(page))


def _issue(error: Exception, kind: str, path: str) -> DataIssue:
    return DataIssue(getattr(error, "file", None) or path, kind, str(error))
