"""The `check` command."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from foveal.commands import from_folder
from input_pipelines.dataset import Dataset
from input_pipelines.disk.scan import ExampleStats
from input_pipelines.errors import DataError, DataIssue, UnreadableError, distinct, summary
from input_pipelines.loader import transformed
from trainers import data_advice, data_validation
from trainers.config.loading import Recipe, read_settings
from trainers.config.settings import Settings
from trainers.config.values import Values, data_paths
from trainers.data_sources import open_data
from trainers.distributed import backend
from trainers.errors import ConfigError
from trainers.evaluation import evenly_spaced
from trainers.experiment import Experiment, levels_up_to
from trainers.methods import find_task
from trainers.reporting import console, data_summary
from trainers.runs import storage
from trainers.train import default_workdir
from trainers.visualization import drawing

STOPS, IN_CONFIG = "Stops training", "A fault of the config, and not of the data"
_SHEET = (3, 4)  # Rows and columns.


def check(recipe: Recipe, overrides: Values, output: str | None = None) -> dict[str, Any]:
    """Prints what the data hold and what is wrong, and draws training samples into `output`."""
    settings = read_settings(recipe, overrides)
    if settings["data.path"] is None:
        raise ConfigError("Name the data to check with --config.data.path=DIR.")
    backend.prepare(settings.values)
    kind = find_task(settings["task"])
    result = _empty_result(kind.problem, settings["task"])
    problems: list[DataIssue] = []
    try:
        dataset = open_data(settings)
        problems += dataset.problems
        result["notes"] = [x for x in dataset.notes if x not in summary(dataset.problems)]
        stats = data_validation.dataset_stats(dataset, settings["task"])
        result |= _inspect(dataset, stats, settings, problems)
        if not any(problem.kind == STOPS for problem in problems):
            sheet = output or f"{default_workdir(recipe, settings)}-check.png"
            pairs = (zip(dataset.splits[name], x, strict=True) for name, x in stats.items())
            known = {id(record): x for split in pairs for record, x in split}
            _draw_samples(dataset, known, settings, sheet, problems)
            result["contact_sheet"] = sheet
    except ConfigError as error:
        problems.append(DataIssue(str(recipe.file or recipe.name), IN_CONFIG, str(error)))
    except DataError as error:
        problems += _stops(error, data_paths(settings.values)[0])
    return _conclude(result, problems)


def check_folder(problem: str | None, overrides: Values, output: str | None) -> dict[str, Any]:
    """`check` with the config that `train DIR` would choose."""
    try:
        recipe = from_folder.recipe_for(problem, overrides)
    except DataError as error:
        undecided = _empty_result(problem, None)
        return _conclude(undecided, _stops(error, data_paths(overrides)[0]))
    return check(recipe, overrides, output)


def _empty_result(problem: str | None, method: str | None) -> dict[str, Any]:
    found: dict[str, Any] = {"format": None, "classes": [], "splits": {}, "contact_sheet": None}
    return {"problem": problem, "method": method, **found, "notes": []}


def _stops(error: Exception, path: str) -> list[DataIssue]:
    return [_issue(reason, STOPS, path) for reason in getattr(error, "reasons", ()) or [error]]


def _conclude(result: dict[str, Any], problems: list[DataIssue]) -> dict[str, Any]:
    console.say(data_summary.problems(problems))
    result["trainable"] = not any(problem.kind in (STOPS, IN_CONFIG) for problem in problems)
    if result["trainable"]:
        console.say(
            f"It can be trained on. Samples with their targets are in {result['contact_sheet']}."
        )
    listed = [{"file": file, "message": f"{kind}: {detail}"} for file, kind, detail in problems]
    return result | {"problems": listed}


def _inspect(
    dataset: Dataset,
    stats: dict[str, list[ExampleStats]],
    settings: Settings,
    problems: list[DataIssue],
) -> dict[str, Any]:
    """Prints and returns the counts of each split, and adds what the scan finds to `problems`."""
    errors = distinct(x.error for split in stats.values() for x in split)
    unreadable = (error for error in errors if isinstance(error, UnreadableError))
    problems += [
        _issue(error, data_validation.SKIPPED, data_paths(settings.values)[0])
        for error in unreadable
    ]
    used = dataset.for_training(settings["data.train_split"], settings["data.val_split"], True)
    names_used = {record.name for records in used.splits.values() for record in records}
    found: dict[str, DataIssue] = {}
    for name, records in dataset.splits.items():
        needed = all(x.name in names_used for x in records)
        kind = STOPS if needed else "Stops the scoring of a split that training leaves out"
        for reason in data_validation.refusals(dataset, {name: stats[name]}):
            if needed or str(reason) not in found:
                found[str(reason)] = _issue(reason, kind, data_paths(settings.values)[0])
    problems += [*found.values(), *data_advice.alike_classes(dataset)]
    problems += data_advice.identical_images(dataset, stats)
    order = sorted(stats, key=lambda name: (name != "train", name != "val", name))
    good = {name: [x for x in stats[name] if not x.error] for name in order}
    splits = {
        name: {"images": len(split), "objects": sum(x.objects for x in split)}
        for name, split in good.items()
    }
    names = [category.name for category in dataset.classes]
    balance = {name: _class_counts(split, names) for name, split in good.items()}
    console.say(data_summary.contents(dataset, good, balance))
    return {"format": dataset.format, "classes": names, "splits": splits, "class_counts": balance}


def _class_counts(split: Sequence[ExampleStats], names: Sequence[str]) -> dict[str, int]:
    counts: collections.Counter[str] = collections.Counter(dict.fromkeys(names, 0))
    for stats in split:
        counts.update({names[x] if isinstance(x, int) else x: n for x, n in stats.classes})
    return dict(counts)


def _draw_samples(
    dataset: Dataset,
    known: data_validation.Known,
    settings: Settings,
    file: str,
    problems: list[DataIssue],
) -> None:
    kind = find_task(settings["task"])
    levels = levels_up_to(dataset, settings, known)
    stats = data_validation.dataset_stats(levels[-1], settings["task"], known)
    shared = data_validation.shared_images(levels[-1], stats)
    named = {issue.file for issue in shared}
    problems[:] = [
        x for x in problems if x.kind not in data_advice.IDENTICAL or x.file not in named
    ]
    problems += shared
    experiment = Experiment.make(settings, kind.with_filler(settings, levels))
    problems += experiment.task.data_issues(dataset.source, stats["train"])
    for note in experiment.dataset.notes[len(dataset.notes) :]:
        console.say(note)
    records, augment, (rows, columns) = (
        levels[-1].splits["train"],
        experiment.task.training_transform(),
        _SHEET,
    )
    chosen = evenly_spaced(records, rows * columns)
    pictures = [
        experiment.task.draw_sample(
            transformed(augment, chosen, n % len(chosen), np.random.default_rng(n))
        )
        for n in range(rows * columns)
    ]
    page = drawing.grid([pictures[row::rows] for row in range(rows)], [""] * columns)
    storage.write(storage.absolute(file), drawing.encode(page))


def _issue(error: Exception, kind: str, path: str) -> DataIssue:
    return DataIssue(getattr(error, "file", None) or path, kind, str(error))
