"""Finding the files of Cornell, Jacquard and GraspNet-1Billion."""

import collections
import dataclasses
import functools
import re
from collections.abc import Collection
from pathlib import Path

from input_pipelines.dataset import UNSPLIT, Dataset
from input_pipelines.disk import cache, files
from input_pipelines.errors import DataError
from input_pipelines.formats.grasps import labels
from input_pipelines.formats.grasps.records import GraspRecord
from input_pipelines.formats.pairing import folder_of
from input_pipelines.grasping import depth

GRASPNET = "GraspNet-1Billion"
_SCENE_SPLITS = {"train": 100, "test_seen": 130, "test_similar": 160, "test_novel": 190}
_CORNELL_DEPTH = (*(f"d{suffix}" for suffix in depth.SUFFIXES), ".txt")
# A data set this small stays in memory, as decoding depth can take as long as training on it.
_MAX_IN_MEMORY = 64


def cornell(root: Path, inputs: Collection[str]) -> Dataset | None:
    """Reads Cornell. `inputs` are the `Example` fields to fill: `depth`, `image` or both."""
    found = files.find_files(root, {".txt", *depth.SUFFIXES, *files.IMAGE_SUFFIXES})
    by_name = collections.defaultdict(list)
    for path in found:
        by_name[path.name.lower()].append(path)

    def companion(label: Path, field: str, endings: Collection[str]) -> Path | None:
        if field not in inputs:
            return None
        stem = label.name[: -len("cpos.txt")]
        paths = [path for end in endings for path in by_name.get((stem + end).lower(), [])]
        # A file beside another label of this name belongs to that one.
        taken = {other.parent for other in by_name[label.name.lower()] if other != label}
        if not (paths := [path for path in paths if path.parent not in taken]):
            message = f"{label} has no {field}: no {' or '.join(stem + e for e in endings)}."
            raise DataError(message, file=label)
        return files.nearest(label, paths)

    def record(label: Path) -> GraspRecord:
        depth_path = companion(label, "depth", _CORNELL_DEPTH)
        colour_path = companion(label, "image", ("r.png", "r.jpg"))
        name = label.relative_to(root).as_posix()
        return GraspRecord(name, label, labels.cornell, depth_path, colour_path)

    records = [record(label) for label in found if label.name.lower().endswith("cpos.txt")]
    clouds = sum(record.has_point_cloud for record in records)
    note = f"{clouds} point clouds are turned into depth once, and kept in {cache.folder()}."
    return _by_folder(root, "Cornell", records, (note,) if clouds else ())


def jacquard(root: Path, inputs: Collection[str]) -> Dataset | None:
    records = []
    for label in files.find_files(root, [".txt"]):
        if label.name.endswith("_grasps.txt"):
            name, stem = label.relative_to(root).as_posix(), label.name.removesuffix("grasps.txt")
            depth_path = label.with_name(f"{stem}perfect_depth.tiff") if "depth" in inputs else None
            colour_path = label.with_name(f"{stem}RGB.png") if "image" in inputs else None
            records.append(GraspRecord(name, label, labels.jacquard, depth_path, colour_path))
    return _by_folder(root, "Jacquard", records)


def _by_folder(
    root: Path, kind: str, records: list[GraspRecord], notes: tuple[str, ...] = ()
) -> Dataset | None:
    splits = collections.defaultdict(list)
    for record in records:
        record = dataclasses.replace(record, remember=len(records) <= _MAX_IN_MEMORY)
        splits[folder_of(root, record.label_path).split or UNSPLIT].append(record)
    return Dataset(str(root), kind, (), dict(splits), notes) if records else None


def graspnet(root: Path, inputs: Collection[str], camera: str, share: float) -> Dataset | None:
    """Reads GraspNet-1Billion for one `camera`, keeping the best `share` of each frame's grasps."""
    found = sorted([*root.glob("scenes/scene_*"), *root.glob("scene_*")])
    scenes = [x for x in found if re.fullmatch(r"scene_\d+", x.name) and any(x.glob("*/depth"))]
    if not scenes:
        return None
    read = functools.partial(labels.graspnet, share=share)
    splits: dict[str, list[GraspRecord]] = collections.defaultdict(list)
    for scene in scenes:
        number, folder = int(scene.name.removeprefix("scene_")), scene / camera
        split = next((name for name, end in _SCENE_SPLITS.items() if number < end), UNSPLIT)
        if not (frames := files.find_files(folder / "rect", [".npy"])):
            raise DataError(
                f"{folder / 'rect'} has no labels. Check data.camera={camera}, and that the "
                "rectangle labels, a download of their own, are unpacked there."
            )
        for label in frames:
            name = label.relative_to(root).as_posix()
            depth_path = folder / "depth" / f"{label.stem}.png" if "depth" in inputs else None
            colour_path = folder / "rgb" / f"{label.stem}.png" if "image" in inputs else None
            splits[split].append(GraspRecord(name, label, read, depth_path, colour_path))
    return Dataset(str(root), GRASPNET, (), dict(splits))
