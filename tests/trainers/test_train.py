import json
import shutil
import sys

import numpy as np
import pytest

from foveal.commands.describe_config import dry_run
from tests.support import jobs
from tests.support.toy_task import VAL_SIZE
from trainers import initialization
from trainers.config.files import load_file
from trainers.programs import Programs
from trainers.runs import checkpoint_manager
from trainers.state import inference_weights


def test_run_learns_and_leaves_its_files(toy_run):
    rows, summary = jobs.log(toy_run), jobs.summary(toy_run)
    assert [row["step"] for row in rows] == [4, 8, 12, 16, 20]
    assert rows[-1]["train/loss"] < 0.8 * rows[0]["train/loss"]
    assert np.isclose(rows[0]["train/loss"], rows[0]["train/entropy"] + rows[0]["train/penalty"])
    scored = [row for row in rows if "val/accuracy" in row]
    assert [(row["step"], row["val/count"]) for row in scored] == [
        (s, VAL_SIZE) for s in (8, 16, 20)
    ]
    best = max(scored, key=lambda row: row["val/accuracy"])
    assert summary["best"] == {"step": best["step"], "val/accuracy": best["val/accuracy"]}
    assert (summary["images_seen"], summary["val/loss"]) == (160, rows[-1]["val/loss"])
    assert jobs.steps_in(toy_run / "best") == [best["step"]]
    assert jobs.steps_in(toy_run / "checkpoints") == [10, 15, 20]
    assert "second/conv/kernel" in (toy_run / "parameters.txt").read_text()
    assert "jax" in json.loads((toy_run / "config.json").read_text())["versions"]
    for name in ("trainers/loop.py", "toy_task.py", "toy_config.py"):
        assert (toy_run / "source" / name).is_file()


def test_small_switches(tmp_path, capsys):
    switches = {"eval.enabled": False, "checkpoint.enabled": False, "description": "1,2 [b]x"}
    jobs.train_toy(tmp_path, switches | {"log.graph": True, "log.profile": (2, 3)})
    assert "1,2 [b]x" in capsys.readouterr().out
    assert jobs.summary(tmp_path)["best"] is None
    assert not any(key.startswith("val/") for row in jobs.log(tmp_path) for key in row)
    assert not (tmp_path / "checkpoints").exists()
    assert "stablehlo.convolution" in (tmp_path / "train_step.mlir").read_text()
    assert list(tmp_path.glob("plugins/profile/*/*.xplane.pb"))


def test_checkpoints_by_elapsed_time_change_no_result(toy_run, tmp_path):
    jobs.train_toy(tmp_path, {"checkpoint.every_minutes": 1e-9, "checkpoint.keep": 0})
    assert jobs.steps_in(tmp_path / "checkpoints") == list(range(1, 21))
    assert jobs.summary(tmp_path) == jobs.summary(toy_run)


def test_dispatch_size_changes_neither_length_nor_schedule(toy_run, tmp_path, monkeypatch):
    sizes, program = [], Programs.train_step
    monkeypatch.setattr(Programs, "train_step", lambda *x: sizes.append(len(x[1])) or program(*x))
    jobs.train_toy(tmp_path, {"train.steps_per_dispatch": 3})
    assert (sizes[0], sum(sizes)) == (3, 20)
    for row, expected in zip(jobs.log(tmp_path), jobs.log(toy_run), strict=True):
        assert row["step"] == expected["step"]
        np.testing.assert_allclose(row["train/lr"], expected["train/lr"], 1e-6)
        np.testing.assert_allclose(row["train/loss"], expected["train/loss"], 1e-3)


def test_starting_from_another_runs_weights(toy_run, capsys):
    theirs = inference_weights(checkpoint_manager.locate(str(toy_run))[1].arrays()).params
    experiment = jobs.experiment(
        "toy", {"model.init_from": str(toy_run), "model.init_only": ("first",)}
    )
    ours = initialization.fresh_state(experiment).weights.params
    assert [n for n in ours if np.array_equal(ours[n], theirs[n])] == [
        n for n in ours if "first" in n
    ]
    assert "Not loaded, not asked for: last/*, second/*" in capsys.readouterr().out

    initialization.fresh_state(
        jobs.experiment("toy", {"model.init_from": str(toy_run), "model.width": 4})
    )
    assert "of another shape: first/*, last/kernel, second/*" in capsys.readouterr().out


def test_eval_gives_the_logged_scores_as_pure_json(toy_run, capsys):
    def evaluate(*arguments):
        assert jobs.run("eval", "--json", "--import=tests.support.toy_task", *arguments) == 0
        return json.loads(capsys.readouterr().out)

    last = evaluate(f"--workdir={toy_run}", "--checkpoint=last")
    assert last["val/loss"] == jobs.summary(toy_run)["val/loss"]
    assert evaluate(f"--workdir={toy_run}")["step"] == jobs.summary(toy_run)["best"]["step"]
    assert evaluate(f"--workdir={toy_run}/checkpoints/step_15", "--split=train")["val/count"] == 83
    assert jobs.run("eval", f"--workdir={toy_run}", "--checkpoint=11") == 2
    assert "10, 15" in capsys.readouterr().err
    assert jobs.run("eval", f"--workdir={toy_run}", "--config.train.steps=5") == 2


@pytest.mark.parametrize("terminal", [False, True])
def test_only_a_terminal_gets_a_bar(terminal, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    jobs.train_toy(tmp_path)
    output = capsys.readouterr().out
    assert ("\x1b[" in output) == terminal
    for part in ("entropy", "penalty", "lr", "images/s", "data wait", "ETA"):
        assert part in output


@pytest.mark.parametrize(
    ("task", "head", "shape"),
    [("centernet", "heads/heatmap/kernel", (-1, 6, 1)), ("fcis", "class_maps/kernel", (-1, 7, 2))],
)
def test_init_from_brings_the_preprocessing_and_matches_classes_by_name(
    task, head, shape, tiny_run, tmp_path
):
    source = shutil.copytree(tiny_run(task), tmp_path / "source")
    record = json.loads((source / "config.json").read_text())
    record["config"]["model"]["mean"] = [0.1, 0.2, 0.3]
    record["classes"] = [{"name": "other", "id": 9}, *record["classes"][:0:-1]]
    (source / "config.json").write_text(json.dumps(record))
    tiny = jobs.tiny_overrides(task) | {"model.init_from": str(source)}
    experiment = dry_run(load_file(task), tiny)
    assert experiment.config.model.mean == (0.1, 0.2, 0.3)
    theirs = inference_weights(checkpoint_manager.locate(str(source))[1].arrays()).params[head]
    ours = initialization.fresh_state(experiment).weights.params[head].reshape(shape)
    np.testing.assert_array_equal(ours[:, -5:], theirs.reshape(shape)[:, :-6:-1])
    assert (np.abs(ours[:, -6] - theirs.reshape(shape)[:, -6]) > 0).all()
