"""Drawing recognised text, with the localiser's boxes and crops."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw

from trainers.visualization import drawing

_TEXT_SIZE, _CROP_HEIGHT, _CROPS_PER_ROW = 24, 48, 12


def read(
    image: np.ndarray, text: str, boxes: np.ndarray | None = None, regions: Sequence[str] = ()
) -> np.ndarray:
    """The image with `boxes [views, T, 4, 2]`, above the first view's crops and the text."""
    picture, scale = drawing.canvas(image)
    crops = [] if boxes is None or not len(boxes) else list(boxes[0])
    rows = -(-len(crops) // _CROPS_PER_ROW)
    bottom = picture.height + rows * (_CROP_HEIGHT + 4) + 4
    page = Image.new("RGB", (picture.width, bottom + _TEXT_SIZE + 8), "white")
    width = max(4, picture.width // min(max(len(crops), 2), _CROPS_PER_ROW) - 4)
    for number, (crop, region) in enumerate(zip(crops, regions, strict=False)):
        assert boxes is not None
        colour = drawing.colour_of(number) if region else (190, 190, 190)
        if region or not any(regions):
            for corners in boxes[:, number] * scale:
                ImageDraw.Draw(picture).polygon(corners.ravel().tolist(), outline=colour, width=3)
        tile = Image.fromarray(_straightened(image, crop, width))
        ImageDraw.Draw(tile).rectangle((0, 0, width - 1, _CROP_HEIGHT - 1), outline=colour, width=3)
        row, column = divmod(number, _CROPS_PER_ROW)
        page.paste(tile, (column * (width + 4), picture.height + 4 + row * (_CROP_HEIGHT + 4)))
    page.paste(picture)
    drawing.caption(page, text, 0, bottom, (255, 255, 255), _TEXT_SIZE)
    return np.asarray(page)


def _straightened(image: np.ndarray, corners: np.ndarray, width: int) -> np.ndarray:
    origin, right, _, down = corners - 0.5
    matrix = np.column_stack([(right - origin) / width, (down - origin) / _CROP_HEIGHT, origin])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, (width, _CROP_HEIGHT), flags=flags)
