"""Choosing among the readers of a folder: the one that explains the most labels wins."""

import collections
import dataclasses
import filecmp
import functools
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

from input_pipelines.dataset import UNSPLIT, Dataset
from input_pipelines.disk import files
from input_pipelines.errors import AMBIGUOUS, BACKGROUND, DataError, DataIssue
from input_pipelines.example import Record
from input_pipelines.formats import foreign, image_lists, near_misses
from input_pipelines.formats.leftovers import Inventory
from input_pipelines.formats.pairing import UNPAIRED

Reader = Callable[[Path], Dataset | None]
# Two formats whose counts of objects differ by less are taken for conversions of one another.
_SAME_LABELS = 0.1
_SAMPLED, _NAMED = 8, 3


@dataclasses.dataclass
class Candidate:
    """What the reader of the format `name` made of a folder."""

    name: str
    dataset: Dataset
    read: set[str]  # The lists and label files that it parsed.
    split_lists: set[str] = dataclasses.field(default_factory=set)  # These hold no labels.

    @functools.cached_property
    def records(self) -> dict[str, Record]:
        """By their images' paths. Empty for a format that keeps its images in shards."""
        every = (record for split in self.dataset.splits.values() for record in split)
        return {os.path.abspath(y[0]): x for x in every if (y := getattr(x, "paths", None))}

    @functools.cached_property
    def label_files(self) -> set[str]:
        masks = (path for x in self.records.values() for path in getattr(x, "paths", ())[1:])
        return set(map(os.path.abspath, [*self.read, *masks]))

    @functools.cached_property
    def unpaired(self) -> set[str]:
        """The label files that got no image."""
        return {x.file for x in self.dataset.problems if x.kind in UNPAIRED}

    @functools.cached_property
    def labelled(self) -> set[str]:
        """The images that its label files explain. Class folders explain none."""
        bare = {x.file for x in self.dataset.problems if x.kind == BACKGROUND}
        return self.records.keys() - bare if self.label_files else set()

    @property
    def size(self) -> int:
        return len(self.records) or sum(map(len, self.dataset.splits.values()))

    @property
    def weight(self) -> int:
        return len(self.labelled) if self.records else self.size


@dataclasses.dataclass
class Contest:
    """The readers' attempts on the set at `path`, in the order of preference."""

    path: Path
    readings: list[Candidate] = dataclasses.field(default_factory=list)
    errors: dict[str, DataError] = dataclasses.field(default_factory=dict)
    #: The readers whose errors do not count if another one reads the same files.
    yielding: Collection[str] = ()
    _tried: list[str] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def folder(self) -> Inventory:
        """Without any files if `path` is a file, which then is all the labels."""
        return Inventory(self.path)

    def run(self, readers: Mapping[str, Reader]) -> bool:
        """Tries the readers until one leaves nothing like a label over. Returns whether one did."""
        for name, reader in readers.items():
            self._tried.append(name)
            try:
                with files.recording() as read:
                    dataset = reader(self.path)
            except DataError as error:  # A reader may have taken a foreign format for its own.
                self.errors[name] = (error.file and foreign.refusal_of(Path(error.file))) or error
                continue
            if dataset:
                self.readings.append(reading := Candidate(name, dataset, read))
                if reading.weight and not (reading.records and self._stray_labels(reading)):
                    return True
        return False

    def best(self) -> Candidate | None:
        """None if there is no reading, or if a reader that failed may have had the real labels."""
        # Any masks pass for maps of instances, so those must explain far more than real objects do.
        weights = [x.weight / (4 if x.name == "instance_maps" else 1) for x in self.readings]
        best = self.readings[weights.index(max(weights))] if weights else None
        if best is None:
            return None
        covers_most = 2 * best.weight > len(self.folder.images - best.label_files)
        for name in self._tried[: self._tried.index(best.name)]:
            if error := self.errors.get(name):
                is_stray = error.file is not None and error.file not in best.label_files
                if not (covers_most and (is_stray or name in self.yielding)):
                    return None
        return best

    def errors_beside(self, reading: Candidate) -> list[DataError]:
        """The other readers' errors about files that `reading` does not explain."""
        return [x for x in self.errors.values() if x.file not in (None, *reading.label_files)]

    def leftovers(self, reading: Candidate) -> list[Path]:
        labels = (reading.label_files - reading.unpaired) | reading.split_lists
        return self.folder.without(labels | reading.records.keys())

    def _stray_labels(self, reading: Candidate) -> list[Path]:
        unreported = (x for x in self.leftovers(reading) if str(x) not in reading.unpaired)
        return self.folder.like_labels(unreported)

    def accounted(self, winner: Candidate, was_named: bool) -> Dataset:
        """The winner's set with its `unused` files. Raises if those make it a guess.

        With `was_named`, the user chose its format, and so labels in others stop nothing.
        """
        if not winner.records:
            return winner.dataset
        if winner.label_files:
            _require_one_set(winner)
        winner = self._with_listed_splits(winner)
        stray = self._stray_labels(winner)
        if not was_named:
            self._require_no_guess(winner, stray)
        advice = "To use them, choose their format with data.format, or their problem."
        issues = [
            DataIssue(
                str(x[0]),
                "Skipped files that look like labels",
                f"{len(x):,} of its kind. {advice}",
            )
            for x in _by_kind(stray)
        ]
        issues += [
            DataIssue(
                error.file or str(self.path), "Skipped labels that cannot be read", str(error)
            )
            for error in self.errors_beside(winner)
        ]
        unused = self.folder.by_kind(self.leftovers(winner)) if self.path.is_dir() else ()
        return dataclasses.replace(winner.dataset.with_issues(issues), unused=unused)

    def _with_listed_splits(self, winner: Candidate) -> Candidate:
        if list(winner.dataset.splits) == [UNSPLIT]:
            lists = [x for x in self.leftovers(winner) if x.suffix.lower() in (".txt", ".lst")]
            with files.recording() as winner.split_lists:
                winner.dataset = image_lists.with_listed_splits(winner.dataset, lists)
        return winner

    def _require_no_guess(self, winner: Candidate, stray: Sequence[Path]) -> None:
        choose = (
            f"To read it as {winner.dataset.format} all the same, set data.format={winner.name}."
        )
        if doubt := next((x for x in winner.dataset.problems if x.kind == AMBIGUOUS), None):
            raise DataError(f"{doubt.detail} {choose}", file=doubt.file)
        if stray and not winner.label_files:
            if refusal := next(filter(None, map(foreign.refusal_of, stray[:_SAMPLED])), None):
                raise refusal
            named = ", ".join(str(x[0]) for x in _by_kind(stray)[:_NAMED])
            raise DataError(
                f"{len(stray):,} files look like labels and would not be used, such as {named}. "
                f"{near_misses.nearest(self.folder, stray)} {choose}",
                file=stray[0],
            )
        for rival in self.readings:
            if (own := sorted(rival.label_files - winner.label_files)) and (
                conflict := _conflict(winner, rival)
            ):
                raise DataError(
                    f"{self.path} has labels in two formats: {winner.dataset.format}, such as "
                    f"{min(winner.label_files)}, and {rival.dataset.format}, such as {own[0]}. "
                    f"{conflict} Set data.format to {winner.name} or to {rival.name}.",
                    file=own[0],
                )
        bare = winner.records.keys() - winner.labelled
        if not bare:
            return
        for file in stray:
            if str(image := self.folder.image_of(file)) in bare:
                message = f"{file} seems to label {image}, which would be trained on as background."
                raise DataError(f"{message} Convert or remove it. {choose}", file=file)


def _by_kind(paths: Sequence[Path]) -> list[list[Path]]:
    """Files of one suffix are a kind, except for a few lists, which their names tell apart."""
    kinds = collections.defaultdict(list)
    counts = collections.Counter((x.parent, x.suffix) for x in paths)
    for path in paths:
        is_list = counts[path.parent, path.suffix] <= _NAMED
        kinds[path.suffix.lower(), path.stem.rpartition("_")[2] if is_list else ""].append(path)
    return sorted(kinds.values(), key=len)[:_SAMPLED]


def _conflict(winner: Candidate, rival: Candidate) -> str | None:
    """Why `rival` is no mere conversion of the winner's objects, if both list objects."""
    if not all(hasattr(next(iter(x.records.values()), None), "table") for x in (winner, rival)):
        return None

    def count(reading: Candidate, images: Iterable[str]) -> int:
        return sum(len(getattr(reading.records[image], "objects", ())) for image in images)

    extra = [image for image in rival.labelled - winner.labelled if os.path.exists(image)]
    if count(rival, extra):
        return f"Only the second labels {len(extra):,} of the images."
    shared = rival.labelled & winner.labelled
    ours, theirs = count(winner, shared), count(rival, shared)
    if (
        theirs
        and 2 * len(shared) > winner.weight
        and abs(ours - theirs) > _SAME_LABELS * max(ours, theirs)
    ):
        return f"They give the same images {ours:,} and {theirs:,} objects."
    return None


def _require_one_set(reading: Candidate) -> None:
    """Refuses two folders that hold the same images in one split, with different labels."""
    splits = {id(x): name for name, split in reading.dataset.splits.items() for x in split}
    first: dict[tuple[str, str], str] = {}
    twins, sizes = collections.defaultdict(list), collections.Counter[str]()
    for image, record in reading.records.items():
        folder, name = os.path.split(image)
        sizes[folder] += 1
        if (other := first.setdefault((splits[id(record)], name), image)) != image:
            twins[os.path.dirname(other), folder].append((other, image))
    for (one, two), pairs in twins.items():
        sample = [x for x in pairs[:: len(pairs) // _SAMPLED + 1] if all(map(os.path.isfile, x))]
        if 2 * len(pairs) < min(sizes[one], sizes[two]) or len(sample) < 2:
            continue
        if all(filecmp.cmp(*pair, shallow=False) for pair in sample) and any(
            len({reading.records[image].digest(files.WHOLE) for image in pair}) > 1
            for pair in sample
        ):
            raise DataError(
                f"{one} and {two} hold the same images with different labels, as two versions of "
                "a set do. Give the folder of the one to train on.",
                file=two,
            )
