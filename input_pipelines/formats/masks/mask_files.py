"""Telling masks from photos, and finding each mask's photo."""

import collections
import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from input_pipelines.disk import files, images, listing
from input_pipelines.errors import DataError
from input_pipelines.formats.masks import records
from input_pipelines.formats.pairing import MASK_WORD, ImageIndex, folder_of, is_for_masks

_WORDS = r"masks?|labels?|gt|seg|segm|segmentation|segmented|anno|annot|annotation|ground_?truth"
_MASK_ENDING = re.compile(rf"(?:[_. -](?:{_WORDS}))+(?:[_ -]?\d+)?$", re.IGNORECASE)
_IMAGE_ENDING = re.compile(
    r"[_.-](?:img|image|sat|rgb|raw|orig|original|training|test)$", re.IGNORECASE
)
_SEPARATOR = re.compile(r"[_. -]")
_LOSSY = (".jpg", ".jpeg", ".webp", ".avif")
_SAMPLED, _MAX_LEVELS, _MIN_FLAT = 3, 32, 0.8


class Match(NamedTuple):
    image: Path
    #: What the mask's stem has after its image's, such as `_class_peg`; or for one of several
    #: masks in a folder that belongs to the image, None.
    rest: str | None


@listing.memoised
def matches(root: Path) -> tuple[ImageIndex, dict[Path, Match]]:
    """An index of the photos under `root`, and the photo of each mask that has one."""
    found = files.find_files(root, [".npy", *files.IMAGE_SUFFIXES])
    masks = _named_as_masks(found) or _looking_like_masks(found)
    chosen = set(masks)
    photos = [x for x in found if x not in chosen and x.suffix.lower() != ".npy"] if masks else []
    as_images = {x.with_suffix("") for x in masks if x.suffix.lower() != ".npy"}
    masks = [x for x in masks if x.suffix.lower() != ".npy" or x.with_suffix("") not in as_images]
    index = ImageIndex(root, photos, masks)
    # `a_sat.jpg` has the mask `a_mask.png`.
    full_stems = {_IMAGE_ENDING.sub("", x.stem): x.stem for x in photos}
    owners = collections.defaultdict(list)
    for photo in photos:
        owners[photo.parent.parent].append(photo)
    result = {}
    for mask in masks:
        stems = list(_image_stems(mask.stem))
        stems += [full_stems[stem] for stem in stems if stem in full_stems]
        alone = owners.get(mask.parent.parent, []) if mask.parent.parent != root else []
        if not any(map(index.knows, stems)):
            by_folder = index.closest(mask, mask.parent.name)
            if len(own := by_folder or alone) == 1:
                result[mask] = Match(own[0], None)
                continue
        if image := index.find(mask, stems):
            stem = next(
                (
                    x
                    for x in (image.stem, *stems)
                    if mask.stem.startswith(x) and image.stem.startswith(x)
                ),
                mask.stem,
            )
            result[mask] = Match(image, mask.stem.removeprefix(stem))
    if index.doubtful and not result:
        raise DataError(f"{index.issues[0].file}: {index.issues[0].detail} Or use a list file.")
    return index, result


def only_marks_a_mask(rest: str | None) -> bool:
    """Whether the end of a mask's name is nothing, or says only that it is a mask."""
    return rest is not None and (not rest or bool(_MASK_ENDING.fullmatch(rest)))


def _image_stems(stem: str) -> Iterator[str]:
    """What a mask's image may be called, as `a` is for `a_mask`, and `img_1` for `mask_1`."""
    yield stem
    yield _MASK_ENDING.sub("", stem)
    yield from (MASK_WORD.sub(word, stem) for word in ("img", "image", "sat"))
    yield MASK_WORD.sub("", stem, 1).strip("_-. ")
    yield from _prefixes(stem)


def _prefixes(stem: str) -> list[str]:
    return [stem[: match.start()] for match in _SEPARATOR.finditer(stem)][::-1]


def _named_as_masks(found: Sequence[Path]) -> list[Path]:
    """Those in a folder such as `masks` or `trainannot`, or named like `a_mask.png`."""
    folders = {file.parent for file in found}
    # A folder around all of them, such as `road_seg`, tells none apart.
    top = Path(os.path.commonpath(folders or ["."]))
    of_masks = {
        folder
        for folder in folders
        # Keras wants one more folder, as in `masks/images`.
        if folder_of(top, folder / "mask").holds == "labels"
        or (folder.parent.parent == top and is_for_masks(folder.parent.name))
    }
    return [x for x in found if x.parent in of_masks or _MASK_ENDING.search(x.stem)]


def _looking_like_masks(found: Sequence[Path]) -> list[Path]:
    """Files of a kind that is named after photos, and whose sample has a few flat values.

    A kind is a folder, a suffix and an ending, such as `a.png` beside `a.jpg`, or `a_1stHO.png`.
    """
    by_stem = collections.defaultdict(list)
    for file in found:
        by_stem[file.stem].append(file)
    kinds = collections.defaultdict(list)
    for file in found:
        if file.suffix.lower() not in (*_LOSSY, ".npy"):
            stems = (file.stem, *_prefixes(file.stem))
            namesakes = (
                (stem, x) for stem in stems for x in by_stem.get(stem, ())[:3] if x != file
            )
            if pair := next(namesakes, None):
                ending = re.sub(r"\d+", "", file.stem.removeprefix(pair[0]))
                kinds[file.parent, file.suffix, ending].append((file, pair[1]))
    masks = []
    for pairs in kinds.values():
        sample = pairs[:: len(pairs) // _SAMPLED + 1]
        with contextlib.suppress(DataError):
            if all(
                _levels(a) and images.size(a) == images.size(b) and not _levels(b)
                for a, b in sample
            ):
                masks.append((pairs, max(_levels(mask) for mask, _ in sample)))
    # Blank images alone are no masks, but a kind of them is among others.
    if max((levels for _, levels in masks), default=0) < 2:
        return []
    return sorted(mask for pairs, _ in masks for mask, _ in pairs)


def folder_of_masks(paths: Sequence[Path], least: float) -> Path | None:
    """A folder with at `least` so many of `paths`, of which a sample is black and white."""
    by_folder = collections.defaultdict(list)
    for path in paths:
        by_folder[path.parent].append(path)
    for folder, alike in by_folder.items():
        sample = alike[:: len(alike) // _SAMPLED + 1]
        with contextlib.suppress(DataError):
            if len(alike) >= max(least, 2) and all(_levels(path) == 2 for path in sample):
                return folder
    return None


def _levels(file: Path) -> int:
    """How many values a file has if it is flat like a mask, or else 0."""
    if file.suffix.lower() in _LOSSY:
        return 0
    values = records.read_values(file)
    levels, counts = np.unique(values, return_counts=True)
    few = np.sort(counts)[-_MAX_LEVELS:].sum() > 0.98 * values.size  # But for blurred borders.
    return len(levels) if few and (values[:, 1:] == values[:, :-1]).mean() > _MIN_FLAT else 0
