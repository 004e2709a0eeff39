import numpy as np
import pytest

from input_pipelines.errors import DataError
from tests.support import folders, jobs
from trainers.methods import find_task


def read(root, images, table=None):
    for number, name in enumerate(images):
        folders.save_image(root / name, np.full((8, 8, 3), number, np.uint8))
    if table:
        (root / "labels.csv").write_bytes(table.encode())
    config = jobs.settings("classification", {"data.path": str(root)})
    return find_task("classification").open_data(config)


def listed(dataset):
    names = [category.name for category in dataset.classes]
    return {split: [names[x.load().label] for x in rows] for split, rows in dataset.splits.items()}


@pytest.mark.parametrize(
    "layout", ["{s}/{c}/1.png", "{c}/{s}/1.png", "set/{s}/{c}/deep/1.png", "x_{s}/x_{s}/{c}/1.png"]
)
def test_class_folders_with_splits(layout, tmp_path):
    images = [layout.format(s=s, c=c) for s in ("train", "valid") for c in ("cat", "test tube")]
    assert listed(read(tmp_path, images)) == {x: ["cat", "test tube"] for x in ("train", "val")}


def test_class_folders_without_splits_and_a_loose_image(tmp_path):
    dataset = read(tmp_path, ["cat/a.png", "test tube/b.png", "c.png"])
    assert listed(dataset) == {"all": ["cat", "test tube"]}
    assert [issue.file for issue in dataset.problems] == [str(tmp_path / "c.png")]


@pytest.mark.parametrize(
    "table",
    [
        "a.png,cat\nb.png,dog",
        "\ufeffimage;size;Label\r\nimg\\a.png;3;cat\r\n\r\nimg\\b.png;4;dog\r\n",
        "id\tspecies\na\tcat\nb\tdog",
        "filename, cat, dog\na.png, 1, 0\nb.png, 0, 1",
    ],
)
def test_tables(table, tmp_path):
    assert listed(read(tmp_path, ["img/a.png", "img/b.png"], table)) == {"all": ["cat", "dog"]}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("a.png,cat\na.png,dog", "listed as 'cat' and 'dog'"),
        ("a.png,cat\nb.png,big, black dog", "line 2: too many columns"),
        ("image,x,y\na.png,cat,3", "several columns"),
        ("image,cat,dog\na.png,1,1", "several classes"),
        ("a.png,cat\nc.png,dog", "fits both"),
    ],
)
def test_what_is_ambiguous_is_refused(table, message, tmp_path):
    with pytest.raises(DataError, match=message):
        read(tmp_path, ["img/a.png", "img/b.png", "some/c.png", "more/c.png"], table)


def test_a_packed_set_gives_the_very_same_batches(tmp_path):
    read(tmp_path / "set", [f"{name}/{n}.png" for name in "ab" for n in range(4)])
    source = f"--config.data.path={tmp_path}/set"
    assert jobs.run("pack", "--config=classification", source, f"--output={tmp_path}/pack") == 0
    runs = (
        jobs.experiment("classification", {"data.path": str(tmp_path / x)}) for x in ("set", "pack")
    )
    np.testing.assert_equal(*(run.stream.batch(3) for run in runs))


def test_label_studios_table_of_choices(tmp_path):
    table = "annotation_id,choice,image\n1,cat,/data/upload/1/a.png\n2,dog,/data/upload/1/b.png"
    assert listed(read(tmp_path, ["a.png", "b.png"], table)) == {"all": ["cat", "dog"]}
