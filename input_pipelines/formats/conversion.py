"""Writing a data set in another format."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from input_pipelines.dataset import UNSPLIT, Dataset, split_named_in
from input_pipelines.example import Record
from input_pipelines.formats import labelled, registry
from input_pipelines.formats.labelled import Labels

_REGIONS = "Each connected region of a class became one object, as class masks tell none apart."
_NO_CLASS_LIST = ("voc", "labelme", "dota")


def write(
    dataset: Dataset,
    format: str,
    root: Path,
    progress: Callable[[Sequence[Any], str], Iterable[Any]],
) -> list[str]:
    """Writes the set into `root`, and returns a line for each thing that `format` cannot hold."""
    splits, notes = dict(dataset.splits), []
    if {"train", "val", "trainval"} <= splits.keys():
        del splits["trainval"]
        notes.append("The split trainval is left out, as it repeats train and val.")
    if odd := [name for name in splits if name != UNSPLIT and split_named_in(name) != name]:
        notes.append(f"These splits will be read back as images in no split: {', '.join(odd)}.")
    kind, classes, background = registry.WRITERS[format], dataset.classes, None
    has_masks = next(x[0] for x in splits.values() if x).load().mask is not None
    if regions := has_masks and not kind.takes_masks:
        background = labelled.background_of(classes)
        classes = tuple(x for label, x in enumerate(classes) if label != background)
        notes.append(_REGIONS)
    writer, used = kind(root, classes, dataset.skeleton), set[int]()
    for split, records in splits.items():
        names = labelled.file_names(record.name for record in records)
        unique = list({record.name: record for record in records}.values())
        writer.lose("Images were renamed, as others had their names", _renamed(names))
        for record in progress(unique, split):
            labels = _labels_of(record)
            labels = labels.as_regions(background) if regions else labels
            used.update(labels.objects.labels.tolist())
            writer.add(split, names[record.name], record.image_file(), labels)
    writer.finish()
    if format in _NO_CLASS_LIST:
        writer.lose("Classes without any object were left out", len(classes) - len(used))
    if format != "coco" and [x.id for x in classes] != list(range(len(classes))):
        notes.append("The classes keep their names, and lose their ids.")
    return notes + writer.notes()


def _renamed(names: dict[str, str]) -> int:
    return sum(
        Path(old).suffix != "" and Path(old).name != Path(new).name for old, new in names.items()
    )


def _labels_of(record: Record) -> Labels:
    """With the polygons as they were drawn, if the record has them."""
    labels, drawn = Labels.of(record.load()), getattr(record, "outlines", None)
    if drawn is None or labels.objects.corners is not None:
        return labels
    return dataclasses.replace(labels, objects=getattr(record, "objects"), outlines=drawn)  # noqa: B009
