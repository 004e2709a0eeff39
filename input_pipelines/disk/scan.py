"""Loading every example once, to gather statistics and find errors before training."""

import dataclasses
import functools
import itertools
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from input_pipelines.disk import cache, fingerprint
from input_pipelines.errors import DataError
from input_pipelines.example import Example, Record
from input_pipelines.statistics import LabelStats

_THREADS, _CHUNK = 8, 512
# Threads pay for large images or a distant disk, which the seconds of the first few records show.
_PROBE, _WORTH_A_THREAD = 4, 1e-3
# Threads share Python's lock, which small images hold most of the time. Processes take a second
# to start, and so pay from about here.
_MIN_FOR_PROCESSES = 5000
_IDLE_SECONDS = 10  # After which a process ends, should its parent have been killed.


class ExampleStats(NamedTuple):
    """Statistics of one example, or the error that loading it raised."""

    checksum: int = 0  # Of its files,
    checksum_bytes: int = 0  # of which it read at most so much each.
    size: Sequence[int] = (0, 0)  # (width, height).
    pixels: int = 0  # A checksum of the decoded pixels, to find duplicates.
    objects: int = 0
    classes: Sequence[Sequence[Any]] = ()  # Pairs of a label or a character, and its count.
    sides: Sequence[int] = ()  # Of the objects, in pixels.
    error: DataError | None = None


def scan(
    records: Sequence[Record], label_stats: Callable[[Example], LabelStats], *keys: str
) -> Iterator[ExampleStats]:
    """Yields each record's statistics. They are cached under `keys` until its files change."""
    memo, max_bytes = cache.Memo("statistics", *keys), fingerprint.read_limit(len(records))
    checksums = _mapped(functools.partial(_checksum, max_bytes=max_bytes), records, decodes=False)
    entries = [(x, y, f"{x.name} {y}") for x, y in zip(records, checksums, strict=True)]
    new = [x for x, checksum, key in entries if isinstance(checksum, int) and key not in memo]
    unseen = set(map(id, new))
    measured = _mapped(functools.partial(_measure, label_stats=label_stats), new, decodes=True)
    try:
        for record, checksum, key in entries:
            found = next(measured) if id(record) in unseen else None
            if error := next((x for x in (checksum, found) if isinstance(x, DataError)), None):
                yield ExampleStats(error=error)
            else:
                yield ExampleStats(checksum, max_bytes, *memo.setdefault(key, found))
    finally:
        measured.close()
        memo.save()


def _mapped(function: Callable[[Record], Any], records: Sequence[Record], decodes: bool) -> Any:
    """A generator of each result in order, or of the `DataError` that was raised instead."""
    run, began = functools.partial(_run, function), time.perf_counter()
    first, records = run(records[:_PROBE]), records[_PROBE:]
    slow = time.perf_counter() - began > _PROBE * _WORTH_A_THREAD
    yield from first
    if decodes and len(records) >= _MIN_FOR_PROCESSES:
        import loky  # Unlike multiprocessing's, its processes do not run the user's script again.

        pool = loky.ProcessPoolExecutor(loky.cpu_count(), timeout=_IDLE_SECONDS)
        try:
            yield from itertools.chain.from_iterable(pool.map(run, _chunks(records, _CHUNK)))
        finally:
            pool.shutdown(kill_workers=True)
        return
    with ThreadPoolExecutor(_THREADS) as threads:
        for chunk in _chunks(records, _CHUNK):  # In parts, so that Ctrl-C is prompt.
            results = threads.map(run, _chunks(chunk, 1)) if slow else [run(chunk)]
            yield from itertools.chain.from_iterable(results)


def _chunks(records: Sequence[Record], size: int) -> Iterable[Sequence[Record]]:
    return (records[start : start + size] for start in range(0, len(records), size))


def _run(function: Callable[[Record], Any], records: Sequence[Record]) -> list[Any]:
    results = []
    for record in records:
        try:
            results.append(function(record))
        except DataError as error:
            error.__cause__ = error.__context__ = None  # Their frames hold the file's bytes.
            results.append(error.with_traceback(None))
    return results


def _checksum(record: Record, max_bytes: int) -> int:
    return int(record.digest(max_bytes))


def _measure(record: Record, label_stats: Callable[[Example], LabelStats]) -> tuple[Any, ...]:
    example = record.load()
    objects, classes, sides = label_stats(example)
    pixels = np.ascontiguousarray(example.image if example.depth is None else example.depth).data
    # With 32 bits, two of 100,000 different images would probably share a checksum.
    checksum = zlib.crc32(pixels) << 32 | zlib.adler32(pixels)
    labels = objects, list(classes.items()), np.rint(sides).astype(int).tolist()
    return example.image.shape[1::-1], checksum, *labels


@dataclasses.dataclass(frozen=True)
class Unchanged:
    """A record that refuses to load once its files are no longer those that were scanned."""

    record: Record
    checksum: int
    checksum_bytes: int

    def load(self) -> Example:
        example = self.record.load()
        if self.record.digest(self.checksum_bytes) != self.checksum:
            name = self.record.name
            raise DataError(f"{name} or its labels have changed since the run began.", file=name)
        return example

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "record":
            raise AttributeError(name)
        return getattr(self.record, name)
