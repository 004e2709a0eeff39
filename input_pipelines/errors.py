"""What is wrong with a user's data."""

import collections
from collections.abc import Iterable, Sequence
from typing import NamedTuple

UNLABELLED = "Left out images that have no labels"


class DataError(ValueError):
    """A data set cannot be read. The message names the file and the cause."""

    #: Every such message, if the reader went on after the first.
    reasons: Sequence[str] = ()

    @classmethod
    def of(cls, reasons: Sequence[str]) -> "DataError":
        more = f" The `check` command lists {len(reasons) - 1:,} more." * (len(reasons) > 1)
        error = cls(reasons[0] + more)
        error.reasons = reasons
        return error


class UnreadableError(DataError):
    """One image cannot be read, which says nothing about the others."""


class Problem(NamedTuple):
    """Something that was mended or skipped."""

    file: str
    kind: str  # The same for all that are alike, such as "Skipped boxes that have no size".
    detail: str  # The line or id, and what to do.


def summary(problems: Iterable[Problem]) -> tuple[str, ...]:
    """One line for each kind."""
    by_kind = collections.defaultdict(list)
    for problem in problems:
        by_kind[problem.kind].append(problem)
    return tuple(
        f"{kind}: {len(alike):,}, the first in {alike[0].file}." for kind, alike in by_kind.items()
    )
