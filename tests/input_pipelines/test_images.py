import io

import cv2
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

from input_pipelines.disk import images, limits
from input_pipelines.errors import UnreadableError
from input_pipelines.formats.masks import layouts, records
from input_pipelines.formats.objects import yolo
from tests.support import cases, jobs
from trainers.inference.reading import reader_of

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
    with pytest.raises(UnreadableError, match="x is damaged: the file is truncated"):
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
        example = layouts.read_folders(tmp_path).splits["all"][0].load()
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


@pytest.mark.parametrize("suffix", ["avif", "gif", "jp2", "jfif", "ppm", "tga"])
def test_whatever_pillow_opens_is_an_image(suffix, tmp_path):
    cases.put(tmp_path, {f"a.{suffix}": COLOUR, "a.txt": "0 .5 .5 .2 .2"})
    [example] = cases.examples(cases.read("centernet", tmp_path))
    np.testing.assert_allclose(example.image, COLOUR, atol=20)


@pytest.mark.parametrize("kind", ["png", "tif", "planar", "grey"])
def test_deep_images_share_one_scale(kind, tmp_path):
    for name, factor in (("bright", 16), ("dark", 1)):
        values = (GREY if kind == "grey" else COLOUR) * np.uint16(factor)
        if kind == "planar":
            options = {
                "planarconfig": "separate",
                "photometric": "minisblack",
                "compression": "lzw",
            }
            tifffile.imwrite(tmp_path / f"{name}.tif", np.moveaxis(values, 2, 0), **options)
        else:
            file = tmp_path / f"{name}.{'tif' if kind == 'tif' else 'png'}"
            cv2.imwrite(file, values if kind == "grey" else values[..., ::-1])
        (tmp_path / f"{name}.txt").write_text("0 .5 .5 .2 .2")
    chosen = {"data.path": str(tmp_path), "eval.enabled": False}
    bright, dark = cases.examples(jobs.data("centernet", chosen))
    np.testing.assert_allclose(bright.image[..., 0], GREY, atol=1)
    np.testing.assert_allclose(dark.image[..., 0], GREY / 16, atol=1)


def test_a_run_scales_new_images_as_it_did_its_own(tmp_path):
    for name in "ab":
        cases.put(tmp_path, {f"{name}.png": GREY * np.uint16(16), f"{name}.txt": "0 .5 .5 .2 .2"})
    task = jobs.experiment("centernet", {"data.path": str(tmp_path)}).task
    assert task.config.data.value_range == (0, 4095)
    assert reader_of(task).from_memory("dark", GREY.astype(np.uint16)).image.max() == 15


@pytest.mark.parametrize("tag", ["unassalpha", "assocalpha", "unspecified"])
def test_a_band_of_infrared_is_no_transparency(tag):
    file, values = io.BytesIO(), np.dstack([COLOUR, GREY // 2])
    tifffile.imwrite(file, values, photometric="rgb", extrasamples=[tag])
    np.testing.assert_array_equal(images.decode(file.getvalue(), "x"), COLOUR)


def test_more_bands_are_refused_as_such():
    file, values = io.BytesIO(), np.zeros((16, 32, 6), np.uint16)
    tifffile.imwrite(file, values, photometric="minisblack", planarconfig="contig")
    with pytest.raises(UnreadableError, match="x has 6 bands"):
        images.decode(file.getvalue(), "x")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["TIFF", "PNG", "PNG with its tags last", "WEBP"])
def test_header_and_pixels_turn_alike(kind, orientation):
    image = Image.fromarray(COLOUR)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    file = saved(image, kind.split()[0], exif=image.getexif(), lossless=True)
    if kind.endswith("last"):
        start, pixels = file.index(b"eXIf") - 4, file.index(b"IDAT") - 4
        file = file[:start] + file[pixels:-12] + file[start:pixels] + file[-12:]
    expected = np.asarray(ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(images.decode(file, "x"), expected)
    assert images.header(file, "x").size == expected.shape[1::-1]
    if orientation > 4:
        np.testing.assert_array_equal(images.decode(file, "x", image.size), COLOUR)


@pytest.mark.parametrize("suffix", [".ppm", ".jp2"])
def test_other_formats_keep_16_bits_of_colour_too(suffix):
    file = cv2.imencode(suffix, np.full((64, 64, 3), (0, 2056, 4095), np.uint16))[1].tobytes()
    np.testing.assert_allclose(images.decode(file, "a")[9, 9], (255, 128, 0), atol=1)


def test_a_deep_tiff_in_which_0_is_white():
    tifffile.imwrite(file := io.BytesIO(), GREY * np.uint16(257), photometric="miniswhite")
    np.testing.assert_array_equal(images.decode(file.getvalue(), "x")[..., 0], 255 - GREY)
