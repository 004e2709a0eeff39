"""What travels between four devices in each task's default step, with an accelerator's layers."""

import collections
import math
import re

import jax

from benchmarks.common import make_plan
from benchmarks.speed import rounds
from models.layers.ops import tuned_layers
from trainers.experiment import Experiment
from trainers.methods import BUILT_IN
from trainers.reporting import overview

_KINDS = "all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute|collective-broadcast"


def traffic(experiment: Experiment) -> dict[str, float]:
    """The values that each kind of collective yields in a step, per trained parameter."""
    with tuned_layers(False):
        program = experiment.lower().compile({"xla_backend_optimization_level": 0}).as_text()
    values: collections.Counter[str] = collections.Counter()
    for shapes, kind in re.findall(rf" = (.+?) ({_KINDS})(?:-start)?\(", program):
        for shape in re.findall(r"\[([\d,]*)\]", shapes):
            values[kind] += math.prod(int(side) for side in shape.split(",") if side)
    parameters = overview.count(experiment.step.trainable(experiment.state_shapes.weights.params))
    return {kind: count / parameters for kind, count in values.items()}


def run() -> None:
    """Before JAX has started, which fixes the number of devices."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    for task in BUILT_IN:
        found = ", ".join(f"{kind} {n:.3f}" for kind, n in traffic(make_plan(task, {})).items())
        rounds.row(
            f"Collectives of `{task}` on four devices, in values per trained parameter", found
        )
