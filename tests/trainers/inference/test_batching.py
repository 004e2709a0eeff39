import numpy as np

from input_pipelines.example import Example, Objects
from tests.support import jobs
from trainers import initialization
from trainers.inference.batching import Inference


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
