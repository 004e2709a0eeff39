"""ONNX files that take any image, and `eval` and `predict` on them."""

import json
import re

import numpy as np
import pytest
from PIL import Image

import foveal
from input_pipelines.synthetic import scenes
from tests.support import exports, jobs

pytestmark = pytest.mark.slow

onnx = pytest.importorskip("onnx", reason="needs foveal[onnx]")
onnxruntime = pytest.importorskip("onnxruntime")

PHOTOS = [scenes.blotches(size).image for size in ((32, 32), (45, 70), (301, 180))]


@pytest.fixture(scope="module")
def exported(tiny_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")

    def file_of(task):
        if not (path := folder / f"{task}.onnx").exists():
            foveal.export(tiny_run(task), path, format="onnx")
        return path

    return file_of


def test_a_detector_gives_the_runs_boxes_on_any_size(tiny_run, exported):
    ours, theirs = (
        foveal.load(tiny_run("centernet+dinov2")),
        foveal.load(exported("centernet+dinov2")),
    )
    assert (theirs.classes, theirs.threshold) == (ours.classes, ours.threshold)
    for photo in PHOTOS:
        expected, found = ours(photo, 0), theirs(photo, 0)
        np.testing.assert_allclose(found.scores[0], expected.scores[0], atol=5e-3)
        assert np.abs(found.boxes - expected.boxes[0]).max(1).min() < 1


@pytest.mark.parametrize(("task", "field"), [("keypoints", "keypoints"), ("rotated", "corners")])
def test_points_come_out_in_the_images_pixels(task, field, tiny_run, exported):
    expected, found = (foveal.load(x(task))(PHOTOS[2], 0) for x in (tiny_run, exported))
    best = expected[0]
    assert min(np.abs(getattr(x, field) - getattr(best, field)).max() for x in found) < 2
    assert found.scores.max() == pytest.approx(best.score, abs=5e-3)


def test_a_mask_model_gives_the_runs_instances(tiny_run, exported):
    expected, found = (foveal.load(x("mask_detr"))(PHOTOS[2], 0) for x in (tiny_run, exported))
    np.testing.assert_allclose(found.scores, expected.scores, atol=5e-3)
    assert (found.masks.any(0) != expected.masks.any(0)).mean() < 0.02


def test_a_segmenter_gives_the_runs_mask(tiny_run, exported):
    ours, theirs = (foveal.load(x("segmentation+dinov2")) for x in (tiny_run, exported))
    assert (theirs(PHOTOS[0]).mask == ours(PHOTOS[0]).mask).mean() > 0.99
    assert theirs(PHOTOS[2]).mask.shape == (301, 180)


def test_a_classifier_gives_the_runs_probabilities(tiny_run, exported):
    ours, theirs = (foveal.load(x("classification")) for x in (tiny_run, exported))
    for photo in PHOTOS:
        np.testing.assert_allclose(
            theirs(photo).probabilities, ours(photo).probabilities, atol=2e-3
        )


def test_the_file_is_standard_and_loads_without_warnings(exported, capfd):
    path = exported("centernet+dinov2")
    capfd.readouterr()
    onnxruntime.InferenceSession(path)
    assert not capfd.readouterr().err
    onnx.checker.check_model(path, full_check=True)
    assert [x.domain for x in onnx.load(path).opset_import] == [""]
    assert str(path.parents[1]).encode() not in path.read_bytes()


def test_the_docs_snippet_prints_the_boxes(exported, tmp_path, monkeypatch, capsys):
    [snippet] = re.findall(r"```python\n(.*?)```", (jobs.ROOT / "docs/export.md").read_text(), re.S)
    assert len([line for line in snippet.splitlines() if line]) == 5
    (tmp_path / "model.onnx").symlink_to(exported("centernet+dinov2"))
    Image.fromarray(PHOTOS[2]).save(tmp_path / "photo.jpg")
    monkeypatch.chdir(tmp_path)
    exec(snippet, names := {})
    expected = foveal.load("model.onnx")("photo.jpg", 0)
    np.testing.assert_allclose(names["boxes"][0, 0], expected.boxes[0], atol=1)


def test_eval_and_predict_import_no_jax(exported, tmp_path):
    classes = foveal.load(path := exported("centernet+dinov2")).classes
    exports.voc(tmp_path / "data", classes, exports.random_set(0)[1])
    program = (
        "import sys, foveal.cli as cli; path, folder = sys.argv[1:];"
        "assert not cli.main(['eval', '--workdir', path, f'--config.data.path={folder}/data']);"
        "assert not cli.main(['predict', '--workdir', path, f'--input={folder}/data',"
        " f'--output={folder}/out']); assert 'jax' not in sys.modules"
    )
    output = jobs.finish(jobs.start(path, tmp_path, program=("-c", program)))
    assert "ms on one thread" in output
    assert "ms per image" in output
    assert len(json.loads((tmp_path / "out/predictions.json").read_text())) == 4


def test_a_static_graph_has_uint8_only_as_its_input(tiny_run, tmp_path):
    flip, path = {"test.flip": True}, tmp_path / "static.onnx"
    contract = foveal.export(
        tiny_run("centernet"), path, format="onnx", static=True, overrides=flip
    )
    assert contract["inputs"] == {"image": {"shape": [1, 32, 32, 3], "dtype": "uint8"}}
    graph = onnx.load(path).graph
    assert {node.op_type for node in graph.node if "image" in node.input} == {"Cast"}
    with pytest.raises(foveal.ConfigError, match="without --static"):
        foveal.load(path)


def test_what_an_onnx_file_cannot_do_is_refused(exported, tmp_path):
    path = exported("classification")
    with pytest.raises(foveal.ConfigError, match=r"data\.image_size is fixed"):
        foveal.load(path, overrides={"data.image_size": 64})
    with pytest.raises(foveal.ConfigError, match="serves only"):
        foveal.export(path, tmp_path / "again", format="weights")
    (tmp_path / "broken.onnx").write_text("no model")
    with pytest.raises(foveal.ConfigError, match=r"broken\.onnx is not a whole ONNX file"):
        foveal.load(tmp_path / "broken.onnx")
