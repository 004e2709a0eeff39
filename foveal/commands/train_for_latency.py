"""`train --latency_ms`: choosing the best network that is fast enough, and exporting it."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from foveal.exporting import export_model, timing
from foveal.exporting.formats import FORMATS
from input_pipelines.dataset import Dataset
from trainers.config.config import Config
from trainers.config.values import Values
from trainers.distributed import hosts
from trainers.distributed.mesh import DeviceMesh
from trainers.errors import ConfigError
from trainers.experiment import Experiment
from trainers.onnx_model import OnnxModel, open_session
from trainers.reporting import console
from trainers.runs import storage
from trainers.runs.folder import RunFolder
from trainers.saved_run import SavedRun
from trainers.scoring import score
from trainers.scoring_data import split_to_score

# Timings drift, so a candidate must be this far inside the limit, and is kept if it is near that.
_MARGIN, _NEAR = 0.95, 0.85
_TRIES = 4  # Of input sizes, for each network.
_TIMED = 20  # Training images, for a run that has none to validate on.


def choose(config: Config, levels: Sequence[Dataset]) -> Values:
    """The `recipe` and `data.pixels` of the first candidate that meets `train.latency_ms`.

    `config` is not resolved yet. The candidates are its recipes that have a `data.pixel_range`.
    """
    FORMATS["onnx"].require()
    if hosts.count() > 1 or not config["checkpoint.enabled"]:
        raise ConfigError("--latency_ms exports the run, which needs checkpoints and one host.")
    limit = config["train.latency_ms"]
    if not (candidates := _candidates(config)):
        raise ConfigError(
            "--latency_ms chooses among the fast recipes of the configs centernet, segmentation "
            f"and classification, and {config['recipe'] or config['task']} is none of them."
        )
    console.say(f"Timing networks in ONNX Runtime on one thread, to fit {limit:g} ms an image.")
    tried: list[tuple[float, str, Values]] = []
    for recipe in candidates:
        timed = _timed_sizes(config, levels, recipe, _MARGIN * limit)
        if fitting := [values for ms, _, values in timed if ms <= _MARGIN * limit]:
            return max(fitting, key=lambda values: values.get("data.pixels", 0))
        tried += timed
    ms, network, values = min(tried, key=lambda x: x[0])
    if ms <= limit:
        return values
    raise ConfigError(
        f"No network takes {limit:g} ms or less on this machine. The fastest is {network}, "
        f"with {ms:g} ms."
    )


def _candidates(config: Config) -> list[str]:
    """The fast recipes for this machine, and for the kind of backbone that the user named."""
    fast = {name: x for name, x in config.recipes.usual.items() if "data.pixel_range" in x}
    if config["recipe"]:
        return [name for name in fast if name == config["recipe"]]
    accelerated = DeviceMesh.choose(config["train.devices"]).hardware().accelerated
    names = [name for name in fast if name.endswith("accelerator" if accelerated else "cpu")]
    key = "model.backbone" if "model.backbone" in config else "model.name"
    if not config[key] and config["model.pretrained"] is not False:
        return names
    wants_dinov2 = "dinov2" in (config[key] or "")
    return [name for name in names if ("dinov2" in fast[name][key]) == wants_dinov2]


def _timed_sizes(
    config: Config, levels: Sequence[Dataset], recipe: str, limit: float
) -> list[tuple[float, str, Values]]:
    """The milliseconds, description and values of each size that the search for `limit` tried."""
    least, most = config["data.pixel_range"] or config.recipes.usual[recipe]["data.pixel_range"]
    if config["data.pixels"]:
        least = most = config["data.pixels"]
    pixels, timed = round(math.sqrt(least * most)), dict[str, tuple[float, str, Values]]()
    for _ in range(_TRIES):
        values = {"recipe": recipe, "data.pixels": pixels}
        experiment = Experiment.make(config.with_measured(values), levels)
        resolved = experiment.config
        height, width = resolved.get("data.canvas") or resolved["data.image_size"]
        if (network := f"{recipe} at {height}x{width}") not in timed:
            timed[network] = (timing.latency_ms(experiment), network, values)
            console.say(f"  {network}: {timed[network][0]:g} ms")
        ms = timed[network][0]
        if _NEAR * limit <= ms <= limit:
            break
        # The time is about proportional to the area.
        pixels = min(max(round(pixels * (1 + _NEAR) / 2 * limit / ms), least), most)
    if all(ms > limit for ms, _, _ in timed.values()) and pixels != least:
        smallest = config.with_measured({"data.pixels": least})
        return [*timed.values(), *_timed_sizes(smallest, levels, recipe, limit)]
    return list(timed.values())


def exported_if_asked(summary: dict[str, Any]) -> dict[str, Any]:
    """Exports a finished run into its folder, and adds that file's score and time to `summary`."""
    folder = RunFolder(summary["workdir"])
    record = hosts.on_primary(folder.record) if summary["finished"] else None
    limit = record and record.values.get("train.latency_ms")
    if not limit or "latency_ms" in summary:
        return summary
    run = SavedRun.open(summary["workdir"], "export", None, export_model.IN_FLOAT32)

    found = _exported(run, folder)
    if found["latency_ms"] > limit:
        console.warn(f"That is over the {limit:g} ms asked for. Is the machine busier than it was?")
    return summary | found


def _exported(run: SavedRun, folder: RunFolder) -> dict[str, Any]:
    file, contract = export_model.converted(run, "onnx")
    model = OnnxModel.of_session(open_session(file, threads=1), str(folder.onnx), "eval", {})
    storage.write(folder.onnx, file)
    storage.write_json(folder.onnx_contract, contract)
    dataset, split = split_to_score(run, None if run.config["eval.enabled"] else "train")
    seconds: list[float] = []
    evaluation = score(
        model.task,
        dataset.splits[split] if run.config["eval.enabled"] else dataset.splits[split][:_TIMED],
        model.inference(1),
        observe=lambda output: seconds.append(output.seconds or 0),
    )
    assert evaluation is not None
    found: dict[str, Any] = {"latency_ms": round(1000 * statistics.median(seconds), 1)}
    about = f"{folder}/{folder.onnx.name}, of {len(file) / 1e6:.1f} MB,"
    console.say(f"{about} takes {found['latency_ms']} ms an image on one thread.")
    if run.config["eval.enabled"]:
        key = f"val/{run.config.get('eval.score') or run.task.score}"
        found["onnx"] = {key: evaluation.values[key]}
        console.say(f"Its {key} is {evaluation.values[key]:.4f}.")
    storage.write_json(folder.summary, storage.read_json(folder.summary) | found)
    return found
