"""Which image a label file belongs to, when images of one name lie in several folders."""

import collections
import copy
import filecmp
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from input_pipelines.dataset import split_named_in
from input_pipelines.disk import files, listing
from input_pipelines.errors import NO_IMAGE, UNLABELLED, DataError, DataIssue
from input_pipelines.formats import split_names

MASK_WORD = re.compile(
    r"masks?|labels?(?!l?ed|l?ing)|annot(ations?)?(?!ated)|ground_?truth|segmentation(class|object)"
    r"|^segmentations$|(?<![a-z])(anns?|gt|seg)(?![a-z])",
    re.IGNORECASE,
)
_IMAGE_WORD = re.compile(r"(jpeg_?)?images?|photos?|pictures?|(?<![a-z])(imgs?|pics)(?![a-z])")
_FILE_KIND = re.compile(r"(?<![a-z])(xmls?|jsons?|txt|dir)(?![a-z])")
# Tools save copies of the images with the labels drawn in.
_DRAWN_IN = re.compile(r"visuali[sz]|overlay|(?<![a-z])(vis|viz|previews?|drawn)(?![a-z])")
_SEVERAL_IMAGES = "Skipped labels that fit several images"
_SEVERAL_LABELS = "Skipped labels whose image has closer ones"
_NO_LISTED_IMAGE = "Skipped entries of label files that fit no single image"
#: The issues whose label files are unused.
UNPAIRED = (NO_IMAGE, _SEVERAL_IMAGES, _SEVERAL_LABELS)
UNUSED_IMAGES = "Left out images in folders without labels"


class Folder(NamedTuple):
    """What the names on the way to a folder say about it."""

    words: tuple[str, ...]  # Without those that say only what it holds, such as `images`.
    split: str | None
    holds: str | None  # "images", "labels" or "copies", by the last name that says so.
    sign: str  # That name.


@listing.memoised
def _folder(root: str, folder: str) -> Folder:
    parts, holds, sign = [x.lower() for x in Path(os.path.relpath(folder, root)).parts], None, ""
    for part in parts:
        if _DRAWN_IN.search(part):
            holds, sign = "copies", part
        elif MASK_WORD.search(part):
            holds, sign = "labels", part
        elif _IMAGE_WORD.search(part) and holds != "copies":
            holds, sign = "images", part
    own = [_FILE_KIND.sub(" ", _IMAGE_WORD.sub(" ", MASK_WORD.sub(" ", x))) for x in parts]
    words = (word for part in own for word in re.findall(r"[^\W\d_]+|\d+", part))
    split = split_names.of_folder(root, folder)
    return Folder(tuple(split_named_in(x) or x for x in words), split, holds, sign)


def folder_of(root: Path, file: Path) -> Folder:
    return _folder(str(root), _parent(file))


def _parent(file: Path) -> str:
    """Several times faster than `Path.parent`, which matters for 100,000 files."""
    return os.path.dirname(file) or "."


def without_upload_prefix(stem: str) -> str:
    """Label Studio puts eight hex digits before the name of each file that is uploaded."""
    return re.sub(r"^[0-9a-f]{8}(-|__)", "", stem)


def is_for_masks(name: str) -> bool:
    """Whether a folder's name says nothing but that. `mask` and `label` may be classes."""
    return bool(MASK_WORD.fullmatch(name)) and name.lower() not in ("mask", "label")


def _require_one_version(rivals: Collection[Sequence[Path]]) -> None:
    """Refuses two folders that give most images different label files. Masks may be drawn twice."""
    clashes = [
        labels[:2]
        for labels in rivals
        if len(labels) > 1
        and labels[0].parent != labels[1].parent
        and not labels[0].name.lower().endswith((*files.IMAGE_SUFFIXES, ".npy"))
    ]
    if len(clashes) > max(1, len(rivals) / 2):
        for first, second in clashes[:: len(clashes) // 8 + 1]:
            if not filecmp.cmp(first, second, shallow=False):
                raise DataError(
                    f"{first.parent} and {second.parent} hold different labels for the same "
                    f"images, as in {first.name}. Give the folder of those to train on.",
                    file=second,
                )


class ImageIndex:
    """Finds the image of each label file. What is left unpaired gathers in `issues`.

    An image beside the label file goes first, and then the one whose folders have the most names
    in common with it, as `val/images` has with `valid/labels`. Nothing is paired on a tie.
    """

    def __init__(self, root: Path, images: Iterable[Path], labels: Iterable[Path]) -> None:
        self.issues: list[DataIssue] = []
        #: The images that a skipped label file may belong to.
        self.doubtful: set[Path] = set()
        self.root, self._images = root, list(images)
        self._by_stem: dict[str, list[Path]] = collections.defaultdict(list)
        self._by_place: dict[Any, list[Path]] = collections.defaultdict(list)
        for image in self._images:
            self._by_stem[image.stem].append(image)
            self._by_place[folder_of(root, image).words, image.stem].append(image)
        # Alone, `vis` is visible light and no visualisation.
        self._signs = {folder_of(root, image).sign for image in self._images}
        self._image_words = {word for words, _ in self._by_place for word in words}
        self._label_words = {word for x in labels for word in folder_of(root, x).words}

    def copy(self) -> "ImageIndex":
        """The same images, with `issues` of its own."""
        other = copy.copy(self)
        other.issues = list(self.issues)
        return other

    def knows(self, name: str) -> bool:
        """Whether some image has this file name or stem, in whatever folder."""
        name = name.replace("\\", "/").rpartition("/")[2]
        is_file = name.lower().endswith(files.IMAGE_SUFFIXES)
        return name in self._by_stem or (is_file and name.rpartition(".")[0] in self._by_stem)

    def listed(self, listing: Path, name: str, split: str | None) -> Path:
        """The image that a list of the `split` names by its path or stem. It may be missing."""
        given = PurePosixPath(name.replace("\\", "/"))
        for folder in (listing.parent, self.root):
            if os.path.isfile(image := folder / given):
                return image
        stem = given.name if given.name in self._by_stem else given.stem
        alike = self._by_stem.get(stem, [])
        alike = [x for x in alike if x.name == given.name] or alike
        alike = [x for x in alike if x.parent.name == given.parent.name] or alike
        if len(alike) > 1:  # As if the list lay in a folder named after its split.
            alike = [x for x in alike if folder_of(self.root, x).split == split] or alike
            ranks = {image: self._rank(listing, image, name) for image in alike}
            alike = [image for image, rank in ranks.items() if rank == max(ranks.values())]
        if len(alike) > 1:
            message = f"{listing} names {name}, which fits both {alike[0]} and {alike[1]}."
            raise DataError(f"{message} Name it with its folder.", file=listing)
        return alike[0] if alike else listing.parent / given

    def closest(
        self, label: Path, stem: str, name: str = "", split: str | None = None
    ) -> list[Path]:
        """The best images of this stem, which tie unless they are copies.

        `name` is what the label file calls the image, and `split` is that in the file's own name.
        """
        if split:  # As if the file lay in a folder named after its split.
            label = label.parent / split / label.name
        place = folder_of(self.root, label).words
        for alike in (self._by_place.get((place, stem), ()), self._by_stem.get(stem, ())):
            if len(alike := [x for x in alike if self._may_pair(label, x)]) == 1:
                return alike
            if ranks := {x: self._rank(label, x, name) for x in alike}:
                best = max(ranks.values())
                first, *tied = [image for image, rank in ranks.items() if rank == best]
                self.doubtful.update(tied)
                return [first, *(x for x in tied if not filecmp.cmp(first, x, shallow=False))]
        return []

    def find(self, label: Path, stems: Sequence[str], name: str = "") -> Path | None:
        """The one image of the first stem that has any. Otherwise it notes why there is none."""
        stems = [*stems, without_upload_prefix(stems[0])]
        found = next(filter(None, (self.closest(label, stem, name) for stem in stems)), [])
        if len(found) == 1:
            return found[0]
        self.doubtful.update(found)
        if found:
            advice = f"It fits both {found[0]} and {found[1]}. Remove or rename one."
            self.issues.append(DataIssue(str(label), _SEVERAL_IMAGES, advice))
        else:
            others = self._by_stem.get(stems[0])
            advice = f"Add an image named {stems[0]}."
            advice += f" {others[0]} seems to belong to other labels." if others else ""
            self.issues.append(DataIssue(str(label), NO_IMAGE, advice))
        return None

    def find_listed(self, file: Path, stems: Sequence[str], name: str) -> Path | None:
        """As `find`, for one of the many images of a file, which its loss leaves in use."""
        if (image := self.find(file, stems, name)) is None:
            self.issues[-1] = self.issues[-1]._replace(kind=_NO_LISTED_IMAGE)
        return image

    def one_label_each(self, images: Mapping[Path, Path | None]) -> dict[Path, Path]:
        """Of each label file's image, the pairs in which no closer file has the same image."""
        rivals = collections.defaultdict(list)
        for label, image in images.items():
            if image is not None:
                rivals[image].append(label)
        _require_one_version(rivals.values())
        pairs = {}
        for image, labels in rivals.items():
            if len(labels) == 1:
                pairs[labels[0]] = image
                continue
            ranks = {x: (*self._rank(x, image, ""), x.stem == image.stem) for x in labels}
            best, *others = sorted(labels, key=ranks.__getitem__, reverse=True)
            pairs[best] = image
            for other in others:
                if ranks[other] == ranks[best] and not filecmp.cmp(other, best, shallow=False):
                    message = f"Both {best} and {other} could be the labels of {image}. Remove one."
                    raise DataError(message, file=best)
                advice = f"{image} takes {best}. If that is wrong, remove it."
                self.issues.append(DataIssue(str(other), _SEVERAL_LABELS, advice))
        return pairs

    def unused(self, used: Iterable[Path], advice: str, kind: str = UNLABELLED) -> list[DataIssue]:
        """An issue for each image that is not `used`: of `kind` if its folder has some that are."""
        taken = set(map(os.path.abspath, used))
        folders = set(map(os.path.dirname, taken))
        return [
            DataIssue(str(image), kind, advice)
            if os.path.dirname(path) in folders
            else DataIssue(str(image), UNUSED_IMAGES, "If it is data, give it labels.")
            for image in self._images
            if (path := os.path.abspath(image)) not in taken
        ]

    def _may_pair(self, label: Path, image: Path) -> bool:
        if _parent(label) == _parent(image):
            return True
        ours, theirs = folder_of(self.root, label), folder_of(self.root, image)
        if len({ours.split, theirs.split} - {None}) > 1:
            return False
        # Copies and masks never stand in for an image, but `labels/vis` mirrors `images/vis`.
        derived = (theirs.holds == "copies" and self._signs != {"vis"}) or is_for_masks(theirs.sign)
        if derived and theirs.sign not in os.path.relpath(label, self.root).lower().split(os.sep):
            return False
        # `cam3` and `cam1` are two places, if either name is in use on the other side too.
        only_ours, only_theirs = {*ours.words} - {*theirs.words}, {*theirs.words} - {*ours.words}
        named_apart = only_ours & self._image_words or only_theirs & self._label_words
        numbered_apart = all(map(str.isdigit, only_ours | only_theirs))
        return not (only_ours and only_theirs and (named_apart or numbered_apart))

    def _rank(self, label: Path, image: Path, name: str) -> tuple[int, ...]:
        ours, theirs = folder_of(self.root, label), folder_of(self.root, image)
        given = Path(name.replace("\\", "/")).parts
        return (
            len(given) > 1 and given[-2] == image.parent.name,
            label.parent == image.parent,
            theirs.holds != "labels",
            ours.words == theirs.words,
            len({*ours.words} & {*theirs.words}),
            theirs.holds == "images",
            given[-1:] == (image.name,),
        )
