"""Users' own layouts: list files, and folders of images and masks paired by name."""

import collections
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from input_pipelines.dataset import UNSPLIT, Dataset, split_named_in
from input_pipelines.disk import files
from input_pipelines.errors import DataError, DataIssue, summary
from input_pipelines.formats.masks.survey import Pair, dataset_of, survey

_ENDING = "|".join(map(re.escape, files.IMAGE_SUFFIXES))
# The image's suffix marks the end of its path, so paths may hold spaces.
_TWO_PATHS = re.compile(rf'"?(.+?(?:{_ENDING}))"?[\s,;]+"?(.+(?:{_ENDING}))"?', re.IGNORECASE)
_MASK_WORD = re.compile(
    r"masks?|labels?|annot(ations?)?|(?<![a-z])(ann|anns|gt|seg)(?![a-z])|ground_?truth",
    re.IGNORECASE,
)
_MASK_ENDING = re.compile(r"[_.-](mask|label|gt|seg|l)$", re.IGNORECASE)


def read_lists(path: Path, names: Sequence[str] | None = None) -> Dataset | None:
    """`train.txt`, `val.txt` and the like, or one such file: an image and its mask per line."""
    root = path.parent if path.is_file() else path
    candidates = [path] if path.is_file() else sorted(root.iterdir())
    pairs = []
    for listing in candidates:
        split = UNSPLIT if listing == path else split_named_in(listing.stem)
        if split and listing.suffix.lower() in files.LIST_SUFFIXES and listing.is_file():
            pairs += _listed(listing, split, root)
    return dataset_of(root, "list files", pairs, survey(root, pairs, names)) if pairs else None


def _listed(listing: Path, split: str, root: Path) -> list[Pair]:
    lines = {number: line for number, line in enumerate(files.read_lines(listing), start=1) if line}
    matches = {number: _TWO_PATHS.fullmatch(line) for number, line in lines.items()}
    if not any(matches.values()):  # A test list without labels, or another kind of file.
        return []
    pairs = []
    for number, match in matches.items():
        if match is None:
            if number == min(lines) and not re.search(_ENDING, lines[number], re.IGNORECASE):
                continue  # A header.
            message = f"{listing}, line {number}: expected an image's path and its mask's."
            raise DataError(message, file=listing)
        image, mask = (root / part.replace("\\", "/") for part in match.groups())
        pairs.append(Pair(split, image, mask))
    return pairs


def read_folders(root: Path, names: Sequence[str] | None = None) -> Dataset | None:
    pairs, problems = find_pairs(root)
    if not pairs:
        return None
    meaning = survey(root, pairs, names)
    dataset = dataset_of(root, "paired folders", pairs, meaning, summary(problems))
    return dataclasses.replace(dataset, problems=problems)


def find_pairs(root: Path) -> tuple[list[Pair], tuple[DataIssue, ...]]:
    """Pairs images with masks by name. Returns the pairs, and an issue for each unpaired file.

    Masks lie in a folder such as `masks` or `trainannot`, or are named like `a_mask.png`.
    """
    images, masks = [], collections.defaultdict(list)
    for file in files.find_files(root, files.IMAGE_SUFFIXES):
        in_mask_folder = _MASK_WORD.search(str(file.parent.relative_to(root)))
        stem = _MASK_ENDING.sub("", file.stem)
        # `_L` marks a mask only inside a folder of masks; elsewhere it may mean "left".
        if in_mask_folder or (stem != file.stem and len(file.stem) - len(stem) > 2):
            for name in {stem, file.stem}:
                masks[name].append(file)
        else:
            images.append(file)
    pairs, unmasked = [], []
    for image in images:
        split = _split_of(image, root)
        # Splits often number their files alike, and a test split may have no masks.
        if candidates := [m for m in masks[image.stem] if _split_of(m, root) in (split, UNSPLIT)]:
            pairs.append(Pair(split, image, _nearest(image, candidates, root)))
        else:
            unmasked.append(image)
    spare = sorted({m for ms in masks.values() for m in ms} - {p.mask for p in pairs})
    advice = "Add one of its name."
    problems = [DataIssue(str(x), "Skipped images without a mask", advice) for x in unmasked]
    problems += [DataIssue(str(x), "Skipped masks without an image", advice) for x in spare]
    return pairs, tuple(problems)


def _split_of(file: Path, root: Path) -> str:
    folders = file.parent.relative_to(root).parts
    return split_named_in(*(_MASK_WORD.sub(" ", folder) for folder in folders)) or UNSPLIT


def _nearest(image: Path, candidates: list[Path], root: Path) -> Path:
    """The mask whose folders are most like the image's, as `val/masks` is like `val/images`."""

    def words(file: Path) -> set[str]:
        return set(re.findall(r"[^\W_]+", _MASK_WORD.sub("", str(file.parent.relative_to(root)))))

    def likeness(mask: Path) -> tuple[int, bool]:
        return len(words(mask) & words(image)), mask.stem == image.stem

    best, *others = sorted(candidates, key=likeness, reverse=True)
    if others and likeness(others[0]) == likeness(best):
        message = f"Both {best} and {others[0]} could be the mask of {image}. Use a list file."
        raise DataError(message, file=image)
    return best
