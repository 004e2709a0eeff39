"""The `check` command, and the same scan before training."""

import json
import shutil

import pytest
from PIL import ImageDraw

import foveal
from input_pipelines import statistics
from input_pipelines.disk import fingerprint, images, scan
from input_pipelines.errors import DataError
from input_pipelines.formats.objects import coco
from tests.support import cases, exports, folders, jobs


def check(task, root, capsys, sheet, status=0):
    arguments = ("check", f"--config={task}", f"--config.data.path={root}", f"--output={sheet}")
    assert jobs.run(*arguments, "--json") == status
    return json.loads(capsys.readouterr().out)


@pytest.fixture
def flawed(tmp_path):
    """Ten images: one damaged, one missing, one without labels, and one in both splits."""
    root = folders.write_voc(tmp_path / "my set", folders.some_scenes(10))
    pictures = root / "JPEGImages"
    (pictures / "scene_2_0.png").write_bytes(b"?")
    (pictures / "scene_2_1.png").unlink()
    shutil.copy(pictures / "scene_2_2.png", pictures / "scene_2_9.png")
    (root / "Annotations/scene_2_3.xml").write_text("<annotation/>")
    (root / "ImageSets/Main").mkdir(parents=True)
    for name, numbers in (("train", range(8)), ("val", (8, 9))):
        (root / f"ImageSets/Main/{name}.txt").write_text("".join(f"scene_2_{n}\n" for n in numbers))
    return root


def test_check_lists_each_problem_with_its_file_and_changes_nothing(flawed, tmp_path, capsys):
    before = {path: path.stat().st_mtime_ns for path in flawed.rglob("*")}
    result = check("centernet", flawed, capsys, tmp_path / "sheet.png")
    assert result["format"] == "Pascal VOC"
    counts = [len(example.objects) for example in folders.some_scenes(10)]
    assert result["splits"] == {
        "train": {"images": 6, "objects": counts[2] + sum(counts[4:8])},
        "val": {"images": 2, "objects": sum(counts[8:])},
    }
    assert {
        x["file"].rpartition("/")[2]: x["message"].partition(":")[0] for x in result["problems"]
    } == {
        "scene_2_0.png": "Skipped images that cannot be read",
        "scene_2_1.xml": "Skipped labels without an image",
        "scene_2_2.png": "Left out of training, as they or their copies validate",
    }
    assert min(images.size(tmp_path / "sheet.png")) > 1000
    assert before == {path: path.stat().st_mtime_ns for path in flawed.rglob("*")}


def test_training_skips_the_same_image_each_time_and_looks_only_once(flawed, monkeypatch):
    first = jobs.data("centernet", {"data.path": str(flawed)})
    assert len(first.splits["train"]) == 5
    assert all(
        word in "".join(first.notes)
        for word in ("scene_2_0.png is damaged", "Left out of training")
    )
    decoded, decode = [], images.decode
    monkeypatch.setattr(images, "decode", lambda *x: decoded.append(x[1].name) or decode(*x))
    again = jobs.data("centernet", {"data.path": str(flawed)})
    assert fingerprint.take([again]) == fingerprint.take([first])
    assert decoded == ["scene_2_0.png"]


def test_many_bad_images_stop_the_run(flawed):
    for number in range(4, 8):
        (flawed / f"JPEGImages/scene_2_{number}.png").write_bytes(b"")
    with pytest.raises(DataError, match="5 of the 7 images in train"):
        jobs.data("centernet", {"data.path": str(flawed)})


@pytest.mark.parametrize(
    ("content", "culprit"),
    [
        ("<annotation>", "scene_2_4.xml"),
        (
            "<annotation><size><width>9</width><height>9</height></size></annotation>",
            "scene_2_4.png",
        ),
    ],
)
def test_what_is_ambiguous_stops_and_is_still_reported_as_json(
    content, culprit, flawed, tmp_path, capsys
):
    (flawed / "Annotations/scene_2_4.xml").write_text(content)
    result = check("centernet", flawed, capsys, tmp_path / "sheet.png", status=2)
    [stop] = (x for x in result["problems"] if x["message"].startswith("Stops training"))
    assert stop["file"].endswith(culprit)
    assert not result["trainable"]


def test_odd_sizes_one_class_and_an_empty_validation_split_are_planned(tmp_path):
    names, sheets = exports.random_set(0, images=2)
    exports.voc(
        tmp_path,
        names,
        [(name, (210, 160), [(0, x) for _, x in objects]) for name, _, objects in sheets[:1]],
    )
    (tmp_path / "imagesets/main").mkdir(parents=True)
    (tmp_path / "imagesets/main/train.txt").write_text("my image 0")
    (tmp_path / "imagesets/main/val.txt").touch()
    experiment = jobs.experiment("centernet", {"data.path": str(tmp_path), "data.image_size": None})
    assert experiment.stream.batch(0)["image"].shape == (4, 160, 224, 3)
    assert len(experiment.task.classes) == 1


@pytest.mark.parametrize(
    ("task", "folder", "splits"),
    [
        ("centernet", "formats/yolo_det", {"train": (2, 8), "val": (2, 22)}),
        ("fcis", "formats/yolo_seg", None),
        ("segmentation", "formats/labelme", None),
        ("ggcnn", "cornell", {"all": (1, 4)}),
        ("see", "svhn", {"train": (256, 256), "val": (256, 256)}),
    ],
)
def test_real_samples(task, folder, splits, real_data, tmp_path, capsys):
    result = check(task, real_data / folder, capsys, tmp_path / "sheet.png")
    found = {name: (x["images"], x["objects"]) for name, x in result["splits"].items()}
    assert all(min(counts) > 0 for counts in found.values())
    assert splits in (None, found)


def checked(root, overrides=None):
    overrides = jobs.tiny_overrides("centernet") | {"data.path": root} | (overrides or {})
    return foveal.check("centernet", overrides=overrides, output=root / ".sheet.png")


def test_many_classes_and_odd_names_keep_the_table_short(tmp_path, capsys):
    names = ["two\nlines", *(f"class {n}" for n in range(2999))]
    files = {"a.png": None, "a.txt": "0 .5 .5 .5 .5", "data.yaml": json.dumps({"names": names})}
    assert len(checked(cases.put(tmp_path, files))["classes"]) == 3000
    said = capsys.readouterr().out
    assert len(said) < 4000
    assert "  two lines " in said


def test_a_crowded_image_gets_few_captions(tmp_path, monkeypatch):
    """Thousands of them would take most of the command's time."""
    captions = []
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda *x, **_: captions.append(x[2]))
    boxes = (f"0 {0.3 + n % 25 / 60} {0.3 + n // 25 / 50} .5 .5" for n in range(500))
    assert checked(cases.put(tmp_path, {"a.png": None, "a.txt": "\n".join(boxes)}))["trainable"]
    assert 0 < len(captions) <= 12 * 100  # The sheet has 12 samples.


def test_the_config_is_blamed_for_its_own_faults(tmp_path):
    cases.put(tmp_path, {"a.png": None, "a.txt": "0 .5 .5 .5 .5"})
    [problem] = checked(tmp_path, {"train.accumulate": 3})["problems"]
    assert problem["file"].endswith("centernet.py")
    assert problem["message"].startswith("A fault of the config")
    with pytest.raises(foveal.ConfigError, match=r"data\.max_objects must be"):
        checked(tmp_path, {"data.max_objects": 10**12})


def test_a_large_set_is_scanned_in_processes_and_only_once(tmp_path, monkeypatch):
    root = folders.write_coco(tmp_path, folders.some_scenes(5))
    records = coco.read(root).splits["all"]
    in_threads = list(scan.scan(records, statistics.of_boxes, "threads"))
    monkeypatch.setattr(scan, "_MIN_FOR_PROCESSES", 1)
    monkeypatch.setattr(scan, "_PROBE", 0)
    with monkeypatch.context() as patch:
        patch.delattr(type(records[0]), "load")  # Only other processes still have it.
        assert list(scan.scan(records, statistics.of_boxes, "processes")) == in_threads
        patch.setattr(scan, "_MIN_FOR_PROCESSES", 9)
        again = list(scan.scan(records, statistics.of_boxes, "processes"))
    assert [x.pixels for x in again] == [x.pixels for x in in_threads]
