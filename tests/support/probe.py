"""Measures a saved run on whatever devices this process has: loss, gradients and scores.

Usage: python -m tests.support.probe TASK WORKDIR OUTPUT.npz SHARD_STATE [cluster flags]
"""

import sys

import jax
import numpy as np

from tests.support import jobs
from trainers.evaluation import Validator
from trainers.machines import hosts
from trainers.runs import keeper
from trainers.start import restored_state

# It divides among neither two hosts nor four devices.
VALIDATION_SIZE = 7


def measure(task, workdir, shard_state):
    overrides = {"train.shard_state": shard_state}
    plan = jobs.plan(task, overrides)
    layout, state = plan.layout, restored_state(plan, keeper.locate(str(workdir), "last")[1])
    validator = Validator(plan.task, plan.dataset.splits["val"][:VALIDATION_SIZE], layout)
    results = validator(state.for_inference).values

    batch = layout.put_batch(plan.stream.batch(0))

    with jax.enable_x64(True):
        plan = jobs.plan(task, overrides)
        plan.task.dtype = np.float64
        vars(plan.task).pop("model", None)
        weights = jax.tree.map(lambda x: x.astype(np.float64), state.weights)
        placed = layout.put_state(state._replace(weights=weights))
        assert shard_state != all(x.is_fully_replicated for x in jax.tree.leaves(placed))
        grads, terms, _ = layout.fetch(jax.jit(plan.step.gradients)(placed, batch))
    return results | terms | {f"grad/{name}": grad for name, grad in grads.items()}


if __name__ == "__main__":
    task, workdir, output, shard_state, *cluster = sys.argv[1:]
    if cluster:
        address, count, index = (flag.partition("=")[2] for flag in cluster)
        hosts.Cluster(address, int(count), int(index)).join()
    results = measure(task, workdir, shard_state == "True")
    if hosts.is_primary():
        np.savez(output, **results)
