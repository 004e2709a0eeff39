"""What the benchmarks share."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from trainers.config.files import load_file
from trainers.config.loading import read_config
from trainers.config.values import Values
from trainers.data_splits import training_data
from trainers.distributed import backend
from trainers.experiment import Experiment

ROOT = Path(__file__).parents[1]


def make_plan(name: str, overrides: Values) -> Experiment:
    config = read_config(load_file(name), overrides)
    backend.prepare(config)
    return Experiment.make(config, training_data(config))


def launch(config: str, workdir: Path, overrides: Values, *more: str) -> subprocess.Popen[str]:
    """A real training process in a group of its own, whose output can be read line by line."""
    flags = [f"--config.{key}={value}" for key, value in overrides.items()]
    command = [sys.executable, str(ROOT / "main.py"), f"--config={config}", f"--workdir={workdir}"]
    return subprocess.Popen(
        [*command, *flags, *more], stdout=subprocess.PIPE, text=True, start_new_session=True
    )


def summary(workdir: Path) -> dict[str, Any]:
    return json.loads((workdir / "summary.json").read_text())
