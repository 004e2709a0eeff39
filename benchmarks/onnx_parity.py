"""ONNX Runtime, in an environment without JAX, against a checkpoint on a real input."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

import foveal
from foveal.exporting.agreement import Agreement, agreements
from foveal.exporting.export_model import named_outputs
from input_pipelines.loader import stack
from trainers.inference.reading import reader_of
from trainers.saved_run import SavedRun

RUNNER = """
import importlib.util, sys, numpy, onnxruntime
assert importlib.util.find_spec("jax") is None
session = onnxruntime.InferenceSession("model.onnx")
names = [output.name for output in session.get_outputs()]
numpy.savez("found.npz", **dict(zip(names, session.run(None, dict(numpy.load("inputs.npz"))))))
"""


def compared(workdir: str, source: str, python: str, scratch: Path) -> list[Agreement]:
    """Each output with the checkpoint's as `predict` runs it, in layers tuned for this machine."""
    contract = foveal.export(
        workdir, scratch / "model.onnx", format="onnx", input=source, static=True
    )
    assert contract["decoded"]
    run = SavedRun.open(workdir, "export")
    batch = stack([run.task.views(reader_of(run.task).read(source, Path(source)))[0].sample])
    inputs: dict[str, Any] = {name: batch[name] for name in contract["inputs"]}
    np.savez(scratch / "inputs.npz", **inputs)
    subprocess.run([python, "-I", "-c", RUNNER], cwd=scratch, check=True)
    model = named_outputs(run.task, run.weights().variables(), batch, decoded=True)
    expected, found = jax.jit(model)(*inputs.values()), np.load(scratch / "found.npz")
    return list(agreements(jax.device_get(expected), found).values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="with onnxruntime and numpy alone")
    parser.add_argument("pairs", nargs="+", metavar="WORKDIR:INPUT")
    arguments, all_agree = parser.parse_args(), True
    for pair in arguments.pairs:
        workdir, _, source = pair.partition(":")
        with tempfile.TemporaryDirectory() as scratch:
            outputs = compared(workdir, source, arguments.python, Path(scratch))
        print(f"{workdir}: {max(x.difference for x in outputs):.1g}", flush=True)
        all_agree &= all(x.is_rounding for x in outputs)
    sys.exit(not all_agree)
