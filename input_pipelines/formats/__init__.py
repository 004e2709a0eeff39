"""One reader per format on disk. Each returns a `Dataset`, or None if the path is not its kind."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path

from input_pipelines.dataset import Dataset
from input_pipelines.disk import listing
from input_pipelines.errors import UNLABELLED, DataError, NoLabelsError
from input_pipelines.formats import foreign, tfds

Reader = Callable[[Path], Dataset | None]


def recognise(path: str, readers: Mapping[str, Reader], chosen: str | None = None) -> Dataset:
    """Opens a path or `tfds://NAME` with the `chosen` reader, or the first that knows it."""
    try:
        return read(path, readers, chosen)
    except NoLabelsError:
        explain_missing_labels(path)
        raise


def read(path: str, readers: Mapping[str, Reader], chosen: str | None = None) -> Dataset:
    """As `recognise`, but raises `NoLabelsError` for a foreign format too."""
    if chosen is not None:
        if chosen not in readers:
            raise DataError(f"data.format must be one of {', '.join(readers)}, not {chosen!r}.")
        readers = {chosen: readers[chosen]}
    is_tfds = path.startswith(tfds.SCHEME)
    location = tfds.locate(path.removeprefix(tfds.SCHEME)) if is_tfds else Path(path).expanduser()
    if not location.exists():
        raise DataError(f"data.path: {location} does not exist.")
    try:
        with listing.remembered():
            best, own = _largest(location, readers), _own_outputs(location)
    except DataError as error:  # A reader may have taken a foreign format for its own.
        raise (error.file and foreign.refusal_of(Path(error.file))) or error from error.__cause__
    if best:
        return dataclasses.replace(best, notes=(*best.notes, *own))
    raise NoLabelsError(
        f"Found no labels for this task in {location}. It looked for: {', '.join(readers)}. "
        "The layouts are in docs/data.md."
    )


def explain_missing_labels(path: str, images: bool = True) -> None:
    """Raises a `DataError` that names the format at `path`, if it is one that is not read.

    With `images`, that may be the images' format too.
    """
    foreign.refuse(Path(path).expanduser())
    if images:
        foreign.refuse_images(Path(path).expanduser())


def _own_outputs(location: Path) -> list[str]:
    results, prelabels = listing.own_outputs(location)
    notes = [
        f"Left out the pre-labels in {x}. Once corrected, name that folder too." for x in prelabels
    ]
    if results:
        notes.append(f"Left out Foveal's own outputs: {len(results):,}, the first {results[0]}.")
    return notes


def _largest(location: Path, readers: Mapping[str, Reader]) -> Dataset | None:
    best = None
    for reader in readers.values():
        # A stray file of one format must not hide a set in another.
        with contextlib.suppress(DataError) if best else contextlib.nullcontext():
            if (dataset := reader(location)) and (best is None or _size(dataset) > _size(best)):
                best = dataset
        if best and _size(best) > sum(problem.kind == UNLABELLED for problem in best.problems):
            break
    return best


def _size(dataset: Dataset) -> int:
    return sum(map(len, dataset.splits.values()))
