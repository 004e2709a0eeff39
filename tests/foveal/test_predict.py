"""`predict` and the predictor on folders, globs and videos; pre-labels; the weights file."""

import json
import shutil

import numpy as np
import pytest

import foveal
from input_pipelines.disk import videos
from tests.support import cases, folders, jobs

ALL = "--threshold=0"


@pytest.fixture
def photos(tmp_path):
    for number, example in enumerate(folders.some_scenes(3, (32, 32))):
        folders.save_image(tmp_path / f"photos/{'sub/' * (number > 1)}{number}.png", example.image)
    return tmp_path / "photos"


@pytest.fixture
def clip(tmp_path):
    writer = videos.VideoWriter(tmp_path / "clip.mp4", 10)
    for number, example in enumerate(folders.some_scenes(5, (32, 32))):
        writer.add(example.image, number / 10)
    writer.close()
    return tmp_path / "clip.mp4"


@pytest.fixture(scope="module")
def predictor(tiny_run):
    return foveal.load(tiny_run("centernet"))


def test_the_best_f1_threshold_belongs_to_its_checkpoint(tiny_run, predictor, photos, tmp_path):
    workdir = tiny_run("centernet")
    summary = jobs.summary(workdir)
    rows = {row["step"]: row for row in jobs.log(workdir) if "val/threshold" in row}
    best = rows[summary["best"]["step"]]
    assert all(summary[x] == best[f"val/{x}"] for x in ("threshold", "precision", "recall"))
    assert predictor.threshold == summary["threshold"]
    for step in (9, 12):
        expected = rows[step]["val/threshold"] if step in rows else 0.3
        assert foveal.load(workdir, checkpoint=step).threshold == expected
    everything = predictor(photos, threshold=0)
    expected = [int((x.scores >= summary["threshold"]).sum()) for x in everything]
    assert [
        len(x["detections"]) for x in jobs.predict(workdir, photos, tmp_path / "out")
    ] == expected
    assert foveal.load(workdir, overrides={"test.shown_score": 0.7}).threshold == 0.7


def test_predict_says_what_it_found_and_skipped(tiny_run, photos, clip, capsys):
    workdir = tiny_run("centernet")
    shutil.copy(clip, photos)
    first = jobs.predict(
        workdir, photos, photos / "one", ALL, "--labels=yolo", "--config.test.max_detections=2"
    )
    assert "3 images reached test.max_detections=2" in capsys.readouterr().out
    second = jobs.predict(workdir, photos, photos / "two", "--threshold=1", "--no_pictures")
    assert (
        [x["file"] for x in second] == [x["file"] for x in first] == ["0.png", "1.png", "sub/2.png"]
    )
    said = capsys.readouterr().out
    assert all(x in said for x in ("Nothing passed", "own outputs: 5", "Skipped videos"))
    assert [path.name for path in (photos / "two").glob("[!.]*")] == ["predictions.json"]
    matched = jobs.predict(workdir, photos / "**/[12].png", photos.parent / "three")
    assert [x["file"] for x in matched] == ["1.png", "sub/2.png"]


def test_an_output_that_cannot_be_written_stops_no_other(tiny_run, photos, tmp_path):
    shutil.copy(photos / "0.png", photos / f"{'x' * 250}.png")
    cases.put(tmp_path, {"out/sub": "A file, where a folder is needed."})
    entries = jobs.predict(tiny_run("centernet"), photos, tmp_path / "out", status=1)
    assert ["error" in entry for entry in entries] == [False, False, True, False]
    assert (tmp_path / "out" / entries[-1]["picture"]).is_file()


@pytest.mark.parametrize("task", ["centernet", "segmentation"])
def test_a_video_gives_a_video_and_a_line_per_frame(task, tiny_run, clip, tmp_path):
    [entry] = jobs.predict(tiny_run(task), clip, out := tmp_path / "out")
    rows = list(map(json.loads, (out / entry["results"]).read_text().splitlines()))
    assert [(row["frame"], row["seconds"]) for row in rows] == [(n, n / 10) for n in range(5)]
    drawn = videos.VideoReader(out / entry["picture"])
    assert (entry["frames"], drawn.fps, len(list(drawn))) == (5, 10, 5)
    assert "detections" in rows[0] if task == "centernet" else (out / rows[4]["mask"]).is_file()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "format"),
    [
        *(("centernet", x) for x in ("coco", "yolo", "voc", "labelme")),
        *(("fcis", x) for x in ("coco", "yolo", "labelme")),
        ("segmentation", "masks"),
    ],
)
def test_prelabels_read_back(task, format, tiny_run, photos, tmp_path):
    threshold = None if task == "segmentation" else 0
    options = {"threshold": threshold, "labels": format}
    foveal.predict(tiny_run(task), photos, tmp_path / "out", **options)
    dataset, expected = (
        cases.read(task, tmp_path / "out"),
        foveal.load(tiny_run(task))(photos, threshold),
    )
    for example, result in zip(cases.examples(dataset), expected, strict=True):
        if task == "segmentation":
            np.testing.assert_array_equal(example.mask, result.mask)
            continue
        assert [cases.names(dataset)[x] for x in example.objects.labels] == result.names
        np.testing.assert_allclose(example.objects.boxes, result.boxes, atol=1)
        if task == "fcis":
            masks = cases.whole_masks(example)
            assert (masks & result.masks).sum() >= 0.95 * (masks | result.masks).sum() > 0
    with pytest.raises(foveal.ConfigError, match="may hold corrected labels"):
        foveal.predict(tiny_run(task), photos, tmp_path / "out", **options)


def test_a_predictor_takes_folders_videos_and_streams(predictor, photos, clip):
    assert [x.file for x in predictor(photos)] == sorted(map(str, photos.rglob("*.png")))
    assert [x.frame for x in predictor(clip)] == list(range(5))
    made = []
    endless = (made.append(n) or np.zeros((32, 32, 3), np.uint8) for n in range(10**9))
    assert isinstance(next(predictor.stream(endless)), foveal.Detections)
    assert len(made) < 100
    (photos / "bad.jpg").write_text("no image")
    (photos / "bad.mp4").write_text("no video")
    with pytest.raises(foveal.DataError, match=r"bad\.jpg"):
        predictor(photos)
    assert len(predictor([photos, photos / "bad.mp4"], skip_errors=True)) == 3


@pytest.mark.parametrize("task", ["centernet", "fcis"])
def test_results_behave_like_lists(task, tiny_run, photos, tmp_path):
    result = foveal.load(tiny_run(task))(photos / "0.png", threshold=0)
    assert [x.name for x in result] == result.names
    assert result[-1].score == result.scores[-1]
    name = result.names[0]
    assert result[name].names == [name] * result.names.count(name)
    best = result[result.scores == result.scores.max()]
    assert 0 < len(best) < len(result)
    assert not np.array_equal(best.draw(), result.draw())
    np.testing.assert_array_equal(result[:].draw(), result.draw())
    assert json.loads(json.dumps(best.to_dict()))["boxes"] == best.boxes.tolist()
    result["no such class"].save(tmp_path / "new/folder/none.png")
    assert (tmp_path / "new/folder/none.png").is_file()


def test_one_weights_file_serves_for_a_run(tiny_run, predictor, photos, tmp_path, capsys):
    file = tmp_path / "model.safetensors"
    foveal.export(tiny_run("centernet"), file, format="weights")
    np.testing.assert_equal(
        [x.to_dict() for x in foveal.load(file)(photos)], [x.to_dict() for x in predictor(photos)]
    )
    assert len(jobs.predict(file, photos, tmp_path / "out")) == 3
    assert (
        foveal.export(file, tmp_path / "x", format="stablehlo")["threshold"] == predictor.threshold
    )
    from trainers.initialization import fresh_state
    from trainers.runs.weights_file import open_file

    weights = fresh_state(jobs.experiment("centernet", {"model.init_from": str(file)})).weights
    saved = open_file(file).arrays()
    assert sum(name.startswith("weights/") for name in saved) == len(weights.params) + len(
        weights.batch_stats
    )
    np.testing.assert_equal(
        {n: saved[f"weights/params/{n}"] for n in weights.params}, weights.params
    )
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(foveal.ConfigError, match="nor a whole weights file"):
        foveal.load(file)
