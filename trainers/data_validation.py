"""The scan that comes before training, scoring and packing, and what follows from it."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from input_pipelines.dataset import Dataset
from input_pipelines.disk import scan
from input_pipelines.disk.scan import ExampleStats
from input_pipelines.errors import DataError, DataIssue, UnreadableError, distinct
from trainers.distributed import hosts
from trainers.methods import find_task
from trainers.reporting import console

SKIPPED = "Skipped images that cannot be read"
SHARED = "Validation images that are also trained on"
# More unreadable images than both of these are no accident.
_MAX_SKIPPED, _MAX_SKIPPED_SHARE = 3, 0.1
_NAMED = 10
#: The results of an earlier scan, by the `id` of records that are still alive.
Known = Mapping[int, ExampleStats]


def dataset_stats(
    dataset: Dataset, task: str, known: Known | None = None
) -> dict[str, list[ExampleStats]]:
    """Scans each split. Only the primary host does, so that all hosts skip the same images."""

    def of_split(name: str) -> list[ExampleStats]:
        records, keys = dataset.splits[name], (task, dataset.source, dataset.format)
        if known and all(id(record) in known for record in records):
            return [known[id(record)] for record in records]
        found = scan.scan(records, find_task(task).label_stats, *keys, repr(dataset.classes))
        return list(console.progress(found, len(records), f"Checking the {name} images"))

    return hosts.on_primary(lambda: {name: of_split(name) for name in dataset.splits})


def shared_images(dataset: Dataset, stats: Mapping[str, Sequence[ExampleStats]]) -> list[DataIssue]:
    """The images in `val` whose pixels are also in `train`."""
    if dataset.splits.get("train") is dataset.splits.get("val"):  # That has a note of its own.
        return []
    train, val = (
        {
            x.pixels: record.name
            for record, x in zip(dataset.splits.get(name, ()), stats.get(name, ()), strict=True)
            if not x.error
        }
        for name in ("train", "val")
    )
    return [
        DataIssue(
            name, SHARED, f"It is the same as {train[pixels]}. Remove one, or scores will flatter."
        )
        for pixels, name in val.items()
        if pixels in train
    ]


def refusals(dataset: Dataset, stats: Mapping[str, Sequence[ExampleStats]]) -> list[DataError]:
    """Why the set cannot be used as it is."""
    errors = distinct(x.error for split in stats.values() for x in split)
    reasons = [error for error in errors if not isinstance(error, UnreadableError)]
    for name, split in stats.items():
        bad = [x.error for x in split if isinstance(x.error, UnreadableError)]
        if bad and len(bad) > min(
            len(split) - 1, max(_MAX_SKIPPED, _MAX_SKIPPED_SHARE * len(split))
        ):
            count = f"{len(bad):,} of the {len(split):,} images in {name} of {dataset.source}"
            reasons.append(DataError(f"{count} cannot be read. The first: {bad[0]}"))
    return reasons


def validated(dataset: Dataset, task: str, known: Known | None = None) -> Dataset:
    """The data set without its unreadable images. Raises `DataError` for whatever is ambiguous."""
    if dataset.format == "generated":
        return dataset
    stats = dataset_stats(dataset, task, known)
    if reasons := refusals(dataset, stats):
        raise DataError.of(reasons)
    errors = distinct(x.error for split in stats.values() for x in split)
    notes = [f"{SKIPPED}: {len(errors):,}.", *(f"  {x}" for x in errors[:_NAMED])] if errors else []
    if shared := shared_images(dataset, stats):
        notes.append(f"Warning: {SHARED.lower()}: {len(shared):,}, such as {shared[0].file}.")
    kept = {
        name: [pair for pair in zip(records, stats[name], strict=True) if not pair[1].error]
        for name, records in dataset.splits.items()
    }
    return dataclasses.replace(
        dataset,
        splits={n: [record for record, _ in x] for n, x in kept.items()}
        if errors
        else dataset.splits,
        notes=(*dataset.notes, *notes),
        checksums={(name, r.name): x[:2] for name, pairs in kept.items() for r, x in pairs},
    )


def guarded(dataset: Dataset, split: str) -> list[Any]:
    """A scanned split's records, each of which raises if its files change later."""
    records = dataset.splits.get(split, ())
    if not dataset.checksums:
        return list(records)
    names = [record.name for record in records]
    repeated = {name for name, count in collections.Counter(names).items() if count > 1}
    known = (None if x in repeated else dataset.checksums.get((split, x)) for x in names)
    return [scan.Unchanged(x, *y) if y else x for x, y in zip(records, known, strict=True)]
