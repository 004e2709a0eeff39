"""How a method puts an image of any size on its network's canvas, as an export repeats it."""

from typing import NamedTuple, Protocol, runtime_checkable


class Framing(NamedTuple):
    """Sizes are (height, width) in pixels."""

    canvas: tuple[int, int]
    fit: tuple[int, int]  # The image is scaled to just fit this size.
    fill: int | None = None  # The grey around the image, or None for its mirror image.
    stretch: bool = False  # Fill `fit` on both axes.
    turn: bool = False  # Swap the sides of `fit` to suit the image's orientation.
    long_side: tuple[int, int] | None = None  # Scale no more than into this range.
    # If not None, the image lies at the top left with its sides rounded to multiples of this, and
    # otherwise in the middle.
    cell: int | None = None
    trim_bars: bool = False


@runtime_checkable
class FramesImages(Protocol):
    def framing(self) -> Framing | None:
        """None if no one canvas serves for all images."""
