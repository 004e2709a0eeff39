"""Every warp moves points and corners with the pixels."""

import numpy as np
import pytest

from input_pipelines import rotated_boxes
from input_pipelines.example import Example, Objects
from input_pipelines.transforms import crops, turning

SIDE = 120


def marked(rng):
    """A rotated box with a red and a green dot on it, and its other pixels blue."""
    rectangle = [
        *rng.uniform(45, 75, 2),
        rng.uniform(40, 50),
        rng.uniform(18, 24),
        rng.uniform(0, 7),
    ]
    corners = rotated_boxes.corners_of(np.array([rectangle]))
    points = corners[0].mean(0) + np.outer([-0.25, 0.25], corners[0, 1] - corners[0, 0])
    pixels = np.stack(np.meshgrid(*[np.arange(SIDE) + 0.5] * 2), -1)
    dots = [np.exp(-((pixels - x) ** 2).sum(-1) / 8) for x in points]
    sides = [corners[0, k] - corners[0, 0] for k in (1, 3)]
    inside = np.all([np.abs((pixels - corners[0].mean(0)) @ x) < x @ x / 2 for x in sides], 0)
    image = (255 * np.stack([*dots, inside], -1)).astype(np.uint8)
    keypoints = [np.column_stack([points, [2, 1]])]
    return Example(
        "",
        image,
        Objects.of(rotated_boxes.bounds(corners), [0], keypoints=keypoints, corners=corners),
    )


def samples(targets, window, crop):
    preprocessor = turning.TurningPreprocessor((96, 128), False, 2, targets)
    augment = turning.TurningAugmentation(preprocessor, window, (0.8, 1.2), 0.05, 180, 0.5)
    augment = crops.CroppedAugmentation(augment, crop) if crop else augment
    for seed in range(25):
        rng = np.random.default_rng(seed)
        yield augment(marked(rng), rng)


def centre_of(weights):
    pixels = np.stack(np.meshgrid(*(np.arange(x) + 0.5 for x in weights.shape[::-1])), -1)
    return (pixels * weights[..., None]).sum((0, 1)) / weights.sum()


@pytest.mark.parametrize(("window", "crop"), [(0, 0), (96, 0), (0, 110)])
def test_keypoints_stay_on_their_dots_and_swap_in_a_mirror(window, crop):
    orders = set()
    for sample in samples(turning.KeypointTargets(2, (1, 0)), window, crop):
        keypoints, image = sample["keypoints"][0], sample["image"].astype(float)
        if (keypoints[:, :2].min() < 6) or (
            keypoints[:, :2] > np.array(image.shape[1::-1]) - 6
        ).any():
            continue
        red_first = keypoints[0, 2] == 2
        orders.add(red_first)
        red = image[..., 0] - image[..., 1]
        for point, dot in zip(
            keypoints if red_first else keypoints[::-1], (red, -red), strict=True
        ):
            np.testing.assert_allclose(centre_of(dot.clip(0)), point[:2], atol=0.2)
        box = sample["boxes"][0]
        assert (keypoints[:, :2] >= box[:2]).all()
        assert (keypoints[:, :2] <= box[2:]).all()
    assert orders == {True, False}


@pytest.mark.parametrize(("window", "crop"), [(0, 0), (96, 0), (0, 110)])
def test_rectangles_stay_on_their_pixels(window, crop):
    for sample in samples(turning.rotated_targets, window, crop):
        (x, y, width, height, angle), image = sample["rectangles"][0], sample["image"]
        rows, columns = np.nonzero(image[..., 2] > 200)
        offsets = (columns + 0.5 - x + 1j * (rows + 0.5 - y)) * np.exp(-1j * angle)
        assert np.abs(offsets.real).max() < width / 2 + 1
        assert np.abs(offsets.imag).max() < height / 2 + 1
        assert len(rows) > 0.5 * width * height


@pytest.mark.parametrize("matrix", [[[2, 0, 1], [0, 2, 3]], [[0, -1, 130], [1, 0, 0]]])
def test_a_box_with_keypoints_is_exact_at_quarter_turns(matrix):
    example, matrix = marked(np.random.default_rng(0)), np.array(matrix, float)
    corners = example.objects.boxes.reshape(2, 2) @ matrix[:, :2].T + matrix[:, 2]
    found = turning.KeypointTargets(2, None)(example, matrix, (300, 300))["boxes"]
    np.testing.assert_allclose(found, rotated_boxes.bounds(corners[None]), atol=1e-4)
