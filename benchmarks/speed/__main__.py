"""Times Foveal against its peers, and prints two Markdown tables."""

import argparse
import contextlib
import functools
import multiprocessing
import os
import statistics
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax

from benchmarks.common import ROOT
from benchmarks.speed import (
    collectives,
    commands,
    fcis,
    loaders,
    rounds,
    scoring,
    steps,
    transformers,
)
from input_pipelines.allocator import keep_freed_memory

PARTS = (
    "transformers",
    "loop",
    "steps",
    "paddleseg",
    "loaders",
    "scoring",
    "fcis",
    "start",
    "collectives",
)
PRECISIONS = ("float32", "bfloat16")


@contextlib.contextmanager
def attempt(name: str) -> Iterator[str]:
    try:
        yield name
    except rounds.UnavailableError as reason:
        print(f"Not measured: {name}, as {reason}.", file=sys.stderr)


def apart(measure: Callable[..., Any], *arguments: Any) -> Any:
    """In a new process, as each peer is, so that no measure inherits another's heap."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), keep_freed_memory) as pool:
        return pool.submit(measure, *arguments).result()


def real(data: Path) -> Path:
    if not data.is_dir():
        raise rounds.UnavailableError(f"there are no real data in {data}")
    return data


def against_pytorch(options: argparse.Namespace, precision: str, compiled: bool) -> None:
    peer = functools.partial(steps.pytorch, options.torch, compiled=compiled)
    against = f"{precision}, against {'torch.compile' if compiled else 'PyTorch'}"
    if "loop" in options.parts:
        with attempt(f"CenterNet's whole loop, batch 8 at 256x256, {against}'s bare step") as name:
            apart(commands.whole_loop, name, real(options.data), precision, peer)
    if "steps" in options.parts:
        with attempt(f"Geometric mean of the four steps, {against}") as name:
            cases = steps.AGAINST_PYTORCH
            ratios = [apart(steps.run, f"{x}, {against}", x, precision, peer) for x in cases]
            rounds.row(name, "", "", f"{statistics.geometric_mean(ratios):.2f}", "")


def against_transformers(options: argparse.Namespace, precision: str) -> None:
    def photo() -> Path:
        return min(real(options.data).glob("coco_mini/**/*.jpg"))

    def measure(title: str, function: Callable[..., None], *more: Callable[[], Any]) -> None:
        with attempt(f"{title}, {precision}, against transformers") as name:
            apart(function, name, options.torch, precision, *(get() for get in more))

    measure("DINOv2-small forward", transformers.dinov2, lambda: False)
    measure("DINOv2-small with gradients", transformers.dinov2, lambda: True)
    measure("DETR, from a photo's file to boxes", transformers.detr_prediction, photo)
    measure(
        "DETR's fine-tuning step", transformers.detr_step, lambda: real(options.data) / "kangaroo"
    )
    if precision == "float32":
        with attempt("A warm `predict --config=detr`, against a transformers script") as name:
            transformers.whole_command(name, options.torch, photo())


def ratios(options: argparse.Namespace) -> None:
    rounds.heading("Images per second", "Foveal", "Peer", "Ratio (quartiles)", "Note")
    for precision in options.precisions:
        if "transformers" in options.parts:
            against_transformers(options, precision)
        for compiled in (False, True) if jax.default_backend() == "gpu" else (False,):
            against_pytorch(options, precision, compiled)
    if "paddleseg" in options.parts:
        with attempt(f"{steps.PP_LITESEG}, against PaddleSeg") as name:
            peer = functools.partial(steps.paddleseg, options.paddle)
            apart(steps.run, name, steps.PP_LITESEG, "float32", peer)
    if "loaders" in options.parts:
        with attempt("The loaders"):
            apart(loaders.run_all, real(options.data))
    if "scoring" in options.parts:
        apart(scoring.run)


def others(options: argparse.Namespace) -> None:
    rounds.heading("Measure", "Median (quartiles)")
    if "fcis" in options.parts:
        with attempt("FCIS on Penn-Fudan"):
            apart(fcis.run, "on Penn-Fudan", real(options.data) / "pennfudan")
        apart(fcis.run, "on generated scenes", None)
    if "start" in options.parts:
        commands.first_step()
    if "collectives" in options.parts:
        apart(collectives.run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--torch", help="a Python that has PyTorch")
    parser.add_argument("--paddle", help="a Python that has PaddleSeg")
    data = os.environ.get("FOVEAL_TEST_DATA", ROOT.parent / "shared" / "data")
    parser.add_argument("--data", type=Path, default=data, help="the folder of the real sets")
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The peer shares the GPU.
    ratios(options)
    others(options)


if __name__ == "__main__":
    main()
