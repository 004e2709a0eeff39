"""An exact and a perceptual hash of an image, and finding the pairs that are nearly equal.

The perceptual hash is a SimHash: the signs of random projections of a grey thumbnail. The share of
bits in which two hashes differ estimates the angle between the thumbnails, so it is a half for
unrelated images. Its eight words hold the same 32 projections of the eight mirrored and turned
forms of the thumbnail, so mirroring or turning an image only reorders them.

Runs and weights files store these hashes. Changing one needs a new format version.
"""

import functools
import zlib

import cv2
import numpy as np

WORDS = 8
#: Of 256 bits. Saving a photo again or resizing it changes under 10.
NEAR_EQUAL = 16
_SIDE, _BLUR = 24, 2.0
# Each word is compared with so many that follow it in sorted order, if so few of its bits differ.
_WINDOW, _CANDIDATE_BITS = 4, 4
_PAIRS_AT_ONCE = 2**16


def exact(pixels: np.ndarray) -> int:
    """64 bits, as with 32 two of 100,000 different images would probably share a hash."""
    data = np.ascontiguousarray(pixels).data
    return zlib.crc32(data) << 32 | zlib.adler32(data)


def perceptual(pixels: np.ndarray) -> bytes:
    """32 bytes, for uint8 RGB `[H, W, 3]` or float32 depth `[H, W]`. All zero for a blank image."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels
    thumbnail = cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).ravel()
    return np.packbits(_projections() @ (thumbnail - thumbnail.min()) > 0).tobytes()


def _forms(squares: np.ndarray) -> np.ndarray:
    """`[8, ..., side, side]`: each quarter turn of the squares, and of their mirror images."""
    mirrored = (squares, squares[..., ::-1])
    return np.stack([np.rot90(x, turns, (-2, -1)) for x in mirrored for turns in range(4)])


@functools.cache
def _projections() -> np.ndarray:
    # NumPy promises that this generator's stream never changes.
    noise = np.random.RandomState(0).standard_normal((32, _SIDE, _SIDE))
    # Without their slow waves, since unrelated photos often share their lighting.
    fine = noise - [cv2.GaussianBlur(square, (0, 0), _BLUR) for square in noise]
    fine -= fine.mean((1, 2), keepdims=True)
    return _forms(fine).reshape(32 * WORDS, -1).astype(np.float32)


@functools.cache
def _word_orders() -> np.ndarray:
    """`[8, 8]`: the order of the words in the hash of each form of an image."""
    forms = _forms(np.arange(4).reshape(2, 2))
    places = {form.tobytes(): place for place, form in enumerate(forms)}
    return np.array([[places[form.tobytes()] for form in row] for row in _forms(forms)])


def as_words(hashes: list[bytes]) -> np.ndarray:
    """Perceptual hashes as uint32 `[N, 8]`."""
    return np.frombuffer(b"".join(hashes), "<u4").reshape(-1, WORDS)


def distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The number of bits in which hashes `[..., 8]` differ."""
    return np.bitwise_count(first ^ second).sum(-1, dtype=np.int32)


def near_equal_pairs(hashes: np.ndarray) -> np.ndarray:
    """Indices `[P, 2]` into hashes `[N, 8]` of images that are nearly equal, in any orientation.

    It sorts the words and compares only neighbours, so its time grows as N log N. Of many images
    that are all alike, it gives enough pairs to connect them.
    """
    rows = np.flatnonzero(hashes.any(1))
    words, owners = hashes[rows].ravel(), np.repeat(rows, WORDS)
    candidates = []
    for keys in (words, words << 16 | words >> 16):
        order = np.argsort(keys, kind="stable")
        keys, sorted_owners = keys[order], owners[order]
        for step in range(1, _WINDOW + 1):
            close = np.bitwise_count(keys[:-step] ^ keys[step:]) <= _CANDIDATE_BITS
            pairs = sorted_owners[:-step][close], sorted_owners[step:][close]
            candidates.append(np.minimum(*pairs) * len(hashes) + np.maximum(*pairs))
    codes = np.unique(np.concatenate(candidates))
    found = []
    for chunk in np.array_split(codes, len(codes) // _PAIRS_AT_ONCE + 1):
        first, second = np.divmod(chunk, len(hashes))
        apart = distances(hashes[first, None], hashes[second][:, _word_orders()]).min(1)
        found.append(np.c_[first, second][(apart <= NEAR_EQUAL) & (first != second)])
    return np.concatenate(found)
