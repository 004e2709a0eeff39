"""Tiles at test time, and crops in training, for large images with small objects."""

import dataclasses

import cv2
import numpy as np
import pytest

import foveal
from input_pipelines import instance_masks
from input_pipelines.example import Example, Objects
from input_pipelines.instance_masks import ROIMasks
from input_pipelines.predictions import Detections, Instances
from input_pipelines.transforms import crops
from tests.support import cases, jobs
from trainers.inference import object_tiles

SIZE = (300, 400)


def discs(seed):
    """Discs of up to twice a tile's side, of which no two of a class touch."""
    rng, cut = np.random.default_rng(seed), []
    for x, y, radius in [(100, 150, 95), (260, 70, 40), (330, 220, 50), (230, 260, 8)]:
        centre = (rng.integers(-4, 5, 2) + np.array([x, y])).tolist()
        mask = cv2.circle(np.zeros(SIZE, np.uint8), centre, radius, 1, -1)
        cut.append(instance_masks.cut(mask > 0))
    objects = Objects.of([box for box, _ in cut], [0, 0, 1, 1])
    return Example("", np.zeros((*SIZE, 3), np.uint8), objects, instances=[x for _, x in cut])


def perfectly_found(tile, masks):
    boxes, scores = tile.objects.boxes.astype(int), np.full(len(tile.objects), 0.9)
    if not masks:
        return Detections(boxes.astype(float), scores, tile.objects.labels)
    found = ROIMasks(boxes, tile.instances, tile.image.shape[:2])
    return Instances(boxes, scores, tile.objects.labels, masks=found)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("masks", [False, True])
def test_objects_across_seams_come_back_whole_and_once(masks, seed):
    example, tiles = discs(seed), object_tiles.windows(SIZE, (100, 120), None)
    parts = [perfectly_found(crops.crop(example, tile), masks) for tile in tiles]
    found = object_tiles.joined(parts, tiles, SIZE)
    found, order = found[np.argsort(found.boxes[:, 1])], np.argsort(example.objects.boxes[:, 1])
    np.testing.assert_allclose(found.boxes, example.objects.boxes[order], atol=4)
    assert found.scores.min() > 0.8
    if masks:
        np.testing.assert_array_equal(np.asarray(found.masks), cases.whole_masks(example)[order])


def test_a_fragment_that_the_next_tile_does_not_confirm_scores_low():
    tiles = object_tiles.windows((100, 160), (100, 100), None)
    fragment = Detections(np.array([[85.0, 10, 100, 30]]), np.array([0.9]), np.array([0]))
    found = object_tiles.joined([fragment, fragment.select(slice(0))], tiles, (100, 160))
    assert found.scores.tolist() == pytest.approx([0.225])


@pytest.mark.parametrize("task", ["centernet", "fcis"])
def test_a_window_tiles_the_prediction(task, tiny_run):
    tile = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    plain = foveal.load(tiny_run(task))(tile, threshold=0)
    tiled = foveal.load(tiny_run(task), overrides={"test.window": 32, "test.stride": 32})
    found = tiled(np.hstack([tile, tile]), threshold=0)
    assert len(found) == 2 * len(plain) > 0
    right = found[found.boxes[:, 0] >= 32]
    np.testing.assert_allclose(
        np.sort(right.boxes[:, 0]) - 32, np.sort(plain.boxes[:, 0]), atol=0.01
    )


@pytest.mark.parametrize(("side", "cropped"), [(16, True), (200, False)])
def test_large_images_with_small_objects_are_cropped(side, cropped, tmp_path):
    image = np.zeros((1500, 2000, 3), np.uint8)
    image[700 : 700 + side, 900 : 900 + side] = 255
    line = f"0 {(900 + side / 2) / 2000} {(700 + side / 2) / 1500} {side / 2000} {side / 1500}"
    cases.put(tmp_path, {"a.jpg": image, "a.txt": line})
    overrides = {"data.path": str(tmp_path), "data.image_size": None, "augment.colour": 0}
    experiment = jobs.experiment("centernet", overrides)
    assert experiment.config.test.window == ((512, 512) if cropped else None)
    batch = experiment.stream.batch(0)
    boxes = batch["boxes"][:, 0].astype(int).clip(1)
    assert (boxes[:, 2] - boxes[:, 0]).max() > 6
    for pixels, (x0, y0, x1, y1) in zip(batch["image"], boxes, strict=True):
        assert (pixels[y0 + 2 : y1 - 1, x0 + 2 : x1 - 1] > 100).all()


def test_a_crop_has_room_for_all_that_any_window_shows():
    corners = np.random.default_rng(0).uniform(0, 380, (200, 2))
    objects = Objects.of(np.hstack([corners, corners + 9]), [0] * 200)
    example = dataclasses.replace(discs(0), objects=objects, instances=None)
    room = len(crops.CroppedRecord(example, 64).objects)
    shown = [
        len(crops.random_crop(example, 64, np.random.default_rng(n)).objects) for n in range(99)
    ]
    assert max(shown) <= room < 50
