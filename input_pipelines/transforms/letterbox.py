"""Finding the plain bars that tools and video players put around a picture."""

import numpy as np

#: A pixel differs from a bar if a channel is further than this from the corner's.
TOLERANCE = 12
#: JPEG's ringing reaches this many lines into a bar. Thinner bars do no harm.
RINGING = 16
#: At the picture's edge, over this share of a line differs from the bar.
EDGE_SHARE = 0.5


def picture_window(image: np.ndarray) -> np.ndarray:
    """The part of `image [H, W, 3]` between its bars, as (x0, y0, x1, y1) in whole pixels.

    A bar is plain throughout, so it holds no object. It ends in a straight edge, which the plain
    ground around an object does not.
    """
    (x0, x1), (y0, y1) = _between_bars(image.swapaxes(0, 1)), _between_bars(image)
    return np.array([x0, y0, x1, y1])


def _between_bars(lines: np.ndarray) -> tuple[int, int]:
    first, last = _bar(lines), len(lines) - _bar(lines[::-1])
    return (first, last) if first < last else (0, len(lines))


def _bar(lines: np.ndarray) -> int:
    """How many of the first lines are a bar."""

    def differing(pixels: np.ndarray) -> np.ndarray:
        return np.abs(pixels - lines[0, 0].astype(np.int16)).max(-1) > TOLERANCE

    plain = next((index for index, line in enumerate(lines) if differing(line).any()), 0)
    has_edge = differing(lines[plain : plain + RINGING]).mean(1).max() > EDGE_SHARE
    return plain if has_edge and plain >= RINGING else 0
