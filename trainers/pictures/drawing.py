"""Drawing labels and predictions. Every picture is uint8 RGB `[H, W, 3]`."""

import colorsys
import io
from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageOps

from input_pipelines.disk import fonts

Colour = tuple[int, int, int]
_MIN_SIDE = 384  # Smaller images are enlarged, to leave room for captions.
_SHEET_ROW_HEIGHT = 384
_GAP = 6
_BACKGROUND = (170, 170, 170)


def colour_of(label: int) -> Colour:
    """Steps of the golden angle keep neighbouring classes' hues far apart."""
    red, green, blue = colorsys.hsv_to_rgb(
        (0.13 + label * 0.381966) % 1, 0.8 - label // 8 % 2 * 0.35, 1
    )
    return round(255 * red), round(255 * green), round(255 * blue)


def canvas(image: np.ndarray) -> tuple[Image.Image, float]:
    """The image, enlarged if it is small, and the factor."""
    height, width = image.shape[:2]
    scale = max(1, _MIN_SIDE / max(height, width))
    return Image.fromarray(image).resize((round(width * scale), round(height * scale))), scale


def caption(
    picture: Image.Image, text: str, x: float, y: float, colour: Colour, size: int = 0
) -> None:
    """Writes on a tag whose top left is near (x, y) but inside the picture."""
    size = size or _font_size(picture)
    pen, font = ImageDraw.Draw(picture), fonts.for_captions(size)
    text = " ".join(text.split())
    width, height = pen.textlength(text, font) + 4, size + 3
    x, y = max(0, min(x, picture.width - width)), max(0, y)
    pen.rectangle((x, y, x + width, y + height), fill=colour)
    pen.text((x + 2, y), text, fill="black", font=font)


def _font_size(picture: Image.Image) -> int:
    return max(12, max(picture.size) // 45)


def boxes(
    image: np.ndarray, corners: np.ndarray, labels: np.ndarray, captions: Sequence[str]
) -> np.ndarray:
    """`corners [K, 4]` are (x0, y0, x1, y1) in pixels. The first box ends up on top."""
    picture, scale = canvas(image)
    pen = ImageDraw.Draw(picture)
    items = list(zip(corners * scale, map(colour_of, labels), captions, strict=True))[::-1]
    for box, colour, _ in items:
        pen.rectangle(box.tolist(), outline=colour, width=max(2, max(picture.size) // 300))
    for box, colour, text in items:
        caption(picture, text, box[0], box[1] - _font_size(picture) - 3, colour)
    return np.asarray(picture)


def instances(
    image: np.ndarray, corners: np.ndarray, masks: Sequence[np.ndarray], captions: Sequence[str]
) -> np.ndarray:
    """Each mask fills its box of `corners [K, 4]`, in a colour of its own. The first is on top."""
    tinted = image.copy()
    items = list(zip(corners, masks, map(colour_of, range(len(masks))), captions, strict=True))[
        ::-1
    ]
    for (x0, y0, x1, y1), mask, colour, _ in items:
        window = tinted[y0:y1, x0:x1]
        window[mask] = 0.45 * image[y0:y1, x0:x1][mask] + 0.55 * np.array(colour)
        outlines, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        cv2.drawContours(window, outlines, -1, colour, 1 + max(image.shape) // 600)
    picture, scale = canvas(tinted)
    for box, _, colour, text in items:
        caption(picture, text, box[0] * scale, box[1] * scale - _font_size(picture) - 3, colour)
    return np.asarray(picture)


def class_mask(image: np.ndarray, mask: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """`mask [H, W]` tinted over the image, above a legend of the classes in it."""
    palette = np.zeros((256, 3), np.uint8)  # Ignored pixels come out dark.
    palette[: len(names)] = [colour_of(label) for label in range(len(names))]
    if names[0].strip("_") == "background":
        palette[0] = _BACKGROUND
    # The image's own colours would be taken for classes.
    grey = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    picture, _ = canvas(cv2.addWeighted(grey, 0.45, palette[mask], 0.55, 0))
    size = _font_size(picture)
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


def heat(values: np.ndarray, low: float, high: float, cyclic: bool = False) -> np.ndarray:
    """`values [H, W]` in false colour. With `cyclic`, `low` and `high` look the same."""
    levels = np.clip((values - low) * 255 / max(high - low, 1e-9), 0, 255).astype(np.uint8)
    colours = cv2.applyColorMap(levels, cv2.COLORMAP_HSV if cyclic else cv2.COLORMAP_VIRIDIS)
    return cv2.cvtColor(colours, cv2.COLOR_BGR2RGB)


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


def sheet(rows: Sequence[Sequence[np.ndarray]], titles: Sequence[str]) -> np.ndarray:
    """A grid of pictures, with a title on each column."""
    widest = max(image.shape[1] / image.shape[0] for row in rows for image in row)
    width, height = round(_SHEET_ROW_HEIGHT * min(widest, 2)), _SHEET_ROW_HEIGHT
    page = Image.new("RGB", (len(titles) * (width + _GAP), len(rows) * (height + _GAP)), "white")
    for y, row in enumerate(rows):
        for x, (image, title) in enumerate(zip(row, titles, strict=True)):
            tile = ImageOps.contain(Image.fromarray(image), (width, height))
            if y == 0 and title:
                caption(tile, title, 0, 0, (255, 255, 255))
            page.paste(tile, (x * (width + _GAP), y * (height + _GAP)))
    return np.asarray(page)


def animation(files: Mapping[str, bytes]) -> bytes:
    """A GIF of picture files under their titles, which rests on the last."""
    frames, buffer = [], io.BytesIO()
    for title, file in files.items():
        frame = ImageOps.contain(Image.open(io.BytesIO(file)).convert("RGB"), (1000, 1000))
        caption(frame, title, 0, frame.height - _font_size(frame) - 3, (255, 255, 255))
        frames.append(frame.quantize(method=Image.Quantize.FASTOCTREE))
    durations = [500] * (len(frames) - 1) + [3000]
    frames[0].save(
        buffer, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0
    )
    return buffer.getvalue()


def encode(picture: np.ndarray, kind: str = "PNG") -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, kind, quality=92, compress_level=3)
    return buffer.getvalue()
