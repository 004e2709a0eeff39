"""The files of a folder that a reader did not use, and which of them look like labels."""

import collections
import functools
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from input_pipelines.dataset import Unused
from input_pipelines.disk import files, listing
from input_pipelines.errors import DataError
from input_pipelines.formats import foreign, image_lists
from input_pipelines.formats.pairing import ImageIndex, folder_of, is_for_masks

_LABEL_SUFFIXES = (*files.LIST_SUFFIXES, ".xml", ".json", ".jsonl", ".npy", ".npz", ".mat", ".pts")
_IMAGE_NAME = re.compile(rf"[^\"'<>/\\\s,;]+(?:{files.IMAGE_ENDING.pattern})", re.IGNORECASE)
_MAX_OPENED = 500  # Files whose start is read, to see whether they list images.


class Inventory:
    """All the files under a set's folder, by their absolute paths."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = {str(path): path for path in files.find_files(root, listing.ANY_SUFFIX)}
        self.images = {name for name in self.files if name.lower().endswith(files.IMAGE_SUFFIXES)}

    @functools.cached_property
    def _index(self) -> ImageIndex:
        return ImageIndex(self.root, (self.files[name] for name in self.images), ())

    def without(self, used: Collection[str]) -> list[Path]:
        return [path for name, path in self.files.items() if name not in used]

    def like_labels(self, leftovers: Iterable[Path]) -> list[Path]:
        """Those that pair with an image by name, list images, or are in a known label format."""
        found, opened = [], 0
        for path in leftovers:
            if str(path) in self.images:
                _, _, holds, sign = folder_of(self.root, path)
                is_photo = path.suffix.lower() in (".jpg", ".jpeg") and not is_for_masks(sign)
                is_label = holds == "labels" and not is_photo
            elif path.suffix.lower() in _LABEL_SUFFIXES and self.image_of(path):
                is_label = True
            else:
                opened += 1
                is_label = opened <= _MAX_OPENED and self._lists_labels(path)
            if is_label:
                found.append(path)
        return found

    def image_of(self, path: Path) -> Path | None:
        """The image that has a file's name, if any."""
        stems = path.stem, os.path.splitext(path.stem)[0]
        return next((x for stem in stems for x in self._index.closest(path, stem)), None)

    def _lists_labels(self, path: Path) -> bool:
        suffix = path.suffix.lower()
        try:
            if foreign.refusal_of(path):
                return True
            if suffix in files.LIST_SUFFIXES:
                is_candidate = image_lists.candidates(path)
                return (
                    bool(is_candidate) and image_lists.image_column(path, self._index) is not None
                )
            if suffix in (".json", ".jsonl", ".xml"):
                text = (files.head(path) + files.tail(path)).decode(errors="replace")
                return any(map(self._index.knows, _IMAGE_NAME.findall(text)))
        except DataError:  # It cannot be read, and is listed as unused.
            pass
        return False

    def by_kind(self, leftovers: Iterable[Path]) -> tuple[Unused, ...]:
        """`leftovers` by their suffixes, and then Foveal's own outputs."""
        kinds = collections.defaultdict(list)
        for path in leftovers:
            kind = f"{path.suffix.lower()} files" if path.suffix else "files without a suffix"
            kinds["images" if str(path) in self.images else kind].append(path)
        results, prelabels = listing.own_outputs(self.root)
        kinds["outputs of Foveal's"] = results
        kinds["folders of pre-labels, which count only where they are named"] = prelabels
        return tuple(Unused(kind, len(x), str(x[0])) for kind, x in kinds.items() if x)
