"""What is wrong with a user's data."""

import collections
from collections.abc import Iterable, Sequence
from typing import NamedTuple

UNLABELLED = "Left out images that have no labels"


class DataError(ValueError):
    """A data set cannot be read. The message names the file and the cause."""

    #: Every error, if the reader went on after the first.
    reasons: Sequence["DataError"] = ()

    def __init__(self, *message: object, file: object = None) -> None:
        super().__init__(*message)
        self.file = None if file is None else str(file)

    @classmethod
    def of(cls, errors: Iterable["DataError"]) -> "DataError":
        """One error that stands for several."""
        reasons = distinct(errors)
        more = f" The `check` command lists {len(reasons) - 1:,} more." * (len(reasons) > 1)
        error = cls(f"{reasons[0]}{more}", file=reasons[0].file)
        error.reasons = reasons
        return error


def distinct(errors: Iterable[DataError | None]) -> list[DataError]:
    """The errors, each message once."""
    return list({str(error): error for error in errors if error}.values())


class UnreadableError(DataError):
    """One image cannot be read, which says nothing about the others."""


class DataIssue(NamedTuple):
    """Something that was mended or skipped."""

    file: str
    kind: str  # The same for all that are alike, such as "Skipped boxes that have no size".
    detail: str  # The line or id, and what to do.


def summary(problems: Iterable[DataIssue]) -> tuple[str, ...]:
    """One line for each kind."""
    by_kind = collections.defaultdict(list)
    for problem in problems:
        by_kind[problem.kind].append(problem)
    return tuple(
        f"{kind}: {len(alike):,}, the first in {alike[0].file}." for kind, alike in by_kind.items()
    )
