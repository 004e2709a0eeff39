"""A data set's keypoints in the order of another set, or of a run."""

import dataclasses
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from input_pipelines.dataset import Dataset
from input_pipelines.errors import DataError
from input_pipelines.example import Example, Objects, Record, RecordWrapper
from input_pipelines.skeleton import numbered_points


def with_all_points(sets: Sequence[Dataset]) -> list[Dataset]:
    """The sets, each with the keypoints of all, and with what the first to know says of flips."""
    names: tuple[str, ...] = ()
    for own in (dataset.skeleton.names for dataset in sets if dataset.skeleton):
        names += () if _match_by_place(own, names) else tuple(x for x in own if x not in names)
    sets = [with_points(dataset, names) for dataset in sets]
    skeletons = [dataset.skeleton for dataset in sets if dataset.skeleton]
    skeleton = next((x for x in skeletons if x.flip_idx), sets[0].skeleton)
    return [dataclasses.replace(dataset, skeleton=skeleton) for dataset in sets]


def _match_by_place(one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    is_unnamed = numbered_points(len(one)) in (one, other)
    return is_unnamed and len(one) == len(other) and not set(one) & set(other)


def with_points(dataset: Dataset, names: tuple[str, ...] | None) -> Dataset:
    """The set with just these points, matched by name, or by place where one side has no names."""
    if not (dataset.skeleton and names) or (own := dataset.skeleton.names) == names:
        return dataset
    if _match_by_place(own, names):
        return dataclasses.replace(dataset, skeleton=dataset.skeleton._replace(names=names))
    if not set(own) & set(names):
        raise DataError(
            f"The {len(own)} keypoints of {dataset.source} ({', '.join(own)}) are not the run's "
            f"{len(names)} ({', '.join(names)})."
        )
    columns = np.array([own.index(name) if name in own else -1 for name in names])
    splits: dict[str, Sequence[Record]] = {
        name: [_Reordered(record, columns) for record in records]
        for name, records in dataset.splits.items()
    }
    notes = dataset.notes
    if unknown := [name for name in own if name not in names]:
        notes += (f"Keypoints that data.keypoints does not name: {', '.join(unknown)}.",)
    return dataclasses.replace(
        dataset, splits=splits, notes=notes, skeleton=dataset.skeleton.only(names)
    )


@dataclasses.dataclass(frozen=True)
class _Reordered(RecordWrapper):
    columns: np.ndarray  # For each new point, its place among the record's, or -1 if it has none.

    def _reorder(self, objects: Objects) -> Objects:
        if objects.keypoints is None:
            return objects
        keypoints = np.where(self.columns[:, None] < 0, 0, objects.keypoints[:, self.columns])
        return dataclasses.replace(objects, keypoints=keypoints)

    @property
    def objects(self) -> Objects:
        record: Any = self.record
        return self._reorder(record.objects)

    def load(self) -> Example:
        example = self.record.load()
        return dataclasses.replace(example, objects=self._reorder(example.objects))

    def digest(self, max_bytes: int) -> int:
        return self.record.digest(max_bytes) ^ zlib.crc32(self.columns.tobytes())
