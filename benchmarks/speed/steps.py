"""Train steps against the same networks in PyTorch and PaddleSeg."""

import dataclasses
import functools
import os
from typing import Any

import jax
import numpy as np

from benchmarks.common import make_plan
from benchmarks.speed import rounds
from trainers import initialization
from trainers.config.values import Values
from trainers.experiment import Experiment
from trainers.reporting import overview

_ROUNDS, _WARM_UP = 7, 2


@dataclasses.dataclass(frozen=True)
class StepCase:
    """A preset's network, loss and optimizer, on generated scenes."""

    name: str
    config: str
    batch: int
    size: tuple[int, int]
    others: Values = dataclasses.field(default_factory=dict)

    def overrides(self, precision: str) -> Values:
        shape = {"train.batch_size": self.batch, "data.image_size": self.size, "train.devices": 1}
        return shape | {"preset.data": None, "train.precision": precision} | self.others

    def __str__(self) -> str:
        return f"{self.name}, batch {self.batch} at {self.size[1]}x{self.size[0]}"


AGAINST_PYTORCH = (
    StepCase("GGCNN", "ggcnn:jacquard", 8, (300, 300)),
    StepCase("GGCNN2", "ggcnn:jacquard", 8, (300, 300), {"model.name": "ggcnn2"}),
    StepCase("U-Net", "segmentation:cityscapes_unet", 2, (256, 256)),
    StepCase("DeepLabV3+", "segmentation:cityscapes_deeplabv3p", 2, (256, 256)),
)
PP_LITESEG = StepCase("PP-LiteSeg-T", "segmentation:cityscapes_ppliteseg", 4, (360, 480))


def per_turn() -> int:
    """An accelerator's steps are too short to time singly."""
    return 1 if jax.default_backend() == "cpu" else 25


def stepping(experiment: Experiment) -> rounds.Side:
    step, batch = (
        experiment.lower().compile(),
        experiment.mesh.put_batch(experiment.stream.batch(0)),
    )
    state = experiment.mesh.put_state(initialization.fresh_state(experiment))
    scheduled = [experiment.schedule(0)]

    def turn() -> None:
        nonlocal state
        for _ in range(per_turn()):
            state, _ = step(state, [batch], scheduled)
        jax.block_until_ready(state)

    return rounds.timed(turn)


def matmul(precision: str) -> tuple[rounds.Side, int]:
    """A product large enough to run at the machine's peak, and its FLOPs."""
    side = 2048 if jax.default_backend() == "cpu" else 8192
    x = jax.random.normal(jax.random.key(0), (side, side), precision)
    products = rounds.timed(lambda: jax.block_until_ready([x @ x for _ in range(per_turn())]))
    return products, per_turn() * 2 * side**3


def share_of_peak(experiment: Experiment, seconds: np.ndarray, peak: np.ndarray) -> str:
    """A step counts as three forward passes of the stock layers. `peak` is in FLOP/s."""
    flops = 3 * experiment.config.train.batch_size * overview.forward_flops(experiment)
    return f"{np.median(flops / seconds / peak):.0%} of {np.median(peak) / 1e9:,.0f} GFLOP/s"


def shape_of(experiment: Experiment) -> dict[str, Any]:
    config = experiment.config
    return {
        "parameters": overview.count(experiment.state_shapes.weights.params),
        "batch": config.train.batch_size,
        "size": config.data.image_size,
        "classes": len(experiment.task.classes),
    }


def pytorch(python: str | None, experiment: Experiment, compiled: bool) -> Any:
    config = experiment.config
    device = {"gpu": "cuda"}.get(jax.default_backend(), jax.default_backend())
    if device not in ("cpu", "cuda"):
        raise rounds.UnavailableError(f"the peer does not run on a {device}")
    options = {"network": config.model.name, "optimizer": config.optimizer.name}
    options |= {"device": device, "precision": config.train.precision, "compiled": compiled}
    shape = shape_of(experiment)
    return rounds.peer(python, "torch_step", shape.pop("parameters"), **shape, **options)


def paddleseg(python: str | None, experiment: Experiment) -> Any:
    if jax.default_backend() != "cpu":
        raise rounds.UnavailableError("its environment has Paddle for CPUs only")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    min_kept = experiment.config.loss.outputs[0]["min_kept"]
    shape: dict[str, Any] = shape_of(experiment) | {"min_kept": min_kept, "cores": cores}
    return rounds.peer(python, "paddle_step", shape.pop("parameters"), **shape)


def run(name: str, case: StepCase, precision: str, peer: functools.partial[Any]) -> float:
    experiment = make_plan(case.config, case.overrides(precision))
    with peer(experiment) as theirs:
        product, flops = matmul(precision)
        ours, other, best = rounds.in_turns(
            stepping(experiment),
            lambda: theirs(per_turn()),
            product,
            rounds=_ROUNDS,
            warm_up=_WARM_UP,
        )
    share = share_of_peak(experiment, ours / per_turn(), flops / best)
    return rounds.compare(name, per_turn() * case.batch, ours, other, share)
