"""Drawing boxes and instance masks."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import ImageDraw

from trainers.visualization.drawing import canvas, caption, colour_of, font_size

_MAX_CAPTIONS = 100  # More would hide the picture, and take seconds to draw.


def boxes(
    image: np.ndarray, corners: np.ndarray, labels: np.ndarray, captions: Sequence[str]
) -> np.ndarray:
    """Draws captioned boxes `corners [K, 4]`, (x0, y0, x1, y1) in pixels, the first on top."""
    picture, scale = canvas(image)
    pen = ImageDraw.Draw(picture)
    items = list(zip(corners * scale, map(colour_of, labels), captions, strict=True))[::-1]
    for box, colour, _ in items:
        pen.rectangle(box.tolist(), outline=colour, width=max(2, max(picture.size) // 300))
    for box, colour, text in items[-_MAX_CAPTIONS:]:
        caption(picture, text, box[0], box[1] - font_size(picture) - 3, colour)
    return np.asarray(picture)


def instances(
    image: np.ndarray, corners: np.ndarray, masks: Sequence[np.ndarray], captions: Sequence[str]
) -> np.ndarray:
    """Draws `masks`, each cropped to its box in `corners [K, 4]`, the first on top."""
    tinted = image.copy()
    colours = map(colour_of, range(len(masks)))
    items = list(zip(corners, masks, colours, captions, strict=True))[::-1]
    for (x0, y0, x1, y1), mask, colour, _ in items:
        window = tinted[y0:y1, x0:x1]
        window[mask] = 0.45 * image[y0:y1, x0:x1][mask] + 0.55 * np.array(colour)
        outlines, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        cv2.drawContours(window, outlines, -1, colour, 1 + max(image.shape) // 600)
    picture, scale = canvas(tinted)
    for box, _, colour, text in items[-_MAX_CAPTIONS:]:
        caption(picture, text, box[0] * scale, box[1] * scale - font_size(picture) - 3, colour)
    return np.asarray(picture)
