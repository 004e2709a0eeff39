"""Run folders and weights files of each released format open, predict the same, and resume.

`record.py` and `record_format_2.py` made them, and saved beside each what its release computed.
"""

import os
from unittest import mock

import pytest

from tests.release import observe
from tests.support import jobs

pytestmark = pytest.mark.slow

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
    if key == "val/precision":  # Of ten detections or so, which one tipped ranking moves further.
        return pytest.approx(value, abs=0.05)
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
def test_a_new_run_writes_the_released_keys(task, tiny_run):
    workdir = tiny_run(task)
    assert_keeps_keys(task, "metrics.jsonl", observe.metrics(workdir))
    assert_keeps_keys(task, "summary.json", jobs.summary(workdir))


@pytest.mark.parametrize("case", observe.CASES[2])
def test_a_run_and_a_weights_file_of_format_2_predict_score_and_resume(case, tmp_path):
    workdir, released = observe.unpack(case, tmp_path, 2), observe.released(case, 2)
    for model in (workdir, workdir / "weights.safetensors"):
        found = observe.load_and_call(jobs.config_of(case), model)
        assert_same_values(found, released["prediction"])
    assert_same_values(observe.score(workdir), released["eval"])
    assert f"step {released['stopped_at']}" in observe.printed(
        *released["flags"], f"--workdir={workdir}"
    )
    assert_same_log(jobs.log(workdir), released["log"])


@pytest.mark.parametrize(("case", "version"), [("segmentation", 1), ("mask_detr", 2)])
def test_an_old_run_resumes_from_its_workdir_alone(case, version, tmp_path):
    workdir = observe.unpack(case, tmp_path, version)
    assert "Changed" not in observe.printed(f"--workdir={workdir}")
    assert_same_log(jobs.log(workdir), observe.released(case, version)["log"])
