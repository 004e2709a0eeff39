"""From the folders that a config names to the images that a run trains and validates on."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from input_pipelines import combining, keypoint_order, value_range
from input_pipelines.dataset import Dataset
from input_pipelines.disk import bands
from input_pipelines.disk.fingerprint import Fingerprint
from input_pipelines.disk.scan import stats_of
from input_pipelines.errors import DataError
from input_pipelines.splitting import roles
from input_pipelines.splitting.history import SeenImages, StoredSplit
from input_pipelines.splitting.roles import SplitRule
from trainers.config.config import Config
from trainers.data_sources import open_folders
from trainers.data_validation import validated
from trainers.errors import ConfigError
from trainers.methods import find_task


@runtime_checkable
class ShapesLevels(Protocol):
    """A task with a say in its curriculum's levels. Each has `train`, and perhaps `val`."""

    def fit_levels(self, config: Config, levels: list[Dataset]) -> list[Dataset]:
        """Gives the levels the same classes."""

    def prepend_synthetic_level(self, config: Config, levels: list[Dataset]) -> list[Dataset]: ...


class History(NamedTuple):
    """What earlier training settles about a run's data."""

    split: Fingerprint | None = None  # That of the run which goes on.
    seen: SeenImages | None = None  # By the model that a new run starts from.
    seen_by_teacher: SeenImages | None = None


def require_data(config: Config) -> None:
    """A preset does not train on generated scenes."""
    if config["preset.data"] and config["data.path"] is None:
        raise ConfigError(
            f"This preset trains on {config['preset.data']}. "
            "Name their folder with --config.data.path=DIR."
        )


def training_data(config: Config, history: History | None = None) -> list[Dataset]:
    """The curriculum's levels, usually one. Each has `train`, and perhaps `val`."""
    require_data(config)
    return with_synthetic_level(config, levels_up_to(open_folders(config), config, history))


def with_synthetic_level(config: Config, levels: list[Dataset]) -> list[Dataset]:
    task = find_task(config["task"])
    return (
        task.prepend_synthetic_level(config, levels) if isinstance(task, ShapesLevels) else levels
    )


def levels_up_to(
    folders: Sequence[Dataset], config: Config, history: History | None = None
) -> list[Dataset]:
    """The curriculum levels that end with `folders`: scanned, divided and scaled."""
    split, *seen_sets = history or History()
    paths = config["curriculum.paths"]
    configs = (config.replace({"data.path": path, "data.format": None}) for path in paths)
    others = [folder for other in configs for folder in open_folders(other)]
    easier = [*(level for other in others for level in (*other.easier, other)), *folders[0].easier]
    divided = _divided(easier, folders, config)
    levels = [*divided[: len(easier)], combining.merged(divided[len(easier) :])]
    if config["eval.enabled"] and split and (stored := StoredSplit.of_levels(split, len(levels))):
        levels = [x.applied_to(level) for x, level in zip(stored, levels, strict=True)]
    if config["eval.enabled"]:
        for seen in filter(None, seen_sets):
            levels = [without_seen(level, "val", seen) for level in levels]
    if empty := next((level for level in levels if not level.splits["train"]), None):
        raise DataError(f"Nothing in {empty.source} can train: every image or its copy validates.")
    _suggest_value_range(config, levels)
    levels = [scaled(level, config) for level in levels]
    if isinstance(task := find_task(config["task"]), ShapesLevels):
        return task.fit_levels(config, levels)
    return [
        level.with_classes(levels[-1].classes) for level in keypoint_order.with_all_points(levels)
    ]


def split_rule(config: Config) -> SplitRule:
    keys = ("data.train_split", "data.val_split", "data.val_share", "eval.enabled")
    return SplitRule(*(config[key] for key in keys))


def _divided(
    easier: Sequence[Dataset], folders: Sequence[Dataset], config: Config
) -> list[Dataset]:
    rule = split_rule(config)
    usual = rule._replace(train_split=None, val_split=None)
    chosen = [*roles.own_splits(easier, usual), *roles.own_splits(folders, rule)]
    chosen = [validated(folder, config) for folder in chosen]
    _refuse_unused_keys(chosen, config)
    # Naming one split for both roles asks for the training score.
    scores_training = any(x.origins["train"] == x.origins.get("val") for x in chosen)
    real = [folder for folder in chosen if folder.is_scanned]
    if not rule.validate or scores_training or not real:
        return [_with_val(folder) if rule.validate else folder for folder in chosen]
    separated = iter(roles.separated(real, rule))
    return [next(separated) if x.is_scanned else _with_val(x) for x in chosen]


def _with_val(folder: Dataset) -> Dataset:
    return dataclasses.replace(folder, splits={"train": (), "val": (), **folder.splits})


def _refuse_unused_keys(folders: Sequence[Dataset], config: Config) -> None:
    unsplit = [folder for folder in folders if "val" not in folder.splits]
    if "data.path" not in config.flags or "data.val_share" in config.flags:
        if not unsplit:
            config.refuse(("data.val_share",), f"the split {folders[-1].origins['val']} validates")
        elif all(folder.hold_out for folder in unsplit):
            config.refuse(("data.val_share",), "these data have a rule of their own for that")
    if pattern := config["data.group"]:
        splits = (split for x in folders if x.is_scanned for split in x.splits.values())
        if not any(stats_of(record).group for split in splits for record in split):
            first = folders[-1].splits["train"][0].name
            raise ConfigError(f"data.group={pattern} matches no image's path, such as {first}.")


def all_splits(folders: Sequence[Dataset], config: Config) -> Dataset:
    """Validated folders as one set with every split that they have.

    If only some have a split to validate on, the others are divided as training divides them.
    """
    unsplit = [folder for folder in folders if not folder.held_out()]
    if len(unsplit) < len(folders):
        rule = split_rule(config)._replace(train_split=None, val_split=None, validate=True)
        folders = [
            x if x.held_out() else roles.separated(roles.own_splits([x], rule), rule)[0]
            for x in folders
        ]
    return combining.merged(folders)


def without_seen(dataset: Dataset, split: str, seen: SeenImages) -> Dataset:
    """The scanned set without those images in `split` that the model was trained on."""
    records = dataset.splits[split]
    if not dataset.is_scanned:
        return dataset
    is_seen = seen.among(records)
    if not (dropped := list(itertools.compress(records, is_seen))):
        return dataset
    note = (
        f"Not scored, as the model was trained on them or on their copies: {len(dropped):,} of "
        f"{len(records):,} images, the first {dropped[0].name}."
    )
    return dataclasses.replace(
        dataset,
        splits=dataset.splits | {split: list(itertools.compress(records, ~is_seen))},
        left_out=[*dataset.left_out, *dropped],
        notes=(*dataset.notes, note),
    )


def _suggest_value_range(config: Config, levels: Sequence[Dataset]) -> None:
    """Fits it to the training images. A saved run keeps its own, or its lack of one."""
    if config["data.value_range"] is not None or "data.value_range" in config.kept:
        return
    if fitted := value_range.fit(x for y in levels if y.is_scanned for x in y.splits["train"]):
        config.suggest("data.value_range", next(iter(fitted.values())))
        config.suggest("data.value_ranges", [(kind, *pair) for kind, pair in fitted.items()])


def scaled(dataset: Dataset, config: Config) -> Dataset:
    """The set with its images of over 8 bits scaled as the config says."""
    if not dataset.is_scanned:
        return dataset
    ranges = bands.ranges_of(config["data.value_range"], config["data.value_ranges"])
    result = value_range.scaled(dataset, ranges)
    if result is dataset and config.is_changed("data.value_range"):
        note = "data.value_range is for images of over 8 bits, and these have 8."
        return dataclasses.replace(dataset, notes=(*dataset.notes, note))
    return result
