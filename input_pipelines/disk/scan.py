"""Loading every example once, to gather statistics and find errors before training."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from input_pipelines.disk import cache, fingerprint
from input_pipelines.errors import DataError
from input_pipelines.example import Example, Record
from input_pipelines.statistics import LabelStats

_THREADS, _CHUNK = 8, 512


class ExampleStats(NamedTuple):
    """Statistics of one example, or the error that loading it raised."""

    checksum: int = 0  # Of its files.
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

    def measure(record: Record) -> tuple[Any, ...]:
        example = record.load()
        objects, classes, sides = label_stats(example)
        pixels = np.ascontiguousarray(example.image if example.depth is None else example.depth)
        labels = objects, list(classes.items()), np.rint(sides).astype(int).tolist()
        return example.image.shape[1::-1], zlib.crc32(pixels.data), *labels

    def look(record: Record) -> ExampleStats:
        try:
            checksum = record.digest(max_bytes)
            measured = memo(f"{record.name} {checksum}", lambda: measure(record))
            return ExampleStats(checksum, *measured)
        except DataError as error:
            error.__cause__ = error.__context__ = None  # Their frames hold the file's bytes.
            return ExampleStats(error=error.with_traceback(None))

    try:
        with ThreadPoolExecutor(_THREADS) as pool:
            for start in range(0, len(records), _CHUNK):  # In parts, so that Ctrl-C is prompt.
                yield from pool.map(look, records[start : start + _CHUNK])
    finally:
        memo.save()
