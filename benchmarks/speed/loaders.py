"""Making training batches on one core, against merely decoding the same files."""

import dataclasses
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2

from benchmarks.common import make_plan
from benchmarks.speed import rounds
from input_pipelines.loader import Stream

_BATCH, _BATCHES = 8, 12


def _colour(path: Path) -> object:
    return cv2.imread(str(path))


def _as_stored(path: Path) -> object:
    return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)


@dataclasses.dataclass(frozen=True)
class LoaderCase:
    name: str
    folder: str
    config: str
    overrides: dict[str, Any]
    decode: Callable[[Any], object]  # A record's files.


CASES = (
    LoaderCase(
        "CenterNet at 512x512",
        "coco_mini",
        "centernet:coco_resnet18",
        {},
        lambda record: _colour(record.table.image(record.row)[1]),
    ),
    LoaderCase(
        "CamVid at 480x360, with edges",
        "camvid",
        "segmentation:cityscapes_unet",
        {"data.image_size": (360, 480), "model.edge_head": True, "loss.outputs": None},
        lambda record: (_colour(record.path), _as_stored(record.mask_path)),
    ),
    LoaderCase(
        "Cornell at 300x300",
        "cornell",
        "ggcnn:cornell",
        {"eval.enabled": False},
        lambda record: _as_stored(record.depth_path),
    ),
    LoaderCase(
        "Jacquard at 300x300",
        "jacquard",
        "ggcnn:jacquard",
        {},
        lambda record: _as_stored(record.depth_path),
    ),
)


def stream_of(case: LoaderCase, data: Path) -> Stream:
    overrides = {"data.path": str(data / case.folder), "train.batch_size": _BATCH}
    (stream,) = make_plan(case.config, overrides | case.overrides).stream.streams
    # A tiny grasping set is kept in memory, where the full one would be read.
    records: list[Any] = list(stream.records)
    forgetful = [
        dataclasses.replace(x, remember=False) if hasattr(x, "remember") else x for x in records
    ]
    return dataclasses.replace(stream, records=forgetful)


def run_all(data: Path) -> None:
    for case in CASES:
        run(case, data)


def run(case: LoaderCase, data: Path) -> None:
    stream, steps = stream_of(case, data), itertools.count()
    records = itertools.cycle(stream.records)

    def load() -> None:
        for step in itertools.islice(steps, _BATCHES):
            stream.batch(step)

    def decode() -> None:
        for record in itertools.islice(records, _BATCH * _BATCHES):
            case.decode(record)

    seconds = rounds.in_turns(rounds.timed(load), rounds.timed(decode), rounds=9)
    rounds.compare(f"Loader, {case.name}, against decoding", _BATCH * _BATCHES, *seconds)
