import numpy as np
import pytest

from input_pipelines.example import Example, Objects
from tests.support import jobs
from trainers import initialization
from trainers.config.files import load_file
from trainers.inference.batching import Inference
from trainers.saved_run import SavedRun


def test_mixed_shapes_come_back_once_in_order_with_the_same_results():
    experiment, rng = jobs.experiment("toy"), np.random.default_rng(0)
    weights, label = initialization.fresh_state(experiment).weights, Objects.of([[0, 0, 1, 1]], [0])
    # Rare shapes, at every distance from each other up to past the limit on waiting.
    tall = set(np.cumsum(np.repeat(np.arange(12, 20), 2)))
    examples = [
        Example(str(i), rng.integers(0, 256, (12 if i in tall else 8, 8, 3), np.uint8), label)
        for i in range(250)
    ]
    single, paired = (
        list(Inference(experiment.task, experiment.mesh, n, True)(weights, examples))
        for n in (1, 2)
    )
    assert [result.example.name for result in paired] == [example.name for example in examples]
    np.testing.assert_allclose(
        *([r.losses["entropy"] for r in results] for results in (single, paired)), 1e-5
    )


@pytest.mark.parametrize("task", ["detr", "mask_detr", "centernet", "fcis", "segmentation"])
def test_images_of_many_sizes_give_few_shapes_to_compile(task):
    if task == "detr":
        model = SavedRun.published(load_file(task), "predict").task
    else:
        model = jobs.experiment(task).task
    sizes = np.random.default_rng(0).integers(100, 900, (60, 2))
    views = [model.views(Example("", np.zeros((*size, 3), np.uint8)))[0] for size in sizes]
    assert len({view.sample["image"].shape for view in views}) <= (
        8 if task != "segmentation" else 25
    )
