"""Telling from a folder's labels which problem it poses."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence

from input_pipelines import formats
from input_pipelines.dataset import Dataset
from input_pipelines.errors import AMBIGUOUS, DataError, InstanceIdsError, UnreadableError
from input_pipelines.example import Example, Record
from input_pipelines.formats import registry
from input_pipelines.formats.competition import Candidate, Contest
from input_pipelines.formats.objects import dota
from input_pipelines.formats.objects.records import about_labels
from input_pipelines.splitting.roles import training_split

# With fewer images per class on average, a table's labels are taken for texts.
_MIN_IMAGES_PER_CLASS = 3
_MAX_WORDS_AS_CLASSES = 100  # In a plain list, which is the usual form of texts.
_MAX_FILL = 0.97  # A mask that fills more of its box is a rectangle, and so no outline.
_MIN_WITH_POINTS, _MIN_TURNED = 1 / 3, 0.1  # Shares of the objects.
_REASONS = {
    "grasping": "The labels are {}'s grasps.",
    "keypoints": "The {} labels mark points on the objects.",
    "rotated": "The {} labels are boxes at an angle.",
    "instances": "The {} labels outline each object.",
    "segmentation": "The masks give each pixel a class.",
    "detection": "The {} labels are boxes.",
    "classification": "Each image has one class, by its {}.",
    "text": "Each image comes with its text.",
}


def recognise(path: str, chosen: str | None = None) -> tuple[str, str]:
    """The problem's name and the reason, for the data at `path` in the `chosen` format, if any.

    The readers of all problems compete. Of those that explain at least half as many images as the
    best one, the richest problem is taken.
    """
    tables = registry.by_problem()
    with formats.contest_at(path) as contest:
        for problem, readers in tables.items():  # These say what they hold, and refuse the rest.
            for name in readers.keys() & {"packed", "tfds"}:
                with contextlib.suppress(DataError):
                    if chosen in (None, name) and (found := readers[name](contest.path)):
                        return problem, f"The {found.format} set holds labels for it."
        entrants = {
            f"{problem} {name}": tables[problem][name] for problem, name in registry.ENTRANTS
        }
        entrants = {name: x for name, x in entrants.items() if chosen in (None, name.split()[1])}
        contest.yielding = ["classification table"]  # Texts may be listed as classes cannot.
        contest.run(entrants)
        if any(
            isinstance(error, InstanceIdsError) for error in contest.errors.values()
        ) and not any(x.name.startswith("detection") for x in contest.readings):
            return "instances", "Each mask numbers its objects, or shows one."
        if (best := contest.best()) is None:
            if not contest.errors:
                raise formats.no_labels(contest, "labels")
            name, error = next(iter(contest.errors.items()))
            if any(x.name == "classification folders" for x in contest.readings):
                advice = "To learn the folders' names as classes, set data.format=folders."
                error = DataError(f"{error} {advice}", file=error.file)
            error.problem = error.problem or name.split()[0]
            raise error
        reading = next(x for x in contest.readings if 2 * x.weight >= best.weight)
        problem, name = reading.name.split()
        is_doubtful = any(issue.kind == AMBIGUOUS for issue in reading.dataset.problems)
        if reading.name == "classification table" and _holds_texts(reading) and not is_doubtful:
            problem = "text"
        if problem == "classification":  # Raises unless the classes are beyond doubt.
            contest.accounted(dataclasses.replace(reading, name=name), chosen is not None)
        if problem == "detection" and name in tables.get(
            richer := _with_points(reading.dataset), ()
        ):
            problem = richer
        if problem in ("detection", "segmentation") and _has_outlines(contest, tables, reading):
            problem = "instances"
        return problem, _REASONS[problem].format(reading.dataset.format)


def readable_examples(records: Sequence[Record], count: int) -> list[Example]:
    """Examples from all over a split that has not been scanned, without any that are damaged."""
    examples = []
    for record in records[:: max(1, len(records) // count)][:count]:
        with contextlib.suppress(UnreadableError):
            examples.append(record.load())
    return examples


def _holds_texts(reading: Candidate) -> bool:
    dataset = reading.dataset
    names = {category.name for category in dataset.classes}
    folders = {part for image in reading.records for part in image.split("/")[:-1]}
    if len(names) > 1 and names <= folders:
        return False
    is_plain_list = all(file.lower().endswith((".txt", ".lst")) for file in reading.label_files)
    many_words = len(names) > _MAX_WORDS_AS_CLASSES and not "".join(names).isdecimal()
    return (is_plain_list and many_words) or reading.weight < _MIN_IMAGES_PER_CLASS * len(names)


def _with_points(dataset: Dataset) -> str:
    """`keypoints` or `rotated` if a set that was read as boxes has enough of those."""
    if not (about := about_labels(dataset)):
        return ""
    if about["points"] or about["skipped_points"] > _MIN_WITH_POINTS * about["objects"]:
        return "keypoints"
    turned = sum(count for _, count, _ in about["rotated"])
    is_rotated = turned > max(about["shaped"], _MIN_TURNED * about["objects"])
    return "rotated" if is_rotated or dataset.format == dota.FORMAT else ""


def _has_outlines(
    contest: Contest, tables: Mapping[str, Mapping[str, formats.Reader]], reading: Candidate
) -> bool:
    """Whether the same format also gives most objects a mask that is no mere rectangle."""
    reader, outlined = tables["instances"].get(reading.name.split()[1]), None
    with contextlib.suppress(DataError):  # Boxes without outlines.
        outlined = reader and reader(contest.path)
    if not isinstance(outlined, Dataset) or 2 * Candidate("", outlined, set()).size < reading.size:
        return False
    examples = readable_examples(outlined.split(training_split(outlined)), 16)
    shaped = [mask.mean() < _MAX_FILL for x in examples for mask in x.instances or ()]
    return 2 * sum(shaped) > len(shaped)
