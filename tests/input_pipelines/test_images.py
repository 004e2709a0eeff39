import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from input_pipelines.disk import images, limits
from input_pipelines.errors import UnreadableError
from input_pipelines.formats.masks import pairing, records
from input_pipelines.formats.objects import yolo

GREY = np.tile(np.arange(0, 256, 8, dtype=np.uint8), (16, 1))
COLOUR = np.dstack([GREY, 255 - GREY, 0 * GREY + 90])


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("RGB", "BMP"),
        ("RGBA", "PNG"),
        ("P", "PNG"),
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("RGB", "WEBP"),
        ("L", "JPEG"),
        ("LA", "PNG"),
    ],
)
def test_every_mode_gives_rgb(mode, kind):
    pixels = np.dstack([GREY] * 3) if mode[0] == "L" else COLOUR
    image = Image.fromarray(pixels).convert(mode, palette=Image.Palette.ADAPTIVE)
    found = images.decode(
        saved(image, kind, quality=100) if kind in ("JPEG", "WEBP") else saved(image, kind), "x"
    )
    np.testing.assert_allclose(found, pixels, atol=8)


@pytest.mark.parametrize(
    "values",
    [GREY * np.uint16(257), GREY * np.uint16(16), GREY / np.float32(255)],
    ids=["16 bits", "12 bits", "floats"],
)
def test_deep_images_keep_their_brightness(values):
    np.testing.assert_allclose(
        images.decode(saved(Image.fromarray(values), "TIFF"), "x")[..., 0], GREY, atol=1
    )


def test_what_is_transparent_is_white():
    assert images.decode(saved(Image.new("RGBA", (4, 4)), "PNG"), "x").min() == 255


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_file_cut_short_is_unreadable(kind):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    with pytest.raises(UnreadableError, match="x is damaged"):
        images.decode(saved(Image.fromarray(noise), kind)[:-900], "x")


def test_too_many_pixels_are_refused_from_the_header(monkeypatch):
    monkeypatch.setattr(limits, "PIXELS", 100)
    with pytest.raises(UnreadableError, match="limit of 100 pixels"):
        images.decode(saved(Image.fromarray(GREY), "PNG")[:60], "x")


def test_labels_land_on_a_phone_photos_object(tmp_path):
    upright, tags = np.zeros((100, 40), np.uint8), Image.Exif()
    upright[10:30, 4:20], tags[ExifTags.Base.Orientation] = 255, 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.jpg", exif=tags)
    (tmp_path / "a.txt").write_text("0 0.3 0.2 0.4 0.2")
    example = yolo.read(tmp_path).splits["all"][0].load()
    x0, y0, x1, y1 = example.objects.boxes[0].round().astype(int)
    assert example.image[y0:y1, x0:x1].min() > 200
    for mask in (upright, np.rot90(upright)):  # Drawn with and without heeding the tag.
        Image.fromarray(mask).save(tmp_path / "a_mask.png")
        example = pairing.read_folders(tmp_path).splits["all"][0].load()
        np.testing.assert_array_equal(example.image[..., 0] > 127, example.mask)


@pytest.mark.parametrize("tail", [b"", b"\0"], ids=["OpenCV", "Pillow"])
@pytest.mark.parametrize("make", [None, "a camera"])
def test_an_orientation_in_xmp_alone_turns_both_header_and_pixels(make, tail):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Make: make} if make else {})
    file = (
        saved(Image.fromarray(COLOUR), "JPEG", exif=exif, xmp=b'<x tiff:Orientation="6"/>') + tail
    )
    assert images.header(file, "x").size == images.decode(file, "x").shape[1::-1] == (16, 32)


def test_a_cut_photo_under_an_unturned_mask_can_be_skipped(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    (tmp_path / "a.jpg").write_bytes(saved(Image.fromarray(COLOUR), "JPEG", exif=exif)[:-30])
    with pytest.raises(UnreadableError, match="is damaged"):
        records.image_under(tmp_path / "a.jpg", tmp_path / "a.png", GREY)
