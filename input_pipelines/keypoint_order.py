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


def with_points(dataset: Dataset, names: tuple[str, ...]) -> Dataset:
    """The set with just these points, matched by name, or by place where one side has no names."""
    assert dataset.skeleton is not None
    if len(own := dataset.skeleton.names) == len(names) and numbered_points(len(own)) in (
        own,
        names,
    ):
        return dataclasses.replace(dataset, skeleton=dataset.skeleton._replace(names=names))
    if own == names:
        return dataset
    if not set(own) & set(names) or (
        own == numbered_points(len(own)) and not set(names) <= set(own)
    ):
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
