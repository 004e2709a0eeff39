"""The checks that every format's boxes go through."""

import collections
import math
from collections.abc import Sequence


class BoxMender:
    """Mends or drops faulty boxes, and counts them."""

    def __init__(self) -> None:
        self._places: dict[str, list[str]] = collections.defaultdict(list)

    def __call__(self, box: Sequence[float], place: str) -> tuple[float, ...] | None:
        """`box` is (x0, y0, x1, y1). Returns None for one that cannot be used."""
        x0, y0, x1, y1 = box
        if not all(map(math.isfinite, box)) or x0 == x1 or y0 == y1:
            self.count("Skipped boxes that have no size", place)
            return None
        if x1 < x0 or y1 < y0:
            self.count("Mended boxes with swapped corners", place)
        return min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)

    def count(self, what: str, place: str) -> None:
        self._places[what].append(place)

    def notes(self) -> tuple[str, ...]:
        return tuple(
            f"{what}: {len(places)}, the first in {places[0]}."
            for what, places in self._places.items()
        )
