"""Descriptions of an experiment, for the start of training and for the `describe` command."""

import functools
import math
import textwrap
from typing import Any

import jax
from clu import parameter_overview

from models.layers.ops import attention_kernels, tuned_layers
from trainers import feature_cache
from trainers.config.config import Section
from trainers.experiment import Experiment
from trainers.reporting import console, data_summary
from trainers.state import Tensors

_CLASSES_SHOWN = 12


def introduction(experiment: Experiment) -> str:
    config, dataset, names = experiment.config, experiment.dataset, experiment.task.class_names
    shown = ", ".join(map(console.one_line, names[:_CLASSES_SHOWN])) + (
        ", ..." if len(names) > _CLASSES_SHOWN else ""
    )
    splits = ", ".join(f"{len(records):,} {name}" for name, records in dataset.splits.items())
    source = dataset.source + (f" ({dataset.format})" if config.data.path else "")
    params = experiment.state_shapes.weights.params
    frozen = count(params) - count(experiment.step.trainable(params))
    hardware = experiment.mesh.hardware()
    computed = (name for name in config if name in config.derived and config[name] is not None)
    derived = " ".join(f"{name}={config[name]}".replace(" ", "") for name in computed)
    wrapper = textwrap.TextWrapper(100, "Derived:  ", " " * 10, break_on_hyphens=False)
    lines = [config.description] if config.description else []
    classes = f"; {len(names)} classes ({shown})" if names else ""
    notes = *dataset.notes, *data_summary.unused(dataset)
    lines += [f"Data:     {source}: {splits}{classes}", *(" " * 10 + x for x in notes)]
    if len(experiment.levels) > 1:
        for number, level in enumerate(experiment.levels, start=1):
            lines.append(f"Level {number}:  {level.source}, {len(level.splits['train']):,} train")
    size = f"{count(params):,} parameters" + (f", {frozen:,} of them frozen" if frozen else "")
    network = " ".join(filter(None, (config.task, config.model.name)))
    lines.append(f"Model:    {network}, {size}")
    if config.recipe:
        lines.append(f"Recipe:   {config.recipe}")
    if config.preset.score:
        lines.append(_published_line(config.preset))
    if experiment.caches_features:
        lines.append(_cache_line(experiment))
    lines.append(
        f"Devices:  {hardware.devices} {hardware.platform} on {jax.process_count()} host(s)"
    )
    if hardware.accelerated and (
        kernels := attention_kernels(lambda: experiment.random_weights(jax.random.key(0)))
    ):
        lines.append(f"Attention: {kernels}")
    return "\n".join(lines + wrapper.wrap(derived))


def _published_line(preset: Section) -> str:
    settings = " ".join(f"{key}={value}" for key, value in preset.settings)
    score = f"Published: {preset.metric} {preset.score:g} on {preset.split}"
    return " ".join(
        [f"{score}, with {settings}." if settings else f"{score}.", *preset.differences]
    )


def _cache_line(experiment: Experiment) -> str:
    train = experiment.config.train
    views = math.ceil(train.steps / train.view_repeats) * train.batch_size
    size = feature_cache.window(experiment) * feature_cache.batch_bytes(experiment)
    return (
        f"Features: of {views:,} augmented views, each used about {train.view_repeats} times; "
        f"the feature cache holds up to {math.ceil(size / 2**20):,} MB"
    )


def count(tensors: Tensors) -> int:
    return sum(math.prod(x.shape) for x in tensors.values())


def parameter_table(experiment: Experiment) -> str:
    params = experiment.state_shapes.weights.params
    return parameter_overview.get_parameter_overview(params, include_stats=False) + "\n"


def forward_flops(experiment: Experiment) -> int:
    """FLOPs of predicting one image at the training size, by XLA's count: a multiply-add is two."""
    task, shapes = experiment.task, experiment.state_shapes

    def forward(weights: Any, batch: Any) -> Any:
        return task.decode(
            task.infer(functools.partial(task.model.apply, weights.variables()), batch)
        )

    with tuned_layers(False):  # Winograd's saving belongs to the CPU, not to the network.
        lowered = jax.jit(forward).lower(shapes.weights, experiment.batch_shapes(1))
    costs: Any = lowered.cost_analysis() or lowered.compile().cost_analysis()
    return round(costs["flops"])


def step_memory(experiment: Experiment) -> int:
    """Bytes per device that the compiled train step needs, the state and the batch included."""
    memory = experiment.lower().compile().memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return held + memory.temp_size_in_bytes
