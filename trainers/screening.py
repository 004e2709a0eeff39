"""The scan that comes before training, scoring and packing, and what follows from it."""

import dataclasses
from collections.abc import Mapping, Sequence

from input_pipelines.dataset import Dataset
from input_pipelines.disk import scan
from input_pipelines.disk.scan import Facts
from input_pipelines.errors import DataError, Problem
from trainers.machines import hosts
from trainers.reporting import console

SKIPPED = "Skipped images that cannot be read"
SHARED = "Validation images that are also trained on"
# More unreadable images than both of these are no accident.
_MAX_SKIPPED, _MAX_SKIPPED_SHARE = 3, 0.1
_NAMED = 10


def facts_of(dataset: Dataset, task: str) -> dict[str, list[Facts]]:
    """Only the primary host looks, so that all skip the same images."""

    def of_split(name: str) -> list[Facts]:
        records, keys = dataset.splits[name], (task, dataset.source, dataset.format)
        found = scan.scan(records, *keys, repr(dataset.classes))
        return list(console.progress(found, len(records), f"Checking the {name} images"))

    return hosts.on_primary(lambda: {name: of_split(name) for name in dataset.splits})


def shared_images(dataset: Dataset, facts: Mapping[str, Sequence[Facts]]) -> list[Problem]:
    """Those in `val` whose pixels are also in `train`."""
    if dataset.splits.get("train") is dataset.splits.get("val"):  # That has a note of its own.
        return []
    train, val = (
        {
            x.pixels: record.name
            for record, x in zip(dataset.splits.get(name, ()), facts.get(name, ()), strict=True)
            if not x.error
        }
        for name in ("train", "val")
    )
    return [
        Problem(
            name, SHARED, f"It is the same as {train[pixels]}. Remove one, or scores will flatter."
        )
        for pixels, name in val.items()
        if pixels in train
    ]


def refusals(dataset: Dataset, facts: Mapping[str, Sequence[Facts]]) -> list[str]:
    """Why the set cannot be used as it is."""
    reasons = [x.error for split in facts.values() for x in split if x.error and not x.skippable]
    for name, split in facts.items():
        bad = [x.error for x in split if x.skippable]
        if bad and (
            len(bad) == len(split) or len(bad) > max(_MAX_SKIPPED, _MAX_SKIPPED_SHARE * len(split))
        ):
            reasons.append(
                f"{len(bad):,} of the {len(split):,} images in {name} of {dataset.source} cannot "
                f"be read. The first: {bad[0]}"
            )
    return list(dict.fromkeys(reasons))


def screened(dataset: Dataset, task: str) -> Dataset:
    """Without its unreadable images. Raises `DataError` for whatever is ambiguous."""
    if dataset.format == "generated":
        return dataset
    facts = facts_of(dataset, task)
    if reasons := refusals(dataset, facts):
        raise DataError.of(reasons)
    errors = list(dict.fromkeys(x.error for split in facts.values() for x in split if x.error))
    notes = [f"{SKIPPED}: {len(errors):,}.", *(f"  {x}" for x in errors[:_NAMED])] if errors else []
    if shared := shared_images(dataset, facts):
        notes.append(f"Warning: {SHARED.lower()}: {len(shared):,}, such as {shared[0].file}.")
    kept = {
        name: [pair for pair in zip(records, facts[name], strict=True) if not pair[1].error]
        for name, records in dataset.splits.items()
    }
    return dataclasses.replace(
        dataset,
        splits={n: [record for record, _ in x] for n, x in kept.items()}
        if errors
        else dataset.splits,
        notes=(*dataset.notes, *notes),
        checksums={(name, r.name): x.checksum for name, pairs in kept.items() for r, x in pairs},
    )
