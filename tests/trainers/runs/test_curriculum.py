"""Levels, early stopping and the fast evaluation, on a task that knows nothing of them."""

import signal

import pytest

from input_pipelines import loader
from tests.support import jobs
from trainers.experiment import Experiment
from trainers.runs.curriculum import has_settled

pytestmark = pytest.mark.slow

LEVELS = {"curriculum.paths": ("a", "bb"), "eval.fast_every": 2, "eval.fast_batches": 1}
SETTLING = LEVELS | {"curriculum.window": 2, "curriculum.tolerance": 9, "curriculum.min_score": 0}
NEVER = LEVELS | {"curriculum.tolerance": 0, "curriculum.steps": 99}


def test_the_worked_example():
    losses = [1.30, 1.20, 1.10, 1.05, 1.00]
    assert not has_settled(losses, 5, 0.1)
    assert has_settled(losses, 5, 0.1301)
    assert has_settled([*losses, 1.00], 5, 0.1)
    assert not has_settled([*losses, 1.00], 5, 0.0699)
    assert not has_settled([1.0] * 4, 5, 0.1)


@pytest.fixture(scope="module")
def settled_run(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("settled")
    jobs.train_toy(workdir, SETTLING)
    return workdir


def test_levels_of_one_shape_share_one_compilation(tmp_path, monkeypatch):
    traced, lower = [], Experiment.lower
    monkeypatch.setattr(Experiment, "lower", lambda *x: traced.append(x) or lower(*x))
    jobs.train_toy(tmp_path, SETTLING)
    assert len(jobs.summary(tmp_path)["level_starts"]) == 3
    assert len(traced) == 1


def test_levels_advance_when_settled_and_the_last_ends_the_run(settled_run, capsys):
    summary, log = jobs.summary(settled_run), jobs.log(settled_run)
    assert (summary["level_starts"], summary["step"]) == ([0, 4, 8], 12)
    assert [row["curriculum/level"] for row in log] == [1, 1, 2, 2, 3, 3]
    assert {row["fast/count"] for row in log} == {8}
    assert log[-1]["val/count"] == summary["val/count"] == 3 * 23
    assert jobs.steps_in(settled_run / "checkpoints")[-1] == 12
    assert (settled_run / "pictures/progress.gif").exists()
    jobs.train_toy(settled_run, SETTLING)
    assert "is finished. It ended at step 12" in capsys.readouterr().out


def test_each_level_joins_the_earlier_ones():
    experiment = jobs.experiment("toy", LEVELS)
    sizes = [len(experiment.stream_of(level).streams[0].records) for level in range(3)]
    assert sizes == [83, 2 * 83, 3 * 83]
    for few, many in ((["new"], ["old"] * 30), (["new"] * 30, ["old"])):
        records = loader.mixed([many, few], share=0.25)
        assert records.count("new") / len(records) == 0.25


def test_a_model_that_has_learnt_nothing_is_not_settled(tmp_path, capsys):
    jobs.train_toy(tmp_path, SETTLING | {"curriculum.min_score": 1.1, "curriculum.steps": 99})
    assert (jobs.summary(tmp_path)["level_starts"], jobs.summary(tmp_path)["step"]) == ([0], 20)
    assert "ended in level 1 of 3" in capsys.readouterr().err


@pytest.mark.parametrize("step", [3, 4, 5])
def test_a_kill_around_a_level_change_leaves_the_same_bits(step, settled_run, tmp_path):
    """The first level ends with step 4."""
    overrides = SETTLING | {"checkpoint.every": 1}
    command = [*jobs.TOY_FLAGS, *jobs.flags(overrides), f"--workdir={tmp_path}"]
    jobs.finish(jobs.start(*command, sabotage=f"step:{step}:SIGKILL"), -signal.SIGKILL)
    jobs.train_toy(tmp_path, overrides)
    assert jobs.summary(tmp_path) == jobs.summary(settled_run)
    assert jobs.log(tmp_path) == jobs.log(settled_run)


def test_stopping_after_every_step_changes_nothing(tmp_path):
    overrides = NEVER | {"curriculum.steps": 3, "train.steps": 8, "train.steps_per_dispatch": 2}
    jobs.train_toy(tmp_path / "unbroken", overrides)
    assert jobs.summary(tmp_path / "unbroken")["level_starts"] == [0, 3, 6]
    for _ in range(4):
        jobs.train_toy(tmp_path / "run", overrides | {"train.max_minutes": 1e-6}, status=75)
    jobs.train_toy(tmp_path / "run", overrides)
    assert jobs.summary(tmp_path / "run") == jobs.summary(tmp_path / "unbroken")
    assert jobs.log(tmp_path / "run") == jobs.log(tmp_path / "unbroken")


def test_a_request_advances_at_once_and_is_saved(tmp_path):
    command = [
        *jobs.TOY_FLAGS,
        *jobs.flags(NEVER | {"checkpoint.keep": 0}),
        f"--workdir={tmp_path}",
    ]
    jobs.finish(jobs.start(*command, sabotage="ask:7:"))
    assert jobs.summary(tmp_path)["level_starts"] == [0, 7]
    assert 7 in jobs.steps_in(tmp_path / "checkpoints")
    assert not (tmp_path / "next_level").exists()


def test_on_two_hosts_a_request_advances_once(tmp_path):
    command = [*jobs.TOY_FLAGS, *jobs.flags(NEVER), f"--workdir={tmp_path}"]
    for host in jobs.start_two(*command, sabotage=("ask:7:", "")):
        jobs.finish(host)
    assert jobs.summary(tmp_path)["level_starts"] == [0, 8]


def test_a_changed_level_is_not_resumed_over(settled_run, capsys):
    jobs.train_toy(settled_run, SETTLING | {"curriculum.paths": ("bb", "a")}, status=2)
    assert "level 1 train" in capsys.readouterr().err


def test_patience_ends_a_run_and_a_resumed_one_alike(tmp_path):
    overrides = {"eval.every": 2, "eval.patience": 2, "train.steps": 200}
    jobs.train_toy(tmp_path, overrides)
    summary, log = jobs.summary(tmp_path), jobs.log(tmp_path)
    assert summary["step"] == summary["best"]["step"] + 4 < 200
    (tmp_path / "summary.json").unlink()
    jobs.train_toy(tmp_path, overrides)
    assert (jobs.summary(tmp_path), jobs.log(tmp_path)) == (summary, log)


def test_other_optimizer_settings_follow_their_schedules(toy_run, tmp_path):
    ramp = {"kind": "ramp", "rate": 0.5, "length": 8}
    others = (
        {"setting": "beta1", "name": "phases", "phases": (ramp,)},
        {"setting": "average_decay", "name": "exponential", "every": 10, "factor": 0.5},
    )
    jobs.train_toy(tmp_path, {"schedule.others": others})
    log = jobs.log(tmp_path)
    assert [row["optimizer/beta1"] for row in log[:3]] == pytest.approx([0.75, 0.55, 0.5])
    assert [row["optimizer/average_decay"] for row in log[1:3]] == pytest.approx([0.9, 0.45])
    assert jobs.summary(tmp_path)["params_sha256"] != jobs.summary(toy_run)["params_sha256"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"curriculum.steps": 5}, "only one level"),
        ({"curriculum.tolerance": 0.5}, "no curriculum and no plateau stopping"),
        ({"eval.fast_batches": 5}, "unless eval.fast_every is set"),
        (
            {
                "schedule.others": (
                    {"setting": "momentum", "name": "exponential", "every": 1, "factor": 0.9},
                )
            },
            "optimizer.momentum is not in use",
        ),
    ],
)
def test_settings_without_effect_are_refused(overrides, message, tmp_path, capsys):
    jobs.train_toy(tmp_path, overrides, status=2)
    assert message in capsys.readouterr().err
