"""Each option must change the result, and in the right way."""

import numpy as np
import pytest

from input_pipelines.example import Example, Objects
from input_pipelines.instance_masks import ROIMasks
from input_pipelines.predictions import Instances
from models.centernet.network import CenterMaps
from tests.support import jobs
from trainers.inference import flips_and_scales

BLANK = Example("", np.zeros((64, 64, 3), np.uint8))


def test_instances_found_in_the_mirror_image_come_back_in_place():
    image, triangle = np.zeros((20, 30, 3), np.uint8), np.tri(4, 6, dtype=bool)
    example = Example("", image, Objects.of([(2, 3, 8, 7)], [0]), instances=[triangle])

    def perfect(seen, scale):
        boxes = seen.objects.boxes.astype(int)
        masks = ROIMasks(boxes, seen.instances, (20, 30))
        return Instances(boxes, np.ones(1), seen.objects.labels, [], masks)

    parts = flips_and_scales.views(example, perfect, (1,), flip=True)
    assert parts[1].boxes.tolist() == [[22, 3, 28, 7]]
    masks = np.asarray(flips_and_scales.pooled(example, parts, flip=True).masks)
    np.testing.assert_array_equal(masks[:, 3:7, 2:8], [triangle] * 2)


@pytest.mark.parametrize("task", ["centernet", "fcis"])
def test_each_scale_is_a_view_of_its_size(task):
    views = jobs.experiment(task, {"test.scales": (1, 2)}).task.views(BLANK)
    assert [view.sample["image"].shape[0] for view in views] == [32, 64]


def test_boxes_from_every_scale_are_pooled_in_the_images_pixels():
    task = jobs.experiment("centernet", {"test.scales": (1, 2)}).task
    decoded = [(np.array([[4.0, 4, 8, 8]]), np.ones(1), np.zeros(1, int))] * 2
    found = task.merge(BLANK, task.views(BLANK), decoded)
    np.testing.assert_allclose(found.boxes, [[8, 8, 16, 16], [4, 4, 8, 8]])


@pytest.mark.parametrize(("flip", "expected"), [(False, [1, 1, 3, 3]), (True, [2, 2, 2, 2])])
def test_centernet_averages_its_maps_with_the_mirror_images(flip, expected):
    maps = CenterMaps(*[np.array([1.0, 1, 3, 3]).reshape(1, 1, 4, 1)] * 3)
    task = jobs.experiment("centernet", {"test.flip": flip}).task
    [found] = task.infer(lambda images: [maps], {"image": BLANK.image[None]})
    assert found.size.ravel().tolist() == expected


@pytest.mark.parametrize(
    ("kind", "scores"), [("off", [0.9, 0.8]), ("plain", [0.9]), ("soft", [0.9, 0.11])]
)
def test_nms_acts_on_a_duplicate(kind, scores):
    task = jobs.experiment("centernet", {"test.nms": kind}).task
    twice = np.array([[4.0, 4, 20, 20]] * 2), np.array([0.9, 0.8]), np.zeros(2, int)
    assert task.merge(BLANK, task.views(BLANK), [twice]).scores == pytest.approx(scores, abs=0.01)
