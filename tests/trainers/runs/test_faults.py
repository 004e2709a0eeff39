import json
import resource
import shutil

import jax
import numpy as np
import pytest

from tests.support import jobs
from trainers.experiment import Experiment
from trainers.runs import checkpoint_manager
from trainers.runs.checkpoint import Checkpoint
from trainers.runs.folder import RunFolder


@pytest.fixture
def unfinished(toy_run, tmp_path):
    """A run that was killed just after its last save."""
    workdir = shutil.copytree(toy_run, tmp_path / "run")
    (workdir / "summary.json").unlink()
    return workdir


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}


def largest_file(folder):
    return max((p for p in folder.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)


def flip_a_bit(checkpoint):
    data = bytearray((file := largest_file(checkpoint)).read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


DAMAGE = {
    "flipped bit": flip_a_bit,
    "truncated": lambda checkpoint: largest_file(checkpoint).write_bytes(b"x"),
    "file missing": lambda checkpoint: largest_file(checkpoint).unlink(),
    "half written": lambda checkpoint: (checkpoint / "checksums.json").unlink(),
    "empty checksums": lambda checkpoint: (checkpoint / "checksums.json").write_text(""),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_checkpoint_falls_back(damage, unfinished, toy_run, capsys):
    DAMAGE[damage](unfinished / "checkpoints/step_20")
    with (unfinished / "metrics.jsonl").open("a") as log:
        log.write('{"step": 2')
    jobs.train_toy(unfinished)
    output = capsys.readouterr()
    assert output.err.count("Passing over the checkpoint") == 1
    assert "from step 15" in output.out
    assert jobs.summary(unfinished) == jobs.summary(toy_run)
    assert jobs.log(unfinished) == jobs.log(toy_run)


@pytest.mark.parametrize("step", [8, 18])
def test_a_beaten_best_that_a_kill_left_behind_goes(step, unfinished, toy_run):
    (best,) = Checkpoint.all_in(RunFolder(unfinished).best)
    beaten = best.progress() | {"step": step, "best": {"step": step, "val/accuracy": 0.1}}
    Checkpoint.at(RunFolder(unfinished).best, step).write(best.arrays(), beaten)
    assert checkpoint_manager.locate(str(unfinished), "best")[1] == best
    jobs.train_toy(unfinished)
    assert jobs.steps_in(unfinished / "best") == [best.step]
    assert jobs.summary(unfinished) == jobs.summary(toy_run)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_full_disk_leaves_earlier_checkpoints_whole(unfinished, capsys):
    before = contents(unfinished / "checkpoints")
    longer = {
        "train.steps": 30,
        "checkpoint.keep": 3,
        "eval.every": 100,
        "train.compile_cache": False,
    }
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # Less than Orbax's metadata. How the arrays fall into files depends on timing.
    resource.setrlimit(resource.RLIMIT_FSIZE, (8_000, limits[1]))
    try:
        jobs.train_toy(unfinished, longer | {"eval.every": 1000, "log.every": 7}, status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "the disk is full" in capsys.readouterr().err
    assert all(path.read_bytes() == content for path, content in before.items())
    assert checkpoint_manager.locate(str(unfinished), "last")[1].step == 20
    jobs.train_toy(unfinished, longer)
    assert jobs.summary(unfinished)["step"] == 30


ON_A_FULL_DISK = """
import resource, sys
from foveal import cli
from trainers.runs.checkpoint import Checkpoint
write = Checkpoint.write
def write_with_a_limit(*arguments):
    resource.setrlimit(resource.RLIMIT_FSIZE, (BYTES, resource.RLIM_INFINITY))
    write(*arguments)
Checkpoint.write = write_with_a_limit
sys.exit(cli.main(sys.argv[1:]))
"""


@pytest.mark.parametrize("limit", [8000, 20])  # The arrays fail, or Orbax's first file does.
def test_a_failed_save_is_one_message(limit, tmp_path, monkeypatch):
    """In a process of its own, since the noise comes from other threads and at exit."""
    monkeypatch.delenv("PYTHONWARNINGS", raising=False)
    flags = *jobs.TOY_FLAGS, f"--workdir={tmp_path}", "--config.data.workers=1"
    said = jobs.finish(
        jobs.start(*flags, program=("-c", ON_A_FULL_DISK.replace("BYTES", str(limit)))), status=1
    )
    assert "the disk is full" in said
    for noise in ("Event loop is closed", "Traceback", "leaked shared_memory"):
        assert noise not in said
    assert not list(tmp_path.rglob("*draft*"))


@pytest.mark.parametrize("inside", ["", "deeper"])
def test_file_at_the_workdir_is_kept(inside, tmp_path, capsys):
    (file := tmp_path / "notes").write_text("mine")
    jobs.train_toy(file / inside, {}, "--restart", status=2)
    assert "is a file" in capsys.readouterr().err
    assert file.read_text() == "mine"


@pytest.mark.parametrize("name", ["config.json", "metrics.jsonl"])
def test_another_programs_files_are_kept(name, tmp_path):
    (tmp_path / name).write_text("{}")
    jobs.train_toy(tmp_path, {}, "--restart", status=2)
    assert contents(tmp_path) == {tmp_path / name: b"{}"}


def test_second_job_is_refused(unfinished, capsys):
    first = RunFolder(unfinished)
    first.claim()
    jobs.train_toy(unfinished, {}, "--restart", status=2)
    assert "Another job (process" in capsys.readouterr().err
    first.lock.release()
    jobs.train_toy(unfinished)


def test_finished_run_says_so_and_changes_nothing(toy_run, capsys):
    before = contents(toy_run)
    jobs.train_toy(toy_run)
    assert "is finished" in capsys.readouterr().out
    assert contents(toy_run) == before


def test_harmless_changes_pass_and_others_are_refused(unfinished, capsys):
    before = contents(unfinished)
    jobs.train_toy(unfinished, {"seed": 1, "log.every": 5}, status=2)
    refusal = capsys.readouterr().err
    assert "seed: 0 -> 1" in refusal
    assert "--restart" in refusal
    assert "log.every" not in refusal
    jobs.train_toy(unfinished, {"train.steps": 18}, status=2)
    assert contents(unfinished) == before
    jobs.train_toy(unfinished, {"log.every": 5})
    assert "log.every: 4 -> 5" in capsys.readouterr().out


@pytest.mark.parametrize(("span", "restarts"), [(None, [20]), (20, None), (40, None)])
def test_longer_run_decays_anew_unless_told_its_span(span, restarts, unfinished, toy_run):
    jobs.train_toy(unfinished, {"train.steps": 40} | ({"schedule.steps": span} if span else {}))
    rows = jobs.log(unfinished)
    assert rows[:5] == jobs.log(toy_run)
    assert (rows[5]["train/lr"] > 1e-3) == (span != 20)
    assert jobs.config(unfinished)["schedule"]["restarts"] == restarts


def test_restart_sets_the_old_run_aside(unfinished, toy_run):
    jobs.train_toy(unfinished, {"train.steps": -1}, "--restart", status=2)
    assert not list(unfinished.glob("old-*"))
    (unfinished / "notes.txt").write_text("mine")
    jobs.train_toy(unfinished, {"seed": 1}, "--restart")
    (old,) = unfinished.glob("old-*")
    assert (unfinished / "notes.txt").exists()
    assert jobs.run("eval", f"--workdir={old}") == 0
    assert jobs.log(old) == jobs.log(toy_run) != jobs.log(unfinished)


def test_run_from_a_newer_release_is_refused(unfinished, capsys):
    record = json.loads((unfinished / "config.json").read_text())
    (unfinished / "config.json").write_text(json.dumps(record | {"format_version": 99}))
    jobs.train_toy(unfinished, status=2)
    assert "newer Foveal" in capsys.readouterr().err


def test_out_of_memory_suggests_remedies_that_then_work(tmp_path, capsys, monkeypatch):
    def allocate_too_much(experiment, steps):
        jax.jit(lambda x: jax.numpy.broadcast_to(x, (2**25, 2**25)))(1.0).block_until_ready()

    with monkeypatch.context() as patch:
        patch.setattr(Experiment, "lower", allocate_too_much)
        jobs.train_toy(tmp_path, status=1)
    advice = capsys.readouterr().err
    assert "--config.train.batch_size=4" in advice
    assert "--config.train.accumulate=2" in advice
    jobs.train_toy(tmp_path, {"train.batch_size": 4})


def test_nonfinite_step_is_skipped_and_counted(tmp_path):
    overrides = {"data.shuffle": False, "data.poisoned": (17,), "train.steps": 4}
    jobs.train_toy(
        tmp_path, overrides | {"checkpoint.every": 1, "checkpoint.keep": 0, "log.every": 1}
    )
    assert [row["train/skipped"] for row in jobs.log(tmp_path)] == [0, 0, 1, 1]
    assert "train/loss" not in jobs.log(tmp_path)[2]
    assert jobs.steps_in(tmp_path / "checkpoints") == [1, 2, 4]
    assert all(
        np.isfinite(x).all() for x in checkpoint_manager.locate(str(tmp_path))[1].arrays().values()
    )


def test_streak_stops_the_run_and_keeps_good_checkpoints(tmp_path, capsys):
    overrides = {
        "data.shuffle": False,
        "data.poisoned": tuple(range(32, 83)),
        "train.max_nonfinite": 5,
    }
    jobs.train_toy(tmp_path, overrides | {"checkpoint.every": 2, "checkpoint.keep": 1}, status=1)
    assert "the loss term penalty was not finite" in capsys.readouterr().err
    # Step 4 is the last good one, but was never seen to train on, so step 2 stays too.
    assert jobs.steps_in(tmp_path / "checkpoints") == [2, 4]


def test_dynamic_loss_scale_backs_off_and_static_does_not(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("trainers.optim.loss_scale._FIRST_DYNAMIC_SCALE", 2.0**22)
    jobs.train_toy(tmp_path / "dynamic", {"train.precision": "float16"})
    last = jobs.log(tmp_path / "dynamic")[-1]
    assert 0 < last["train/skipped"] < 15
    assert last["train/loss_scale"] == 2.0 ** (22 - last["train/skipped"])
    static = {"train.precision": "float16", "train.loss_scale": 2**24, "train.max_nonfinite": 5}
    jobs.train_toy(tmp_path / "static", static, status=1)
    assert "the gradient (the largest loss term was entropy)" in capsys.readouterr().err


@pytest.mark.parametrize("change", [{"schedule.end_rate": 0.01}, {"schedule.warmup_steps": 9}])
def test_stretching_the_schedule_lets_no_other_change_through(change, unfinished, capsys):
    jobs.train_toy(unfinished, {"train.steps": 40, "schedule.steps": 40} | change, status=2)
    assert f"{next(iter(change))}: " in capsys.readouterr().err
