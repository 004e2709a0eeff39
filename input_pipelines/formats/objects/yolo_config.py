"""YOLO's `data.yaml`, and Darknet's lists of images."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from input_pipelines.dataset import UNSPLIT, split_named_in
from input_pipelines.disk import files, limits
from input_pipelines.errors import DataError, parsing
from input_pipelines.formats import split_names
from input_pipelines.skeleton import numbered_points

_MAX_BYTES = 2**20
_VALIDATION = ("val", "valid", "validation")


class Pose(NamedTuple):
    """How the lines of a pose set go on after the box."""

    points: int
    values: int  # Of a point: x and y, and perhaps its visibility.
    names: Mapping[int, tuple[str, ...]] = {}  # Of the points, by the index of their class.
    flip_idx: Sequence[int] = ()

    def names_for(self, index: int) -> tuple[str, ...]:
        return self.names.get(index) or next(
            iter(self.names.values()), numbered_points(self.points)
        )


class YoloConfig(NamedTuple):
    file: Path
    values: dict[str, Any]

    @property
    def base(self) -> Path:
        """The root of its paths: `path` if that exists here, or else its own folder."""
        given, own = self.values.get("path"), self.file.parent
        folder = Path(os.path.normpath(own / given)) if isinstance(given, str) else own
        return folder if os.path.isdir(folder) else own

    def names(self) -> dict[int, str]:
        given = self.values.get("names", {})
        given = dict(enumerate(given)) if isinstance(given, list) else given
        if not isinstance(given, dict) or not all(
            str(number).isdecimal() and isinstance(name, str) for number, name in given.items()
        ):
            message = f"{self.file}: `names` must be a list, or a mapping from numbers to names."
            raise DataError(message, file=self.file)
        return {int(number): files.class_name(name, self.file) for number, name in given.items()}

    def pose(self, in_full: bool) -> Pose | None:
        """Unless it is read `in_full`, only that lines go on after their box matters."""
        if "kpt_shape" not in self.values:
            return None
        if not in_full:
            return Pose(0, 0)
        indices = {name: index for index, name in self.names().items()}
        with parsing(self.file, "YOLO pose"):
            points, values = map(int, self.values["kpt_shape"])
            flip_idx = list(map(int, self.values.get("flip_idx") or ()))
            given = self.values.get("kpt_names") or {}
            names = {
                int(indices.get(key, key)): tuple(files.class_name(x, self.file) for x in own)
                for key, own in (given if isinstance(given, dict) else {"0": given}).items()
            }
        fault = None
        if not 0 < points <= limits.KEYPOINTS or values not in (2, 3):
            fault = f"`kpt_shape` must be up to {limits.KEYPOINTS:,} points, and 2 or 3 values"
        elif flip_idx and sorted(flip_idx) != list(range(points)):
            fault = f"`flip_idx` must hold each of the numbers 0 to {points - 1} once"
        elif any(len(own) != points for own in names.values()):
            fault = f"`kpt_names` must name {points} points, as `kpt_shape` says"
        if fault:
            raise DataError(f"{self.file}: {fault}.", file=self.file)
        return Pose(points, values, names, flip_idx)

    def entries(self) -> Iterator[tuple[str, str, Path | None]]:
        """Each split's entries, and the absolute path of the folder, image or list, if found."""
        base = self.base
        for key, entries in self.values.items():
            if key in ("train", "test", *_VALIDATION):
                for entry in entries if isinstance(entries, list) else [entries]:
                    if isinstance(entry, str) and entry not in ("", "null", "None"):
                        yield split_named_in(key) or key, entry, _located(entry, base)

    def splits(self) -> dict[Path, list[str]]:
        """The splits of each folder or image that it names, by its absolute path."""
        found: dict[Path, list[str]] = {}
        for split, _, path in self.entries():
            listed = [path]
            if path and path.suffix.lower() == ".txt":
                folders = dict.fromkeys([self.base, path.parent])
                lines = filter(None, files.read_lines(path))
                listed = [
                    next(filter(None, (_located(x, y) for y in folders)), None) for x in lines
                ]
            for place in filter(None, listed):
                found.setdefault(place, []).append(split)
        # ultralytics needs a `val`, so a set without one repeats `train` there.
        if all({*splits} == {"train", "val"} for splits in found.values()):
            return {place: [UNSPLIT] for place in found}
        return found


def load(file: Path) -> YoloConfig | None:
    """The content of a YAML file, if it names classes."""
    if "names" not in (text := files.read_text(file, _MAX_BYTES)):
        files.forget(file)
        return None
    try:
        # This loader makes only strings, lists and dictionaries, whatever the tags say.
        values = next(yaml.load_all(text, yaml.BaseLoader), None)
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"{file} is not valid YAML: {str(error)[:300]}", file=file) from error
    return YoloConfig(file, values) if isinstance(values, dict) and "names" in values else None


def of_folder(root: Path) -> list[YoloConfig]:
    """The configs of the set in `root`: its own, those of the sets within, or its parent's."""
    by_folder: dict[Path, list[YoloConfig]] = {}
    for file in files.near(root, [".yaml", ".yml"]):
        if file.parent != root / "runs" and (config := load(file)):
            by_folder.setdefault(file.parent, []).append(config)
    if by_folder:
        return [
            _one_of(x) for x in ([by_folder[root]] if root in by_folder else by_folder.values())
        ]
    root = Path(os.path.abspath(root))
    above = filter(None, map(load, sorted(root.parent.glob("data.y*ml"))))
    # The parent's may be another set's, so it must lead here, or this must be one of its splits.
    is_split = split_named_in(root.name) is not None
    return [x for x in above if is_split or any(root in (y, *y.parents) for y in x.splits())][:1]


def _one_of(configs: Sequence[YoloConfig]) -> YoloConfig:
    """Of the files in one folder, one whose paths exist, and by preference `data.yaml`."""
    ranks = [(any(x[2] for x in c.entries()), c.file.stem == "data") for c in configs]
    best, *rivals = [c for c, rank in zip(configs, ranks, strict=True) if rank == max(ranks)]
    for other in rivals:
        if other.names() != best.names():
            message = f"{best.file} and {other.file} name different classes."
            raise DataError(f"{message} Give one of them as data.path.", file=best.file)
    return best


def darknet_lists(root: Path) -> YoloConfig:
    """Darknet's list files, such as `train.txt`, in the form of a YAML config."""
    lists = {split_names.of_file(file) or "": file.name for file in sorted(root.glob("*.txt"))}
    return YoloConfig(root / "train.txt", lists)


def _located(entry: str, folder: Path) -> Path | None:
    """Finds `entry` in `folder` or where it leads. Failing that, drops its leading folders."""
    entry, folder = entry.replace("\\", "/"), Path(os.path.abspath(folder))
    parts = [x for x in entry.split("/") if x not in ("", ".", "..")]
    splits_at = [i for i, part in enumerate(parts[:-1]) if split_named_in(part)]
    tails = ["/".join(parts[i:]) for i in range(max(splits_at, default=len(parts) - 1) + 1)]
    tails += [re.sub(r"(?i)\bval(id(ation)?)?(?=/|$)", x, y) for y in tails for x in _VALIDATION]
    # Roboflow starts each path with `../` but means its own folder, so that goes first.
    for number, tail in enumerate(tails or [""]):
        if os.path.exists(path := files.child(folder, tail)):
            return path
        if number == 0 and os.path.exists(path := Path(os.path.normpath(folder / entry))):
            return path
    return None
