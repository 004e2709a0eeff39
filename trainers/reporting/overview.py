"""Descriptions of a planned run, for its first lines and for `describe`."""

import math
import textwrap
from typing import Any

import jax
from clu import parameter_overview

from models.layers.ops import tuned_layers
from trainers.experiment import Experiment
from trainers.state import Tensors

_CLASSES_SHOWN = 12


def introduction(experiment: Experiment) -> str:
    config, dataset, names = experiment.config, experiment.dataset, experiment.task.class_names
    shown = ", ".join(names[:_CLASSES_SHOWN]) + (", ..." if len(names) > _CLASSES_SHOWN else "")
    splits = ", ".join(f"{len(records):,} {name}" for name, records in dataset.splits.items())
    source = dataset.source + (f" ({dataset.format})" if config.data.path else "")
    params = experiment.state_shapes.weights.params
    frozen = count(params) - count(experiment.step.trainable(params))
    hardware = experiment.mesh.hardware()
    derived = " ".join(
        f"{key}={value}".replace(" ", "") for key, value in experiment.settings.derived.items()
    )
    lines = [
        *([config.description] if config.description else []),
        f"Data:     {source}: {splits}" + (f"; {len(names)} classes ({shown})" if names else ""),
        *(f"          {note}" for note in dataset.notes),
        *(
            f"Level {number}:  {level.source}, {len(level.splits['train']):,} train"
            for number, level in enumerate(experiment.levels, start=1)
            if len(experiment.levels) > 1
        ),
        f"Model:    {config.task} {config.model.name}, {count(params):,} parameters"
        + (f", {frozen:,} of them frozen" if frozen else ""),
        f"Devices:  {hardware.devices} {hardware.platform} on {jax.process_count()} host(s)",
        *textwrap.wrap(
            derived,
            100,
            initial_indent="Derived:  ",
            subsequent_indent=" " * 10,
            break_on_hyphens=False,
        ),
    ]
    return "\n".join(lines)


def count(tensors: Tensors) -> int:
    return sum(math.prod(x.shape) for x in tensors.values())


def parameter_table(experiment: Experiment) -> str:
    params = experiment.state_shapes.weights.params
    return parameter_overview.get_parameter_overview(params, include_stats=False) + "\n"


def forward_flops(experiment: Experiment) -> int:
    """Of one image at the training size, by XLA's count: a multiply-add is two."""

    def forward(weights: Any, batch: Any) -> Any:
        return experiment.task.decode(
            experiment.task.model.apply(weights.variables(), *experiment.task.inputs(batch))
        )

    with tuned_layers(False):  # Winograd's saving belongs to the CPU, not to the network.
        lowered = jax.jit(forward).lower(
            experiment.state_shapes.weights, experiment.batch_shapes(1)
        )
    costs: Any = lowered.cost_analysis() or lowered.compile().cost_analysis()
    return round(costs["flops"])


def step_memory(experiment: Experiment) -> int:
    """Bytes per device that the compiled train step needs, the state and the batch included."""
    memory = experiment.lower().compile().memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return held + memory.temp_size_in_bytes
