"""Which folder on the way to an image is its class, and which its split."""

import collections
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from input_pipelines.dataset import parse_split, split_named_in
from input_pipelines.disk import files
from input_pipelines.formats import split_names


class _Step(NamedTuple):
    name: str
    split: str | None


def places(root: Path, folders: Collection[Path]) -> dict[Path, tuple[str, str | None]]:
    """For each folder of images its class, or "" if it has none, and its split."""
    ways = {folder: _way(root, folder) for folder in folders}
    found = _split_then_class(ways) or _class_then_split(ways)
    return {
        # `images` says only what a folder holds.
        folder: (
            name and files.class_name(name, folder)
            if name.lower() not in ("images", "imgs")
            else "",
            split,
        )
        for folder, (name, split) in found.items()
    }


def _way(root: Path, folder: Path) -> list[_Step]:
    steps = []
    for name in folder.relative_to(root).parts:
        steps.append(_Step(name, split_names.of_folder(str(root), str(root / name))))
        root /= name
    return steps


def _split_then_class(ways: Mapping[Path, list[_Step]]) -> dict[Path, tuple[str, str | None]]:
    """`SPLIT/CLASS/`, in whatever wrapping. Empty if no training split holds class folders."""
    found, wrappings = {}, set()
    for folder, way in ways.items():
        first = next((n for n, step in enumerate(way) if step.split), 0)
        # Archives often repeat a folder, as in `seg_train/seg_train/`.
        inner = way[first + 1 :]
        if inner and inner[0].name == way[first].name:
            inner = inner[1:]
        found[folder] = inner[0].name if inner else "", way[first].split if way else None
        if inner and way[first].split == "train":
            wrappings.add(tuple(way[:first]))
    classes = collections.defaultdict(set)
    for name, split in found.values():
        classes[split].add(name)
    trained, others = classes["train"] - {""}, {x for x in classes if x not in (None, "train")}
    # With other names inside, a lone `train` is one of two classes.
    is_class = not others and classes[None] - {""} and not classes[None] & trained
    if len(wrappings) != 1 or is_class or all(map(split_named_in, trained)):
        return {}
    # A folder such as `test/unknown` holds no class of the training split's, and so no labels.
    labelled = {split for split, names in classes.items() if names & trained}
    return {x: (name if split in labelled else "", split) for x, (name, split) in found.items()}


def _class_then_split(ways: Mapping[Path, list[_Step]]) -> dict[Path, tuple[str, str | None]]:
    """`CLASS/` or `CLASS/SPLIT/`, in whatever wrapping."""
    found: dict[Path, tuple[str, str | None]] = dict.fromkeys(ways, ("", None))
    while True:
        # A test split without classes may lie beside the wrapping.
        wrapped = {x: way for x, way in ways.items() if len(way) != 1 or way[0].split != "test"}
        tops = {way[0].name if len(way) > 1 else None for way in wrapped.values()}
        if len(tops) != 1 or None in tops:
            break
        ways = {folder: way[1:] for folder, way in wrapped.items()}
    if all(split_named_in(way[0].name) for way in ways.values() if way):
        return found
    has_splits = any(way[1].split == "train" for way in ways.values() if len(way) > 1)
    for folder, way in ways.items():
        if way:
            found[folder] = way[0].name, way[1].split if has_splits and len(way) > 1 else None
    return found


def shared_inner_names(classes: Mapping[Path, str]) -> list[str]:
    """The subfolders that every class has, if they are two or more and so could be the classes."""
    inner = collections.defaultdict(set)
    for folder, name in classes.items():
        is_own = files.tidy_name(folder.name) == name
        says_something = parse_split(folder.name)[1] or folder.name.isdecimal()
        inner[name].add(folder.name if says_something and not is_own else "")
    shared = set.intersection(*inner.values())
    is_alike = all(2 * len(shared) > len(names) and "" not in names for names in inner.values())
    return sorted(shared) if is_alike and len(shared) > 1 else []
