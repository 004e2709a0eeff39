"""One scaling for a data set's images of over 8 bits, for each type of sample."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence

from input_pipelines.dataset import Dataset
from input_pipelines.disk import bands
from input_pipelines.disk.scan import stats_of
from input_pipelines.example import Example, Record, SameLabels

# An image is an outlier if it spans this many times the range of nine tenths of the others.
_OUTLIER_FACTOR, _USUAL_SHARE = 8, 0.9


@dataclasses.dataclass(frozen=True)
class _Scaled(SameLabels):
    ranges: bands.Ranges

    def load(self) -> Example:
        with bands.scaled_from(self.ranges):
            return self.record.load()


def fit(records: Iterable[Record]) -> dict[str, tuple[float, float]]:
    """The values for black and white for each type in scanned records, the commonest first."""
    by_type = collections.defaultdict(list)
    for record in records:
        if values := stats_of(record).values:
            by_type[values[0]].append(values[1:])
    ranges = {}
    for sample_type, extremes in sorted(by_type.items(), key=lambda item: -len(item[1])):
        spans = sorted(max(-least, most) for least, most in extremes)
        usual = spans[min(round(_USUAL_SHARE * len(spans)), max(len(spans) - 1, 2), len(spans)) - 1]
        kept = [x for x in extremes if max(-x[0], x[1]) <= _OUTLIER_FACTOR * usual or not usual]
        least, most = zip(*kept, strict=True)
        ranges[sample_type] = bands.fitting_range(min(least), max(most), sample_type)
    return ranges


def scaled(dataset: Dataset, ranges: bands.Ranges) -> Dataset:
    """A scanned set whose images of over 8 bits are scaled by `ranges`."""
    deep = [x for records in dataset.splits.values() for x in records if stats_of(x).values]
    if not deep:
        return dataset
    splits: dict[str, Sequence[Record]] = {
        name: [_Scaled(record, ranges) for record in records]
        for name, records in dataset.splits.items()
    }
    return dataclasses.replace(
        dataset, splits=splits, notes=(*dataset.notes, *_notes(deep, ranges))
    )


def _notes(records: Sequence[Record], ranges: Mapping[str | None, Sequence[float]]) -> list[str]:
    notes, beyond = {}, []
    for record in records:
        sample_type, _, most = stats_of(record).values or ()
        if chosen := ranges.get(sample_type) or ranges.get(None):
            black, white = chosen
            notes[sample_type] = f"from {black:g} to {white:g} (data.value_range)"
            if most - black > 2 * (white - black):
                beyond.append(record.name)
        else:
            notes[sample_type] = "each by its own values"
    lines = [f"Images of {sample_type} samples are scaled {x}." for sample_type, x in notes.items()]
    if beyond:
        lines.append(f"Images that are far brighter, and clipped: {len(beyond):,}, as {beyond[0]}.")
    return lines
