"""Users' own layouts: list files, and folders of images and masks paired by name."""

import collections
import io
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from input_pipelines.dataset import UNSPLIT, Dataset
from input_pipelines.disk import files, listing
from input_pipelines.errors import AMBIGUOUS, NO_IMAGE, DataError, DataIssue, InstanceIdsError
from input_pipelines.example import IGNORE
from input_pipelines.formats import labelled, split_names
from input_pipelines.formats.masks import layers, mask_files
from input_pipelines.formats.masks.survey import Pair, dataset_of, survey
from input_pipelines.formats.pairing import UNUSED_IMAGES, ImageIndex, folder_of

_ENDING = files.IMAGE_ENDING.pattern
# The image's suffix marks the end of its path, so paths may hold spaces.
_TWO_PATHS = re.compile(rf'"?(.+?{_ENDING})"?[\s,;]+"?(.+?(?:{_ENDING}|\.npy))"?', re.IGNORECASE)
_NO_MASK = "Skipped images without a mask"


def read_lists(path: Path, names: Sequence[str] | None = None) -> Dataset | None:
    """`train.txt`, `val.txt` and the like, or one such file: an image and its mask per line."""
    root = path.parent if path.is_file() else path
    listed = listing.of(root).entries(files.LIST_SUFFIXES)
    candidates = [path] if path.is_file() else [x for x, is_folder in listed if not is_folder]
    pairs = []
    for file in candidates:
        split = UNSPLIT if file == path else split_names.of_file(file)
        if split and file.suffix.lower() in files.LIST_SUFFIXES:
            pairs += _listed(file, split, root)
    return dataset_of(root, "list files", pairs, survey(root, pairs, names)) if pairs else None


def _listed(listing: Path, split: str, root: Path) -> list[Pair]:
    lines = {number: line for number, line in enumerate(files.read_lines(listing), start=1) if line}
    matches = {number: _TWO_PATHS.fullmatch(line) for number, line in lines.items()}
    if not any(matches.values()):  # A test list without labels, or another kind of file.
        files.forget(listing)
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


def read_folders(
    root: Path, names: Sequence[str] | None = None, objects: bool = True
) -> Dataset | None:
    """Masks paired with images by name. Without `objects`, a file per object is refused."""
    index, matches = mask_files.matches(root)
    if not names and (found := layers.find(root, matches)):
        if found.are_objects and not objects:
            raise InstanceIdsError(f"Each mask in {root} is one object.")
        return layers.dataset_of(root, found).with_issues(unpaired(index, found.by_image))
    pairs, issues = find_pairs(root)
    if not pairs:
        return None
    spare = [Path(issue.file) for issue in issues if issue.kind == UNUSED_IMAGES]
    if other := mask_files.folder_of_masks(spare, len(pairs) / 4):
        doubt = f"{other} holds masks too, beside {pairs[0].mask.parent}. Remove one folder."
        issues += (DataIssue(str(other), AMBIGUOUS, doubt),)
    return dataset_of(root, "paired folders", pairs, survey(root, pairs, names), issues)


def find_pairs(root: Path) -> tuple[list[Pair], tuple[DataIssue, ...]]:
    """Gives each image one mask. Returns the pairs, and an issue for each unpaired file."""
    index, matches = mask_files.matches(root)
    index = index.copy()
    # With other masks named as their images, `a_2` has lost its own image, and is not `a`'s.
    rests = collections.Counter(match.rest for match in matches.values())
    usual = {rest for rest, count in rests.items() if 2 * count > len(matches)}
    images_of = {}
    for mask, (image, rest) in matches.items():
        if usual and rest not in usual and not mask_files.only_marks_a_mask(rest):
            index.issues.append(DataIssue(str(mask), NO_IMAGE, f"Add an image named {mask.stem}."))
        else:
            images_of[mask] = image
    pairs = [
        Pair(folder_of(root, image).split or folder_of(root, mask).split or UNSPLIT, image, mask)
        for mask, image in sorted(index.one_label_each(images_of).items(), key=lambda x: x[1])
    ]
    return pairs, unpaired(index, [pair.image for pair in pairs])


def unpaired(index: ImageIndex, used: Iterable[Path]) -> tuple[DataIssue, ...]:
    return (*index.unused(used, "Add one of its name.", _NO_MASK), *index.issues)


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
