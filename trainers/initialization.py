"""The state that a run starts from: random, pretrained, another run's weights, or a checkpoint."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from trainers import class_heads
from trainers.config.config import Config
from trainers.distributed import backend
from trainers.errors import ConfigError
from trainers.experiment import Experiment
from trainers.optim import patterns
from trainers.reporting import console
from trainers.runs import migration
from trainers.runs.checkpoint import Checkpoint
from trainers.runs.original_file import OriginalFile
from trainers.runs.weights_file import locate_model
from trainers.state import Tensors, TrainState, Weights, by_name, inference_weights


def fresh_state(experiment: Experiment) -> TrainState:
    """The `TrainState` of step 0, as NumPy arrays."""
    return jax.device_get(
        _jit_once(experiment, experiment.step.first_state)(first_weights(experiment))
    )


def _jit_once(experiment: Experiment, function: Callable[..., Any]) -> Callable[..., Any]:
    options = backend.compiler_options(experiment.config.train, runs_once=True)
    return jax.jit(function, compiler_options=options)


def first_weights(experiment: Experiment, key: jax.Array | None = None) -> Weights:
    """Pretrained or taken from another run as far as the config says, and else random."""
    # Weights from elsewhere are read first, so that a bad source fails early.
    pretrained, (taken, heads) = _pretrained(experiment), _from_other_run(experiment)
    loaded = pretrained | taken

    def draw(key: jax.Array) -> Tensors:
        weights = experiment.random_weights(key)
        return {n: x for n, x in (weights.params | weights.batch_stats).items() if n not in loaded}

    if key is None:  # This generator compiles several times faster than the default one.
        key = jax.random.key(experiment.config.seed, impl="unsafe_rbg")
    tensors = jax.device_get(_jit_once(experiment, draw)(key)) | loaded
    tensors |= {name: np.where(np.isnan(x), tensors[name], x) for name, x in heads.items()}
    parts = ({name: tensors[name] for name in part} for part in experiment.state_shapes.weights)
    return Weights(*parts)


def inherit_network(config: Config) -> None:
    """Shapes the network like that of the run in `model.init_from`, if there is one."""
    source = config["model.init_from"]
    if source and (record := locate_model(source)[1]):
        config.inherit(record.values)


def restored_state(experiment: Experiment, checkpoint: Checkpoint) -> TrainState:
    """Restores the `TrainState` as NumPy arrays; raises if names or shapes differ."""
    saved, wanted = checkpoint.arrays(), by_name(experiment.state_shapes)
    misfits = [n for n in wanted if n not in saved or saved[n].shape != wanted[n].shape]
    spare = [name for name in saved if name not in wanted]
    spare = [name for name in spare if not migration.is_obsolete_array(name, wanted)]
    if misfits := misfits + spare:
        raise ConfigError(
            f"{checkpoint.path} is for another network or optimizer: {_listed(misfits, 4)} differ. "
            "To take only its weights, use --config.model.init_from."
        )
    return jax.tree.unflatten(
        jax.tree.structure(experiment.state_shapes), [saved[name] for name in wanted]
    )


def _shapes(experiment: Experiment) -> dict[str, tuple[int, ...]]:
    weights = experiment.state_shapes.weights
    return {name: x.shape for name, x in (weights.params | weights.batch_stats).items()}


def _pretrained(experiment: Experiment) -> Tensors:
    if not experiment.config.model.pretrained:
        return {}
    tensors, shapes = dict(experiment.task.fine_tuning.pretrained()), _shapes(experiment)
    modules = {re.sub(r"(^.*backbone|^[^/]*)/.*", r"\1", name) for name in tensors}
    # A transformer's adapter is new, although it lies within the backbone.
    absent = [name for name in shapes if name not in tensors and "/adapter/" not in name]
    absent = [name for name in absent if patterns.matches(name, modules)]
    if misfits := absent + [name for name, x in tensors.items() if shapes.get(name) != x.shape]:
        raise ConfigError(
            f"model.pretrained={experiment.config.model.pretrained} does not fit model.name="
            f"{experiment.config.model.name}: {_listed(misfits, 4)} differ."
        )
    console.say(f"Starting from pretrained weights for {', '.join(sorted(modules))}.")
    return tensors


def _from_other_run(experiment: Experiment) -> tuple[Tensors, Tensors]:
    """The tensors of `model.init_from` that fit, and its class heads in this run's order."""
    model = experiment.config.model
    if not model.init_from:
        return {}, {}
    _, record, checkpoint = locate_model(model.init_from)
    if isinstance(checkpoint, OriginalFile):
        console.say(checkpoint.introduction)
    weights, shapes = inference_weights(checkpoint.arrays()), _shapes(experiment)
    offered: Mapping[str, np.ndarray] = weights.params | weights.batch_stats
    patterns.require_matches("model.init_only", model.init_only, shapes)
    wanted = [name for name in shapes if patterns.matches(name, model.init_only or ["*"])]
    heads = {}
    if record and (names := [x.name for x in record.classes]) != experiment.task.class_names:
        heads = class_heads.by_name(
            experiment, {n: offered[n] for n in wanted if n in offered}, names
        )
        shared = len(set(names) & set(experiment.task.class_names))
        console.say(f"{shared} of the classes share a name with that run's, and start from it.")
    fitting = [n for n in wanted if n in offered and offered[n].shape == shapes[n]]
    taken = {name: offered[name] for name in fitting if name not in heads}
    if not taken:
        raise ConfigError(f"model.init_from: no tensor in {checkpoint.path} fits this network.")
    console.say(f"Starting from {len(taken)} of {len(shapes)} tensors of {checkpoint.path}.")
    if 2 * sum(x.size for x in taken.values()) < sum(math.prod(shapes[name]) for name in wanted):
        console.warn("Most of the network does not fit that run's, and starts untrained.")
    left = {
        "not asked for": [name for name in shapes if name not in wanted],
        "missing there": [name for name in wanted if name not in offered],
        "of another shape": [
            name for name in wanted if name in offered and name not in taken | heads
        ],
        "with no place here": [name for name in offered if name not in shapes],
    }
    for reason, names in left.items():
        if names:
            console.say(
                f"  Not loaded, {reason}: {', '.join(_by_module(names, shapes.keys() | offered))}"
            )
    return taken, heads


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
