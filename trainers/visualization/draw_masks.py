"""Drawing class masks."""

import io
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from input_pipelines.disk import fonts
from trainers.visualization.drawing import canvas, caption, colour_of, font_size

_BACKGROUND = (170, 170, 170)


def class_mask(image: np.ndarray, mask: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """`mask [H, W]` tinted over the image, above a legend of the classes in it."""
    palette = np.zeros((256, 3), np.uint8)  # Ignored pixels come out dark.
    palette[: len(names)] = [colour_of(label) for label in range(len(names))]
    if names[0].strip("_") == "background":
        palette[0] = _BACKGROUND
    # The image's own colours would be taken for classes.
    grey = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    picture, _ = canvas(cv2.addWeighted(grey, 0.45, palette[mask], 0.55, 0))
    size = font_size(picture)
    font, tags, x, y = fonts.for_captions(size), [], 0.0, picture.height + 2
    for label in np.flatnonzero(np.bincount(mask.ravel())[: len(names)]).tolist():
        width = font.getlength(" ".join(names[label].split())) + 4
        if x and x + width > picture.width:
            x, y = 0, y + size + 5
        tags.append((names[label], x, y, tuple(palette[label].tolist())))
        x += width + 3
    page = Image.new("RGB", (picture.width, y + size + 5), "white")
    page.paste(picture)
    for tag in tags:
        caption(page, *tag, size)
    return np.asarray(page)


def palette_png(mask: np.ndarray, ids: Sequence[int]) -> bytes:
    """A PNG that stores each label's id and shows its colour; ids past 255 make it 16-bit grey."""
    buffer, fits = io.BytesIO(), max(ids) < 256
    image = Image.fromarray(np.array(ids, np.uint8 if fits else np.uint16)[mask])
    if fits:
        palette = np.zeros((256, 3), np.uint8)
        palette[list(ids)] = [colour_of(label) for label in range(len(ids))]
        image.putpalette(palette.tobytes())
    image.save(buffer, "PNG")
    return buffer.getvalue()
