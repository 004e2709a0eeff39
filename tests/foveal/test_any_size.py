"""The nodes that resize for an exported model, against what its task does in Python."""

import numpy as np
import pytest

from input_pipelines.example import Example
from input_pipelines.synthetic import scenes
from tests.support import jobs

any_size = pytest.importorskip("foveal.exporting.any_size", reason="needs foveal[onnx]")

SIZES = [(64, 96), (1, 1), (7, 300), (31, 20), (192, 288), (333, 250), (1201, 1700)]


@pytest.mark.parametrize(
    ("task", "overrides"),
    [
        ("centernet", {}),
        ("classification", {}),
        ("detr", {}),
        ("detr", {"data.by_orientation": True, "data.whole_cells": False}),
        ("mask_detr", {}),
        ("keypoints", {}),
        ("segmentation", {"data.long_side": (200, 300), "data.canvas": 320}),
    ],
)
def test_the_graph_makes_the_tasks_own_canvas(task, overrides):
    task = jobs.experiment(task, {"data.image_size": (64, 96)} | overrides).task
    rng = np.random.default_rng(0)
    images = [rng.integers(0, 256, (*size, 3), np.uint8) for size in SIZES]
    images.append(np.pad(scenes.blotches((90, 70)).image, ((20, 33), (0, 0), (0, 0))))
    images.append(np.pad(images[0], ((0, 0), (0, 40), (0, 0)), constant_values=255))
    for image in images:
        own = task.views(Example("", image))[0].sample
        made = any_size.network_inputs(image[None], task.framing())
        if "extent" in own:
            assert made["extent"][0].tolist() == own["extent"].tolist()
        if task.problem == "segmentation" and len(image) > 900:
            continue  # From a third down, `resize` averages at once, and `warp` in two steps.
        rows, columns = np.minimum(own["image"].shape[:2], made["image"].shape[1:3])
        canvases = own["image"][:rows, :columns], made["image"][0, :rows, :columns]
        if task.problem == "segmentation":
            rows, columns = np.rint(task.resize_rule(image)).astype(int)
            canvases = [x[:rows, :columns] for x in canvases]
        np.testing.assert_allclose(*canvases, atol=1, err_msg=str(image.shape))
        if len(image) > 900:  # Equal but for ties, or a large photo's boxes would move by pixels.
            assert (canvases[0] != canvases[1]).mean() < 0.02
