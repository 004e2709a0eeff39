"""Opening the data that a config names, with the `data.*` keys that mean the same for any task."""

import dataclasses
import functools

from input_pipelines import combining, value_range
from input_pipelines.dataset import Dataset, hold_out_by_name
from input_pipelines.formats import tfds
from trainers.config.settings import Settings
from trainers.config.spelling import did_you_mean
from trainers.config.values import data_paths
from trainers.distributed import hosts
from trainers.errors import ConfigError
from trainers.methods import find_task


def open_data(settings: Settings) -> Dataset:
    """The task's set at `data.path`, which may list several, or else its generated one."""
    for path in data_paths(settings.values):
        if path.startswith(tfds.SCHEME):  # One host downloads and prepares it for all.
            hosts.on_primary(functools.partial(tfds.locate, path.removeprefix(tfds.SCHEME)))
    dataset = _joined(settings)
    if settings["data.rename"]:
        dataset = _renamed(dataset, settings)
    if settings.is_given("data.val_share"):
        dataset = _with_share(dataset, settings)
    return dataset if settings["data.path"] is None else _scaled(dataset, settings)


def _joined(settings: Settings) -> Dataset:
    kind, paths, sets = find_task(settings["task"]), settings["data.path"], []
    if not isinstance(paths, tuple):
        return kind.open_data(settings)
    try:
        for settings.values["data.path"] in paths:  # A task reads one path at a time.
            sets.append(kind.open_data(settings))
    finally:
        settings.values["data.path"] = paths
    if levelled := next((x for x in sets if x.easier), None):
        raise ConfigError(
            f"{levelled.source} has several levels, so it must be the only data.path."
        )
    return combining.merged(sets)


def _renamed(dataset: Dataset, settings: Settings) -> Dataset:
    names, known = dict(settings["data.rename"]), [category.name for category in dataset.classes]
    # A run's names also serve for other folders, which need not have them all.
    is_new_run = bool(settings.keys) and not settings.saved
    if is_new_run or "data.rename" in settings.overrides:
        for name in names.keys() - known:
            message = f"data.rename: {dataset.source} has no class {name!r}."
            raise ConfigError(message + did_you_mean(name, known))
    dataset = combining.renamed(dataset, names)
    if not dataset.classes:
        raise ConfigError(f"data.rename leaves {dataset.source} without any class.")
    return dataset


def _with_share(dataset: Dataset, settings: Settings) -> Dataset:
    if "data.path" not in settings.overrides or "data.val_share" in settings.overrides:
        if own := settings["data.val_split"] or dataset.held_out():
            settings.refuse(("data.val_share",), f"the split {own} validates")
        elif dataset.hold_out is not hold_out_by_name:
            settings.refuse(("data.val_share",), "these data have a rule of their own for that")
    if dataset.hold_out is not hold_out_by_name:
        return dataset
    hold_out = functools.partial(hold_out_by_name, share=settings["data.val_share"])
    return dataclasses.replace(dataset, hold_out=hold_out)


def _scaled(dataset: Dataset, settings: Settings) -> Dataset:
    if settings["data.value_range"] == "per_file":
        return dataset
    found, notes = value_range.survey(dataset)
    dataset = dataclasses.replace(dataset, notes=(*dataset.notes, *notes))
    if found is not None:
        settings.suggest("data.value_range", found)
    elif "data.value_range" in settings.overrides:
        notes = ("data.value_range is for images of over 8 bits, and a sample found none.",)
        dataset = dataclasses.replace(dataset, notes=(*dataset.notes, *notes))
    chosen = settings["data.value_range"]
    return value_range.scaled(dataset, chosen) if chosen else dataset
