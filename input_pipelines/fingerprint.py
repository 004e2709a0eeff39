"""Telling whether a data set is still the one that a run began on."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from input_pipelines.dataset import Dataset

#: For each split, each example's name and checksum, in order.
Fingerprint = dict[str, list[tuple[str, int]]]
# A small set is read whole. A large one shares this among the beginnings of its files.
_READ_BUDGET_BYTES = 2**28


def take(levels: Sequence[Dataset]) -> Fingerprint:
    """Opens every file, and so also finds any that are missing."""
    fingerprint, splits = {}, dict(levels[-1].splits)
    for number, level in enumerate(levels[:-1], start=1):
        splits |= {f"level {number} {name}": records for name, records in level.splits.items()}
    with ThreadPoolExecutor(8) as pool:
        for split, records in splits.items():
            # A power of two, so that adding a few files leaves the others' checksums alone.
            limit = _READ_BUDGET_BYTES >> len(records).bit_length()
            limits = [max(limit, 1024)] * len(records)
            digests = pool.map(lambda record, limit: record.digest(limit), records, limits)
            fingerprint[split] = [(r.name, d) for r, d in zip(records, digests, strict=True)]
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
