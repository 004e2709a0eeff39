"""Drawing boxes, rotated boxes, keypoints and instance masks."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw

from input_pipelines import rotated_boxes
from input_pipelines.boxes import box_areas, box_intersections
from trainers.visualization.drawing import Colour, canvas, caption, caption_size, colour_of

_MAX_CAPTIONS = 100  # More would hide the picture, and take seconds to draw.
_MAX_HIDDEN = 0.25  # The share of any object's box that captions may cover.


def boxes(
    image: np.ndarray, corners: np.ndarray, labels: np.ndarray, captions: Sequence[str]
) -> np.ndarray:
    """Draws captioned boxes `corners [K, 4]`, (x0, y0, x1, y1) in pixels, the first on top."""
    picture, scale = canvas(image)
    pen, colours = ImageDraw.Draw(picture), list(map(colour_of, labels))
    usual_width = max(2, max(picture.size) // 300)
    for box, colour in zip(corners[::-1] * scale, colours[::-1], strict=True):
        width = np.clip(min(box[2:] - box[:2]) // 10, 1, usual_width)
        pen.rectangle(box.tolist(), outline=colour, width=int(width))
    _add_captions(picture, corners * scale, captions, colours)
    return np.asarray(picture)


def rotated(
    image: np.ndarray, corners: np.ndarray, labels: np.ndarray, captions: Sequence[str]
) -> np.ndarray:
    """Draws captioned rotated boxes `corners [K, 4, 2]`, (x, y) in pixels, the first on top."""
    picture, scale = canvas(image)
    pen, colours = ImageDraw.Draw(picture), list(map(colour_of, labels))
    widths = np.clip(
        np.sqrt(rotated_boxes.areas(corners * scale)) // 12, 1, max(2, max(picture.size) // 300)
    )
    for points, colour, width in list(zip(corners * scale, colours, widths, strict=True))[::-1]:
        pen.line([*points.ravel(), *points[:2].ravel()], colour, int(width), joint="curve")
    _add_captions(picture, rotated_boxes.bounds(corners) * scale, captions, colours)
    return np.asarray(picture)


def keypoints(
    boxed: np.ndarray, points: np.ndarray, edges: Sequence[Sequence[int]], width: int
) -> np.ndarray:
    """Adds `points [K, P, 3]` to a picture by `boxes`, of an image that is `width` pixels wide.

    They are (x, y, visibility or confidence), and shown from 0.5 up. Each point has its own colour.
    """
    picture = Image.fromarray(boxed)
    pen, radius = ImageDraw.Draw(picture), max(4, max(picture.size) / 160)
    for own in points[::-1]:
        places, shown = own[:, :2] * picture.width / width, own[:, 2] >= 0.5
        for edge in (list(pair) for pair in edges if shown[list(pair)].all()):
            pen.line(places[edge].ravel().tolist(), "white", int(radius / 2))
        for index in np.flatnonzero(shown).tolist():
            pen.circle(places[index].tolist(), radius, colour_of(index + 1), "black")
    return np.asarray(picture)


def instances(
    image: np.ndarray, corners: np.ndarray, masks: Sequence[np.ndarray], captions: Sequence[str]
) -> np.ndarray:
    """Draws `masks`, each cropped to its box in `corners [K, 4]`, the first on top."""
    tinted = image.copy()
    colours = list(map(colour_of, range(len(masks))))
    for (x0, y0, x1, y1), mask, colour in list(zip(corners, masks, colours, strict=True))[::-1]:
        window = tinted[y0:y1, x0:x1]
        window[mask] = 0.45 * image[y0:y1, x0:x1][mask] + 0.55 * np.array(colour)
        outlines, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        cv2.drawContours(window, outlines, -1, colour, 1 + max(image.shape) // 600)
    picture, scale = canvas(tinted)
    _add_captions(picture, corners * scale, captions, colours)
    return np.asarray(picture)


def _add_captions(
    picture: Image.Image, corners: np.ndarray, captions: Sequence[str], colours: Sequence[Colour]
) -> None:
    """Captions each box in turn, unless every place would hide an object or another caption."""
    room, taken = _MAX_HIDDEN * box_areas(corners), np.zeros((0, 4))
    for box, text, colour in list(zip(corners, captions, colours, strict=True))[:_MAX_CAPTIONS]:
        for place in _places(box, caption_size(picture, text), picture.size):
            hidden = box_intersections(place[None], corners)[0]
            if (hidden <= room).all() and not box_intersections(place[None], taken).any():
                caption(picture, text, place[0], place[1], colour)
                room, taken = room - hidden, np.vstack([taken, place])
                break


def _places(box: np.ndarray, size: tuple[float, float], canvas: tuple[int, int]) -> np.ndarray:
    """Rectangles `[P, 4]` of a caption's `size` (width, height) that touch the box, best first."""
    (x0, y0, x1, y1), (width, height) = box, size
    starts = [(x, y) for x in (x0, x1 - width) for y in (y0 - height, y1)]
    starts += [(x0, y0), (x1, y0), (x0 - width, y0)]
    inside = np.maximum(np.minimum(starts, np.subtract(canvas, size)), 0)
    return np.hstack([inside, inside + size])
