"""Trains a preset or takes its finished run, scores it, and gives the verdict."""

import dataclasses
from typing import Any

from foveal.commands import evaluate_run
from foveal.reporting.page import Report
from foveal.reproducing import differences
from foveal.reproducing.published import Published
from input_pipelines.errors import DataError
from trainers.config.config import Config
from trainers.config.files import ConfigFile
from trainers.config.loading import read_config
from trainers.config.values import Values
from trainers.data_splits import require_data
from trainers.distributed import backend, hosts
from trainers.errors import ConfigError
from trainers.reporting import console
from trainers.runs import resume
from trainers.runs.folder import RunFolder, RunRecord
from trainers.saved_run import SavedRun
from trainers.train import default_workdir, run_training

_DATA_KEYS = ("data.path", "data.format")


def reproduce(
    file: ConfigFile, overrides: Values, workdir: str | None, restart: bool, cluster: hosts.Cluster
) -> dict[str, Any]:
    published = Published.of(read_config(file, overrides))
    file = dataclasses.replace(file, assigned=published.settings | file.assigned)
    config = read_config(file, overrides)
    _refuse_idle_keys(config)
    backend.prepare(config)
    cluster.join()
    folder = RunFolder(workdir or default_workdir(file, config))
    earlier = None if restart else hosts.on_primary(folder.record)
    if earlier and earlier.values["task"] != config["task"]:
        raise ConfigError(
            f"{folder} holds a run of {earlier.values['task']}, not of {config['task']}."
        )
    named = earlier.values if earlier and config["data.path"] is None else config
    data = {key: named[key] for key in _DATA_KEYS if named[key] is not None}
    require_data(read_config(file, overrides | data))

    expected, found = _compare_data(published, data)
    changed = differences.changed_keys(published, config)
    if known := found + [f"{key} is not the published recipe's." for key in changed]:
        console.warn(f"This run cannot count as a reproduction:{_listed(known)}")
    if earlier and not changed and hosts.on_primary(folder.summary.exists):
        # A finished run is taken with whatever recipe it has. Resuming it only checks its data.
        file = resume.file_of(str(folder))
    summary = run_training(file, overrides | data, str(folder), restart, None, cluster, [Report()])

    record = hosts.on_primary(folder.record)
    assert record is not None
    scores = _score(published, folder, record, config, cluster)
    if expected is not None:
        found += differences.in_run(expected, record)
    found += differences.in_scoring(published, scores["images"])
    if scores["step"] != (last := summary["step"]):
        found.append(f"Step {scores['step']} was scored, as the checkpoint of step {last} is lost.")
    return _verdict(published, scores, found) | {"workdir": str(folder)}


def _refuse_idle_keys(config: Config) -> None:
    for key in config.given:
        if key.startswith(("preset.", "test.")):
            raise ConfigError(
                f"reproduce scores as the preset says, and takes no {key}. "
                "To score a run in another way, use eval."
            )
    if not config["checkpoint.enabled"]:
        raise ConfigError("reproduce scores the last checkpoint, so it needs checkpoint.enabled.")


def _compare_data(published: Published, data: Values) -> tuple[Config | None, list[str]]:
    """The complete published recipe, if it runs on these data, and the differences so far."""
    found = list(published.config.preset.differences)
    console.say(f"Comparing the data with those of {published.name}.")
    try:
        expected, in_data = differences.published_on(published, data)
    except (ConfigError, DataError) as error:  # With the user's settings, training may still work.
        return None, [*found, f"The published recipe does not fit these data: {error}"]
    return expected, found + in_data


def _score(
    published: Published,
    folder: RunFolder,
    record: RunRecord,
    config: Config,
    cluster: hosts.Cluster,
) -> dict[str, Any]:
    overrides = {k: x for k, x in config.given.items() if "eval" in config.declared[k].commands}
    overrides |= {k: x for k, x in published.test_settings.items() if x != record.values.get(k)}
    # Not the best checkpoint, which may have been chosen on the very images that are scored.
    run = SavedRun.open(str(folder), "eval", "last", overrides, cluster)
    return evaluate_run.evaluate(run, published.config.preset.split, None)


def _verdict(published: Published, scores: dict[str, Any], found: list[str]) -> dict[str, Any]:
    preset = published.config.preset
    if (score := scores.get(f"val/{preset.metric}")) is None:
        raise ConfigError(f"preset.metric is {preset.metric}, but this run has no such score.")
    gap = round(score - preset.score, 9)
    is_within = abs(gap) <= preset.tolerance
    is_reproduced = is_within and not found
    console.say(
        f"\n{preset.metric} on {scores['split']} is {score:.4f}, and the published score is "
        f"{preset.score:g}. The gap of {gap:+.4f} is {'within' if is_within else 'outside'} the "
        f"tolerance of {preset.tolerance:g}."
    )
    if found:
        console.say(f"The run differs from the published one:{_listed(found)}")
    console.say(f"{published.name} is {'' if is_reproduced else 'not '}reproduced.")
    return {
        "preset": published.name,
        "reproduced": is_reproduced,
        "metric": preset.metric,
        "score": score,
        "published": preset.score,
        "tolerance": preset.tolerance,
        "within_tolerance": is_within,
        "differences": found,
        **{key: scores[key] for key in ("split", "images", "step")},
    }


def _listed(lines: list[str]) -> str:
    return "".join(f"\n  {line}" for line in lines)
