"""The images that `eval` and `review` score a saved model on."""

import dataclasses

from input_pipelines import combining
from input_pipelines.dataset import UNSPLIT, Dataset, canonical_split, join
from input_pipelines.errors import DataError
from input_pipelines.splitting.roles import training_split
from trainers import data_splits
from trainers.data_sources import open_folders
from trainers.data_validation import validated
from trainers.errors import ConfigError
from trainers.inference.trained_model import TrainedModel
from trainers.reporting import console


def split_to_score(run: TrainedModel, split: str | None) -> tuple[Dataset, str]:
    """A set with just that split, by default the one to validate on, and the split's name.

    It has the run's classes. Unless it is a training split, the model has seen none of it.
    """
    config = run.config
    if "data.path" in config.flags:  # Another folder may be in another format.
        config.set_value("data.format", config.flags.get("data.format"))
    if run.folder is None and config["data.path"] is None:
        raise ConfigError("Name the data to score on with --config.data.path=DIR.")
    own_data = run.folder is not None and config["data.path"] == config.saved["data.path"]
    split = split and canonical_split(split)
    scores_training = bool(split and split.startswith("train"))
    if own_data:
        scores_training |= split is None and _validates_on_training_split(run)
    dataset, split = _own_split(run, split) if own_data else _other_split(run, split)
    dataset = dataset.with_classes(run.task.classes)
    return dataset if scores_training else _unseen(run, dataset, split), split


def _validates_on_training_split(run: TrainedModel) -> bool:
    train, val = run.config["data.train_split"], run.config["data.val_split"]
    return val is not None and canonical_split(val) in ("train", UNSPLIT, train)


def _own_split(run: TrainedModel, split: str | None) -> tuple[Dataset, str]:
    """`train` and `val` are the images that had those roles in the run."""
    assert run.folder is not None
    folders = open_folders(run.config)
    history = data_splits.History(split=run.folder.read_fingerprint())
    own = join(data_splits.levels_up_to(folders, run.config, history))
    names = {role: name for role, name in own.origins.items() if name != UNSPLIT}
    roles = {name: role for role, name in names.items()}
    role = roles.get(split or "", split or "val")
    is_other_split = split not in roles and role in names and split in folders[0].splits
    if own.splits.get(role) and not is_other_split:
        return dataclasses.replace(
            own, splits={(name := names.get(role, role)): own.splits[role]}
        ), name
    return _other_split(run, split)


def _other_split(run: TrainedModel, split: str | None) -> tuple[Dataset, str]:
    """Without a name, each folder gives its validation split, or else all its images."""
    folders = open_folders(run.config)
    if split == "train" and not any("train" in folder.splits for folder in folders):
        folders = [
            dataclasses.replace(x, splits={split: x.split(training_split(x))}) for x in folders
        ]
    elif split is None:
        names = [folder.held_out() or training_split(folder) for folder in folders]
        split = names[0] if len(set(names)) == 1 else "val"
        folders = [
            dataclasses.replace(folder, splits={split: folder.split(name)})
            for folder, name in zip(folders, names, strict=True)
        ]
    dataset = combining.merged(folders)
    if run.location is None:  # A published model's names are in lower case, with spaces.
        named = (x._replace(name=x.name.lower().replace("_", " ")) for x in dataset.classes)
        dataset = dataclasses.replace(dataset, classes=tuple(named))
    only = dataclasses.replace(dataset, splits={split: dataset.split(split)})
    return data_splits.scaled(validated(only, run.config), run.config), split


def _unseen(run: TrainedModel, dataset: Dataset, split: str) -> Dataset:
    if (seen := run.seen_images()) is None:
        if run.location:
            console.warn(
                f"{run.location} does not record its training images, so none can be left "
                "out. If it is from a Foveal run, export it again."
            )
        return dataset
    unseen = data_splits.without_seen(dataset, split, seen)
    if not unseen.splits[split]:
        raise DataError(
            f"The model was trained on all {len(dataset.splits[split]):,} images in {split} of "
            f"{dataset.source}, or on their copies. Score other images, or pass --split=train."
        )
    return unseen
