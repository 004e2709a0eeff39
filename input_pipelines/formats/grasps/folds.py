"""Splitting a grasp data set into train and validation, image-wise or object-wise."""

import math
import re
from collections.abc import Sequence

from input_pipelines.dataset import HeldOut
from input_pipelines.errors import DataError
from input_pipelines.example import Record


def _object_in(record: Record) -> str | None:
    """The id of the object in a record, which only Jacquard's file names give."""
    match = re.search(r"(?:^|/)\d+_([^/]+)_grasps\.txt$", record.name)
    return match[1] if match else None


def hold_out(records: Sequence[Record], share: float, rotate: float, by: str | None) -> HeldOut:
    """Sorts by name, moves the first `rotate` to the end, and trains on the first `share`.

    `by` is `image`, `object`, or None to split by object if the names give several objects.
    """
    objects = [_object_in(record) or "" for record in records]
    told_apart = all(objects) and len(set(objects)) > 1
    if by == "object" and not told_apart:
        raise DataError("data.split_by=object needs several objects, named as Jacquard names them.")
    by_object = told_apart and by != "image"
    keys = objects if by_object else [record.name for record in records]
    order = sorted(set(keys))
    # The margin keeps 0.29 * 100 from rounding down to 28.
    moved, kept = (math.floor(part * len(order) + 1e-9) for part in (rotate, share))
    held = set((order[moved:] + order[:moved])[min(max(kept, 1), len(order) - 1) :])
    how = f"all that show {len(held)} of {len(order)} objects" if by_object else "adjacent by name"
    return HeldOut([key in held for key in keys], how)
