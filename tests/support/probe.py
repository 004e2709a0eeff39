"""Measures a saved run on whatever devices this process has: loss, gradients and scores.

Usage: python -m tests.support.probe TASK WORKDIR OUTPUT.npz SHARD_STATE [cluster flags]
"""

import pickle
import sys

import jax
import numpy as np

from tests.support import jobs
from trainers.distributed import hosts
from trainers.evaluation import Validator
from trainers.initialization import restored_state
from trainers.runs import checkpoint_manager

# It divides among neither two hosts nor four devices.
VALIDATION_SIZE = 7


def require_halves_to_merge(task, outputs, whole):
    """As two hosts would score them, which costs no further process."""
    halves = task.evaluator(), task.evaluator()
    for index, (example, prediction, *_) in enumerate(outputs):
        halves[index % 2].add(index, task.truth(example), prediction)
    halves[0].merge(pickle.loads(pickle.dumps(halves[1])))
    for key, value in halves[0].compute().items():
        np.testing.assert_allclose(value, whole[f"val/{key}"], err_msg=key)


def measure(task, workdir, shard_state):
    overrides = {"train.shard_state": shard_state}
    experiment = jobs.experiment(task, overrides)
    mesh, state = (
        experiment.mesh,
        restored_state(experiment, checkpoint_manager.locate(str(workdir), "last")[1]),
    )
    validator = Validator(experiment.task, experiment.dataset.splits["val"][:VALIDATION_SIZE], mesh)
    outputs = []
    results = validator(state.for_inference, observe=outputs.append).values
    if jax.process_count() == 1:
        require_halves_to_merge(experiment.task, outputs, results)

    batch = mesh.put_batch(experiment.stream.batch(0))

    with jax.enable_x64(True):
        experiment = jobs.experiment(task, overrides)
        for method in (experiment.task, getattr(experiment.task, "detector", experiment.task)):
            method.dtype = np.float64
            vars(method).pop("model", None)
        weights = jax.tree.map(lambda x: x.astype(np.float64), state.weights)
        placed = mesh.put_state(state._replace(weights=weights))
        assert shard_state != all(x.is_fully_replicated for x in jax.tree.leaves(placed))
        grads, terms, _ = mesh.fetch(jax.jit(experiment.step.gradients)(placed, batch))
    return results | terms | {f"grad/{name}": grad for name, grad in grads.items()}


if __name__ == "__main__":
    task, workdir, output, shard_state, *cluster = sys.argv[1:]
    if cluster:
        address, count, index = (flag.partition("=")[2] for flag in cluster)
        hosts.Cluster(address, int(count), int(index)).join()
    results = measure(task, workdir, shard_state == "True")
    if hosts.is_primary():
        np.savez(output, **results)
