"""The scale of images of over 8 bits is fitted to the training images, and survives outliers."""

import numpy as np
import pytest
import tifffile

from tests.support import cases, jobs
from trainers.inference.reading import reader_of


def ramp(seed, white, dtype):
    """Noise from 0 to `white`, whose mean is half of that."""
    return (np.random.default_rng(seed).random((40, 60)) * white).astype(dtype)


def experiment(root, train, val):
    for split, images in (("train", train), ("val", val)):
        for number, image in enumerate(images):
            cases.put(root, {f"{split}/{number}.txt": "0 .5 .5 .5 .5", "classes.txt": "spot"})
            tifffile.imwrite(root / f"{split}/{number}.tif", image)
    return jobs.experiment("centernet", {"data.path": str(root)})


def means(run, split="train"):
    return {x.name: x.load().image.mean() for x in run.dataset.splits[split]}


@pytest.mark.parametrize(
    ("white", "dtype", "hot"),
    [(1, np.float32, 1.01), (1, np.float32, 900), (1023, np.uint16, 65535)],
)
def test_a_hot_pixel_changes_no_range(white, dtype, hot, tmp_path):
    images = [ramp(seed, white, dtype) for seed in range(6)]
    images[0][3, 3] = images[5][3, 3] = hot
    run = experiment(tmp_path, images[:5], images[5:])
    assert run.config.data.value_range == (0, white)
    assert list(means(run).values()) == pytest.approx([127] * 5, abs=5)


def test_neither_validation_nor_one_odd_image_changes_the_range(tmp_path):
    train = [ramp(seed, 1023, np.uint16) for seed in range(5)] + [ramp(9, 65535, np.uint16)]
    run = experiment(tmp_path, train, [ramp(10, 4095, np.uint16)])
    assert run.config.data.value_range == (0, 1023)
    assert "far brighter, and clipped: 2, as train/5.tif" in " ".join(run.dataset.notes)


def test_floats_far_from_any_usual_range_are_not_black(tmp_path):
    images = [ramp(seed, 3.5, np.float32) for seed in range(3)]
    assert min(means(experiment(tmp_path, images[:2], images[2:])).values()) > 120


def test_each_sample_type_has_its_own_range_however_rare(tmp_path):
    plain = [ramp(seed, 255, np.uint8) for seed in range(100)]
    plain[41], plain[43] = ramp(200, 1000, np.uint16), ramp(201, 4000, np.uint16)
    plain[45] = ramp(202, 1, np.float32)
    run = experiment(tmp_path, plain, [ramp(203, 1, np.float32)])
    found = [means(run)[f"train/{number}.tif"] for number in (41, 43, 45)]
    assert found == pytest.approx([31, 124, 127], abs=4)
    predicted = reader_of(run.task).read("", tmp_path / "val/0.tif").image.mean()
    assert predicted == means(run, "val")["val/0.tif"] == pytest.approx(127, abs=4)
