"""`import foveal`: the verbs, callbacks and the predictor."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import foveal
import tests.support.toy_task  # noqa: F401
from input_pipelines.synthetic.grasp_scenes import GraspScene
from tests.support import folders, jobs


class Watcher(foveal.Callback):
    def __init__(self, stop_at=None):
        self.seen, self.stop_at = [], stop_at

    def on_log(self, event):
        self.seen.append(("log", event.step))
        event.values["mine/double"] = np.float32(2 * event.step)

    def on_evaluation(self, event):
        self.seen.append(("evaluation", event.step))
        assert "val/accuracy" in event.values
        if event.step == self.stop_at:
            event.stop()

    def on_checkpoint(self, event):
        self.seen.append(("checkpoint", event.step))
        assert foveal.load(event.checkpoint).step == event.step


def test_callbacks_see_everything_add_values_and_stop_a_run_that_then_resumes(toy_run, tmp_path):
    watcher = Watcher(stop_at=8)
    stopped = foveal.train(jobs.TOY_CONFIG, tmp_path, callbacks=[watcher])
    assert (stopped["step"], stopped["finished"]) == (8, False)
    assert watcher.seen == [
        ("log", 4),
        ("checkpoint", 5),
        ("log", 8),
        ("evaluation", 8),
        ("checkpoint", 8),
    ]
    assert [row["mine/double"] for row in jobs.log(tmp_path)] == [8, 16]
    summary = foveal.train(jobs.TOY_CONFIG, tmp_path)
    assert summary == jobs.summary(toy_run) | {"workdir": str(tmp_path), "finished": True}
    assert foveal.eval(tmp_path, checkpoint="last")["val/accuracy"] == summary["val/accuracy"]


def test_errors_are_exceptions(tmp_path):
    with pytest.raises(foveal.ConfigError, match=r"train\.steps"):
        foveal.train(jobs.TOY_CONFIG, tmp_path, overrides={"train.step": 3})
    with pytest.raises(foveal.DataError, match="does not exist"):
        foveal.train("centernet", tmp_path, overrides={"data.path": tmp_path / "none"})
    with pytest.raises(foveal.Interrupted):
        foveal.train(jobs.TOY_CONFIG, tmp_path, overrides={"train.max_minutes": np.float64(1e-6)})


def test_a_predictor_takes_files_arrays_and_lists_of_any_sizes(tiny_run, tmp_path):
    predictor = foveal.load(tiny_run("centernet") / "best")
    first, second = (folders.some_scenes(1, size)[0].image for size in ((40, 90), (200, 120)))
    folders.save_image(tmp_path / "a.png", first)
    alone = predictor(first, threshold=0)
    results = predictor([tmp_path / "a.png", Image.fromarray(first), first / 255, second], 0)
    for result in results[:3]:
        np.testing.assert_allclose(result.scores, alone.scores, atol=1e-5)
    assert isinstance(alone, foveal.Detections)
    assert alone.names == [predictor.classes[label] for label in alone.labels]
    assert 90 < results[3].boxes[:, 3].max() <= 200
    assert alone._repr_png_().startswith(b"\x89PNG")
    assert predictor([]) == []
    with pytest.raises(foveal.DataError, match=r"Input 1 is int64 of shape \(3, 8, 8\)"):
        predictor([first, np.zeros((3, 8, 8), int)])


@pytest.mark.parametrize(
    ("task", "kind", "field", "shape"),
    [
        ("segmentation", foveal.Segmentation, "mask", (48, 48)),
        ("fcis", foveal.Instances, "masks", (48, 48)),
        ("ggcnn", foveal.Grasps, "corners", (4, 2)),
        ("see", foveal.Text, "corners", (4, 2)),
    ],
)
def test_each_task_has_its_type_of_result(task, kind, field, shape, tiny_run, tmp_path):
    example = GraspScene(2, 0, 48).load()
    given = example.depth if task == "ggcnn" else example.image
    result = foveal.load(tiny_run(task))(given, None if task == "segmentation" else 0)
    assert type(result) is kind
    assert getattr(result, field).shape[-2:] == shape
    result.save(tmp_path / "picture.jpg")
    assert Image.open(tmp_path / "picture.jpg").mode == "RGB"


def test_a_run_saved_before_a_key_existed_opens(toy_run, tmp_path):
    workdir = shutil.copytree(toy_run, tmp_path / "run")
    saved = json.loads((workdir / "config.json").read_text())
    del saved["config"]["log"]["report"]
    (workdir / "config.json").write_text(json.dumps(saved))
    assert foveal.load(workdir).classes == ["red", "green", "blue"]


def python(code, cwd):
    command = [sys.executable, "-c", f"import sys; sys.path.append({str(jobs.ROOT)!r}); {code}"]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=120)


def test_predicting_imports_no_tensorflow_and_importing_no_jax(toy_run, tmp_path):
    code = "import foveal; assert 'jax' not in sys.modules; import numpy, tests.support.toy_task; "
    code += f"foveal.load({str(toy_run)!r})(numpy.zeros((8, 8, 3), 'u1')); "
    done = python(code + "assert 'tensorflow' not in sys.modules", tmp_path)
    assert done.returncode == 0, done.stderr


def test_foveal_trains_beside_a_users_own_models_and_configs(tmp_path):
    """With loader workers, which import Foveal anew, and a config in the user's `configs`."""
    (tmp_path / "models.py").write_text("OWNER = 'the user'")
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/__init__.py").touch()
    config = "from configs.base import default_config\nget_config = lambda: default_config('ggcnn')"
    (tmp_path / "configs/mine.py").write_text(config)
    small = jobs.tiny_overrides("ggcnn") | {"data.workers": 1}
    code = f"import foveal; foveal.train('configs/mine.py', 'run', overrides={small!r}); "
    code += "import models; print(models.OWNER, foveal.extend.packaged_config('see').task)"
    done = python(code, tmp_path)
    assert done.stdout.endswith("the user see\n"), done.stderr


def test_compare(toy_run, tmp_path, capsys):
    jobs.train_toy(tmp_path / "other", {"seed": 5})
    capsys.readouterr()
    assert (
        jobs.run("compare", toy_run, tmp_path / "other", f"--output={tmp_path}/a.png", "--json")
        == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert [run["config"] for run in result["runs"]] == [{"seed": 0}, {"seed": 5}]
    assert result["runs"][0]["scores"]["accuracy"] == jobs.summary(toy_run)["val/accuracy"]
    assert Image.open(tmp_path / "a.png").width > 1000
