"""One reader per format on disk. Each returns a `Dataset`, or None if the path is not its kind."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from input_pipelines.dataset import Dataset
from input_pipelines.disk import files, listing
from input_pipelines.errors import DataError, NoLabelsError
from input_pipelines.formats import foreign, near_misses, tfds
from input_pipelines.formats.competition import Contest, Reader

__all__ = ["Reader", "contest_at", "no_labels", "recognise"]
_PER_IMAGE = (".xml", ".json", ".txt")


def recognise(path: str, readers: Mapping[str, Reader], chosen: str | None = None) -> Dataset:
    """Opens a path or `tfds://NAME` with the `chosen` reader, or the one that explains the most."""
    if chosen is not None:
        if chosen not in readers:
            raise DataError(f"data.format must be one of {', '.join(readers)}, not {chosen!r}.")
        readers = {chosen: readers[chosen]}
    with contest_at(path) as contest:
        contest.run(readers)
        if winner := contest.best():
            return contest.accounted(winner, was_named=chosen is not None)
        if contest.errors:
            raise next(iter(contest.errors.values()))
        raise no_labels(contest, f"labels for this task ({', '.join(readers)})")


@contextlib.contextmanager
def contest_at(path: str) -> Iterator[Contest]:
    """A contest for the set at `path`. In the block, each folder is listed only once."""
    if path.startswith(tfds.SCHEME):
        path = str(tfds.locate(path.removeprefix(tfds.SCHEME)))
    if not (location := Path(os.path.abspath(os.path.expanduser(path)))).exists():
        raise DataError(f"data.path: {location} does not exist.")
    with listing.remembered():
        yield Contest(_with_its_images(location))


def _with_its_images(folder: Path) -> Path:
    """A folder that has only a label file per image stands for its parent, without its rivals."""
    own = listing.of(folder).entries(_PER_IMAGE)
    if len(own) < 2 or files.find_files(folder, files.IMAGE_SUFFIXES):
        return folder
    stems = {file.stem for file in files.find_files(folder, _PER_IMAGE)}
    if not any(x.stem in stems for x in files.near(folder.parent, files.IMAGE_SUFFIXES)):
        return folder
    siblings = [x for x, _ in listing.of(folder.parent).entries(()) if x != folder]
    rivals = [x for x in siblings if x.name != "ImageSets" and files.near(x, _PER_IMAGE)]
    listing.of(folder.parent).hide({x.name for x in rivals})
    return folder.parent


def no_labels(contest: Contest, what: str) -> DataError:
    """The error for a path in which no reader found `what`: it names a foreign format, if any."""
    try:
        foreign.refuse(contest.path)
        foreign.refuse_images(contest.path)
    except DataError as error:
        return error
    if contest.path.is_dir():
        found = near_misses.describe(contest.folder)
    else:
        found = near_misses.nearest(contest.folder, [contest.path])
    message = f"Found no {what} in {contest.path}. {found}".strip()
    return NoLabelsError(f"{message} The layouts are in docs/data.md.")
