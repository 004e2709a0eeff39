"""Grouping the images that come from one source."""

import dataclasses
import functools
import hashlib
import itertools
import re
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from input_pipelines import image_hashes
from input_pipelines.disk.scan import stats_of
from input_pipelines.example import Record
from input_pipelines.splitting import names as file_names

# In bits of the perceptual hash, of which unrelated photos differ in 128 and seldom under 100.
BURST, _CLIP = 64, 96
# A clip's neighbours are closer than its distant frames. A fixed camera's photos are all alike.
_NEIGHBOURS_OVER_DISTANT = 0.8
_MIN_FRAMES = 5
# Past so many, images that are all nearly equal show one scene, and are not copies of one photo.
_MAX_COPIES, _MAX_COPIES_IN_A_TINY_SET = 16, 3


def text_hash(text: str) -> int:
    """64 bits that are the same in every process."""
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:8])


def named_group(pattern: str, source: str, name: str) -> int:
    """A hash of what `pattern` matches in the path of an image of the set `source`, or else 0."""
    match = re.search(pattern, name) or re.search(pattern, f"{source}/{name}")
    return text_hash(repr(match.groups() or (match[0],))) if match else 0


@dataclasses.dataclass(frozen=True)
class Identities:
    """What identifies N images by their content, without their files."""

    exact: np.ndarray  # [N] uint64
    perceptual: np.ndarray  # [N, 8] uint32
    group: np.ndarray  # [N] uint64, from `named_group`.

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Identities":
        """`records` must have been scanned."""
        stats = list(map(stats_of, records))
        perceptual = image_hashes.as_words([bytes.fromhex(x.perceptual) for x in stats])
        exact = np.array([x.pixels for x in stats], np.uint64)
        return cls(exact, perceptual, np.array([x.group for x in stats], np.uint64))

    @classmethod
    def concatenate(cls, parts: Sequence["Identities"]) -> "Identities":
        parts = [cls.of([]), *parts]
        fields = zip(*((x.exact, x.perceptual, x.group) for x in parts), strict=True)
        return cls(*map(np.concatenate, fields))

    def __len__(self) -> int:
        return len(self.exact)

    def select(self, keep: np.ndarray) -> "Identities":
        return Identities(self.exact[keep], self.perceptual[keep], self.group[keep])

    @functools.cached_property
    def _distinct(self) -> np.ndarray:
        """One index for each different image, in an order that their places do not affect."""
        return np.unique(self.exact, return_index=True)[1]

    @property
    def max_copies(self) -> int:
        return int(np.clip(len(self._distinct) // 4, _MAX_COPIES_IN_A_TINY_SET, _MAX_COPIES))

    def sizes(self, groups: np.ndarray) -> np.ndarray:
        """For each image, how many different images its group has."""
        return np.bincount(groups[self._distinct], minlength=len(self))[groups]

    def certain_links(self) -> np.ndarray:
        """Pairs `[P, 2]` that connect the images with equal pixels, or of one `data.group`."""
        grouped = np.flatnonzero(self.group)
        return np.r_[equal_pairs(self.exact), grouped[equal_pairs(self.group[grouped])]]

    @functools.cached_property
    def look_alike_links(self) -> np.ndarray:
        """Pairs `[P, 2]` of nearly equal images."""
        return self._distinct[image_hashes.near_equal_pairs(self.perceptual[self._distinct])]

    def copy_links(self) -> np.ndarray:
        """The certain links, and those between look-alikes that are few enough to be copies."""
        alike = self.look_alike_links
        few = self.sizes(connect(len(self), alike)) <= self.max_copies
        return np.r_[self.certain_links(), alike[few[alike[:, 0]]]]


def equal_pairs(keys: np.ndarray) -> np.ndarray:
    """Pairs `[P, 2]` of indices that connect the equal `keys`."""
    order = np.argsort(keys, kind="stable")
    return np.c_[order[:-1], order[1:]][keys[order[:-1]] == keys[order[1:]]]


def connect(count: int, *links: np.ndarray) -> np.ndarray:
    """The number of each of `count` images' group, given pairs `[P, 2]` that belong together."""
    pairs = np.concatenate(links)
    graph = sparse.coo_array((np.ones(len(pairs), bool), pairs.T), (count, count))
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def name_links(names: Sequence[file_names.Name], labels: np.ndarray) -> np.ndarray:
    """Pairs `[P, 2]` that connect a tool's copies with one another and with their original.

    `labels` `[N]` are the images' classes, since class folders often number their files alike.
    """
    copied = {name.source for name in names if name.is_copy}
    members = np.array([n for n, name in enumerate(names) if name.source in copied], int)
    keys = np.array([text_hash(f"{labels[n]} {names[n].source}") for n in members], np.uint64)
    return members[equal_pairs(keys)]


def clips(names: Sequence[file_names.Name], hashes: np.ndarray) -> list[list[list[int]]]:
    """The clips and bursts among numbered images, each as `Series.frames` lists them.

    `hashes` `[N, 8]` are perceptual. Unless their names say so, it is the content that tells
    frames from photos that are merely numbered.
    """
    found = []
    for frames, named_as_video in file_names.numbered_series(names):
        ordered = hashes[[copies[0] for copies in frames]]
        steps = image_hashes.distances(ordered[:-1], ordered[1:])
        distant = image_hashes.distances(ordered, np.roll(ordered, len(ordered) // 2, 0))
        limit = _NEIGHBOURS_OVER_DISTANT * np.median(distant)
        moves = np.median(steps) <= min(_CLIP, limit)
        is_still = np.median(steps) <= image_hashes.NEAR_EQUAL // 2
        if named_as_video or (len(frames) >= _MIN_FRAMES and (moves or is_still)):
            found.append(frames)
        elif np.median(distant) > _CLIP:
            cuts = [0, *(np.flatnonzero(steps > BURST) + 1).tolist(), len(frames)]
            found += [frames[a:b] for a, b in itertools.pairwise(cuts) if b - a > 1]
    return found
