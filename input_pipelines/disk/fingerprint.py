"""Checksums of a data set, to detect that it changed between a run's start and its resume."""

from collections.abc import Sequence

from input_pipelines.dataset import Dataset

#: For each split, each example's name and checksum, in order.
Fingerprint = dict[str, list[tuple[str, int]]]
# Total bytes to checksum per split. Of a large data set, only the start of each file is read.
_READ_BUDGET_BYTES = 2**28


def read_limit(examples: int) -> int:
    """Bytes to checksum per file: a power of two, so that a few more files seldom change it."""
    return max(_READ_BUDGET_BYTES >> examples.bit_length(), 1024)


def take(levels: Sequence[Dataset]) -> Fingerprint:
    fingerprint = {}
    for number, level in enumerate(levels, start=1):
        for split, records in level.splits.items():
            known, limit = level.checksums, read_limit(len(records))
            title = split if number == len(levels) else f"level {number} {split}"
            named = ((record.name, record) for record in records)
            fingerprint[title] = [
                (name, known[split, name][0] if (split, name) in known else record.digest(limit))
                for name, record in named
            ]
    return fingerprint


def changes(old: Fingerprint, new: Fingerprint) -> list[str]:
    """One line for each kind of difference, such as `train: 2 changed (a.jpg, b.jpg)`."""
    lines = []
    for split in sorted(old.keys() | new.keys()):
        before, after = dict(old.get(split, [])), dict(new.get(split, []))
        kinds = {
            "added": [name for name in after if name not in before],
            "removed": [name for name in before if name not in after],
            "changed": [name for name in after if before.get(name, after[name]) != after[name]],
        }
        for kind, names in kinds.items():
            if names:
                shown = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
                lines.append(f"{split}: {len(names)} {kind} ({shown})")
        if before == after and list(before) != list(after):
            lines.append(f"{split}: the same images in another order")
    return lines
