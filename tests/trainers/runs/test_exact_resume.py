"""Real processes, really killed. Every built-in task is covered by being registered."""

import signal

import pytest

from tests.support import jobs

KILLED, STOPPED = -signal.SIGKILL, 75


@pytest.mark.slow
@pytest.mark.parametrize("task", jobs.default_paths())
def test_a_killed_run_ends_with_the_same_bits(task, tiny_run, tmp_path, capsys):
    unbroken = tiny_run(task)
    command = [*jobs.tiny_flags(task), f"--workdir={tmp_path}"]
    jobs.finish(jobs.start(*command, "--config.data.workers=1", sabotage="save:6:SIGKILL"), KILLED)
    capsys.readouterr()
    assert jobs.run(*command) == 0
    output = "".join(capsys.readouterr())
    assert "not written to the end" in output
    assert "from step 3" in output
    assert jobs.summary(tmp_path) == jobs.summary(unbroken)
    assert jobs.log(tmp_path) == jobs.log(unbroken)


def test_every_way_of_stopping(toy_run, tmp_path):
    command = [*jobs.TOY_FLAGS, f"--workdir={tmp_path}", "--config.data.workers=1"]
    for sabotage, status in [
        ("step:2:SIGINT", STOPPED),
        ("eval:8:SIGUSR1", STOPPED),
        ("save:10:SIGTERM", STOPPED),
        ("step:18:SIGKILL", KILLED),
    ]:
        # `finish` returns only once the workers have gone too, as they hold its pipe.
        output = jobs.finish(jobs.start(*command, sabotage=sabotage), status)
        assert "Traceback" not in output
        assert status == KILLED or f"by {sabotage.rpartition(':')[2]}. Saved" in output
    jobs.train_toy(tmp_path)
    assert jobs.summary(tmp_path) == jobs.summary(toy_run)
    assert jobs.log(tmp_path) == jobs.log(toy_run)
    assert jobs.steps_in(tmp_path / "checkpoints") == [11, 15, 20]
    assert jobs.steps_in(tmp_path / "best") == jobs.steps_in(toy_run / "best")


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [{"train.precision": "float16"}, {"train.steps_per_dispatch": 2, "train.accumulate": 2}],
    ids=["loss scale", "dispatch and accumulation"],
)
def test_wall_clock_limit_saves_and_resumes_exactly(overrides, tmp_path, capsys):
    jobs.train_toy(tmp_path / "unbroken", overrides)
    for _ in range(3):
        jobs.train_toy(tmp_path / "run", overrides | {"train.max_minutes": 1e-6}, status=STOPPED)
    assert "by train.max_minutes" in capsys.readouterr().out
    jobs.train_toy(tmp_path / "run", overrides)
    assert jobs.summary(tmp_path / "run") == jobs.summary(tmp_path / "unbroken")
    assert jobs.log(tmp_path / "run") == jobs.log(tmp_path / "unbroken")


@pytest.mark.parametrize("step", [10, 15])
def test_resume_from_carries_the_whole_state(step, toy_run, tmp_path):
    origin = f"--resume_from={toy_run}/checkpoints/step_{step}"
    jobs.train_toy(tmp_path, {"train.max_minutes": 1e-6}, origin, status=STOPPED)
    jobs.train_toy(tmp_path, {}, origin)  # As a requeued job would: it must not start over.
    assert jobs.summary(tmp_path) == jobs.summary(toy_run)
    assert jobs.log(tmp_path) == jobs.log(toy_run)


def test_resume_from_refuses_another_network_and_a_used_workdir(toy_run, tmp_path, capsys):
    origin = f"--resume_from={toy_run}/checkpoints/step_10"
    jobs.train_toy(tmp_path / "new", {"model.width": 4}, origin, status=2)
    assert "model.init_from" in capsys.readouterr().err
    assert not (tmp_path / "new").exists()
    jobs.train_toy(toy_run, {}, origin, status=2)
    assert "needs a new --workdir" in capsys.readouterr().err


def test_resume_from_takes_a_new_loss_scale(toy_run, tmp_path):
    jobs.train_toy(
        tmp_path, {"train.precision": "float16"}, f"--resume_from={toy_run}/checkpoints/step_15"
    )
    assert jobs.log(tmp_path)[-1]["train/loss_scale"] > 1000


@pytest.mark.slow
def test_tensorboard_shows_each_step_once(tmp_path):
    pytest.importorskip("tensorboard")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    jobs.train_toy(tmp_path, {"log.tensorboard": True})
    (tmp_path / "summary.json").unlink()
    for step in (15, 20):
        (tmp_path / f"checkpoints/step_{step}/checksums.json").unlink()
    jobs.train_toy(tmp_path, {"log.tensorboard": True})
    events = EventAccumulator(str(tmp_path), {"tensors": 0}, purge_orphaned_data=False).Reload()
    assert [event.step for event in events.Tensors("train/loss")] == [4, 8, 12, 16, 20]
    assert [event.step for event in events.Tensors("input_target_prediction")] == [8, 16, 20]
