"""Reading depth images, filling their holes, and finding the matching colour images."""

import itertools
import re
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from input_pipelines.disk import files, images
from input_pipelines.errors import DataError, UnreadableError
from input_pipelines.example import Example, no_colour

SUFFIXES = (".tiff", ".tif", ".png", ".npy")
# No gripper works this many metres from its camera, so such numbers are millimetres.
_MAX_METRES = 50
# From a depth file's path without its suffix to that of its colour image.
_COLOUR_NAMES = (
    (r"_(perfect|stereo)_depth$", "_RGB"),
    (r"d$", "r"),
    *itertools.product(
        # In the file's name, in its folder's, or in both.
        (rf"(?i)depth(?=[^/]*{rest}$)" for rest in ("", "/[^/]*", "(/[^/]*)?")),
        ("rgb", "color", "colour", "RGB"),
    ),
)


def is_depth(path: Path) -> bool:
    """Whether a file's header looks like depth. A damaged file passes, for `read` to report."""
    if path.suffix.lower() not in SUFFIXES:
        return False
    try:
        if path.suffix.lower() == ".npy":  # Not a camera's matrix, nor a table of labels.
            return min(np.load(path, mmap_mode="r").shape[:2], default=0) >= 16
        with Image.open(path) as image:
            return image.mode.startswith(("I", "F"))
    except images.PILLOW_ERRORS:
        return True


def read(path: Path) -> np.ndarray:
    return in_metres(_decode(files.read_bytes(path), path), path)


def in_metres(values: np.ndarray, path: object) -> np.ndarray:
    """Depth as float32 metres `[H, W]`, with 0 for holes. Integers are read as millimetres."""
    values = values[..., 0] if values.ndim == 3 and values.shape[2] == 1 else values
    if values.ndim != 2 or values.dtype.kind not in "fiu" or values.itemsize < 2:
        raise DataError(
            f"{path} is not a depth image: it holds {values.dtype} of shape {values.shape}. "
            "Give one channel of floats in metres, or of 16-bit millimetres.",
            file=path,
        )
    depth = values.astype(np.float32, order="C", copy=False)
    if values.dtype.kind == "f" and depth.size and depth.min() > 0 and depth.max() <= _MAX_METRES:
        return depth
    valid = (depth > 0) & (depth < np.inf)
    if not (readings := np.count_nonzero(valid)):
        message = f"{path} has no depth reading: every pixel is zero, negative or NaN."
        raise UnreadableError(message, file=path)
    if readings < depth.size:
        depth = np.where(valid, depth, 0)
    if values.dtype.kind != "f" or 2 * np.count_nonzero(depth > _MAX_METRES) > readings:
        return depth / 1000  # Millimetres.
    return depth


def _decode(file: bytes, path: Path) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        return files.decode_array(file, path)
    images.opened(file, path)  # Raises if the image is too large.
    values = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise UnreadableError(f"{path} is damaged, or is not an image.", file=path)
    return values


def colour_beside(depth: Path) -> Path:
    """The colour image that goes with a depth file, by its name."""
    stem = depth.absolute().with_suffix("").as_posix()
    names = (re.sub(old, new, stem) for old, new in _COLOUR_NAMES if re.search(old, stem))
    for path in (Path(name + suffix) for name in names for suffix in files.IMAGE_SUFFIXES):
        if path.is_file():
            return path
    message = f"{depth} has no colour image. Name it like the depth file, with `rgb` for `depth`."
    raise DataError(message, file=depth)


def example(name: str, depth: np.ndarray | None, colour: Path | None) -> Example:
    """An `Example` from depth `[H, W]` in metres, a colour image's file, or both."""
    return joined(name, depth, images.read(colour) if colour else None)


def joined(name: str, depth: np.ndarray | None, image: np.ndarray | None) -> Example:
    if image is None:
        assert depth is not None
        return Example(name, no_colour(depth), depth=depth)
    if depth is not None and depth.shape != image.shape[:2]:
        sizes = f"the height and width {image.shape[:2]}, but its depth {depth.shape}"
        raise DataError(f"The image of {name} has {sizes}.", file=name)
    return Example(name, image, depth=depth)


def fill_holes(depth: np.ndarray) -> np.ndarray:
    """Fills the zeros of `depth [H, W]` from their surroundings, using an image pyramid."""
    if depth.min() > 0 or depth.size == 1:
        return depth
    valid, half = depth > 0, [-(-side // 2) for side in depth.shape[::-1]]
    sums = cv2.resize(depth, half, interpolation=cv2.INTER_AREA)
    shares = cv2.resize(valid.astype(np.float32), half, interpolation=cv2.INTER_AREA)
    coarse = fill_holes(sums / np.maximum(shares, 1e-9))
    return np.where(valid, depth, cv2.resize(coarse, depth.shape[::-1]))
