"""The `describe` and `fetch` commands, which set a run up without starting it."""

import itertools
from typing import Any

from input_pipelines.dataset import Dataset, numbered
from trainers import initialization
from trainers.config.config import Config
from trainers.config.files import ConfigFile
from trainers.config.loading import read_config
from trainers.config.values import Values, nest
from trainers.distillation import training_data
from trainers.distributed import backend
from trainers.experiment import Experiment
from trainers.methods import find_task
from trainers.reporting import console, overview


def describe(file: ConfigFile, overrides: Values) -> dict[str, Any]:
    experiment = dry_run(file, overrides)
    config, params = experiment.config, experiment.state_shapes.weights.params
    in_effect = (name for name, key in config.declared.items() if not key.unmet(config))
    console.say("\n".join(f"{config.sources[x]:<8}{x} = {config[x]!r}" for x in in_effect))
    console.say(f"\n{overview.parameter_table(experiment)}\n{overview.introduction(experiment)}")
    flops, memory = overview.forward_flops(experiment), overview.step_memory(experiment)
    console.say(f"Compute:  {flops / 1e9:.2f} GFLOPs to predict an image")
    console.say(f"Memory:   {memory / 2**20:,.0f} MiB per device for a train step")
    return {
        "config": nest(config),
        "sources": {name: config.sources[name] for name in config},
        "classes": experiment.task.class_names,
        "parameters": overview.count(params),
        "trainable_parameters": overview.count(experiment.step.trainable(params)),
        "flops": flops,
        "memory_bytes": memory,
    }


def fetch(file: ConfigFile, overrides: Values) -> None:
    """Fetches what a run on real data would need, whether or not those data are here."""
    config = read_config(file, overrides)  # Refuses a mistyped key, also among those left out.
    network = {k: x for k, x in overrides.items() if k.startswith("model.") and "init_" not in k}
    recipe = config["recipe"] or config.recipes.pick({**config, "data.path": "."}, False)
    experiment = dry_run(file, network | {"recipe": recipe})
    if experiment.config.model.pretrained:
        tensors = experiment.task.fine_tuning.pretrained()
        console.say(f"{len(tensors)} pretrained tensors are cached for offline use.")
    else:
        console.say("This config trains from scratch, so there is nothing to fetch.")


def dry_run(file: ConfigFile, overrides: Values, tune_process: bool = True) -> Experiment:
    config = read_config(file, overrides)
    config.refuse(("train.minutes", "train.latency_ms"), "only `train` times the machine")
    backend.prepare(config, tune_process)
    initialization.inherit_network(config)
    if config["preset.data"] and config["data.path"] is None:
        return Experiment.make(config, _stand_in_data(config))
    return Experiment.make(config, training_data(config)[0])


def _stand_in_data(config: Config) -> list[Dataset]:
    """Generated images, with as many classes and examples as the preset's real data have."""
    generated = find_task(config["task"]).open_data(config)
    records = list(
        itertools.islice(itertools.cycle(generated.split("train")), config["preset.images"])
    )
    classes = numbered([f"class_{label}" for label in range(config["preset.classes"])])
    return [Dataset("a stand-in for the preset's data", "generated", classes, {"train": records})]
