"""Which formats serve which labels: a reader for each `data.format`, in the order of preference."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from input_pipelines.dataset import Dataset
from input_pipelines.errors import DataError
from input_pipelines.formats import Reader, classes, labelled, packed, tfds
from input_pipelines.formats.grasps import layouts
from input_pipelines.formats.masks import layouts as mask_layouts
from input_pipelines.formats.masks import public
from input_pipelines.formats.objects import (
    box_tables,
    coco,
    cvat,
    dota,
    instance_maps,
    label_studio,
    labelme,
    panoptic,
    records,
    via,
    voc,
    yolo,
)
from input_pipelines.formats.text import fsns, line_files, lists, svhn

#: The formats that `convert` and `predict --labels` write.
WRITERS: dict[str, type[labelled.Writer]] = {
    "coco": coco.CocoWriter,
    "yolo": yolo.YoloWriter,
    "voc": voc.VocWriter,
    "labelme": labelme.LabelMeWriter,
    "dota": dota.DotaWriter,
    "masks": mask_layouts.MaskWriter,
}


def for_boxes() -> dict[str, Reader]:
    readers = _for_objects(masks=False)
    readers |= {"cvat": _or_of_points(cvat.read), "labelme": _or_of_points(labelme.read)}
    return {"packed": packed.read, "tfds": tfds.read, **readers}


def _or_of_points(read: Callable[..., Dataset | None]) -> Reader:
    """Where only points are marked, the boxes are those around each object's keypoints."""

    def boxes(path: Path) -> Dataset | None:
        about = records.about_labels(dataset := read(path))
        if about and about["skipped_points"] and not about["objects"]:
            dataset = read(path, points="keypoints")
        return dataset and dataclasses.replace(dataset, skeleton=None)

    return boxes


def for_keypoints() -> dict[str, Reader]:
    readers = {"coco": coco.read, "cvat": cvat.read, "labelme": labelme.read, "yolo": yolo.read}
    return _with_points(readers, "keypoints")


def for_rotated_boxes() -> dict[str, Reader]:
    readers = {
        "coco": coco.read,
        "cvat": cvat.read,
        "voc": voc.read,
        "labelme": labelme.read,
        "label_studio": label_studio.read,
        "dota": dota.read,
        "yolo": yolo.read,
    }
    return _with_points(readers, "corners")


def _with_points(readers: Mapping[str, Any], points: str) -> dict[str, Reader]:
    own = {name: functools.partial(read, points=points) for name, read in readers.items()}
    return {"packed": functools.partial(packed.read, needs=(points,)), **own}


def for_instances(class_name: str) -> dict[str, Reader]:
    """`class_name` is for maps of instance ids, which name no class."""
    packs = functools.partial(packed.read, needs=("instances",))
    return {"packed": packs, **_for_objects(masks=True, class_name=class_name)}


def _for_objects(masks: bool, class_name: str = "object") -> dict[str, Reader]:
    """The formats that list objects. `masks` says whether the task needs more than their boxes."""
    return {
        "coco": functools.partial(coco.read, masks=masks),
        "panoptic": functools.partial(panoptic.read, as_objects=True),
        "cvat": functools.partial(cvat.read, masks=masks),
        "sbd": instance_maps.read_sbd,
        "voc": lambda path: (masks and instance_maps.read_voc(path)) or voc.read(path, masks),
        "labelme": functools.partial(labelme.read, masks=masks),
        "via": functools.partial(via.read, masks=masks),
        "label_studio": functools.partial(label_studio.read, masks=masks),
        "dota": functools.partial(dota.read, masks=masks),
        "yolo": functools.partial(yolo.read, masks=masks),
        "table": functools.partial(box_tables.read, masks=masks),
        "instance_maps": functools.partial(instance_maps.read_folders, class_name=class_name),
    }


def for_class_masks(names: tuple[str, ...] | None, chosen: str | None = None) -> dict[str, Reader]:
    """`names` are those of `data.classes`, and `chosen` is `data.format`."""

    def named(read: Callable[..., Dataset | None]) -> Reader:
        return functools.partial(read, names=names)

    def self_named(read: Reader) -> Reader:
        def checked(path: Path) -> Dataset | None:
            if (dataset := read(path)) and names:
                message = f"data.classes would have no effect: {path} names its own classes."
                raise DataError(message, file=path)
            return dataset

        return checked

    def painted(kind: str) -> Reader:
        return self_named(lambda x: records.as_class_masks(_for_objects(masks=True)[kind](x)))

    return {
        "packed": functools.partial(packed.read, needs=("mask",)),
        "tfds": named(functools.partial(tfds.read, masks=True)),
        "panoptic": self_named(functools.partial(panoptic.read, as_objects=False)),
        "cityscapes": named(public.read_cityscapes),
        "voc": named(public.read_voc),
        "ade20k": named(public.read_ade20k),
        "lists": named(mask_layouts.read_lists),
        "folders": named(mask_layouts.read_folders),
        **{
            kind: painted(kind)
            for kind in ("coco", "cvat", "sbd", "labelme", "via", "label_studio", "dota", "yolo")
        },
        # Unasked, it would take any masks that `folders` refuses, and lose their classes.
        "instance_maps": painted("instance_maps") if chosen else lambda path: None,
        "voc_polygons": self_named(lambda x: records.as_class_masks(voc.read(x, masks=True))),
    }


def for_grasps(inputs: Sequence[str], camera: str, share: float) -> dict[str, Reader]:
    """`inputs` are `depth`, `image` or both. `camera` and the `share` to keep are for GraspNet."""
    return {
        "packed": lambda path: packed.read(path, ("grasps", *inputs)),
        "graspnet": lambda path: layouts.graspnet(path, inputs, camera, share),
        "jacquard": lambda path: layouts.jacquard(path, inputs),
        "cornell": lambda path: layouts.cornell(path, inputs),
    }


def for_text(char_map: str | None, svhn_extra: bool) -> dict[str, Reader]:
    return {
        "packed": functools.partial(packed.read, needs=("text",)),
        "lists": lambda path: lists.read(path, char_map),
        "svhn": functools.partial(svhn.read, extra=svhn_extra),
        "fsns": fsns.read,
        "files": functools.partial(line_files.read, any_ending=True),
    }


def for_classes() -> dict[str, Reader]:
    packs = functools.partial(packed.read, needs=("label",))
    return {
        "packed": packs,
        "table": classes.read_table,
        "label_studio": classes.read_label_studio,
        "folders": classes.read_folders,
    }


def by_problem() -> dict[str, dict[str, Reader]]:
    """Each problem's readers, as they serve to tell which problem a folder poses."""
    masks = for_class_masks(None)
    masks["folders"] = functools.partial(mask_layouts.read_folders, objects=False)
    texts = for_text(None, False)
    texts["files"] = functools.partial(line_files.read, any_ending=False)
    return {
        "grasping": for_grasps((), "realsense", 1.0),
        "keypoints": for_keypoints(),
        "rotated": for_rotated_boxes(),
        "instances": for_instances("object"),
        "segmentation": masks,
        "detection": for_boxes(),
        "text": texts,
        "classification": for_classes(),
    }


#: The problem and format of each reader that competes for a bare folder, the richest labels first.
ENTRANTS = (
    *(("grasping", name) for name in ("graspnet", "jacquard", "cornell")),
    *(("segmentation", name) for name in ("panoptic", "cityscapes", "voc", "ade20k")),
    *(
        ("detection", name)
        for name in _for_objects(masks=False)
        if name not in ("panoptic", "instance_maps")
    ),
    *(("segmentation", name) for name in ("lists", "folders")),
    *(("classification", name) for name in ("table", "label_studio")),
    *(("text", name) for name in ("lists", "svhn", "fsns", "files")),
    ("classification", "folders"),
)
