"""Every format that lists objects gives the same examples, to every task that it can."""

import base64
import contextlib
import dataclasses
import json
import pickle
import re

import numpy as np
import pytest

from input_pipelines.disk import limits
from input_pipelines.errors import DataError
from input_pipelines.example import IGNORE
from input_pipelines.formats.objects import coco, labelme, table, yolo
from input_pipelines.synthetic import grasp_scenes
from tests.support import exports, folders, jobs
from trainers.methods import find_task


def opened(task, root, **overrides):
    config = jobs.settings(task, {"data.path": str(root)} | overrides)
    return find_task(task).open_data(config)


def examples(dataset):
    return [record.load() for record in dataset.splits["all"]]


@pytest.mark.parametrize("seed", range(8))
def test_one_set_reads_back_equal_from_every_format(seed, tmp_path):
    (names, sheets), found = exports.random_set(seed), {}
    for kind, write in exports.WRITERS.items():
        write(root := tmp_path / f"a {kind} set", names, sheets)
        dataset = opened("centernet", root)
        assert [category.name for category in dataset.classes] == names
        for example, (_, size, objects) in zip(examples(dataset), sheets, strict=True):
            boxes = np.reshape([[*x.min(0), *x.max(0)] for _, x in objects], (-1, 4))
            assert example.image.shape[1::-1] == size
            assert example.objects.labels.tolist() == [label for label, _ in objects]
            np.testing.assert_allclose(example.objects.boxes, boxes, atol=1e-6)
        if kind != "voc":
            masks = [example.mask for example in examples(opened("segmentation", root))]
            found[kind] = masks, [example.instances for example in examples(opened("fcis", root))]
    assert found["coco"][0][0].any()
    np.testing.assert_equal(found["yolo"], found["coco"])
    np.testing.assert_equal(found["labelme"], found["coco"])


def test_category_ids_change_nothing_but_come_back_out(tmp_path):
    batches = []
    for ids in ((0, 1, 2), (1, 2, 3), (7, 90, 2**40)):
        exports.coco(root := tmp_path / str(ids[0]), *exports.random_set(0), ids)
        experiment = jobs.experiment("centernet", {"data.path": str(root)})
        assert tuple(category.id for category in experiment.task.classes) == ids
        batches.append(experiment.stream.batch(0))
    np.testing.assert_equal(batches[1:], batches[:2])


def test_data_format_overrides_what_is_recognised(tmp_path):
    for kind in ("voc", "labelme"):
        exports.WRITERS[kind](tmp_path, *exports.random_set(0))
    with pytest.raises(DataError, match=r"two formats.*Set data\.format to voc or to labelme"):
        opened("centernet", tmp_path)
    assert opened("centernet", tmp_path, **{"data.format": "labelme"}).format == "LabelMe"
    with pytest.raises(DataError, match="must be one of"):
        opened("centernet", tmp_path, **{"data.format": "cornell"})


def write_yolo(root, text, config="names: [a, b]"):
    folders.save_image(root / "images/train/x.jpg", np.zeros((50, 100, 3), np.uint8))
    (root / "labels/train").mkdir(parents=True)
    (root / "labels/train/x.txt").write_text(f"1 0.5 0.5 0.2 0.4\n{text}")
    (root / "data.yaml").write_text(config)
    return root


def test_faulty_boxes_are_mended_or_skipped_and_listed_with_their_lines(tmp_path):
    text = "0 .5 .5 0 .4\n0 .5 .5 -.2 .4\n0 .95 .5 .2 .4\n0 1.5 .5 .2 .4\n0 nan .5 .2 .4"
    dataset = yolo.read(write_yolo(tmp_path, text))
    boxes = dataset.split("train")[0].objects.boxes
    np.testing.assert_allclose(boxes, [[40, 15, 60, 35], [40, 15, 60, 35], [85, 15, 100, 35]])
    listed = [(problem.kind.split()[0], problem.detail[:6]) for problem in dataset.problems]
    kinds = ("Skipped", "Mended", "Cut", "Skipped", "Skipped")
    assert listed == [(kind, f"line {n}") for n, kind in enumerate(kinds, start=2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2 .5 .5 .2 .4", "no class 2"),
        ("0 50 25 20 20", "look like pixels"),
        ("0 .5 .5 .2 .4 45", "expected a confidence"),
        ("0 .5 .5 .2 .4 .9 1", "track"),
        ("0 0,5 0,5 0,2 0,4", "expected"),
    ],
)
def test_an_ambiguous_yolo_line_is_refused(text, message, tmp_path):
    with pytest.raises(DataError, match=rf"x\.txt, line 2.*{message}"):
        yolo.read(write_yolo(tmp_path, text))


def test_yaml_names_the_splits_and_runs_nothing(tmp_path):
    config = "path: /elsewhere\nval: ../sets/images/train\n"
    config += f"x: !!python/object/apply:os.mkdir ['{tmp_path}/ran']\n"
    assert list(yolo.read(write_yolo(tmp_path, "", config + "names: {0: no, 1: b}")).splits) == [
        "val"
    ]
    assert not (tmp_path / "ran").exists()
    bomb = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))
    (tmp_path / "data.yaml").write_text(f"a0: &a0 x\n{bomb}names: *a30")
    with pytest.raises(DataError, match="`names` must be"):
        yolo.read(tmp_path)


def test_yolo_uses_only_what_its_lists_name_and_each_folders_class_names(tmp_path):
    for folder, names in (("a", "cat\ndog"), ("b", "dog\ncat"), ("c", "cat")):
        folders.save_image(tmp_path / f"{folder}/x.jpg", np.zeros((8, 8, 3), np.uint8))
        (tmp_path / folder / "x.txt").write_text("0 .5 .5 .2 .2")
        (tmp_path / folder / "classes.txt").write_text(names)
    (tmp_path / "train.txt").write_text("data/a/x.jpg")
    (tmp_path / "valid.txt").write_text("data\\b\\x.jpg")
    (tmp_path / "a/x.xml").write_text("<annotation/>")  # Saved once in the wrong format.
    folders.save_image(tmp_path / "a/y.jpg", np.zeros((8, 8, 3), np.uint8))
    dataset = opened("centernet", tmp_path)
    labels = {
        name: [x.objects.labels.tolist() for x in split] for name, split in dataset.splits.items()
    }
    assert labels == {"train": [[0]], "val": [[1]], "all": [[], [0]]}


def test_every_bad_line_is_kept_for_check(tmp_path):
    with pytest.raises(DataError, match="lists 1 more") as raised:
        yolo.read(write_yolo(tmp_path, "7 .5 .5 .2 .2\nwhat"))
    assert "line 3" in str(raised.value.reasons[1])
    assert raised.value.reasons[1].file == str(tmp_path / "labels/train/x.txt")


def test_coco_that_would_teach_nothing_is_mended_or_refused(tmp_path):
    exports.coco(tmp_path, *exports.random_set(0))
    document = json.loads((tmp_path / "labels.json").read_text("utf-8-sig"))

    def read(**changes):
        edited = document | {"annotations": [x | changes for x in document["annotations"]]}
        (tmp_path / "labels.json").write_text(json.dumps(edited))
        return coco.read(tmp_path)

    assert not read(iscrowd=1, segmentation={}).splits["all"][0].objects.crowd.any()
    with pytest.raises(DataError, match="shares of the image"):
        read(bbox=[0.2, 0.2, 0.3, 0.3])
    (tmp_path / "copy.json").write_text(json.dumps(document))
    with pytest.raises(DataError, match="listed twice"):
        read()


def test_labelmes_groups_shapes_and_embedded_image(tmp_path):
    folders.save_image(tmp_path / "x.png", np.zeros((40, 40, 3), np.uint8))
    data = base64.b64encode((tmp_path / "x.png").read_bytes()).decode()
    (tmp_path / "x.png").unlink()
    square = np.array([[0, 0], [8, 0], [8, 8], [0, 8]])
    shapes = [{"label": "a", "group_id": 0, "points": (square + x).tolist()} for x in (0, 10)]
    shapes += [
        {"label": "__ignore__", "points": (square + 30).tolist()},
        {"label": "b", "shape_type": "circle", "points": [[30, 10], [33, 14]]},
        {"label": "c", "shape_type": "point", "points": [[3, 3]]},
    ]
    (tmp_path / "x.json").write_text(json.dumps({"shapes": shapes, "imageData": data}))
    dataset = labelme.read(tmp_path)
    [example] = examples(dataset)
    np.testing.assert_allclose(example.objects.boxes[::2], [[0, 0, 18, 18], [25, 5, 35, 15]])
    assert "outline nothing: 1" in dataset.notes[0]
    [example] = examples(opened("segmentation", tmp_path))
    assert [example.mask[y, x] for x, y in ((4, 4), (14, 14), (14, 4), (30, 10), (34, 34))] == [
        1,
        1,
        0,
        2,
        IGNORE,
    ]


def test_instance_ids_are_not_taken_for_classes(tmp_path):
    crowds = [dataclasses.replace(folders.crowded(n), name=str(n)) for n in range(1, 5)]
    root = folders.write_instance_maps(tmp_path, crowds)
    with pytest.raises(DataError, match=r"data\.format=instance_maps"):
        opened("segmentation", root)
    dataset = opened("segmentation", root, **{"data.format": "instance_maps"})
    assert [int(example.mask.sum()) for example in examples(dataset)] == [36, 72, 108, 144]
    assert len(examples(opened("centernet", root))[3].objects) == 4


def test_a_large_table_is_cached_shared_and_follows_its_file(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_MIN_CACHED_BYTES", 0)
    names, sheets = exports.random_set(1, images=30)
    exports.coco(root := tmp_path / "deep/set", names, sheets)
    first = coco.read(root).splits["all"]
    with monkeypatch.context() as patch:
        patch.delattr(coco, "_collect")
        sent = pickle.dumps(coco.read(root).splits["all"])
    assert len(sent) < 300 + 30 * len(sheets)
    np.testing.assert_equal(pickle.loads(sent)[0].objects.boxes, first[0].objects.boxes)
    exports.coco(root, names, sheets[:5])
    assert len(coco.read(root).splits["all"]) == 5


def test_limits(tmp_path, monkeypatch):
    exports.coco(tmp_path, *exports.random_set(0))
    for limit, value in (("OBJECTS", 2), ("ANNOTATION_BYTES", 100)):
        monkeypatch.setattr(limits, limit, value)
        with pytest.raises(DataError, match=r"labels\.json.*past the limit"):
            coco.read(tmp_path)
    monkeypatch.undo()
    (tmp_path / "labels.json").write_text('{"images": ' + "[" * 100_000)
    with pytest.raises(DataError, match="nested too deeply"):
        coco.read(tmp_path)


JUNK = [
    b"",
    b"-",
    b"1e999",
    b"null",
    b'"x"',
    b"[]",
    b"{}",
    b"\xff",
    b"\0",
    b"NaN",
    b"9" * 30,
    b"true",
    b"\n",
    b"<",
]


def mutations(data, rng, count):
    """With one word replaced, or cut short."""
    words = [match.span() for match in re.finditer(rb'"[^"]*"|\[[^\[\]]*\]|[\w.]+', data)]
    for _ in range(count):
        start, end = words[rng.integers(len(words))]
        yield data[:start] + (
            JUNK[rng.integers(len(JUNK))] + data[end:] if rng.random() < 0.9 else b""
        )


FUZZED = {
    **{
        kind: (
            "centernet" if kind == "voc" else "fcis",
            lambda root, write=write: write(root, *exports.random_set(0, 1)),
        )
        for kind, write in exports.WRITERS.items()
    },
    "cornell": (
        "ggcnn",
        lambda root: folders.write_cornell(root, [grasp_scenes.GraspScene(2, 0, 32).load()]),
    ),
    "text": ("see", lambda root: folders.write_lines(root, ["one", "two"], listed=True)),
}


@pytest.mark.parametrize("kind", FUZZED)
def test_damaged_labels_give_a_result_or_a_clear_error(kind, tmp_path):
    task, write = FUZZED[kind]
    write(root := tmp_path / "deep/set")
    config, refused = jobs.settings(task, {"data.path": str(root)}), 0
    for file in (
        path for path in root.rglob("*") if path.suffix in (".xml", ".json", ".txt", ".yaml")
    ):
        clean = file.read_bytes()
        for data in mutations(clean, np.random.default_rng(0), 250):
            file.write_bytes(data)
            refused += 1
            with contextlib.suppress(DataError):
                for records in find_task(task).open_data(config).splits.values():
                    assert all(x.load().image.size and x.digest(99) >= 0 for x in records)
                refused -= 1
        file.write_bytes(clean)
    assert refused
