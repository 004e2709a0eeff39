"""The formats that give class masks."""

import functools
from collections.abc import Callable
from pathlib import Path

from input_pipelines.dataset import Dataset
from input_pipelines.errors import DataError
from input_pipelines.readers import Reader, packed, tfds
from input_pipelines.readers.masks import pairing, public
from input_pipelines.readers.objects import records
from trainers.tasks.options import objects


def readers_for(names: tuple[str, ...] | None) -> dict[str, Reader]:
    """`names` are those of `data.classes`."""

    def named(read: Callable[..., Dataset | None]) -> Reader:
        return functools.partial(read, names=names)

    def painted(kind: str) -> Reader:
        def read(path: Path) -> Dataset | None:
            dataset = records.as_class_masks(objects.readers_of(masks=True)[kind](path))
            if dataset and names:
                raise DataError(f"data.classes would have no effect: {path} names its own classes.")
            return dataset

        return read

    return {
        "packed": functools.partial(packed.read, needs=("mask",)),
        "tfds": named(functools.partial(tfds.read, masks=True)),
        "cityscapes": named(public.read_cityscapes),
        "voc": named(public.read_voc),
        "ade20k": named(public.read_ade20k),
        "lists": named(pairing.read_lists),
        "folders": named(pairing.read_folders),
        **{kind: painted(kind) for kind in ("coco", "sbd", "labelme", "yolo", "instance_maps")},
    }
