"""What a mask's values mean is worked out for the whole set."""

import cv2
import numpy as np
import pytest
from PIL import Image

from input_pipelines.errors import DataError, InstanceIdsError
from input_pipelines.example import IGNORE
from tests.support.cases import HEIGHT, WIDTH, examples, names, put, read

LABELS = np.zeros((HEIGHT, WIDTH), np.uint8)
cv2.circle(LABELS, (15, 20), 12, 1, -1)
cv2.circle(LABELS, (44, 20), 12, 2, -1)
COLOURS, GREYS = np.uint8([[0, 0, 0], [0, 0, 255], [255, 0, 0]]), np.uint8([0, 128, 255])


def masks(root, *contents, class_file=None):
    for number, content in enumerate(contents):
        put(root, {f"images/{number}.png": None, f"masks/{number}.png": content})
    dataset = read("segmentation", put(root, {"labels.txt": class_file} if class_file else {}))
    return dataset, [example.mask for example in examples(dataset)]


def quantised(colours):
    """With a palette of only the colours in use, as programs that shrink PNGs write it."""
    palette, indices = np.unique(colours.reshape(-1, 3), axis=0, return_inverse=True)
    image = Image.fromarray(indices.reshape(colours.shape[:2]).astype(np.uint8))
    image.putpalette(palette.tobytes())
    return image


@pytest.mark.parametrize(
    ("class_file", "expected"),
    [(None, "class_0 class_128 class_255"), ("a\nb\nc", "a b c"), ("b\nc", "background b c")],
)
def test_spread_grey_levels_are_all_classes(class_file, expected, tmp_path):
    dataset, [mask] = masks(tmp_path, GREYS[LABELS], class_file=class_file)
    assert names(dataset) == expected.split()
    np.testing.assert_array_equal(mask, LABELS)
    assert f"255 = {expected.split()[-1]} (18.4%)" in dataset.notes[0]


def test_255_beside_small_indices_is_ignored(tmp_path):
    dataset, [mask] = masks(tmp_path, np.uint8([0, 15, 255])[LABELS])
    np.testing.assert_array_equal(mask, np.uint8([0, 1, IGNORE])[LABELS])
    assert "255 = ignored" in dataset.notes[0]


@pytest.mark.parametrize(
    ("palette", "class_file"),
    [
        (COLOURS, None),
        (COLOURS, "0 0 0 a\n0 0 255 b\n255 0 0 c"),
        (GREYS, None),
        (GREYS, "a\nb\nc"),
    ],
)
def test_blended_edges_make_no_classes(palette, class_file, tmp_path):
    blurred = cv2.GaussianBlur(palette[LABELS], (3, 3), 0.8)
    dataset, [mask] = masks(tmp_path, blurred, class_file=class_file)
    assert len(dataset.classes) == 3
    assert "blended edges" in dataset.notes[0]
    assert (mask == LABELS).mean() > 0.85
    assert ((mask != LABELS) & (mask != IGNORE)).mean() < 0.01


@pytest.mark.parametrize(
    "palette", [np.arange(5, dtype=np.uint8), np.uint8(255 * np.eye(5, 3, -1))]
)
def test_thin_classes_are_no_blends(palette, tmp_path):
    labels = np.zeros_like(LABELS)
    labels[5], labels[10], labels[15] = 1, 2, 3
    dataset, [mask] = masks(tmp_path, palette[labels])
    assert len(dataset.classes) == 4
    assert IGNORE not in mask


def test_files_that_disagree_mean_the_same(tmp_path):
    both = LABELS > 0
    layer = np.dstack([*[0 * LABELS] * 3, both * np.uint8(255)])
    _, found = masks(tmp_path / "binary", both.astype(np.uint8), both * np.uint8(255), both, layer)
    np.testing.assert_array_equal(found, [both] * 4)
    red = LABELS * (LABELS == 2)
    for kind, last in (("palettes", quantised(COLOURS[LABELS])), ("mixed", COLOURS[LABELS])):
        _, found = masks(tmp_path / kind, quantised(COLOURS[red]), last)
        np.testing.assert_array_equal(found, [red, LABELS])
    with pytest.raises(
        DataError, match=r"0\.png holds numbers such as 1, but .*1\.png holds colours"
    ):
        masks(tmp_path / "unlike", LABELS, COLOURS[LABELS])


def test_panoptic_ids_are_not_taken_for_classes(tmp_path):
    _, [mask, _] = masks(tmp_path / "a", *(np.uint16([7, 26000, 26001])[LABELS],) * 2)
    np.testing.assert_array_equal(mask, LABELS > 0)
    with pytest.raises(InstanceIdsError):
        masks(
            tmp_path / "b", *(np.uint8([[0] * 3, [n, 9, 0], [n, 0, 9]])[LABELS] for n in range(4))
        )


def test_a_folder_of_masks_per_class(tmp_path):
    files = {"images/0.png": None, "images/1.png": None, "masks/peg/0.png": LABELS == 1}
    files |= {"masks/tile/0.png": LABELS == 2, "masks/tile/1.png": LABELS == 2}
    dataset = read("segmentation", put(tmp_path, files))
    assert names(dataset) == ["background", "peg", "tile"]
    np.testing.assert_array_equal([x.mask for x in examples(dataset)], [LABELS, LABELS & 2])
    with pytest.raises(DataError, match="two versions of one mask"):
        read("segmentation", put(tmp_path, {"masks/peg/0.png": LABELS == 2}))


@pytest.mark.parametrize("name", ["SegmentationClass/a.npy", "SegmentationClassPNG/a.png"])
def test_labelmes_older_voc_export(name, tmp_path):
    files = {"JPEGImages/a.jpg": None, "SegmentationClass/a.npy": LABELS.astype(int), name: LABELS}
    dataset = read("segmentation", put(tmp_path, files | {"class_names.txt": "_background_\na\nb"}))
    np.testing.assert_array_equal(examples(dataset)[0].mask, LABELS)


@pytest.mark.parametrize(
    ("mask", "class_file"),
    [
        (LABELS, "2: dog\n1: cat\n0: background"),
        (LABELS, "background 0\ndog 2\ncat 1"),
        (LABELS, "1 cat\n2 dog"),
        (LABELS, "background:::\ncat:::\ndog:::"),
        (LABELS, "My classes\nClass;Pixel Value;Remark\ndog;2;\ncat;1.0;\nbackground;0;"),
        (GREYS[LABELS], "255 dog\n128 cat"),
        (COLOURS[LABELS], "background #000000\ncat #0000ff\ndog #FF0000"),
        (COLOURS[LABELS], "b,g,r,name\n0,0,0,background\n255,0,0,cat\n0,0,255,dog"),
    ],
)
def test_a_class_file_may_give_each_value(mask, class_file, tmp_path):
    dataset, [found] = masks(tmp_path, mask, class_file=class_file)
    assert names(dataset) == ["background", "cat", "dog"]
    np.testing.assert_array_equal(found, LABELS)


@pytest.mark.parametrize("listed", ["road\n1 euro\n2 euro", "zone 0\nzone 1\nzone 2"])
def test_numbers_may_be_part_of_names(listed, tmp_path):
    assert names(masks(tmp_path, LABELS, class_file=listed)[0]) == listed.splitlines()


def test_roboflow_names_the_classes_in_each_split(tmp_path):
    listed = "Pixel Value, Class\n0, background\n1, cat\n2, dog"
    for split in ("train", "valid"):
        put(tmp_path / split, {"a.jpg": None, "a_mask.png": LABELS, "_classes.csv": listed})
    assert names(read("segmentation", tmp_path)) == ["background", "cat", "dog"]
    put(tmp_path, {"valid/_classes.csv": listed.replace("cat", "cow")})
    with pytest.raises(DataError, match="name different classes"):
        read("segmentation", tmp_path)


def test_a_colour_under_transparency_is_no_class(tmp_path):
    erased = np.dstack([COLOURS[np.maximum(LABELS, 1)], np.uint8(255) * (LABELS > 0)])
    np.testing.assert_array_equal(masks(tmp_path, erased)[1][0], LABELS)
