"""Choosing the validation images of a folder that has none. docs/data.md states the rules."""

import dataclasses
import enum
import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from input_pipelines.disk.scan import stats_of
from input_pipelines.example import Record
from input_pipelines.splitting import groups, names
from input_pipelines.splitting.groups import Identities

# A clip with more of the images, or of its class's, is cut: whole, it would unbalance the split.
_MAX_GROUP_SHARE = 0.4
# A cut clip has one validation stretch per period, with a gap on either side.
_PERIOD, _MAX_PERIODS, _GAP_SHARE = 200, 8, 0.05
_MIN_FRAMES_FOR_GAPS = 16


class Side(enum.IntEnum):
    TRAIN = 0
    VAL = 1
    LEFT_OUT = 2


@dataclasses.dataclass(frozen=True)
class ScannedImages:
    """Scanned records, with what grouping them needs."""

    records: Sequence[Record]
    identities: Identities
    names: Sequence[names.Name]
    labels: np.ndarray  # [N] each image's class, or 0 if whole images have none.

    @classmethod
    def of(cls, records: Sequence[Record]) -> "ScannedImages":
        labels = np.array([stats_of(record).label for record in records], int)
        return cls(records, Identities.of(records), names.parse([x.name for x in records]), labels)

    @classmethod
    def concatenate(cls, parts: Sequence["ScannedImages"]) -> "ScannedImages":
        if len(parts) == 1:
            return parts[0]
        return cls(
            [record for part in parts for record in part.records],
            Identities.concatenate([part.identities for part in parts]),
            [name for part in parts for name in part.names],
            np.concatenate([part.labels for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.records)

    @functools.cached_property
    def name_links(self) -> np.ndarray:
        return groups.name_links(self.names, self.labels)

    def copies(self) -> np.ndarray:
        """`[N]` numbers, equal for the copies of one image and for the images of a `data.group`."""
        return groups.connect(len(self), self.identities.copy_links(), self.name_links)

    @functools.cached_property
    def by_originality(self) -> np.ndarray:
        """The indices, the likeliest originals first: a copy tends to be smaller."""
        stats = list(map(stats_of, self.records))
        areas = np.array([x.size[0] * x.size[1] for x in stats])
        file_bytes = np.array([x.file_bytes for x in stats])
        is_copy = np.array([name.is_copy for name in self.names])
        return np.lexsort((self.identities.exact, -file_bytes, -areas, is_copy))


def by_group(images: ScannedImages, share: float) -> np.ndarray:
    """The `Side` of each image, with about `share` of them on the validation side."""
    identities, count = images.identities, len(images)
    clips = groups.clips(images.names, identities.perceptual)
    frames = [np.fromiter(itertools.chain(*clip), int) for clip in clips]
    whole = groups.connect(
        count,
        identities.certain_links(),
        identities.look_alike_links,
        images.name_links,
        *(np.c_[x[:-1], x[1:]] for x in frames),
    )
    too_large = _too_large(images, whole)
    group = np.where(too_large, count + images.copies(), whole)
    sides = np.full(count, Side.TRAIN)
    in_cut_clip = np.zeros(count, bool)
    for clip, indices in zip(clips, frames, strict=True):
        if too_large[indices[0]] and not identities.group[indices].any():
            sides[indices] = np.repeat(_stretches(len(clip), share), list(map(len, clip)))
            in_cut_clip[indices] = True
    draws = _draws(images, group, [x[0] for x in frames])[~in_cut_clip]
    line = share if in_cut_clip.any() else _balanced_line(draws, share)
    sides[~in_cut_clip] = np.where(draws < line, Side.VAL, Side.TRAIN)
    return sides


def _too_large(images: ScannedImages, group: np.ndarray) -> np.ndarray:
    sizes = images.identities.sizes(group)
    large = sizes > _MAX_GROUP_SHARE * images.identities.sizes(images.labels)
    return np.isin(group, group[large & (sizes > images.identities.max_copies)])


def _draws(images: ScannedImages, group: np.ndarray, first_frames: Sequence[int]) -> np.ndarray:
    """For each image a number from 0 to 1, which depends only on what its group holds.

    The member that decides is the one least likely to change when files are added: one with a
    `data.group`, else a clip's first frame, else the original.
    """
    identities, order = images.identities, images.by_originality
    precedence = np.full(len(images), 2)
    precedence[list(first_frames)] = 1
    precedence[identities.group > 0] = 0
    order = order[np.argsort(precedence[order], kind="stable")]
    numbers, firsts = np.unique(group[order], return_index=True)

    def draw(index: int) -> float:
        name = images.names[index]
        key = identities.group[index] or (name.source if name.is_copy else identities.exact[index])
        return groups.text_hash(str(key)) / 2**64

    return np.array(list(map(draw, order[firsts].tolist())))[np.searchsorted(numbers, group)]


def _balanced_line(draws: np.ndarray, share: float) -> float:
    """`share`, moved in a set of few groups so that one validates and most images train."""
    lines, counts = np.unique(draws, return_counts=True)
    if len(lines) < 2:
        return 0.0
    too_many = np.cumsum(counts) > max(0.5, share + 0.05) * len(draws)
    return max(lines[1], min(share, lines[too_many.argmax()]))


def _stretches(frames: int, share: float) -> np.ndarray:
    """The `Side` of each frame of a clip."""
    period = min(frames, _PERIOD)
    while frames > _MAX_PERIODS * period:
        period *= 2
    gap = math.ceil(_GAP_SHARE * period * (1 - share)) if frames >= _MIN_FRAMES_FOR_GAPS else 0
    length = int(np.clip(round(share * period), 1, period - 2 * gap - 1))
    start, places = (period - length) // 2, np.arange(frames) % period
    sides = np.full(frames, Side.TRAIN)
    sides[(places >= start - gap) & (places < start + length + gap)] = Side.LEFT_OUT
    sides[(places >= start) & (places < start + length)] = Side.VAL
    return sides
