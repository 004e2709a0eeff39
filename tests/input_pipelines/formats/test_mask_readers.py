import numpy as np
import pytest
from PIL import Image

from input_pipelines.errors import DataError
from input_pipelines.formats.masks import layouts, public
from tests.support import jobs

LABELS = np.tile(np.repeat(np.arange(3, dtype=np.uint8), 8), (16, 1))
COLOURS = np.array([[0, 0, 0], [0, 128, 64], [200, 0, 0]], np.uint8)


def save(path, content=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = np.zeros((16, 24, 3), np.uint8) if content is None else content
    (content if isinstance(content, Image.Image) else Image.fromarray(content)).save(path)


def with_palette(values):
    image = Image.fromarray(values)
    image.putpalette(COLOURS[::-1].tobytes())
    return image


def read_one(root, mask, class_file=None, names=None):
    save(root / "images/a.jpg")
    save(root / "masks/a.png", mask)
    if class_file:
        (root / "labels.txt").write_text(class_file)
    dataset = layouts.read_folders(root, names)
    return dataset, dataset.split("all")[0].load().mask


@pytest.mark.parametrize(
    ("mask", "class_file", "names", "expected"),
    [
        (LABELS, "a\nb c\nd", ["a", "b c", "d"], LABELS),
        (with_palette(LABELS), None, ["class_0", "class_1", "class_2"], LABELS),
        (LABELS.astype(np.uint16), "a\nb\nc", ["a", "b", "c"], LABELS),
        (np.dstack([LABELS] * 3), "a\nb\nc", ["a", "b", "c"], LABELS),
        (LABELS + 1, "a\nb\nc", ["a", "b", "c"], LABELS),
        (LABELS * 50, None, ["class_0", "class_50", "class_100"], LABELS),
        (LABELS, "\ufeffa\r\n\r\nb\r\n", ["a", "b"], np.where(LABELS == 2, 255, LABELS)),
        ((LABELS > 0) * np.uint8(255), None, ["background", "foreground"], LABELS > 0),
        (
            np.tile(np.uint8([0] * 8 + [*range(240, 256)]), (16, 1)),
            None,
            ["background", "foreground"],
            LABELS > 0,
        ),
        (LABELS > 0, "crack", ["background", "crack"], LABELS > 0),
        (np.dstack([(LABELS > 0) * np.uint8(255)] * 3), "a\nb", ["a", "b"], LABELS > 0),
        (COLOURS[LABELS], None, ["#000000", "#008040", "#c80000"], LABELS),
        (COLOURS[LABELS], "200 0 0 c\n0 128 64 b\n0 0 0 a", ["c", "b", "a"], 2 - LABELS),
        (COLOURS[LABELS], "name,r,g,b\nVoid,0,0,0\nb,0,128,64\nc,200,0,0", ["b", "c"], LABELS - 1),
    ],
)
def test_masks_are_read_as_what_they_mean(mask, class_file, names, expected, tmp_path):
    dataset, found = read_one(tmp_path, mask, class_file)
    assert [category.name for category in dataset.classes] == names
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("mask", "class_file", "message"),
    [
        (LABELS * 2, "a\nb\nc", r"a\.png holds 4, but should hold classes from 0 to 2"),
        (LABELS[:8], None, r"a\.png is 24x8, but its image .* is 24x16"),
        (COLOURS[LABELS], "0 0 0 a\n0 128 64 b", r"a\.png holds #c80000"),
        (COLOURS[LABELS], "a\nb\nc", "R G B name"),
        (0 * LABELS, None, "nothing to tell apart"),
    ],
)
def test_doubtful_masks_are_refused(mask, class_file, message, tmp_path):
    with pytest.raises(DataError, match=message):
        read_one(tmp_path, mask, class_file)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{split}/{n}.jpg", "masks/{split}/{n}.png"),
        ("{split}/Images/{n}.JPG", "{split}/Labels/{n}_L.png"),
        ("{split}/{n}.png", "{split}annot/{n}.png"),
        ("{split}/{n}.jpg", "{split}/{n}_mask.png"),
        ("img_dir/{split}/{n}.jpg", "ann_dir/{split}/{n}.png"),
    ],
)
def test_pairs_go_by_name_even_when_one_is_missing(image, mask, tmp_path):
    for offset, split in enumerate(("train", "val")):
        for n in range(3):
            save(tmp_path / image.format(split=split, n=n))
            if n:
                save(
                    tmp_path / mask.format(split=split, n=n),
                    np.full_like(LABELS, 2 * offset + n - 1),
                )
    dataset = layouts.read_folders(tmp_path)
    found = {
        name: [r.load().mask[0, 0] for r in records] for name, records in dataset.splits.items()
    }
    assert found == {"train": [0, 1], "val": [2, 3]}
    assert "images without a mask: 2" in dataset.notes[0]


@pytest.mark.parametrize(
    "line",
    [
        "my pics/a b.jpg gt/a b.png",
        "my pics\\a b.jpg\tgt\\a b.png",
        'image,mask\n"my pics/a b.jpg","gt/a b.png"',
    ],
)
def test_list_files_take_spaces_and_other_separators(line, tmp_path):
    save(tmp_path / "my pics/a b.jpg")
    save(tmp_path / "gt/a b.png", LABELS)
    (tmp_path / "train.txt").write_text(f"{line}\n")
    (tmp_path / "test.txt").write_text("my pics/a b.jpg\n")
    dataset = layouts.read_lists(tmp_path, ("x", "y", "z"))
    assert list(dataset.splits) == ["train"]
    np.testing.assert_array_equal(dataset.split("train")[0].load().mask, LABELS)
    (tmp_path / "val.txt").write_text("\nmy pics/a b.jpg gt/gone.png\n")
    with pytest.raises(DataError, match=r"gone\.png does not exist"):
        layouts.read_lists(tmp_path).split("val")[0].load()


def test_image_does_not_take_another_splits_mask(tmp_path):
    for name in ("train/images/0.png", "test/images/0.png"):
        save(tmp_path / name)
    save(tmp_path / "train/masks/0.png", LABELS)
    assert list(layouts.read_folders(tmp_path).splits) == ["train"]


def test_own_masks_in_vocs_layout_have_their_own_classes(tmp_path):
    save(tmp_path / "JPEGImages/a.jpg")
    save(tmp_path / "SegmentationClass/a.png", LABELS > 0)
    assert len(public.read_voc(tmp_path).classes) == 2


def test_ade20k_counts_from_one(tmp_path):
    save(tmp_path / "ADEChallengeData2016/images/training/ADE_train_1.jpg")
    save(tmp_path / "ADEChallengeData2016/annotations/training/ADE_train_1.png", LABELS)
    dataset = public.read_ade20k(tmp_path)
    assert len(dataset.classes) == 150
    np.testing.assert_array_equal(dataset.split("train")[0].load().mask, LABELS - 1)


def test_voc_with_augmented_masks(tmp_path):
    for stem, folder in (("train", "SegmentationClass"), ("aug", "SegmentationClassAug")):
        save(tmp_path / f"JPEGImages/{stem}.jpg")
        save(tmp_path / f"{folder}/{stem}.png", with_palette(LABELS))
        (tmp_path / "ImageSets/Segmentation").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"ImageSets/Segmentation/{stem}.txt").write_text(stem)
    records = jobs.data("segmentation", {"data.path": str(tmp_path), "eval.enabled": False}).split(
        "train"
    )
    assert [record.mask_path.parent.name for record in records] == [
        "SegmentationClass",
        "SegmentationClassAug",
    ]


def test_real_sets(real_data):
    camvid = layouts.read_lists(real_data / "camvid")
    assert [len(camvid.classes), *map(len, camvid.splits.values())] == [11, 367, 101]
    assert "value 11" in camvid.notes[0]
    assert camvid.split("val")[0].load().mask.max() == 255

    voc = public.read_voc(real_data / "formats/voc2012").split("val")[0]
    np.testing.assert_array_equal(voc.load().mask, Image.open(voc.mask_path))

    cityscapes = public.read_cityscapes(real_data / "formats/cityscapes")
    (record,) = cityscapes.split("val")
    assert "aachen" in cityscapes.notes[0]
    train_ids = Image.open(str(record.mask_path).replace("labelIds", "labelTrainIds"))
    # The two files were shrunk apart from each other, and differ along a few borders.
    assert (record.load().mask == np.asarray(train_ids)).mean() > 0.99
