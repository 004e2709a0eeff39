"""How a run's recipe and data differ from the published ones. Each difference is a sentence."""

from collections.abc import Mapping
from typing import Any

from foveal.reproducing.published import Published
from input_pipelines.splitting import roles
from trainers.config import resolve
from trainers.config.config import Config
from trainers.config.loading import read_config
from trainers.config.measurement import TrainingSet
from trainers.config.values import Values
from trainers.data_sources import open_data
from trainers.data_splits import split_rule, training_data
from trainers.data_validation import validated
from trainers.distributed.hardware import Hardware
from trainers.methods import find_task
from trainers.runs.folder import RunRecord

# The last checkpoint is scored under the published `test.*`, so a run's own have no say.
_FREE_SECTIONS = ("log.", "checkpoint.", "preset.", "test.")
# Any other key counts as part of the recipe, and so does one that is added later.
_FREE_KEYS = {
    *("description", "recipe", "seed", "data.path", "data.format", "data.workers"),
    *("eval.every", "eval.at_steps", "eval.at_epochs", "eval.batch_size", "eval.max_batches"),
    *("eval.score", "train.devices", "train.shard_state", "train.remat", "train.all_reduce_mb"),
    *("train.steps_per_dispatch", "train.deterministic", "train.compile_cache"),
    *("train.precision", "train.matmul_precision", "train.loss_scale"),
    *("train.max_minutes", "train.max_nonfinite"),
}
# Scoring leaves out the copies of training images, of which a large public set has a few.
_MIN_SCORED_SHARE = 0.99


def is_free(key: str, values: Mapping[str, Any]) -> bool:
    """Whether a reproduction may choose this key's value, as it has in `values`."""
    if key == "train.accumulate":
        # Batch norm and the loss are per group, so parts of whole groups change only rounding.
        group, batch = values["train.group_size"], values["train.batch_size"]
        return bool(group and batch) and batch % (group * values[key]) == 0
    return key in _FREE_KEYS or key.startswith(_FREE_SECTIONS)


def changed_keys(published: Published, config: Config) -> list[str]:
    """The keys of the recipe to which the user gives other values, known before any training."""
    return [
        key
        for key, value in config.given.items()
        if value != published.config.get(key) and not is_free(key, config)
    ]


def published_on(published: Published, data: Values) -> tuple[Config, list[str]]:
    """The published recipe, complete, on the data that these keys name, and how those differ."""
    config = read_config(published.file, data)
    found = _in_data(config)
    resolve.resolve(config, TrainingSet.of(training_data(config), Hardware("cpu", 1)))
    return config, found


def _in_data(config: Config) -> list[str]:
    preset, source = config.preset, open_data(config)
    [own] = roles.own_splits([source], split_rule(config))
    images = len(validated(own, config).splits["train"])
    if "val" in own.splits:
        scored = len(source.split(preset.split))
        counts = [
            ("training images", images, preset.images),
            (f"images in {preset.split}", scored, preset.split_images),
        ]
    else:  # The run holds the scored images out of these.
        counts = [("images", images, preset.images + preset.split_images)]
    # An alphabet holds only the characters that occur.
    if find_task(config["task"]).problem != "text":
        counts.append(("classes", len(source.classes), preset.classes))
    return [
        f"The data have {found:,} {what}, and the published set has {wanted:,}."
        for what, found, wanted in counts
        if found != wanted
    ]


def in_run(expected: Config, record: RunRecord) -> list[str]:
    """`expected` comes from `published_on`."""
    # A run from before a key existed had that key's default.
    defaults = {key: x.default for key, x in expected.declared.items() if not callable(x.default)}
    values = defaults | record.values
    found = [
        f"{key} is {values.get(key)!r}, and the published recipe has {value!r}."
        for key, value in expected.items()
        if values.get(key) != value and not is_free(key, values)
        if not expected.declared[key].unmet(expected)
    ]
    found += [
        f"{key} was changed during the run."
        for key in record.about.get("changed", ())
        if not is_free(key, values)
    ]
    if origin := record.about.get("resumed_from"):
        found.append(f"The run branched from {origin}, whose recipe may have been another.")
    return found


def in_scoring(published: Published, images: int) -> list[str]:
    wanted = published.config.preset.split_images
    if _MIN_SCORED_SHARE * wanted <= images <= wanted:
        return []
    return [f"{images:,} images were scored, and the published score is of {wanted:,}."]
