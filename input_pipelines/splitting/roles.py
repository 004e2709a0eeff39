"""From the splits that folders have, to the images that train and those that validate."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from input_pipelines.dataset import UNSPLIT, VALIDATION_SHARE, Dataset, canonical_split
from input_pipelines.errors import DataError, DataIssue, summary
from input_pipelines.example import Record
from input_pipelines.splitting import hold_out
from input_pipelines.splitting.hold_out import ScannedImages, Side

NOT_TRAINED = "Left out of training, as they or their copies validate"
NOT_SCORED = "Left out of validation, as they or their copies train"


class SplitRule(NamedTuple):
    """The `data.*` keys of these names. A split of None is the usual one."""

    train_split: str | None = None
    val_split: str | None = None
    val_share: float = VALIDATION_SHARE
    validate: bool = True


def training_split(dataset: Dataset) -> str:
    """The name of the split that a set usually trains on."""
    filled = [name for name, records in dataset.splits.items() if records]
    usual = [name for name in ("trainaug", "train", "trainval", UNSPLIT) if name in filled]
    return (usual or filled or ["train"])[0]


def own_splits(folders: Sequence[Dataset], rule: SplitRule) -> list[Dataset]:
    """Each folder with just `train` and, if it has a split to validate on, `val`.

    A split that the rule names must be in some folder. The others use their usual ones.
    """

    def named(folder: Dataset, name: str | None) -> str | None:
        if name is None or folder.splits.get(name := canonical_split(name)):
            return name
        if name == "train":
            return training_split(folder)
        if not any(other.splits.get(name) for other in folders):
            folder.split(name)  # Raises.
        return None

    chosen = []
    for folder in folders:
        origins = {"train": named(folder, rule.train_split) or training_split(folder)}
        val = named(folder, rule.val_split) or folder.held_out(origins["train"])
        if rule.validate and val:
            origins["val"] = val
        notes = folder.notes
        if (stray := folder.splits.get(UNSPLIT)) and UNSPLIT not in origins.values():
            notes += (
                f"Unused, being in no split: {len(stray)} images, the first {stray[0].name}.",
            )
        splits = {role: folder.split(name) for role, name in origins.items()}
        chosen.append(dataclasses.replace(folder, splits=splits, origins=origins, notes=notes))
    return chosen


class _Division(NamedTuple):
    folder: Dataset
    images: ScannedImages
    sides: np.ndarray  # [N] of `Side`.
    is_ours: bool  # Whether Foveal chose the sides, and not the user.


def separated(folders: Sequence[Dataset], rule: SplitRule) -> list[Dataset]:
    """Scanned folders from `own_splits`, each with `train` and `val`, and no image in both.

    Each folder is divided as it would be alone. Where copies then lie on both sides, those of one
    side are left out, so that no image ever changes sides.
    """
    divisions = [_divided(folder, rule) for folder in folders]
    images = ScannedImages.concatenate([x.images for x in divisions])
    sides = np.concatenate([x.sides for x in divisions])
    counts = [len(x.images) for x in divisions]
    rivals = _rivals(images, sides, np.repeat([x.is_ours for x in divisions], counts))
    result = []
    for division, own_rivals in zip(divisions, np.split(rivals, np.cumsum(counts)), strict=False):
        records, lost = division.images.records, np.flatnonzero(own_rivals >= 0).tolist()
        issues = tuple(
            DataIssue(
                records[index].name,
                NOT_TRAINED if division.sides[index] == Side.TRAIN else NOT_SCORED,
                f"It has the same source as {images.records[own_rivals[index]].name}.",
            )
            for index in lost
        )
        final, folder = np.where(own_rivals >= 0, Side.LEFT_OUT, division.sides), division.folder
        train, val, left_out = (_on_side(records, final, side) for side in Side)
        result.append(
            dataclasses.replace(
                folder,
                splits={"train": train, "val": val},
                left_out=left_out,
                notes=(*folder.notes, *summary(issues)),
                problems=(*folder.problems, *issues),
            )
        )
    return result


def _on_side(records: Sequence[Record], sides: np.ndarray, side: Side) -> list[Record]:
    return [records[index] for index in np.flatnonzero(sides == side).tolist()]


def _divided(folder: Dataset, rule: SplitRule) -> _Division:
    train, val = folder.splits["train"], folder.splits.get("val", ())
    images = ScannedImages.of([*train, *val])
    if not val:
        return _held_out(folder, images, rule, "It has no validation split")
    sides = np.repeat([Side.TRAIN, Side.VAL], [len(train), len(val)])
    shared = int((_rivals(images, sides, np.zeros(len(images), bool)) >= 0).sum())
    if 2 * shared <= len(train) or (rule.val_split and shared < len(train)):
        return _Division(folder, images, sides, is_ours=False)
    reason = f"{shared:,} of the {len(train):,} training images are in {folder.origins['val']} too"
    if rule.val_split:
        raise DataError(f"{folder.source}: {reason}. Name another data.val_split, or none.")
    listed = set(zip((x.name for x in train), images.identities.exact.tolist(), strict=False))
    pairs = zip(val, images.identities.exact[len(train) :].tolist(), strict=True)
    pooled = [*train, *(record for record, pixels in pairs if (record.name, pixels) not in listed)]
    folder = dataclasses.replace(folder, origins={"train": "train"})
    return _held_out(folder, ScannedImages.of(pooled), rule, reason)


def _held_out(folder: Dataset, images: ScannedImages, rule: SplitRule, reason: str) -> _Division:
    if folder.hold_out and len(images) > 1:
        is_held, how = folder.hold_out(images.records)
        sides = np.where(is_held, Side.VAL, Side.TRAIN)
    else:
        sides, how = hold_out.by_group(images, rule.val_share), "chosen by group"
    _, held, gap = np.bincount(sides, minlength=len(Side)).tolist()
    count = f"1 image, {how}, validates" if held == 1 else f"{held:,} images, {how}, validate"
    notes = [f"{folder.source}: {reason}, so {count}."]
    if not held:
        notes = [f"{folder.source}: {reason}, and its images are all of one group, so all train."]
    if gap:
        notes.append(f"{gap:,} frames are left out, as gaps between the stretches of a clip.")
    folder = dataclasses.replace(folder, notes=(*folder.notes, *notes))
    return _Division(folder, images, sides, is_ours=True)


def _rivals(images: ScannedImages, sides: np.ndarray, is_ours: np.ndarray) -> np.ndarray:
    """For each image that must yield to a copy on the other side, that copy's index; else -1.

    Validation wins, which keeps scores comparable. But where Foveal chose both sides, the likeliest
    original does, so that adding a folder of smaller copies changes nothing.
    """
    group = images.copies()
    present = sides != Side.LEFT_OUT
    users = np.isin(group, group[present & ~is_ours])
    order = images.by_originality
    order = order[present[order]]
    order = order[np.argsort((users & (sides == Side.TRAIN))[order], kind="stable")]
    numbers, firsts = np.unique(group[order], return_index=True)
    winners = np.zeros(len(images), int)
    winners[numbers] = order[firsts]
    return np.where(present & (sides != sides[winners[group]]), winners[group], -1)
