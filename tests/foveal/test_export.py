import importlib.util
import json

import jax
import numpy as np
import pytest

import foveal
import tests.support.toy_task  # noqa: F401
from foveal.exporting import formats
from tests.support import folders, jobs

needs_onnx = pytest.mark.skipif(
    not importlib.util.find_spec("jax2onnx"), reason="needs foveal[onnx]"
)


@pytest.mark.slow
@pytest.mark.parametrize("task", jobs.default_paths())
@pytest.mark.parametrize("kind", ["stablehlo", pytest.param("onnx", marks=needs_onnx)])
def test_every_task_exports_with_its_decoding(kind, task, tiny_run, tmp_path):
    arguments = (f"--workdir={tiny_run(task)}", f"--format={kind}", f"--output={tmp_path}/model")
    assert jobs.run("export", *arguments) == 0
    contract = json.loads((tmp_path / "model.json").read_text())
    assert contract["decoded"]
    assert [x["name"] for x in contract["classes"]] == foveal.load(tiny_run(task)).classes


@pytest.mark.slow
@pytest.mark.parametrize("task", jobs.default_paths())
def test_every_tasks_weights_file_opens(task, tiny_run, tmp_path):
    contract = foveal.export(tiny_run(task), tmp_path / "model.safetensors", format="weights")
    opened = foveal.load(tmp_path / "model.safetensors")
    assert opened.classes == [x["name"] for x in contract["classes"]]


@pytest.mark.slow
def test_the_exported_detector_gives_the_predictors_boxes(tiny_run, tmp_path):
    image = folders.some_scenes(1, (32, 32))[0].image
    contract = foveal.export(tiny_run("centernet"), tmp_path / "model", format="stablehlo")
    outputs = jax.export.deserialize(bytearray((tmp_path / "model").read_bytes())).call(image[None])
    found = dict(zip(contract["outputs"], outputs, strict=True))
    expected = foveal.load(tiny_run("centernet"))(image, threshold=0)
    np.testing.assert_allclose(found["scores"][0, :3], expected.scores[:3], atol=1e-5)
    np.testing.assert_allclose(found["boxes"][0, 0].clip(0, 32), expected.boxes[0], atol=1e-3)


def test_a_model_that_comes_out_wrong_is_refused_by_name(toy_run, tmp_path, monkeypatch):
    good = formats.FORMATS["stablehlo"]
    wrong = good._replace(run=lambda *x: [values + 1 for values in good.run(*x)])
    monkeypatch.setitem(formats.FORMATS, "stablehlo", wrong)
    with pytest.raises(foveal.RunError, match=r"toy cannot be exported.*differs by"):
        foveal.export(toy_run, tmp_path / "model", format="stablehlo")
    assert not list(tmp_path.iterdir())
