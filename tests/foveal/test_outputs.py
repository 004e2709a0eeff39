"""No output replaces a user's file, and none becomes data."""

import json
import shutil

import numpy as np
import pytest

import foveal
from input_pipelines.disk import outputs
from tests.support import cases, folders, jobs

LABELS = '{"images": "a week of work"}'


@pytest.fixture
def data(tmp_path):
    return folders.write_coco(tmp_path / "data", folders.some_scenes(6))


@pytest.fixture
def commands(tiny_run, toy_run, data, tmp_path):
    """Each command, with the files that it writes."""
    run, out = f"--workdir={tiny_run('centernet')}", tmp_path / "out"
    tiny = [*jobs.tiny_flags("centernet"), f"--config.data.path={data}"]
    predict = ["predict", f"--input={data}/images/scene_2_0.png", f"--output={out}"]
    export = ["export", f"--workdir={toy_run}", f"--output={out}/model"]
    return {
        "check": (["check", *tiny, f"--output={out}/a.png"], ["a.png"]),
        "eval": (["eval", run, f"--results={out}/a.json"], ["a.json"]),
        "compare": (["compare", toy_run, tiny_run("centernet"), f"--output={out}/a"], ["a"]),
        "weights": ([*export, "--format=weights"], ["model"]),
        "stablehlo": ([*export, "--format=stablehlo"], ["model", "model.json"]),
        "predict": ([*predict, run], ["predictions.json", "scene_2_0_prediction.jpg"]),
        "masks": ([*predict, f"--workdir={tiny_run('segmentation')}"], ["scene_2_0_classes.png"]),
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["check", "eval", "compare", "weights", "stablehlo", "predict", "masks"]
)
def test_an_output_replaces_only_an_output(name, commands, tmp_path, capsys):
    (command, names), out = commands[name], tmp_path / "out"
    for file in names:
        shutil.rmtree(out, ignore_errors=True)
        cases.put(out, {file: LABELS})
        assert jobs.run(*command) == 2
        assert f"{out / file} exists" in capsys.readouterr().err
        assert (out / file).read_text() == LABELS
    assert jobs.run(*command, "--overwrite") == 0
    assert (out / file).read_bytes() != LABELS.encode()
    assert jobs.run(*command) == 0


def test_an_output_that_was_edited_is_the_users(tmp_path):
    def write(text):
        with outputs.replacing(tmp_path / "a.json") as draft:
            draft.write_text(text)

    write("one")
    write("two")
    (tmp_path / "a.json").write_text("owt")
    with pytest.raises(FileExistsError, match="has changed since"):
        write("three")
    assert (tmp_path / "a.json").read_text() == "owt"


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    def write():
        with outputs.atomic(tmp_path / "a.txt") as draft:
            draft.write_text("half")
            raise OSError("No space left on device")

    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(OSError, match="No space"):
        write()
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a.txt": "old"}


def test_a_result_is_not_saved_over_a_photo(tiny_run, data):
    photo = data / "images/scene_2_0.png"
    before, result = photo.read_bytes(), foveal.load(tiny_run("centernet"))(photo)
    with pytest.raises(FileExistsError):
        result.save(photo)
    assert photo.read_bytes() == before


def contents(task, root):
    dataset = cases.read(task, root)
    return cases.names(dataset), {k: [x.name for x in split] for k, split in dataset.splits.items()}


@pytest.mark.parametrize("place", ["found", "val/found", "val/cat", "."])
def test_pictures_masks_and_runs_never_become_data(place, tiny_run, tmp_path):
    rng = np.random.default_rng(0)
    names = [f"{split}/{name}/a.png" for split in ("train", "val") for name in ("cat", "dog")]
    photos = {name: rng.integers(256, size=(32, 32, 3), dtype=np.uint8) for name in names}
    root = cases.put(tmp_path / "data", photos)
    before = contents("classification", root)
    jobs.predict(tiny_run("segmentation"), root / "train", root / place, "--no_pictures")
    jobs.predict(tiny_run("centernet"), root / "train", root / place)
    shutil.copytree(tiny_run("centernet"), root / place / "runs/mine")
    assert contents("classification", root) == before


@pytest.mark.parametrize("format", ["coco", "yolo", "voc", "labelme"])
def test_prelabels_are_data_only_where_they_are_named(format, tiny_run, data, tmp_path):
    foveal.convert(data, root := tmp_path / "set", format=format)
    before = contents("centernet", root)
    flags = f"--labels={format}", "--threshold=0"
    jobs.predict(tiny_run("centernet"), data / "images", root / "found", *flags)
    assert contents("centernet", root) == before
    unused = {x.example: x.kind for x in cases.read("centernet", root).unused}
    assert "pre-labels" in unused[str(root / "found")]
    assert len(cases.examples(cases.read("centernet", root / "found"))) == 6
    assert len(json.loads((root / "found/predictions.json").read_text())) == 6
