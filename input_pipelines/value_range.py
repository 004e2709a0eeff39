"""One scaling for all of a data set's images of over 8 bits, and notes on bands left out."""

import contextlib
import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from input_pipelines.dataset import Dataset
from input_pipelines.disk import bands, cache, images
from input_pipelines.errors import DataError
from input_pipelines.example import Example, Record, SameLabels

_SAMPLE, _DIGEST_BYTES = 48, 2**16
_FOURTH_BAND = "The images' fourth band is not transparency, and is left out"
_FRAMES = "Images hold several pages or frames, of which only the first is used"


@dataclasses.dataclass(frozen=True)
class _Scaled(SameLabels):
    value_range: Sequence[float]

    def load(self) -> Example:
        with bands.scaled_from(self.value_range):
            return self.record.load()


def survey(dataset: Dataset) -> tuple[tuple[float, float] | None, tuple[str, ...]]:
    """The values for black and white, or None if a sample is all 8-bit; and notes for the user."""
    records = [record for split in dataset.splits.values() for record in split]
    memo = cache.Memo("bands", dataset.source)

    def about(record: Record) -> dict[str, Any]:
        with contextlib.suppress(DataError):  # Data validation reports and skips it later.
            return memo(f"{record.name} {record.digest(_DIGEST_BYTES)}", lambda: _about(record))
        return {}

    with ThreadPoolExecutor(8) as pool:
        sample = records[:: len(records) // _SAMPLE + 1]
        found = list(pool.map(about, sample))
        first = {x.get("note"): r.name for r, x in zip(sample[::-1], found[::-1], strict=True)}
        if any("range" in x for x in found):
            found = list(pool.map(about, records))
    memo.save()
    notes = tuple(f"{note}, as in {name}." for note, name in first.items() if note)
    if not (deep := [x["range"] for x in found if "range" in x]):
        return None, notes
    least, most, floats = zip(*deep, strict=True)
    return bands.fitting_range(min(least), max(most), any(floats)), notes


def _about(record: Record) -> dict[str, Any]:
    file, about = record.image_file(), dict[str, Any]()
    if not file or file.startswith(b"\xff\xd8"):  # No JPEG has any of this to tell.
        return about
    with contextlib.suppress(DataError, *images.PILLOW_ERRORS):
        if getattr(images.opened(file, record.name), "is_animated", False):
            about["note"] = _FRAMES
    values, _ = images.stored_bands(file, record.name)
    if values.shape[2] == 4 and not bands.has_transparency(values, images.is_tiff(file)):
        about["note"] = _FOURTH_BAND
    if values.dtype != np.uint8:
        about["range"] = (*bands.extremes(values), values.dtype.kind == "f")
    return about


def scaled(dataset: Dataset, value_range: Sequence[float]) -> Dataset:
    """The set in which images of over 8 bits map these two values to black and white."""
    splits: dict[str, Sequence[Record]] = {
        name: [_Scaled(record, value_range) for record in records]
        for name, records in dataset.splits.items()
    }
    black, white = value_range
    note = f"Images of over 8 bits are scaled from {black:g} to {white:g} (data.value_range)."
    easier = tuple(scaled(level, value_range) for level in dataset.easier)
    return dataclasses.replace(dataset, splits=splits, notes=(*dataset.notes, note), easier=easier)
