"""The `check` command."""

import collections
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from input_pipelines.dataset import Dataset
from input_pipelines.disk.scan import Facts
from input_pipelines.errors import DataError, Problem
from trainers import screening
from trainers.config.loading import Recipe
from trainers.config.settings import Settings
from trainers.config.values import Values
from trainers.errors import ConfigError
from trainers.evaluation import at_most
from trainers.machines import backend
from trainers.pictures import drawing
from trainers.plan import Plan, levels_up_to, read_settings
from trainers.reporting import console, data_summary
from trainers.runs import storage
from trainers.tasks import find_task
from trainers.training import default_workdir

STOPS = "Stops training"
_SHEET = (3, 4)  # Rows and columns.


def check(recipe: Recipe, overrides: Values, output: str | None = None) -> dict[str, Any]:
    """Prints what the data hold and what is wrong, and draws training samples into `output`."""
    settings = read_settings(recipe, overrides)
    if settings["data.path"] is None:
        raise ConfigError("Name the data to check with --config.data.path=DIR.")
    backend.prepare(settings.values)
    result: dict[str, Any] = {"format": None, "classes": [], "splits": {}, "contact_sheet": None}
    problems: list[Problem] = []
    try:
        dataset = find_task(settings["task"]).open_data(settings)
        problems += dataset.problems
        result |= _inspect(dataset, settings, problems)
        if not any(problem.kind == STOPS for problem in problems):
            sheet = output or f"{default_workdir(recipe, settings)}-check.png"
            _draw_samples(dataset, settings, sheet, problems)
            result["contact_sheet"] = sheet
    except (DataError, ConfigError) as error:
        reasons = getattr(error, "reasons", None) or [str(error)]
        problems += [Problem(_file_in(x, settings["data.path"]), STOPS, x) for x in reasons]
    console.say(data_summary.problems(problems))
    result["trainable"] = not any(problem.kind == STOPS for problem in problems)
    if result["trainable"]:
        console.say(
            f"It can be trained on. Samples with their targets are in {result['contact_sheet']}."
        )
    listed = [{"file": file, "message": f"{kind}: {detail}"} for file, kind, detail in problems]
    return result | {"problems": listed}


def _inspect(dataset: Dataset, settings: Settings, problems: list[Problem]) -> dict[str, Any]:
    """Adds to `problems`."""
    path = settings["data.path"]
    facts = screening.facts_of(dataset, settings["task"])
    unreadable = dict.fromkeys(x.error for split in facts.values() for x in split if x.skippable)
    problems += [Problem(_file_in(error, path), screening.SKIPPED, error) for error in unreadable]
    used = dataset.for_training(settings["data.train_split"], settings["data.val_split"], True)
    names_used = {record.name for records in used.splits.values() for record in records}
    kinds: dict[str, str] = {}
    for name, records in dataset.splits.items():
        for reason in screening.refusals(dataset, {name: facts[name]}):
            needed = kinds.get(reason) == STOPS or all(x.name in names_used for x in records)
            kinds[reason] = (
                STOPS if needed else "Stops the scoring of a split that training leaves out"
            )
    problems += [Problem(_file_in(reason, path), kind, reason) for reason, kind in kinds.items()]
    order = sorted(facts, key=lambda name: (name != "train", name != "val", name))
    good = {name: [x for x in facts[name] if not x.error] for name in order}
    splits = {
        name: {"images": len(split), "objects": sum(x.objects for x in split)}
        for name, split in good.items()
    }
    names = [category.name for category in dataset.classes]
    balance = {name: _class_counts(split, names) for name, split in good.items()}
    console.say(data_summary.contents(dataset, good, balance))
    return {"format": dataset.format, "classes": names, "splits": splits, "class_counts": balance}


def _class_counts(split: Sequence[Facts], names: Sequence[str]) -> dict[str, int]:
    counts: collections.Counter[str] = collections.Counter(dict.fromkeys(names, 0))
    for facts in split:
        counts.update({names[x] if isinstance(x, int) else x: n for x, n in facts.classes})
    return dict(counts)


def _draw_samples(dataset: Dataset, settings: Settings, file: str, problems: list[Problem]) -> None:
    kind = find_task(settings["task"])
    levels = levels_up_to(dataset, settings)
    problems += screening.shared_images(
        levels[-1], screening.facts_of(levels[-1], settings["task"])
    )
    plan = Plan.make(settings, kind.with_filler(settings, levels))
    for note in plan.dataset.notes[len(dataset.notes) :]:
        console.say(note)
    records, augment, (rows, columns) = levels[-1].splits["train"], plan.task.augment(), _SHEET
    chosen = at_most(records, rows * columns)
    pictures = [
        plan.task.draw_sample(augment(chosen[n % len(chosen)].load(), np.random.default_rng(n)))
        for n in range(rows * columns)
    ]
    page = drawing.sheet([pictures[row::rows] for row in range(rows)], [""] * columns)
    storage.write(storage.absolute(file), drawing.encode(page))


def _file_in(message: str, root: str | None) -> str:
    """The first path under `root` that an error names. Paths may hold spaces."""
    start = message.find(root) if root else -1
    if start < 0:
        return root or ""
    rest = message[start:]
    named = re.match(rf".{{{len(root or '')}}}.*?\.\w{{3,5}}(?=[\s:,]|\.?$)", rest)
    return named[0] if named and os.path.isdir(os.path.dirname(named[0])) else root or ""
