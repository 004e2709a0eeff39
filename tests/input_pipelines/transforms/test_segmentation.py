import dataclasses

import jax
import numpy as np
import pytest

from input_pipelines.example import Example
from input_pipelines.transforms.segmentation import ResizeRule, SegmentationAugmentation
from trainers.inference import tiling

MASK = (np.arange(45)[:, None] // 15 + np.arange(70) // 35 * 3).astype(np.uint8)
EXAMPLE = Example("", np.repeat(MASK[..., None] * 20, 3, -1), mask=MASK)
PLAIN = SegmentationAugmentation((48, 80), ResizeRule(), (1, 1), 0, (1, 1), 0, 0, 0, 0, 0, 0)


def draws(count=20, **changes):
    augment = dataclasses.replace(PLAIN, **changes)
    return [augment(EXAMPLE, np.random.default_rng(seed)) for seed in range(count)]


def test_padding_is_right_and_below():
    (sample,) = draws(1)
    np.testing.assert_array_equal(
        sample["mask"], np.pad(MASK, ((0, 3), (0, 10)), constant_values=255)
    )
    np.testing.assert_array_equal(sample["image"][:45, :70], EXAMPLE.image)
    assert (sample["image"][45:] == 128).all()


def test_mask_follows_the_image_through_every_warp():
    for sample in draws(
        size=(40, 40), scale=(0.7, 2), aspect=(0.5, 2), rotation=30, flip=0.5, flip_vertical=0.5
    ):
        expected = np.where(sample["mask"] == 255, 128, sample["mask"] * 20)
        assert (sample["image"][..., 0] == expected).mean() > 0.8
        assert set(np.unique(sample["mask"])) <= {*range(6), 255}


def test_scales_come_in_steps_after_the_sizing():
    samples = draws(size=(99, 99), sizing=ResizeRule((1, 40)), scale=(0.5, 1.5), scale_step=0.5)
    assert {(sample["mask"][0] != 255).sum() for sample in samples} == {20, 40, 60}
    assert (draws(1, sizing=ResizeRule(fixed=(48, 80)))[0]["mask"] != 255).all()


@pytest.mark.parametrize("change", [{"colour": 0.5}, {"hue": 18}, {"blur": 0.5}], ids=str)
def test_colour_changes_come_sometimes_and_leave_the_mask(change):
    image = np.random.default_rng(0).integers(0, 256, (48, 80, 3), np.uint8)
    example, augment = Example("", image, mask=image[..., 0]), dataclasses.replace(PLAIN, **change)
    samples = [augment(example, np.random.default_rng(seed)) for seed in range(30)]
    assert {np.array_equal(sample["image"], image) for sample in samples} == {True, False}
    assert all(np.array_equal(sample["mask"], example.mask) for sample in samples)


@pytest.mark.reference
def test_sliding_window(reference):
    r = reference("segmentation")
    image = r["slide_image"][0]
    size, blank = image.shape[:2], Example("", np.zeros(image.shape, np.uint8))
    tiles = [
        tile for _, tile in tiling.Tiling(ResizeRule(), window=(8, 12), stride=(5, 9)).cut(blank)
    ]
    layout = ("NHWC", "HWIO", "NCHW")
    logits = [
        jax.lax.conv_general_dilated(
            image[None, t.rows, t.columns],
            r["slide_kernel"],
            (1, 1),
            "SAME",
            dimension_numbers=layout,
        )[0]
        for t in tiles
    ]
    found = np.stack(list(tiling.mean_logits(tiles, np.array(logits), size)), -1)
    np.testing.assert_allclose(found, r["slide_logits"][0], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "views"),
    [
        ({}, 1),
        ({"scales": (1, 2), "flip": True, "flip_vertical": True}, 8),
        ({"window": (32, 40), "flip": True}, 12),
    ],
)
def test_a_perfect_network_gives_back_the_mask(options, views):
    samples, tiles = zip(*tiling.Tiling(ResizeRule(), **options).cut(EXAMPLE), strict=True)
    logits = [(sample["mask"] == np.arange(6)[:, None, None]).astype("f") for sample in samples]
    assert len(tiles) == views
    np.testing.assert_array_equal(
        tiling.best_classes(tiling.mean_logits(tiles, logits, MASK.shape)), MASK
    )


def test_few_buckets_hold_every_size():
    assert all(side <= tiling.bucket(side) < max(1.5 * side, side + 32) for side in range(1, 3000))
    assert {tiling.bucket(side) for side in range(200, 513)} == {256, 384, 512}
