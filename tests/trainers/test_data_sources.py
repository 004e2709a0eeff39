"""Several folders as one set, renamed classes, the validation share, and `check`'s advice."""

import numpy as np
import pytest

import foveal
from input_pipelines.dataset import Dataset, numbered
from tests.support import cases, jobs
from trainers import data_advice
from trainers.config.values import FlagValue


def folder(root, names, count=4, split="", side=0.5):
    rng = np.random.default_rng(list(root.name.encode()))
    for number in range(count):
        image = rng.integers(256, size=(40, 60, 3), dtype=np.uint8)
        label = f"{number % len(names)} .5 .5 {side} {side}"
        cases.put(root / split, {f"{number}.png": image, f"{number}.txt": label})
    return cases.put(root, {"classes.txt": "\n".join(names)})


def labels(dataset, split):
    names = cases.names(dataset)
    return [names[x] for record in dataset.splits[split] for x in record.load().objects.labels]


def test_folders_join_by_class_name_and_keep_their_validation(tmp_path):
    first, second = (
        folder(tmp_path / "a", ["cat", "dog"], 30),
        folder(tmp_path / "b", ["dog", "fox"]),
    )
    both = cases.read("centernet", [first, second])
    assert labels(both, "all")[-6:] == ["cat", "dog", "dog", "fox", "dog", "fox"]
    assert len({record.name for record in both.splits["all"]}) == 34
    alone, joined = (
        {x.name for x in jobs.data("centernet", {"data.path": path}).splits["val"]}
        for path in (str(first), FlagValue(f"[{first},{second}]"))
    )
    assert {name for name in joined if "/" not in name} == alone
    split = folder(folder(tmp_path / "c", ["cat"], split="train"), ["cat"], 2, "val")
    sizes = {k: len(x) for k, x in cases.read("centernet", [split, second]).splits.items()}
    assert sizes == {"train": 8, "val": 2}


def test_classes_are_renamed_merged_and_dropped(tmp_path):
    root, names = folder(tmp_path, ["Cat", "cat", "a.b", "dog"]), {"Cat": "cat", "a.b": None}
    dataset = cases.read("centernet", root, {"data.rename": FlagValue(repr(names))})
    assert (cases.names(dataset), labels(dataset, "all")) == (["cat", "dog"], ["cat", "cat", "dog"])
    with pytest.raises(foveal.ConfigError, match=r"no class 'dgo'.*Did you mean dog"):
        cases.read("centernet", root, {"data.rename": {"dgo": "x"}})
    cases.put(tmp_path / "sorted", {f"{name}/0.png": None for name in "abc"})
    kept = cases.read("classification", tmp_path / "sorted", {"data.rename": {"a": None}})
    assert [example.label for example in cases.examples(kept)] == [0, 1]


def test_the_validation_share(tmp_path):
    chosen = {"data.path": str(folder(tmp_path / "a", ["cat"], 60)), "data.val_share": 0.5}
    assert 22 < len(jobs.data("centernet", chosen).splits["val"]) < 38
    split = folder(folder(tmp_path / "b", ["cat"], split="train"), ["cat"], 2, "val")
    with pytest.raises(foveal.ConfigError, match=r"data\.val_share would have no effect"):
        jobs.data("centernet", chosen | {"data.path": str(split)})


def test_names_that_are_nearly_the_same():
    alike = [
        "Cat",
        "cat",
        "traffic light",
        "traffic_lights",
        "kangaroo",
        "kangarooo",
        "helmet",
        "hlemet",
    ]
    others = ["car", "horse", "mouse", "house", "class_1", "class_2", "type a", "type b"]
    issues = data_advice.alike_classes(Dataset("", "", numbered(alike + others), {}))
    pairs = [x.detail.split("'")[1::2] for x in issues]
    assert pairs[:4] == [alike[n : n + 2] for n in range(0, 8, 2)]
    assert pairs[4:] == [["horse", "house"]]


def test_check_notices_twins_and_tiny_objects(tmp_path):
    root = folder(
        folder(tmp_path / "a", ["cat", "Cat"], 4, "train", 0.05), ["cat", "Cat"], 1, "test"
    )
    cases.put(root / "val", {"0.png": None, "0.txt": "0 .5 .5 .5 .5"})
    overrides = jobs.tiny_overrides("centernet") | {"data.path": root}
    result = foveal.check("centernet", overrides=overrides, output=tmp_path / "sheet.png")
    kinds = [problem["message"].partition(":")[0] for problem in result["problems"]]
    assert kinds == [
        "Classes that differ only in case or spelling",
        "Identical images in different splits",
        "Objects too small for the chosen size",
    ]
