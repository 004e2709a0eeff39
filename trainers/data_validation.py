"""The scan that comes before training, scoring and packing, and what follows from it."""

import dataclasses
from collections.abc import Sequence

from input_pipelines import statistics
from input_pipelines.dataset import Dataset
from input_pipelines.disk import scan
from input_pipelines.disk.scan import ScannedRecord, stats_of
from input_pipelines.errors import DataError, UnreadableError, distinct
from input_pipelines.example import Record
from input_pipelines.splitting.groups import named_group
from trainers.config.config import Config
from trainers.distributed import hosts
from trainers.methods import find_task
from trainers.reporting import console

SKIPPED = "Skipped images that cannot be read"
# More unreadable images than both of these are no accident.
_MAX_SKIPPED, _MAX_SKIPPED_SHARE = 3, 0.1
_NAMED = 10


def scanned(dataset: Dataset, config: Config, with_labels: bool = True) -> Dataset:
    """The set with each record's statistics. Only the primary host scans, so all hosts agree."""
    if dataset.is_scanned or dataset.format == "generated":
        return dataset
    task, pattern = config["task"], config["data.group"]
    label_stats = statistics.of_any_labels
    if with_labels:
        label_stats = getattr(find_task(task), "label_stats", label_stats)

    def of_split(name: str) -> list[scan.ExampleStats]:
        records, own_name = dataset.splits[name], dataset.origins.get(name, name)
        keys = task, dataset.source, dataset.format, own_name, repr(dataset.classes)
        found = scan.scan(records, label_stats, *keys)
        stats = list(console.progress(found, len(records), f"Checking the {own_name} images"))
        if pattern is None:
            return stats
        groups = (named_group(pattern, dataset.source, record.name) for record in records)
        return [x._replace(group=group) for x, group in zip(stats, groups, strict=True)]

    stats = hosts.on_primary(lambda: {name: of_split(name) for name in dataset.splits})
    splits: dict[str, Sequence[Record]] = {
        name: list(map(ScannedRecord, records, stats[name]))
        for name, records in dataset.splits.items()
    }
    firsts: dict[str, str] = {}
    for record in (record for records in splits.values() for record in records):
        for note in stats_of(record).notes:
            firsts.setdefault(note, record.name)
    notes = (*dataset.notes, *(f"{note}, as in {name}." for note, name in firsts.items()))
    return dataclasses.replace(dataset, splits=splits, notes=notes, is_scanned=True)


def errors_in(records: Sequence[Record]) -> list[DataError]:
    """Those that loading the scanned `records` raised."""
    return [error for record in records if (error := stats_of(record).error)]


def refusals(dataset: Dataset, split: str) -> list[DataError]:
    """Why a split of a scanned set cannot be used as it is."""
    errors, count = errors_in(dataset.splits[split]), len(dataset.splits[split])
    reasons = distinct(error for error in errors if not isinstance(error, UnreadableError))
    bad = [error for error in errors if isinstance(error, UnreadableError)]
    if bad and len(bad) > min(count - 1, max(_MAX_SKIPPED, _MAX_SKIPPED_SHARE * count)):
        share = f"{len(bad):,} of the {count:,} images in {split} of {dataset.source}"
        reasons.append(DataError(f"{share} cannot be read. The first: {bad[0]}"))
    return reasons


def validated(dataset: Dataset, config: Config, with_labels: bool = True) -> Dataset:
    """The scanned set without its unreadable images. Raises `DataError` for what is ambiguous."""
    if not (dataset := scanned(dataset, config, with_labels)).is_scanned:
        return dataset
    if reasons := [reason for split in dataset.splits for reason in refusals(dataset, split)]:
        raise DataError.of(reasons)
    if not (errors := distinct(x for split in dataset.splits.values() for x in errors_in(split))):
        return dataset
    notes = [f"{SKIPPED}: {len(errors):,}.", *(f"  {error}" for error in errors[:_NAMED])]
    return dataclasses.replace(readable(dataset), notes=(*dataset.notes, *notes))


def readable(dataset: Dataset) -> Dataset:
    """A scanned set without the records that could not be loaded."""
    splits: dict[str, Sequence[Record]] = {
        name: [record for record in records if not stats_of(record).error]
        for name, records in dataset.splits.items()
    }
    return dataclasses.replace(dataset, splits=splits)
