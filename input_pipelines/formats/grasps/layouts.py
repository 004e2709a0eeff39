"""Finding the files of Cornell, Jacquard and GraspNet-1Billion."""

import collections
import functools
import re
from collections.abc import Collection
from pathlib import Path

from input_pipelines.dataset import UNSPLIT, Dataset, split_named_in
from input_pipelines.disk import cache, files
from input_pipelines.errors import DataError
from input_pipelines.formats.grasps import labels
from input_pipelines.formats.grasps.records import GraspRecord, with_memory
from input_pipelines.grasping import depth

GRASPNET = "GraspNet-1Billion"
_SCENE_SPLITS = {"train": 100, "test_seen": 130, "test_similar": 160, "test_novel": 190}
_CORNELL_DEPTH = (*(f"d{suffix}" for suffix in depth.SUFFIXES), ".txt")


def cornell(root: Path, inputs: Collection[str]) -> Dataset | None:
    """`inputs` are the fields of an `Example` to fill: `depth`, `image` or both."""
    found = files.find_files(root, {".txt", *depth.SUFFIXES, *files.IMAGE_SUFFIXES})
    namesakes = collections.defaultdict(list)
    for path in found:
        namesakes[path.name.lower()].append(path)

    def companion(label: Path, field: str, endings: Collection[str]) -> Path | None:
        if field not in inputs:
            return None
        stem = label.name[: -len("cpos.txt")]
        paths = [path for end in endings for path in namesakes.get((stem + end).lower(), [])]
        # A file beside another label of this name belongs to that one.
        taken = {other.parent for other in namesakes[label.name.lower()] if other != label}
        if not (paths := [path for path in paths if path.parent not in taken]):
            raise DataError(
                f"{label} has no {field}: no {' or '.join(stem + e for e in endings)}.", file=label
            )
        return files.nearest(label, paths)

    records = [
        GraspRecord(
            label.relative_to(root).as_posix(),
            label,
            labels.cornell,
            companion(label, "depth", _CORNELL_DEPTH),
            companion(label, "image", ("r.png", "r.jpg")),
        )
        for label in found
        if label.name.lower().endswith("cpos.txt")
    ]
    clouds = sum(record.has_point_cloud for record in records)
    note = f"{clouds} point clouds are turned into depth once, and kept in {cache.folder()}."
    return _by_folder(root, "Cornell", records, (note,) * bool(clouds))


def jacquard(root: Path, inputs: Collection[str]) -> Dataset | None:
    def companion(label: Path, field: str, ending: str) -> Path | None:
        return (
            label.with_name(label.name[: -len("grasps.txt")] + ending) if field in inputs else None
        )

    records = [
        GraspRecord(
            label.relative_to(root).as_posix(),
            label,
            labels.jacquard,
            companion(label, "depth", "perfect_depth.tiff"),
            companion(label, "image", "RGB.png"),
        )
        for label in files.find_files(root, [".txt"])
        if label.name.endswith("_grasps.txt")
    ]
    return _by_folder(root, "Jacquard", records)


def _by_folder(
    root: Path, kind: str, records: list[GraspRecord], notes: tuple[str, ...] = ()
) -> Dataset | None:
    splits = collections.defaultdict(list)
    for record in with_memory(records):
        splits[split_named_in(*Path(record.name).parent.parts) or UNSPLIT].append(record)
    return Dataset(str(root), kind, (), dict(splits), notes) if records else None


def graspnet(root: Path, inputs: Collection[str], camera: str, share: float) -> Dataset | None:
    """Keeps the best `share` of each frame's grasps."""
    scenes = sorted([*root.glob("scenes/scene_*"), *root.glob("scene_*")])
    scenes = [
        scene
        for scene in scenes
        if re.fullmatch(r"scene_\d+", scene.name) and any(scene.glob("*/depth"))
    ]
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
        splits[split] += [
            GraspRecord(
                label.relative_to(root).as_posix(),
                label,
                read,
                folder / "depth" / f"{label.stem}.png" if "depth" in inputs else None,
                folder / "rgb" / f"{label.stem}.png" if "image" in inputs else None,
            )
            for label in frames
        ]
    return Dataset(str(root), GRASPNET, (), dict(splits))
