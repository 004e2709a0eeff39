"""Run folders and config files from the release work as they did, and a seed gives the same losses.

`record.py` made the folders in `format_1/`, and saved beside each what the release computed.
"""

import os
import shutil
from unittest import mock

import pytest

import foveal
from tests.release import observe
from tests.support import jobs

SURFACE = observe.read_json(observe.SURFACE)["tasks"]
# Demands the same bits, which needs the kind of processor and the libraries that made the record.
EXACT = bool(os.environ.get("FOVEAL_TEST_EXACT"))
every_task = pytest.mark.parametrize("task", observe.TASKS)


def is_score(key):
    return key.startswith(("val/", "fast/", "shares")) and "loss" not in key


def close_to(key, value, rel):
    """Allows for rounding on another processor, which can also tip a few rankings in a score."""
    first = value[0] if isinstance(value, list) and value else value
    if EXACT or not isinstance(first, float):
        return value
    if key == "train/gradient_norm":  # Rounding alone has moved it by three quarters.
        return mock.ANY
    if is_score(key):
        return pytest.approx(value, abs=0.01)
    floor = {"box": 0.01, "corners": 0.01, "train/lr": 0}.get(key, 1e-4)
    return pytest.approx(value, rel=rel, abs=floor)


def assert_same_values(found, released, rel=2e-3):
    expected = {key: close_to(key, value, rel) for key, value in released.items()}
    assert {key: found[key] for key in released} == expected


def assert_same_log(found, released, rel=5e-3):
    assert [row["step"] for row in found] == [row["step"] for row in released]
    for row, released_row in zip(found, released, strict=True):
        assert_same_values(row, released_row, rel)


def assert_same_from_scratch(task, found, released):
    """The first updates magnify rounding, and the scores of an untrained network are chance.

    Under SSE4.2 in place of AVX-512, segmentation's loss terms moved by 5% and others' by 0.2%.
    """
    if not EXACT:
        released = [{key: x for key, x in row.items() if not is_score(key)} for row in released]
    assert_same_log(found, released, 0.1 if task == "segmentation" else 0.01)


def assert_keeps_keys(task, output, found):
    assert set(SURFACE[task][output]) <= set(observe.key_paths(found))


@every_task
def test_an_old_run_predicts_what_it_did(task, tmp_path):
    workdir = observe.unpack(task, tmp_path)
    assert_same_values(observe.load_and_call(task, workdir), observe.released(task)["prediction"])
    assert_keeps_keys(task, "predictions.json", observe.predict(task, workdir, tmp_path))


@every_task
def test_an_old_run_scores_what_it_did(task, tmp_path):
    scores = observe.score(observe.unpack(task, tmp_path))
    assert_keeps_keys(task, "eval", scores)
    assert_same_values(scores, observe.released(task)["eval"])


@every_task
def test_the_old_command_resumes_an_old_run_to_the_same_end(task, tmp_path):
    workdir, released = observe.unpack(task, tmp_path), observe.released(task)
    output = observe.printed(*released["flags"], f"--workdir={workdir}")
    assert f"step {released['stopped_at']}" in output  # Starting over would give the same log.
    assert_same_log(jobs.log(workdir), released["log"])
    assert_keeps_keys(task, "summary.json", jobs.summary(workdir))  # `best` names its score.


@every_task
def test_an_old_run_exports_with_the_same_inputs_and_outputs(task, tmp_path):
    contract = observe.export(observe.unpack(task, tmp_path), tmp_path)
    assert_keeps_keys(task, "export", contract)
    assert_keeps_keys(task, "export", observe.read_json(tmp_path / "model.json"))
    # In order, since StableHLO takes and returns them by position.
    for side in ("inputs", "outputs"):
        assert list(contract[side].items()) == list(SURFACE[task][side].items())


@every_task
def test_a_new_run_gives_the_released_losses(task, tiny_run):
    workdir = tiny_run(task)
    assert_same_from_scratch(task, jobs.log(workdir), observe.released(task)["log"])
    assert_keeps_keys(task, "metrics.jsonl", observe.metrics(workdir))
    assert_keeps_keys(task, "summary.json", jobs.summary(workdir))


@pytest.mark.parametrize("task", observe.COPIED_CONFIGS)
def test_a_users_copy_of_an_old_config_trains_what_it_trained(task, tmp_path):
    config = shutil.copy(observe.HERE / f"user_configs/{task}.txt", tmp_path / "mine.py")
    released, workdir = observe.released(task), tmp_path / "run"
    overrides = released["overrides"] | {"checkpoint.every": 4}  # Before the slow evaluation.
    foveal.train(config, workdir, overrides=overrides, callbacks=[observe.StopAt(4)])
    assert_same_from_scratch(task, jobs.log(workdir), released["log"][:2])
