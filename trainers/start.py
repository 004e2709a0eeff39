"""The state that a run starts from: random, pretrained, another run's weights, or a checkpoint."""

import functools
import math
from collections.abc import Iterable, Mapping

import jax
import numpy as np

from trainers.config.values import Values
from trainers.errors import ConfigError
from trainers.machines import backend
from trainers.optim import patterns
from trainers.plan import Plan
from trainers.reporting import console
from trainers.runs import keeper
from trainers.runs.checkpoint import Checkpoint
from trainers.state import Tensors, TrainState, Weights, by_name, inference_weights


def fresh_state(plan: Plan) -> TrainState:
    """As host arrays. Weights from elsewhere are read first, so that a bad source fails early."""
    loaded = _pretrained(plan) | _from_other_run(plan)

    def draw(key: jax.Array) -> Tensors:
        weights = plan.random_weights(key)
        return {n: x for n, x in (weights.params | weights.batch_stats).items() if n not in loaded}

    once = functools.partial(jax.jit, compiler_options=backend.compiler_options(runs_once=True))
    # This generator compiles several times faster than the default one.
    tensors = (
        jax.device_get(once(draw)(jax.random.key(plan.config.seed, impl="unsafe_rbg"))) | loaded
    )
    weights = Weights(
        *({name: tensors[name] for name in part} for part in plan.state_shapes.weights)
    )
    return jax.device_get(once(plan.step.first_state)(weights))


def network_settings(source: str, task: str) -> Values:
    """What shaped another run's network, so that one started from its weights can match it."""
    record = keeper.locate(source)[0].record()
    if record is None or record.values["task"] != task:
        return {}
    shaping = (
        key for key in record.values if key.startswith("model.") and key != "model.pretrained"
    )
    return {key: record.values[key] for key in shaping}


def restored_state(plan: Plan, checkpoint: Checkpoint) -> TrainState:
    """As host arrays."""
    saved, wanted = checkpoint.arrays(), by_name(plan.state_shapes)
    misfits = [n for n in wanted if n not in saved or saved[n].shape != wanted[n].shape]
    if misfits := misfits + [name for name in saved if name not in wanted]:
        raise ConfigError(
            f"{checkpoint.path} is for another network or optimizer: {_listed(misfits, 4)} differ. "
            "To take only its weights, use --config.model.init_from."
        )
    return jax.tree.unflatten(
        jax.tree.structure(plan.state_shapes), [saved[name] for name in wanted]
    )


def _shapes(plan: Plan) -> dict[str, tuple[int, ...]]:
    weights = plan.state_shapes.weights
    return {name: x.shape for name, x in (weights.params | weights.batch_stats).items()}


def _pretrained(plan: Plan) -> Tensors:
    if not plan.config.model.pretrained:
        return {}
    tensors, shapes = dict(plan.task.pretrained()), _shapes(plan)
    modules = {name.partition("/")[0] for name in tensors}
    absent = [name for name in shapes if patterns.matches(name, modules) and name not in tensors]
    if misfits := absent + [name for name, x in tensors.items() if shapes.get(name) != x.shape]:
        raise ConfigError(
            f"model.pretrained={plan.config.model.pretrained} does not fit model.name="
            f"{plan.config.model.name}: {_listed(misfits, 4)} differ."
        )
    console.say(f"Starting from pretrained weights for {', '.join(sorted(modules))}.")
    return tensors


def _from_other_run(plan: Plan) -> Tensors:
    model = plan.config.model
    if not model.init_from:
        return {}
    _, checkpoint = keeper.locate(model.init_from)
    weights, shapes = inference_weights(checkpoint.arrays()), _shapes(plan)
    offered: Mapping[str, np.ndarray] = weights.params | weights.batch_stats
    patterns.require_matches("model.init_only", model.init_only, shapes)
    wanted = [name for name in shapes if patterns.matches(name, model.init_only or ["*"])]
    taken = {n: offered[n] for n in wanted if n in offered and offered[n].shape == shapes[n]}
    if not taken:
        raise ConfigError(f"model.init_from: no tensor in {checkpoint.path} fits this network.")
    console.say(f"Starting from {len(taken)} of {len(shapes)} tensors of {checkpoint.path}.")
    if 2 * sum(x.size for x in taken.values()) < sum(math.prod(shapes[name]) for name in wanted):
        console.warn("Most of the network does not fit that run's, and starts untrained.")
    left = {
        "not asked for": [name for name in shapes if name not in wanted],
        "missing there": [name for name in wanted if name not in offered],
        "of another shape": [name for name in wanted if name in offered and name not in taken],
        "with no place here": [name for name in offered if name not in shapes],
    }
    for reason, names in left.items():
        if names:
            console.say(
                f"  Not loaded, {reason}: {', '.join(_by_module(names, shapes.keys() | offered))}"
            )
    return taken


def _by_module(names: list[str], every: Iterable[str]) -> list[str]:
    """The names, with each module that is listed whole written as `module/*`."""
    others = set(every) - set(names)

    def shortest(name: str) -> str:
        modules = (name[: end + 1] for end, letter in enumerate(name) if letter == "/")
        whole = (m for m in modules if not any(other.startswith(m) for other in others))
        return next((f"{module}*" for module in whole), name)

    return list(dict.fromkeys(map(shortest, names)))


def _listed(names: list[str], most: int) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
