"""Loading every example once, to gather statistics and find errors before training."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, cast

import numpy as np

from input_pipelines import image_hashes, workers
from input_pipelines.disk import cache, files, images
from input_pipelines.errors import DataError
from input_pipelines.example import Example, Record
from input_pipelines.statistics import LabelStats

_THREADS, _CHUNK = 8, 512
# Threads pay for large images or a distant disk, which the seconds of the first few records show.
_PROBE, _WORTH_A_THREAD = 4, 1e-3
# Threads share Python's lock, which small images hold most of the time. Processes take a second
# to start, and so pay from about here.
_MIN_FOR_PROCESSES = 5000


class ExampleStats(NamedTuple):
    """Statistics of one example, or the error that loading it raised."""

    stamp: int = 0  # Its `digest(files.STAMP)`,
    checksum: int = 0  # and its `digest(files.WHOLE)`.
    size: Sequence[int] = (0, 0)  # (width, height).
    pixels: int = 0  # The exact hash,
    perceptual: str = ""  # and the perceptual one, in hex.
    label: int = 0  # The class of the whole image, if it has one.
    objects: int = 0
    classes: Sequence[Sequence[Any]] = ()  # Pairs of a label or a character, and its count.
    sides: Sequence[int] = ()  # Of the objects, in pixels.
    # The fields of `images.FileInfo`:
    file_bytes: int = 0
    values: Sequence[Any] | None = None
    notes: Sequence[str] = ()
    group: int = 0  # A hash of what `data.group` matches in its path, if anything.
    error: DataError | None = None


def scan(
    records: Sequence[Record], label_stats: Callable[[Example], LabelStats], *keys: str
) -> Iterator[ExampleStats]:
    """Yields each record's statistics. They are cached under `keys` until its files change."""
    memo, stamps = cache.Memo("statistics", *keys), _mapped(_stamp, records, decodes=False)
    entries = [(x, stamp, f"{x.name} {stamp}") for x, stamp in zip(records, stamps, strict=True)]
    new = [x for x, stamp, key in entries if isinstance(stamp, int) and key not in memo]
    unseen = set(map(id, new))
    measured = _mapped(functools.partial(_measure, label_stats=label_stats), new, decodes=True)
    try:
        for record, stamp, key in entries:
            found = next(measured) if id(record) in unseen else None
            if isinstance(stamp, DataError) or isinstance(found, DataError):
                yield ExampleStats(error=found or stamp)
            else:
                yield ExampleStats(stamp, *memo.setdefault(key, found))
    finally:
        measured.close()
        memo.save(keep=[key for _, _, key in entries])


def _mapped(
    function: Callable[[Record], Any], records: Sequence[Record], decodes: bool
) -> Generator[Any, None, None]:
    """Yields each result in order, or the `DataError` that was raised instead."""
    run, began = functools.partial(_run, function), time.perf_counter()
    first, records = run(records[:_PROBE]), records[_PROBE:]
    slow = time.perf_counter() - began > _PROBE * _WORTH_A_THREAD
    yield from first
    if decodes and len(records) >= _MIN_FOR_PROCESSES:
        with workers.mapping(run, _chunks(records, _CHUNK), workers.available_cores()) as results:
            yield from itertools.chain.from_iterable(results)
        return
    with ThreadPoolExecutor(_THREADS) as threads:
        for chunk in _chunks(records, _CHUNK):  # In parts, so that Ctrl-C is prompt.
            parts = threads.map(run, _chunks(chunk, 1)) if slow else [run(chunk)]
            yield from itertools.chain.from_iterable(parts)


def _chunks(records: Sequence[Record], size: int) -> list[Sequence[Record]]:
    return [records[start : start + size] for start in range(0, len(records), size)]


def _run(function: Callable[[Record], Any], records: Sequence[Record]) -> list[Any]:
    results = []
    for record in records:
        try:
            results.append(function(record))
        except DataError as error:
            error.__cause__ = error.__context__ = None  # Their frames hold the file's bytes.
            results.append(error.with_traceback(None))
    return results


def _stamp(record: Record) -> int:
    return int(record.digest(files.STAMP))


def _measure(record: Record, label_stats: Callable[[Example], LabelStats]) -> tuple[Any, ...]:
    """The fields of `ExampleStats` that are cached."""
    with images.watching() as decoded:
        example = record.load()
    objects, classes, sides = label_stats(example)
    pixels = example.image if example.depth is None else example.depth
    return (
        int(record.digest(files.WHOLE)),
        example.image.shape[1::-1],
        image_hashes.exact(pixels),
        image_hashes.perceptual(pixels).hex(),
        example.label or 0,
        objects,
        list(classes.items()),
        np.rint(sides).astype(int).tolist(),
        *decoded[-1],
    )


@dataclasses.dataclass(frozen=True, slots=True)
class ScannedRecord:
    """A record with its statistics. It refuses to load once its files have changed."""

    record: Record
    stats: ExampleStats

    @property
    def name(self) -> str:
        return self.record.name

    def load(self) -> Example:
        example, digest = self.record.load(), self.record.digest
        if digest(files.STAMP) != self.stats.stamp and digest(files.WHOLE) != self.stats.checksum:
            message = f"{self.name} or its labels have changed since the command began."
            raise DataError(message, file=self.name)
        return example

    def image_file(self) -> bytes:
        return self.record.image_file()

    def digest(self, max_bytes: int) -> int:
        return self.stats.checksum if max_bytes == files.WHOLE else self.record.digest(max_bytes)

    def size(self) -> tuple[int, ...]:
        return tuple(self.stats.size)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.record, name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Loader workers get only the statistics that loading needs."""
        stats = self.stats
        return ScannedRecord, (self.record, ExampleStats(stats.stamp, stats.checksum, stats.size))


def stats_of(record: Record) -> ExampleStats:
    """Those of a `ScannedRecord`, or of a wrapper around one."""
    return cast(ScannedRecord, record).stats
