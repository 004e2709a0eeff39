"""The time from a 300x300 depth array to a grasp with GGCNN, which must be under 20 ms."""

import sys
import time

import jax
import numpy as np

from benchmarks.common import make_plan
from input_pipelines.grasping import depth
from input_pipelines.loader import stack
from trainers import initialization
from trainers.state import Weights
from trainers.task import Batch

SIDE, ROUNDS, GOAL_MS = 300, 200, 20

if __name__ == "__main__":
    published = {"model.max_opening": 150, "test.blur": 2, "test.peak_distance": 20}
    experiment = make_plan("ggcnn", {"model.name": "ggcnn", "data.short_side": SIDE} | published)
    task, weights = experiment.task, jax.device_put(initialization.fresh_state(experiment).weights)
    array = experiment.dataset.splits["val"][0].load().depth
    assert array is not None
    array[100:130, 100:160] = 0  # Real cameras leave holes.

    @jax.jit
    def forward(weights: Weights, batch: Batch) -> object:
        return task.decode(task.model.apply(weights.variables(), *task.inputs(batch)))

    def milliseconds() -> float:
        began, example = time.perf_counter(), depth.example("frame", array, None)
        views = task.views(example)
        decoded = jax.device_get(forward(weights, stack([views[0].sample])))
        assert len(task.merge(example, views, [jax.tree.map(lambda x: x[0], decoded)]))
        return 1000 * (time.perf_counter() - began)

    low, median, high = np.quantile([milliseconds() for _ in range(ROUNDS)][20:], (0.25, 0.5, 0.75))
    print(f"{median:.1f} ms (quartiles {low:.1f} to {high:.1f})")
    sys.exit(bool(median >= GOAL_MS))
