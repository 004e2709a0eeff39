"""`--minutes`, on a clock that only the steps advance."""

import pytest

import foveal
import tests.support.toy_task  # noqa: F401
from tests.support import jobs
from trainers import pace, time_budget
from trainers.distributed import backend
from trainers.pace import Pace, PaceMeter
from trainers.programs import Programs

pytestmark = pytest.mark.slow


@pytest.fixture
def paced(monkeypatch):
    """Makes every trial find this pace, at once."""

    def use(step, forward=0.0):
        monkeypatch.setattr(PaceMeter, "read", lambda *_: (Pace(step, forward, 0), 100))
        monkeypatch.setattr(time_budget.time, "monotonic", lambda: 1.0)

    return use


def train(workdir, minutes=1, callbacks=(), **overrides):
    return foveal.train(
        jobs.TOY_CONFIG, workdir, minutes=minutes, overrides=overrides, callbacks=callbacks
    )


def test_the_steps_fill_the_time_and_give_the_run_of_that_length(paced, tmp_path, monkeypatch):
    paced(step=2.0)
    compiled, step_for = set(), Programs.train_step
    monkeypatch.setattr(
        Programs, "train_step", lambda *x: compiled.add(step_for(*x)) or step_for(*x)
    )
    timed = train(tmp_path / "timed")
    assert (timed["step"], len(compiled)) == ((60 - 6) // 2, 1)
    jobs.train_toy(tmp_path / "plain", {"train.steps": 27})
    assert timed["params_sha256"] == jobs.summary(tmp_path / "plain")["params_sha256"]
    assert jobs.config(tmp_path / "timed")["schedule"]["steps"] == 27


@pytest.mark.parametrize("again", ["command", "workdir"])
def test_a_resumed_run_keeps_its_steps_on_a_faster_machine(again, paced, tmp_path):
    paced(step=2.0)
    whole = train(tmp_path / "whole")

    class Stop(foveal.Callback):
        def on_log(self, event):
            event.stop()

    assert not train(tmp_path / "run", callbacks=[Stop()])["finished"]
    paced(step=0.1)
    resumed = (
        train(tmp_path / "run") if again == "command" else foveal.train(None, tmp_path / "run")
    )
    assert (resumed["step"], resumed["params_sha256"]) == (27, whole["params_sha256"])


def test_slow_scoring_happens_once_and_on_the_images_that_fit(paced, tmp_path, capsys):
    paced(step=0.1, forward=100.0)
    train(tmp_path, **{"eval.batch_size": 1, "eval.every": None})
    saved = jobs.config(tmp_path)
    assert saved["eval"]["max_batches"] == 1
    scored = [row["step"] for row in jobs.log(tmp_path) if "val/loss" in row]
    assert scored == [saved["train"]["steps"]] == [420]
    assert "only some validation images" in capsys.readouterr().err


def test_too_little_time_gives_a_short_run_and_a_warning(paced, tmp_path, capsys):
    paced(step=2.0)
    assert train(tmp_path, minutes=0.01)["step"] == 20
    assert "hardly any time" in capsys.readouterr().err


def test_real_steps_are_timed_and_the_run_says_how_long_it_takes(tmp_path, capsys):
    assert jobs.run(*jobs.tiny_flags("toy"), f"--workdir={tmp_path}", "--minutes=0.01") == 0
    assert "This run will take " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--config.train.steps=5", "not both"), ("--config.train.minutes=2", "not both")],
)
def test_two_lengths_are_refused(flag, message, tmp_path, capsys):
    assert jobs.run(*jobs.TOY_FLAGS, f"--workdir={tmp_path}", "--minutes=1", flag) == 2
    assert message in capsys.readouterr().err


def test_the_meter_times_whole_cycles_after_the_warm_up():
    spent = dict.fromkeys((pace.COMPILING, pace.TRAINING, pace.FEATURES), 0.0)
    meter, readings = PaceMeter(jobs.experiment("classification"), spent), []
    spent[pace.COMPILING] = 30.0
    for step in range(1, 7):  # A new batch of views costs 4 seconds, every other step.
        spent[pace.TRAINING] += 3
        spent[pace.FEATURES] += 4 * (step % 2)
        readings.append(meter.read(step))
    assert readings == [None, None, None, (Pace(5, 5, 34), 2), None, (Pace(5, 5, 34), 4)]


@pytest.mark.parametrize("task", ["centernet", "detr", "classification"])
def test_more_time_gives_a_larger_input(task, tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "matmul_rate", lambda: 150e9)
    scenes = jobs.data(task)

    def area(minutes):
        chosen = {"data.path": tmp_path.name, "train.minutes": minutes}
        height, width = jobs.resolved(task, chosen, levels_of=lambda _: [scenes]).data.image_size
        return height * width

    assert area(1) < area(None) < area(60)
