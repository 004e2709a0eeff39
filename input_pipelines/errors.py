"""Errors and warnings about a user's data."""

import collections
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

UNLABELLED = "Left out images that have no labels"
NO_IMAGE = "Skipped labels without an image"
BACKGROUND = "Taken for background, having no label file"
#: An issue of this kind stops a run, unless `data.format` confirms the reading.
AMBIGUOUS = "Could be read in another way"
CLIPPED = "Cut boxes to their image"
#: What a missing or mistyped field of a JSON document raises.
MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError)


class DataError(ValueError):
    """A data set cannot be read. The message names the file and the cause."""

    #: Every error, if the reader went on after the first.
    reasons: Sequence["DataError"] = ()
    #: The problem whose labels it is about, if it arose while telling a folder's problem.
    problem: str | None = None

    def __init__(self, *message: object, file: object = None) -> None:
        super().__init__(*message)
        self.file = None if file is None else str(file)

    @classmethod
    def of(cls, errors: Iterable["DataError"]) -> "DataError":
        """Combines errors into one that shows the first, and keeps them all in `reasons`."""
        reasons = distinct(errors)
        message = str(reasons[0])
        if len(reasons) > 1:
            message += f" The `check` command lists {len(reasons) - 1:,} more."
        error = cls(message, file=reasons[0].file)
        error.reasons = reasons
        return error


def distinct(errors: Iterable[DataError | None]) -> list[DataError]:
    """Drops None and errors with a repeated message."""
    return list({str(error): error for error in errors if error}.values())


@contextlib.contextmanager
def parsing(file: object, kind: str) -> Iterator[None]:
    """Reports a `MALFORMED` error in the block as a bad field of `file`, of the format `kind`."""
    try:
        yield
    except DataError:
        raise
    except MALFORMED as error:
        message = f"{file} has a missing or malformed {kind} field: {error}."
        raise DataError(message, file=file) from error


class NoLabelsError(DataError):
    """A path is in none of the formats that were tried."""


class InstanceIdsError(DataError):
    """Masks that were read for their classes seem to number their objects, or to be one each."""


class UnreadableError(DataError):
    """One example's file cannot be read. The rest of the data set may still be usable."""


class DataIssue(NamedTuple):
    """A fault in the data that a reader fixed or skipped."""

    file: str
    kind: str  # Issues are grouped by this, such as "Skipped boxes that have no size".
    detail: str  # The line or id, and what to do.


def summary(problems: Iterable[DataIssue]) -> tuple[str, ...]:
    """One line for each kind of issue, with its count and its first file."""
    by_kind = collections.defaultdict(list)
    for problem in problems:
        by_kind[problem.kind].append(problem)
    return tuple(f"{kind}: {len(x):,}, the first in {x[0].file}." for kind, x in by_kind.items())
