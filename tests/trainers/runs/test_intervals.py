"""Epochs, elapsed time, and what happens at intervals. A toy epoch is 83 / 8 = 10.375 steps."""

import json
import re
import shutil

import pytest

import foveal
import tests.support.toy_task  # noqa: F401
from tests.support import jobs
from trainers.reporting import metrics_log, tensorboard
from trainers.runs.folder import RunFolder
from trainers.runs.intervals import completes

pytestmark = pytest.mark.slow

NO_STEP_INTERVAL = {"checkpoint.every": None}


class Ticker(foveal.Callback):
    def __init__(self, steps=None, epochs=None, stop_at=None):
        self.every_steps, self.every_epochs, self.stop_at = steps, epochs, stop_at
        self.seen = {}

    def on_interval(self, event):
        assert event.step not in self.seen
        self.seen[event.step] = event.values
        if event.step == self.stop_at:
            event.stop()


def elapsed(workdir):
    return [row["time/elapsed_s"] for row in metrics_log.read(RunFolder(workdir).metrics)]


def test_a_fractional_period_neither_drifts_nor_slips():
    assert [step for step in range(45) if completes(step, 10.375)] == [11, 21, 32, 42]
    assert [step for step in range(1, 200) if completes(step, 1.1 * 50)] == [55, 110, 165]
    assert [step for step in range(4) if completes(step, 0.25)] == [1, 2, 3]


def test_each_line_has_the_epoch_and_the_elapsed_time(tmp_path, capsys):
    jobs.train_toy(tmp_path)
    epochs = [row["epoch"] for row in jobs.log(tmp_path)]
    assert epochs == pytest.approx([step * 8 / 83 for step in (4, 8, 12, 16, 20)], abs=1e-6)
    assert elapsed(tmp_path) == sorted(set(elapsed(tmp_path)))
    shown = re.findall(r"step .* epoch (\S+) .* elapsed 0:\d\d:\d\d", capsys.readouterr().out)
    assert shown == [f"{epoch:.2f}" for epoch in epochs]


@pytest.mark.parametrize("later", ["checkpoint", "log"])
def test_elapsed_time_carries_over_a_resume(later, toy_run, tmp_path):
    folder = RunFolder(shutil.copytree(toy_run, tmp_path / "run"))
    if later == "log":
        rows = metrics_log.read(folder.metrics)
        metrics_log.rewrite(folder.metrics, [*rows[:-1], rows[-1] | {"time/elapsed_s": 1e6}])
        before = 1e6
    else:
        folder.metrics.unlink()
        before = json.loads((folder.checkpoints / "step_20/progress.json").read_text())["elapsed"]
        assert before > elapsed(toy_run)[-2]
    jobs.train_toy(folder.path, {"train.steps": 24})
    assert before < elapsed(folder.path)[-1] < before + 600


def test_saving_by_epochs(toy_run, tmp_path):
    by_epochs = {"checkpoint.every_epochs": 0.5, "checkpoint.keep": 0}
    jobs.train_toy(tmp_path / "alone", by_epochs | NO_STEP_INTERVAL)
    assert jobs.steps_in(tmp_path / "alone/checkpoints") == [6, 11, 16, 20]
    assert jobs.summary(tmp_path / "alone") == jobs.summary(toy_run)
    jobs.train_toy(tmp_path / "both", by_epochs)
    assert jobs.steps_in(tmp_path / "both/checkpoints") == [5, 6, 10, 11, 15, 16, 20]


@pytest.mark.parametrize(
    ("interval", "kept"),
    [({"checkpoint.every": 3}, [6, 12, 18]), ({"checkpoint.every_epochs": 0.25}, [6, 11, 16])],
)
def test_every_nth_checkpoint_outlasts_rotation_and_its_flag(interval, kept, tmp_path):
    rotating = NO_STEP_INTERVAL | interval | {"checkpoint.keep": 1}
    jobs.train_toy(tmp_path, rotating | {"checkpoint.keep_every": 2})
    assert jobs.steps_in(tmp_path / "checkpoints") == [*kept, 20]
    (tmp_path / f"checkpoints/step_{kept[0]}/keep").unlink()
    assert foveal.load(tmp_path, checkpoint=kept[0]).step == kept[0]
    jobs.train_toy(tmp_path, rotating | {"train.steps": 24})
    assert jobs.steps_in(tmp_path / "checkpoints") == [*kept[1:], 24]


@pytest.mark.parametrize(
    "idle",
    [
        {"checkpoint.keep_every": 2, "checkpoint.keep": 0},
        {"checkpoint.every_epochs": 1, "checkpoint.enabled": False},
        {"log.tensorboard_dir": "boards"},
    ],
    ids=str,
)
def test_a_key_without_effect_is_refused(idle, tmp_path):
    with pytest.raises(foveal.ConfigError, match=f"{next(iter(idle))} would have no effect"):
        foveal.train(jobs.TOY_CONFIG, tmp_path, overrides=idle)


def test_callbacks_keep_their_own_intervals_over_a_resume(toy_run, tmp_path):
    steps, epochs = Ticker(steps=3, stop_at=12), Ticker(epochs=0.5)
    assert foveal.train(jobs.TOY_CONFIG, tmp_path, callbacks=[steps, epochs])["step"] == 12
    assert foveal.train(jobs.TOY_CONFIG, tmp_path, callbacks=[steps, epochs])["finished"]
    assert (list(steps.seen), list(epochs.seen)) == ([3, 6, 9, 12, 15, 18], [6, 11, 16])
    assert jobs.log(tmp_path) == jobs.log(toy_run)
    assert jobs.summary(tmp_path) == jobs.summary(toy_run)
    for key in ("epoch", "train/loss"):
        assert steps.seen[12][key] == jobs.log(toy_run)[2][key]


def test_a_dispatch_of_several_steps_passes_over_no_callback(tmp_path):
    ticker = Ticker(steps=7)
    overrides = {"train.steps_per_dispatch": 2}
    foveal.train(jobs.TOY_CONFIG, tmp_path, overrides=overrides, callbacks=[ticker])
    assert list(ticker.seen) == [7, 14]


def test_a_callbacks_interval_is_checked(tmp_path):
    idle = foveal.Callback()
    idle.every_steps = 5
    for callback, message in [
        (Ticker(), "either every_steps or every_epochs"),
        (Ticker(steps=2, epochs=1), "either every_steps or every_epochs"),
        (Ticker(steps=0.5), "every_steps must be a whole number"),
        (Ticker(epochs=0), "every_epochs must be a number above 0"),
        (idle, "no on_interval"),
    ]:
        with pytest.raises(foveal.ConfigError, match=message):
            foveal.train(jobs.TOY_CONFIG, tmp_path, callbacks=[callback])


def test_tensorboards_writer_gets_a_folder_for_each_run(tmp_path, monkeypatch):
    pytest.importorskip("tensorboard")
    targets = []
    monkeypatch.setattr(
        tensorboard.TensorBoardMirror, "_start", lambda x: targets.append(x._events)
    )
    apart = {"log.tensorboard": True, "log.tensorboard_dir": tmp_path / "boards"}
    for workdir in ("a/run", "b/run"):
        jobs.train_toy(tmp_path / workdir, apart)
    folders = sorted((tmp_path / "boards").glob("run-*"))
    assert len(folders) == 2
    assert set(map(str, targets)) == set(map(str, folders))


def test_a_file_in_place_of_tensorboards_folder_stops_the_run_before_it_trains(tmp_path, capsys):
    pytest.importorskip("tensorboard")
    (tmp_path / "boards").write_text("mine")
    apart = {"log.tensorboard": True, "log.tensorboard_dir": tmp_path / "boards"}
    jobs.train_toy(tmp_path / "run", apart, status=1)
    assert str(tmp_path / "boards") in capsys.readouterr().err
    assert jobs.log(tmp_path / "run") == []
