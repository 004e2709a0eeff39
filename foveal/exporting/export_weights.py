"""`export --format=weights`: the model and its settings in one file, to hand to someone else."""

from pathlib import Path
from typing import Any

import foveal
from input_pipelines.dataset import NUMBERING, described
from trainers.errors import ConfigError
from trainers.reporting import console
from trainers.runs import weights_file
from trainers.runs.folder import RunRecord
from trainers.saved_run import SavedRun


def export(run: SavedRun, output: str) -> dict[str, Any]:
    """Writes the weights that `predict` uses, without the optimizer's state or any local path."""
    if Path(output).expanduser().is_dir():
        raise ConfigError(
            f"--output: {output} is a folder. Name a file, such as model.safetensors."
        )
    record = portable_record(run)
    values, point = record.values, record.about["operating_point"]
    weights_file.write(output, run.weights(), record, run.seen_images())
    console.say(f"Wrote {output}. Give it to predict, export or eval as the --workdir.")
    classes = {"classes": described(run.task.classes), "numbering": NUMBERING}
    contract = {"task": values["task"], "model": values["model.name"], "step": run.step}
    return contract | {"foveal": foveal.__version__, **classes, **point}


def portable_record(run: SavedRun) -> RunRecord:
    """What a file that is handed on says of its run, without any local path."""
    assert run.checkpoint is not None
    keys, values = run.config.declared, dict(run.config)
    local = [name for name, key in keys.items() if key.path] + ["model.init_from", "data.format"]
    values = values | {name: keys[name].default for name in local}
    values["model.pretrained"] = bool(values["model.pretrained"])
    point = run.checkpoint.operating_point()
    about = {"step": run.step, "operating_point": point, "foveal": foveal.__version__}
    about |= {"derived": sorted(run.derived), "sources": run.config.sources}
    return RunRecord(values, run.task.classes, about)
