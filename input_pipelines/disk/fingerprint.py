"""Checksums of a data set, to detect that it changed between a run's start and its resume."""

import collections
from collections.abc import Iterator, Sequence

from input_pipelines.dataset import Dataset
from input_pipelines.disk import files
from input_pipelines.example import Record

#: For each split, each example's name and checksum, in order.
Fingerprint = dict[str, list[tuple[str, int]]]
#: Lists the images that neither train nor validate, as if they were a split.
LEFT_OUT = "left_out"
_FORMER_LIMITS = tuple(2**bits for bits in range(10, 28))


def _splits(levels: Sequence[Dataset]) -> Iterator[tuple[str, Sequence[Record]]]:
    for number, level in enumerate(levels, start=1):
        prefix = "" if number == len(levels) else f"level {number} "
        for split, records in {**level.splits, LEFT_OUT: level.left_out}.items():
            yield prefix + split, records


def take(levels: Sequence[Dataset]) -> Fingerprint:
    return {
        title: [(record.name, record.digest(files.WHOLE)) for record in records]
        for title, records in _splits(levels)
    }


def names_by_level(saved: Fingerprint) -> list[dict[str, list[str]]]:
    """For each curriculum level in order, the names in each split."""
    levels = collections.defaultdict[str, dict[str, list[str]]](dict)
    for title, pairs in saved.items():
        level, _, split = title.rpartition(" ")
        levels[level][split] = [name for name, _ in pairs]
    return list(levels.values())


def former_limit(examples: int) -> int:
    """How many bytes of each file formats 1 and 2 checksummed, in a split of this size."""
    return max(2**28 >> examples.bit_length(), _FORMER_LIMITS[0])


def upgraded(saved: Fingerprint, levels: Sequence[Dataset]) -> Fingerprint:
    """`saved`, with whole checksums in place of format 1's and 2's wherever those still hold."""
    if LEFT_OUT in saved:
        return saved
    result = dict(saved)
    for title, records in _splits(levels):
        pairs, whole = saved.get(title, []), {}
        # The split may have been larger when it was checksummed, before some images were skipped.
        limits = [limit for limit in _FORMER_LIMITS[::-1] if limit <= former_limit(len(pairs))]
        known = set(map(tuple, pairs))
        for record in records:
            olds = ((record.name, record.digest(limit)) for limit in limits)
            if old := next((pair for pair in olds if pair in known), None):
                whole[old] = record.digest(files.WHOLE)
        result[title] = [(name, whole.get((name, old), old)) for name, old in pairs]
    return result


def changes(old: Fingerprint, new: Fingerprint) -> list[str]:
    """One line for each kind of difference, such as `train: 2 changed (a.jpg, b.jpg)`."""
    lines = []
    for split in sorted(x for x in old.keys() | new.keys() if not x.endswith(LEFT_OUT)):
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
