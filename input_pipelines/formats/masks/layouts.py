"""Users' own layouts: list files, and folders of images and masks paired by name."""

import io
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from input_pipelines.dataset import UNSPLIT, Dataset, split_named_in
from input_pipelines.disk import files
from input_pipelines.errors import DataError, DataIssue
from input_pipelines.example import IGNORE
from input_pipelines.formats import labelled
from input_pipelines.formats.masks import per_class
from input_pipelines.formats.masks.survey import Pair, dataset_of, survey
from input_pipelines.formats.pairing import MASK_WORD, ImageIndex, folder_of, is_for_masks

_ENDING = files.IMAGE_ENDING.pattern
# The image's suffix marks the end of its path, so paths may hold spaces.
_TWO_PATHS = re.compile(rf'"?(.+?{_ENDING})"?[\s,;]+"?(.+?(?:{_ENDING}|\.npy))"?', re.IGNORECASE)
_MASK_ENDING = re.compile(r"[_.-](masks?|label|gt|seg|segmentation|l)$", re.IGNORECASE)
_NO_MASK = "Skipped images without a mask"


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
        if len(files.IMAGE_ENDING.findall(match[2])) > 1:
            message = f"{listing}, line {number}: more than two paths. List an image and its mask."
            raise DataError(message, file=listing)
        image, mask = (_located(root, part.replace("\\", "/")) for part in match.groups())
        pairs.append(Pair(split, image, mask))
    return pairs


def _located(root: Path, name: str) -> Path:
    """CVAT's CamVid lists start a path within the set with a slash."""
    within = root / name.lstrip("/")
    return within if name.startswith("/") and os.path.exists(within) else root / name


def read_folders(root: Path, names: Sequence[str] | None = None) -> Dataset | None:
    index, images_of = _masks_with_images(root)
    if not names and (layers := per_class.layers_of(root, images_of)):
        problems = index.issues + index.unused(layers, "Add one of its name.", _NO_MASK)
        return per_class.dataset_of(root, layers, problems)
    pairs, issues = _one_mask_each(root, index, images_of)
    if not pairs:
        return None
    return dataset_of(root, "paired folders", pairs, survey(root, pairs, names), issues)


def find_pairs(root: Path) -> tuple[list[Pair], tuple[DataIssue, ...]]:
    """Pairs images with masks by name. Returns the pairs, and an issue for each unpaired file."""
    return _one_mask_each(root, *_masks_with_images(root))


def _masks_with_images(root: Path) -> tuple[ImageIndex, dict[Path, Path]]:
    """Masks lie in a folder such as `masks` or `trainannot`, or are named like `a_mask.png`."""
    images, masks, found = [], [], files.find_files(root, [".npy", *files.IMAGE_SUFFIXES])
    # A folder around all of them, such as `road_seg`, tells none apart.
    top = Path(os.path.commonpath({x.parent for x in found} or [root]))
    for file in found:
        stem = _MASK_ENDING.sub("", file.stem)
        # Keras wants one more folder, as in `masks/images`.
        in_masks = folder_of(top, file).holds == "labels" or (
            file.parent.parent.parent == top and is_for_masks(file.parent.parent.name)
        )
        # `_L` marks a mask only inside a folder of masks; elsewhere it may mean "left".
        if in_masks or len(file.stem) - len(stem) > 2:
            masks.append(file)
        elif file.suffix.lower() != ".npy":
            images.append(file)
    as_images = {x.with_suffix("") for x in masks if x.suffix.lower() != ".npy"}
    masks = [x for x in masks if x.suffix.lower() != ".npy" or x.with_suffix("") not in as_images]
    index = ImageIndex(root, images, masks)
    paired = {mask: index.find(mask, _image_stems(mask.stem)) for mask in masks}
    if index.doubtful and not any(paired.values()):
        raise DataError(f"{index.issues[0].file}: {index.issues[0].detail} Or use a list file.")
    return index, {mask: image for mask, image in paired.items() if image}


def _image_stems(stem: str) -> list[str]:
    """What a mask's image may be called, as `a` is for `a_mask`, and `img_1` for `mask_1`."""
    swapped = (MASK_WORD.sub(word, stem) for word in ("img", "image", "sat"))
    return list(dict.fromkeys([stem, _MASK_ENDING.sub("", stem), Path(stem).stem, *swapped]))


def _one_mask_each(
    root: Path, index: ImageIndex, images_of: dict[Path, Path]
) -> tuple[list[Pair], tuple[DataIssue, ...]]:
    pairs = [
        Pair(folder_of(root, image).split or folder_of(root, mask).split or UNSPLIT, image, mask)
        for mask, image in sorted(index.one_label_each(images_of).items(), key=lambda x: x[1])
    ]
    unmasked = index.unused((pair.image for pair in pairs), "Add one of its name.", _NO_MASK)
    return pairs, (*unmasked, *index.issues)


class MaskWriter(labelled.Writer):
    """An index PNG per image, in which 255 is ignored, and the classes' names in `labels.txt`."""

    takes_masks = True

    def add_labels(self, split: str, name: PurePosixPath, labels: labelled.Labels) -> None:
        image = Image.fromarray(np.asarray(labels.mask, np.uint8))
        # Without a palette the classes would all look black. Its colours are Pascal VOC's.
        bits = np.arange(IGNORE + 1)[:, None, None] >> np.arange(9).reshape(3, 3) & 1
        image.putpalette((bits << np.array([[7], [6], [5]])).sum(1).astype(np.uint8).tobytes())
        image.save(png := io.BytesIO(), "PNG")
        files.write(self.root / "masks" / split / name.with_suffix(".png"), png.getvalue())

    def finish(self) -> None:
        names = (" ".join(category.name.split()) for category in self.classes)
        files.write(self.root / "labels.txt", "".join(f"{name}\n" for name in names))
