"""Which split a folder or a file stands for.

A name is a split's only as a whole, as `val2017` and `train_images` are, and `blood_test` is not.
Its siblings settle the rest: `cars_train` is a split beside `cars_test`, and `train` is a class
beside `bus` and `car`.
"""

import collections
import os
from pathlib import Path

from input_pipelines.dataset import parse_split, split_named_in
from input_pipelines.disk import listing


@listing.memoised
def of_folder(root: str, folder: str) -> str | None:
    """The split of the outermost folder that has one, on the way from `root` to `folder`."""
    for part in Path(os.path.relpath(folder, root)).parts:
        if split := _of_subfolders(root).get(part, split_named_in(part)):
            return split
        root = os.path.join(root, part)
    return None


@listing.memoised
def _of_subfolders(parent: str) -> dict[str, str | None]:
    parsed = {x.name: parse_split(x.name) for x, _ in listing.of(Path(parent)).entries(())}
    by_rest = collections.defaultdict(set)
    for split, rest in parsed.values():
        by_rest[rest].add(split)
    splits = {
        name: split
        for name, (split, rest) in parsed.items()
        if split and (not rest or len(by_rest[rest] - {None}) > 1)
    }
    others = [name for name, (_, rest) in parsed.items() if rest and name not in splits]
    is_one_of_many = [name.lower() for name in splits] == ["train"] and len(others) > 1
    return dict.fromkeys(parsed) | ({} if is_one_of_many else splits)


def of_file(file: Path) -> str | None:
    """The split in a file's own name. Other words may stand beside it if a sibling has another."""
    split, rest = parse_split(file.stem)
    if not (split and rest):
        return split
    siblings = listing.of(file.parent).entries({file.suffix.lower()})
    others = {parse_split(x.stem)[0] for x, is_folder in siblings if not is_folder}
    return split if others - {None, split} else None


def of_labels(root: Path, file: Path) -> str | None:
    """The split of a file that lists many images: by its name, or else by its folders."""
    return split_named_in(file.stem) or of_folder(str(root), str(file.parent)) or of_file(file)
