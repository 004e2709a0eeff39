"""Telling from a folder's labels which problem it poses. Of several, the richest is taken."""

import contextlib
from collections.abc import Mapping, Sequence

from input_pipelines import formats
from input_pipelines.dataset import Dataset
from input_pipelines.disk import listing
from input_pipelines.errors import DataError, InstanceIdsError, NoLabelsError, UnreadableError
from input_pipelines.example import Example, Record
from input_pipelines.formats import registry
from input_pipelines.splitting.roles import training_split

_MASK_FORMATS = ("panoptic", "cityscapes", "voc", "ade20k", "lists", "folders")
_MIN_IMAGES_PER_CLASS = 3  # With fewer on average, a table's labels are taken for texts.
_MAX_FILL = 0.97  # A mask that fills more of its box is a rectangle, and so no outline.


@listing.remembered()
def recognise(path: str, chosen: str | None = None) -> tuple[str, str]:
    """The problem's name and the reason, for the data at `path` in the `chosen` format, if any."""

    def read(readers: Mapping[str, formats.Reader], names: Sequence[str]) -> Dataset | None:
        wanted = {name: readers[name] for name in names if chosen in (None, name)}
        with contextlib.suppress(NoLabelsError):
            return formats.read(path, wanted)
        return None

    tables = {
        "grasping": registry.for_grasps((), "realsense", 1.0),
        "instances": registry.for_instances("object"),
        "segmentation": registry.for_class_masks(None),
        "detection": registry.for_boxes(),
        "text": registry.for_text(None, False),
        "classification": registry.for_classes(),
    }
    for problem, readers in tables.items():  # These two say what they hold, and refuse the rest.
        with contextlib.suppress(DataError):
            if found := read(readers, [name for name in ("packed", "tfds") if name in readers]):
                return problem, f"The {found.format} set holds labels for it."

    def read_as(problem: str, *skipped: str) -> Dataset | None:
        skipped = (*skipped, "packed", "tfds", "instance_maps")
        return read(tables[problem], [name for name in tables[problem] if name not in skipped])

    if found := read_as("grasping"):
        return "grasping", f"The labels are {found.format}'s grasps."
    outlined = None
    if boxes := read_as("detection"):
        with contextlib.suppress(DataError):  # Boxes without outlines.
            outlined = read_as("instances")
        if outlined and 2 * _size(outlined) >= _size(boxes) and _has_outlines(outlined):
            return "instances", f"The {outlined.format} labels outline each object."
    try:
        masks = read(tables["segmentation"], ("panoptic", "voc") if boxes else _MASK_FORMATS)
    except InstanceIdsError:
        return "instances", "Each mask numbers its objects."
    if masks and not (boxes and 2 * _size(masks) < _size(boxes)):
        return "segmentation", "The masks give each pixel a class."
    if boxes:
        return "detection", f"The {boxes.format} labels are boxes."
    texts = None
    with contextlib.suppress(DataError):  # It is raised below, unless they are classes.
        texts = read_as("text")
    if not texts and chosen is None:  # Folders of a foreign format would pass for classes.
        formats.explain_missing_labels(path, images=False)
    classes = None
    with contextlib.suppress(DataError):  # Texts may be listed in ways that classes cannot.
        classes = read_as("classification", "folders")
    repeated = classes and _size(classes) >= _MIN_IMAGES_PER_CLASS * len(classes.classes)
    if not repeated and (texts or read_as("text")):
        return "text", "Each image is listed with its text."
    if found := read_as("classification"):
        return "classification", f"Each image has one class, by its {found.format}."
    formats.explain_missing_labels(path)
    raise NoLabelsError(f"Found no labels in {path}. The layouts are in docs/data.md.")


def readable_examples(records: Sequence[Record], count: int) -> list[Example]:
    """Examples from all over a split that has not been scanned, without any that are damaged."""
    examples = []
    for record in records[:: max(1, len(records) // count)][:count]:
        with contextlib.suppress(UnreadableError):
            examples.append(record.load())
    return examples


def _size(dataset: Dataset) -> int:
    return len({record.name for records in dataset.splits.values() for record in records})


def _has_outlines(dataset: Dataset) -> bool:
    examples = readable_examples(dataset.split(training_split(dataset)), 16)
    outlined = [mask.mean() < _MAX_FILL for x in examples for mask in x.instances or ()]
    return 2 * sum(outlined) > len(outlined)
