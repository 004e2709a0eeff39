"""Canvases, captions, grids and image files. Every picture is uint8 RGB `[H, W, 3]`."""

import colorsys
import io
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from input_pipelines.disk import fonts

Colour = tuple[int, int, int]
_MIN_SIDE = 384  # Smaller images are enlarged, to leave room for captions.
_GRID_ROW_HEIGHT = 384
_GAP = 6


def colour_of(label: int) -> Colour:
    """A class's RGB colour. Golden-angle steps keep neighbouring classes' hues far apart."""
    hue, saturation = (0.13 + label * 0.381966) % 1, 0.8 - label // 8 % 2 * 0.35
    red, green, blue = colorsys.hsv_to_rgb(hue, saturation, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def canvas(image: np.ndarray) -> tuple[Image.Image, float]:
    """The image as a Pillow image, enlarged if it is small, and the scale factor."""
    height, width = image.shape[:2]
    scale = max(1, _MIN_SIDE / max(height, width))
    return Image.fromarray(image).resize((round(width * scale), round(height * scale))), scale


def caption(
    picture: Image.Image, text: str, x: float, y: float, colour: Colour, size: int = 0
) -> None:
    """Draws `text` on a coloured tag with its top left at (x, y), moved inside the picture."""
    (width, height), pen = caption_size(picture, text, size), ImageDraw.Draw(picture)
    x, y = max(0, min(x, picture.width - width)), max(0, y)
    pen.rectangle((x, y, x + width, y + height), fill=colour)
    font = fonts.for_captions(size or font_size(picture))
    pen.text((x + 2, y), " ".join(text.split()), fill="black", font=font)


def caption_size(picture: Image.Image, text: str, size: int = 0) -> tuple[float, float]:
    """A caption's (width, height) in pixels."""
    size = size or font_size(picture)
    return fonts.for_captions(size).getlength(" ".join(text.split())) + 4, size + 3


def font_size(picture: Image.Image) -> int:
    return max(12, max(picture.size) // 55)


def grid(rows: Sequence[Sequence[np.ndarray]], titles: Sequence[str]) -> np.ndarray:
    """A grid of pictures, with a title on each column."""
    widest = max(image.shape[1] / image.shape[0] for row in rows for image in row)
    width, height = round(_GRID_ROW_HEIGHT * min(widest, 2)), _GRID_ROW_HEIGHT
    page = Image.new("RGB", (len(titles) * (width + _GAP), len(rows) * (height + _GAP)), "white")
    for y, row in enumerate(rows):
        for x, (image, title) in enumerate(zip(row, titles, strict=True)):
            tile = ImageOps.contain(Image.fromarray(image), (width, height))
            if y == 0 and title:
                caption(tile, title, 0, 0, (255, 255, 255))
            page.paste(tile, (x * (width + _GAP), y * (height + _GAP)))
    return np.asarray(page)


def animation(files: Mapping[str, bytes]) -> bytes:
    """A GIF with one titled frame per image file in `files`, which pauses on the last."""
    frames, buffer = [], io.BytesIO()
    for title, file in files.items():
        frame = ImageOps.contain(Image.open(io.BytesIO(file)).convert("RGB"), (1000, 1000))
        caption(frame, title, 0, frame.height - font_size(frame) - 3, (255, 255, 255))
        frames.append(frame.quantize(method=Image.Quantize.FASTOCTREE))
    durations = [500] * (len(frames) - 1) + [3000]
    first, *rest = frames
    first.save(buffer, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    return buffer.getvalue()


def encode(picture: np.ndarray, kind: str = "PNG") -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, kind, quality=92, compress_level=3)
    return buffer.getvalue()
