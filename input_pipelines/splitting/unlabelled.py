"""Which images without labels may train, given a run's split. docs/shipping.md has the rules."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from input_pipelines import image_hashes
from input_pipelines.example import Record
from input_pipelines.splitting import groups
from input_pipelines.splitting.hold_out import ScannedImages

_PAIRS_AT_ONCE = 2**22


def apart_from(
    unlabelled: Sequence[Record], train: Sequence[Record], held_out: Sequence[Record]
) -> np.ndarray:
    """For each of `unlabelled`, whether it has nothing to do with a `held_out` image.

    All records must have been scanned.
    """
    count, images = len(unlabelled), ScannedImages.of([*unlabelled, *held_out])
    images = dataclasses.replace(images, labels=np.zeros(len(images), int))
    copies, hashes = images.copies(), images.identities.perceptual
    to_held_out = _least_distances(hashes[:count], hashes[count:])
    to_train = _least_distances(hashes[:count], groups.Identities.of(train).perceptual)
    is_held = np.isin(copies[:count], copies[count:])
    is_held |= to_held_out <= np.minimum(to_train, groups.BURST)
    trains = ~is_held & (to_train <= groups.BURST)
    for clip in groups.clips(images.names[:count], hashes[:count]):
        frames = np.fromiter(itertools.chain(*clip), int)
        is_held[frames] = _next_to_held_out(is_held[frames], trains[frames])
    return ~np.isin(copies[:count], copies[:count][is_held])


def _least_distances(hashes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From each of `hashes [N, 8]` to the nearest of `others [M, 8]`, in bits."""
    parts = np.array_split(hashes, len(hashes) * len(others) // _PAIRS_AT_ONCE + 1)
    distances = (image_hashes.distances(part[:, None], others) for part in parts)
    return np.concatenate([x.min(1, initial=np.iinfo(x.dtype).max) for x in distances])


def _next_to_held_out(is_held: np.ndarray, trains: np.ndarray) -> np.ndarray:
    """For a clip's frames, whether the last or the next frame of a known side is held out."""
    known, places = np.flatnonzero(is_held | trains), np.arange(len(is_held))
    if not len(known):
        return is_held
    last, following = np.searchsorted(known, places, "right") - 1, np.searchsorted(known, places)
    return is_held[known.take(last, mode="clip")] | is_held[known.take(following, mode="clip")]
