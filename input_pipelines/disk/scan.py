"""Loading every example once, to find what is wrong before training does."""

import collections
import functools
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from input_pipelines.disk import cache, fingerprint
from input_pipelines.errors import DataError, UnreadableError
from input_pipelines.example import IGNORE, Example, Record

_THREADS, _AT_ONCE = 8, 512


class Facts(NamedTuple):
    """Of one example."""

    checksum: int = 0  # Of its files.
    error: str = ""
    skippable: bool = False  # Whether the error concerns this image alone.
    size: Sequence[int] = (0, 0)  # (width, height).
    pixels: int = 0  # A checksum, which finds the same image under another name.
    objects: int = 0  # Or grasps, or words, or the classes in a mask.
    classes: Sequence[Sequence[Any]] = ()  # Pairs of a label or a character, and its count.
    sides: Sequence[int] = ()  # Of the objects, in pixels.


def scan(records: Sequence[Record], *keys: str) -> Iterator[Facts]:
    """`keys` name the set and how it is read. Only what has changed is loaded again."""
    memo = cache.Memo("scans", *keys)
    look = functools.partial(_look, memo=memo, max_bytes=fingerprint.read_limit(len(records)))
    try:
        with ThreadPoolExecutor(_THREADS) as pool:
            for start in range(0, len(records), _AT_ONCE):  # In parts, so that Ctrl-C is prompt.
                yield from pool.map(look, records[start : start + _AT_ONCE])
    finally:
        memo.save()


def _look(record: Record, memo: cache.Memo, max_bytes: int) -> Facts:
    try:
        checksum = record.digest(max_bytes)
        return Facts(*memo(f"{record.name} {checksum}", lambda: _facts(record.load(), checksum)))
    except DataError as error:
        return Facts(error=str(error), skippable=isinstance(error, UnreadableError))


def _facts(example: Example, checksum: int) -> Facts:
    boxes = example.objects.boxes
    classes, sides = (
        collections.Counter(example.objects.labels[~example.objects.crowd].tolist()),
        np.prod(boxes[:, 2:] - boxes[:, :2], 1) ** 0.5,
    )
    objects = len(boxes)
    if example.text is not None:
        objects, classes, sides = (
            len(example.text.split()),
            collections.Counter(example.text),
            np.zeros(0),
        )
    elif example.grasps is not None:
        sides = np.linalg.norm(example.grasps[:, 1] - example.grasps[:, 0], axis=1)
        objects, sides = len(sides), sides[:: len(sides) // 100 + 1]
    elif example.mask is not None:
        counts = np.bincount(example.mask.ravel())[:IGNORE]
        classes = +collections.Counter(dict(enumerate(counts.tolist())))
        objects, sides = len(classes), np.zeros(0)
    pixels = np.ascontiguousarray(example.image if example.depth is None else example.depth)
    size = example.image.shape[1::-1]
    return Facts(
        checksum,
        "",
        False,
        size,
        zlib.crc32(pixels.data),
        objects,
        list(classes.items()),
        np.rint(sides).astype(int).tolist(),
    )
