"""The share of FCIS's step that its convolutional network does not account for."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.common import make_plan
from benchmarks.speed import rounds, steps
from trainers import initialization
from trainers.state import nested


def run(name: str, data: Path | None) -> None:
    """The rest is proposals, NMS, sampling, pooling, targets, losses and the optimizer."""
    experiment = make_plan("fcis", {"data.path": data and str(data), "train.devices": 1})
    weights = jax.device_put(initialization.fresh_state(experiment).weights)
    inputs = experiment.task.inputs(jax.device_put(experiment.stream.batch(0)))
    frozen = weights.batch_stats.keys() - experiment.step.trainable(weights.batch_stats).keys()

    def network(trainable: Any, weights: Any, inputs: Any) -> jax.Array:
        variables = weights._replace(params=weights.params | trainable).variables()
        variables["frozen"] = nested(dict.fromkeys(frozen, True))
        maps, _ = experiment.task.model.apply(variables, *inputs, mutable=["batch_stats"])
        return jnp.stack([jnp.square(x).sum() for x in maps]).sum()

    gradient, arguments = (
        jax.jit(jax.grad(network)),
        (experiment.step.trainable(weights.params), weights),
    )
    turn = range(steps.per_turn())
    alone = rounds.timed(
        lambda: jax.block_until_ready([gradient(*arguments, inputs) for _ in turn])
    )
    whole, part = rounds.in_turns(steps.stepping(experiment), alone, rounds=11, warm_up=2)
    share = rounds.spread(1 - part / whole, ".0%")
    rounds.row(f"FCIS's step outside its convolutional network, {name}", share)
