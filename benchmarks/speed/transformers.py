"""DINOv2 and DETR against transformers in PyTorch."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import foveal
from benchmarks.common import ROOT, make_plan
from benchmarks.speed import rounds, steps
from models.backbones.dinov2 import DinoV2
from trainers.config.files import load_file
from trainers.distributed import backend
from trainers.reporting import overview
from trainers.saved_run import SavedRun

_BATCH, _DINOV2_SIZE, _DETR_SIZE = 4, (288, 384), (448, 672)
_TURNS = {"rounds": 7, "warm_up": 2}
# transformers also counts DINOv2's mask token, batch norm's scales not, and COCO's unused ids.
_SLACK = 0.005


def _peer(python: str | None, job: str, precision: str, parameters: int, **options: Any) -> Any:
    gpu = jax.default_backend() == "gpu"
    if precision == "bfloat16" and not gpu and backend.cpu_matmul_precision() != precision:
        raise rounds.UnavailableError("this processor has no bfloat16 instructions")
    options |= {"device": "cuda" if gpu else "cpu", "precision": precision, "compiled": gpu}
    return rounds.peer(python, "transformers_jobs", parameters, _SLACK, job=job, **options)


def dinov2(name: str, python: str | None, precision: str, gradients: bool) -> None:
    model, images = DinoV2(matmul_dtype=precision), jnp.ones((_BATCH, *_DINOV2_SIZE, 3))
    weights, count = jax.jit(model.init)(jax.random.key(0), images), steps.per_turn()

    def loss(weights: Any, images: jax.Array) -> jax.Array:
        tokens: Any = model.apply(weights, images)
        return jnp.square(tokens.maps[-1]).mean()

    run = jax.jit(jax.grad(loss) if gradients else loss)
    ours = rounds.timed(lambda: jax.block_until_ready([run(weights, images) for _ in range(count)]))
    parameters = sum(x.size for x in jax.tree.leaves(weights))
    shape = {"batch": _BATCH, "size": _DINOV2_SIZE, "gradients": gradients}
    with _peer(python, "dinov2", precision, parameters, **shape) as theirs:
        rounds.compare(
            name, count * _BATCH, *rounds.in_turns(ours, lambda: theirs(count), **_TURNS)
        )


def detr_prediction(name: str, python: str | None, precision: str, photo: Path) -> None:
    values = {"train.matmul_precision": precision}
    run = SavedRun.published(load_file("detr"), "predict", values, tune_process=False)
    predictor, parameters = foveal.Predictor(run), overview.count(run.weights().params)
    with _peer(python, "detr_prediction", precision, parameters, photo=str(photo)) as theirs:
        ours = rounds.timed(lambda: predictor(photo))
        rounds.compare(name, 1, *rounds.in_turns(ours, lambda: theirs(1), **_TURNS))


def detr_step(name: str, python: str | None, precision: str, data: Path) -> None:
    """Without the feature cache, so that both sides run the frozen backbone at every step."""
    overrides = {"data.path": str(data), "data.image_size": _DETR_SIZE, "train.devices": 1}
    overrides |= {"train.batch_size": _BATCH, "train.view_repeats": 1, "model.frozen": "backbone"}
    overrides |= {"data.by_orientation": False, "train.matmul_precision": precision}
    experiment, count = make_plan("detr", overrides), steps.per_turn()
    shape = steps.shape_of(experiment)
    with _peer(python, "detr_step", precision, shape.pop("parameters"), **shape) as theirs:
        sides = steps.stepping(experiment), lambda: theirs(count)
        rounds.compare(name, count * _BATCH, *rounds.in_turns(*sides, **_TURNS))


def whole_command(name: str, python: str | None, photo: Path) -> None:
    """Each side starts a process, loads the weights and predicts on a photo, with warm caches."""
    with tempfile.TemporaryDirectory() as scratch:
        options = {"photo": str(photo), "save_to": scratch}
        with _peer(python, "detr_prediction", "float32", 41_550_000, **options):
            pass
        flags = "predict", "--config=detr", f"--input={photo}", f"--output={scratch}/found"
        script = "-m", "benchmarks.peers.transformers_jobs", "script", scratch, str(photo)
        sides = (
            rounds.timed(lambda x=x: subprocess.run(x, cwd=ROOT, check=True, capture_output=True))  # type: ignore[misc]
            for x in ([sys.executable, "main.py", *flags], [str(python), *script])
        )
        ours, theirs = rounds.in_turns(*sides, rounds=3)
    rounds.compare(name, 1, ours, theirs, f"{ours.mean():.1f} s against {theirs.mean():.1f} s")
