"""Every file of a folder is used, or is named as unused, or stops the run."""

import re
import shutil

import numpy as np
import pytest

import foveal
from input_pipelines.dataset import split_named_in
from input_pipelines.errors import DataError
from tests.support import folders, jobs
from tests.support.cases import names, put, read
from trainers.methods.selection import METHODS
from trainers.problems import recognition

BOX = "0 .5 .5 .5 .5"
NEARLY_COCO = {"images": [{"id": 1, "filename": "0.png"}], "annotation": [], "categories": []}


def photo(seed):
    return np.random.default_rng(seed).integers(256, size=(40, 60, 3), dtype=np.uint8)


def blob(left=10):
    mask = np.zeros((40, 60), np.uint8)
    mask[10:30, left : left + 10] = 255
    return mask


def voc(
    name="cat", box="<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
):
    return f"<annotation><object><name>{name}</name>{box}</object></annotation>"


def each(pattern, content=None, count=4):
    return {pattern.format(n): photo(n) if content is None else content for n in range(count)}


def bare(root):
    """The problem and the set that `train DIR` would get."""
    problem, _ = recognition.recognise(str(root))
    return problem, read(METHODS[problem], root)


def sizes(dataset):
    return {name: len(records) for name, records in dataset.splits.items()}


def test_check_and_train_list_the_unused_files_by_kind(tmp_path, capsys):
    files = each("images/{}.png") | each("labels/{}.txt", BOX) | each("docs/{}.pdf", "%PDF", 2)
    put(root := tmp_path / "set", files | {"logo/logo.png": None, "labels/9.txt": BOX})
    overrides = jobs.tiny_overrides("centernet") | {"data.path": root}
    assert foveal.check("centernet", overrides=overrides, output=tmp_path / "a.png")["unused"] == [
        {"kind": ".pdf files", "count": 2, "example": str(root / "docs/0.pdf")},
        {"kind": ".txt files", "count": 1, "example": str(root / "labels/9.txt")},
        {"kind": "images", "count": 1, "example": str(root / "logo/logo.png")},
    ]
    assert "Unused .pdf files: 2" in capsys.readouterr().out
    foveal.describe("centernet", overrides=overrides)  # It prints what `train` does.
    assert "Unused .pdf files: 2" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("labels", "culprit"),
    [
        (each("cat/{}.txt", "a cat on a mat"), "cat/0.txt"),
        (each("cat/{}.json", {"points": [1, 2]}), "cat/0.json"),
        ({"marks.json": {"0.png": [1, 2, 3, 4]}}, "marks.json"),
    ],
)
def test_class_folders_never_win_beside_unread_labels(labels, culprit, tmp_path):
    put(tmp_path, each("cat/{}.png") | each("dog/x{}.png") | labels)
    for attempt in (bare, lambda root: read("classification", root)):
        with pytest.raises(DataError, match=rf"{culprit}.*data\.format=folders"):
            attempt(tmp_path)
    assert sizes(read("classification", tmp_path, {"data.format": "folders"})) == {"all": 8}


def test_the_format_that_labels_more_wins_whatever_its_place(tmp_path):
    put(tmp_path, each("{}.png") | each("{}.txt", BOX) | {"0.xml": voc()})
    dataset = read("centernet", tmp_path)
    assert (dataset.format, sizes(dataset)) == ("YOLO", {"all": 4})
    assert [x.file for x in dataset.problems] == [str(tmp_path / "0.xml")]


def test_images_that_only_another_format_labels_stop_the_run(tmp_path):
    put(tmp_path, each("{}.png", count=5) | each("{}.txt", BOX) | {"4.xml": voc()})
    with pytest.raises(DataError, match=r"two formats.*4\.xml"):
        read("centernet", tmp_path)


def test_an_image_with_unread_labels_is_no_background(tmp_path):
    put(tmp_path, each("images/{}.png", count=5) | each("labels/{}.txt", BOX) | {"more/4.csv": "1"})
    with pytest.raises(DataError, match=r"4\.csv seems to label"):
        read("centernet", tmp_path)


def test_two_sets_of_labels_are_named_and_either_can_be_chosen(tmp_path):
    put(tmp_path, each("images/{}.png") | each("normal_xml/{}.xml", voc()))
    put(tmp_path, each("rotate_xml/{}.xml", voc("dog")))
    with pytest.raises(DataError, match=r"normal_xml and .*rotate_xml hold different labels"):
        bare(tmp_path)
    assert names(bare(tmp_path / "rotate_xml")[1]) == ["dog"]


def test_two_copies_of_the_images_with_different_labels_are_not_merged(tmp_path):
    for folder, name in (("normal_xml", "cat"), ("rotate_xml", "dog")):
        put(tmp_path / folder, each("{}.png") | each("{}.xml", voc(name)))
    with pytest.raises(DataError, match=r"normal_xml and .*rotate_xml hold the same images"):
        read("centernet", tmp_path)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            each("{}.json", NEARLY_COCO, 3),
            r"images: 4; \.json files: 3.*2\.json would be COCO, but for `annotation` in place of "
            r"`annotations`, and `filename` in place of `file_name`",
        ),
        (each("labels/frame{}.txt", BOX), r"No image has the name of .*frame2\.txt"),
        (each("{}.xml", "<page><box/></page>"), r"0\.xml seems to hold labels.*<page>"),
    ],
)  # fmt: skip
def test_finding_no_labels_names_the_nearest_miss(files, message, tmp_path):
    put(tmp_path, each("{}.png") | files)
    for attempt in (bare, lambda root: read("centernet", root)):
        with pytest.raises(DataError, match=message):
            attempt(tmp_path)


def test_lost_angles_and_unused_fields_are_reported(tmp_path):
    turned = "<robndbox><cx>20</cx><cy>20</cy><w>20</w><h>8</h><angle>0.5</angle></robndbox>"
    labels = each("{}.xml", voc()) | {"3.xml": voc(box=f"<truncated>1</truncated>{turned}")}
    dataset = read("centernet", put(tmp_path, each("{}.png") | labels))
    [issue] = dataset.problems
    assert issue.file == str(tmp_path / "3.xml")
    assert "lose their angles" in issue.kind
    assert "not used: truncated" in dataset.notes[-1]


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        (("images/train_station", "images/airport"), {"all": 4}),
        (("blood_test", "urine"), {"all": 4}),
        (("bus", "car", "train"), {"all": 6}),
        (("cars_train", "cars_test"), {"train": 2, "test": 2}),
        (("Training Data", "val2017", "blood_test"), {"train": 2, "val": 2, "all": 2}),
    ],
)
def test_a_split_is_a_folders_whole_name(places, expected, tmp_path):
    for place in places:
        put(tmp_path / place, each("{}.png", count=2) | each("{}.xml", voc(), 2))
    assert sizes(read("centernet", tmp_path)) == expected
    assert split_named_in("train_station", "blood_test", "TrainImages") == "train"


@pytest.mark.parametrize("pattern", ["{}/a.png", "{}/day/a.png", "{}/train/a.png"])
@pytest.mark.parametrize("classes", [["bus", "car", "train"], ["car", "train"]])
def test_train_may_be_a_class(pattern, classes, tmp_path):
    put(tmp_path, {pattern.replace("day", f"{x}_day").format(x): None for x in classes})
    assert names(read("classification", tmp_path)) == classes


def sound_folder(root, kind):
    """A set of six images in a format, and its problem."""
    scenes = folders.some_scenes(6)
    images = {f"images/{x.name}.png": x.image for x in scenes}
    if kind in ("coco", "yolo", "voc", "labelme"):
        foveal.convert(folders.write_voc(root.with_name("source"), scenes), root, format=kind)
    elif kind == "masks":
        put(root, images | {f"masks/{x.name}.png": np.resize(blob(), (48, 64)) for x in scenes})
    elif kind == "classes":
        put(root, {f"{'ab'[n % 2]}/{x.name}.png": x.image for n, x in enumerate(scenes)})
    else:
        row = {"table": "{},1,2,20,{},cat", "class table": "{},{}", "text": "{},word{}"}[kind]
        values = [30 + n % (2 if kind == "class table" else 6) for n in range(6)]
        header = "image,xmin,ymin,xmax,ymax,class" if kind == "table" else "image,label"
        put(root, images | {"labels.csv": "\n".join([header, *map(row.format, images, values)])})
    return root


def content(root):
    """What would be trained on, whatever the files are called."""
    problem, dataset = bare(root)
    examples = {
        x.image.tobytes(): (
            split,
            [
                (names(dataset)[n], *box)
                for n, box in zip(x.objects.labels, x.objects.boxes.round(2), strict=True)
            ],
            x.mask is not None and x.mask.tobytes(),
            x.label is not None and names(dataset)[x.label],
            x.text,
        )
        for split, records in dataset.splits.items()
        for x in (record.load() for record in records)
    }
    said = [*dataset.notes, *map(str, dataset.problems), *map(str, dataset.unused)]
    return problem, examples, " ".join(said)


def change(root, rng):
    """Adds or renames something, and returns a word that a message about it must hold."""
    files = sorted(x for x in root.rglob("*") if x.is_file())
    file = files[rng.integers(len(files))]
    strays = {
        "README.txt": "Labelled in May.",
        "notes.json": {"author": "me"},
        "log.csv": "day,count\n1,5",
        "Thumbs.db": "?",
        f"{file.stem}.json": {"camera": 1},
        f"{file.stem}.bak": "?",
    }
    match rng.integers(5):
        case 0 | 1:
            name = list(strays)[rng.integers(len(strays))]
            folder = (root, file.parent)[rng.integers(2)]
            if not (folder / name).exists():
                put(folder, {name: strays[name]})
            return name
        case 2:
            shutil.copy(file, file.with_stem(f"{file.stem} - Copy"))
        case 3:
            file.rename(file.with_stem(f"{file.stem}x"))
        case 4:
            wrapper = root.rename(root.with_name("moved"))
            root.mkdir()
            wrapper.rename(root / rng.choice(["train_station", "blood_test", "export 2"]))
    return file.stem


KINDS = ("coco", "yolo", "voc", "labelme", "masks", "classes", "table", "class table", "text")


@pytest.mark.parametrize("kind", KINDS)
def test_added_or_renamed_files_give_the_same_data_or_a_message(kind, tmp_path):
    sound = sound_folder(tmp_path / "sound", kind)
    problem, expected, _ = content(sound)
    assert len(expected) == 6
    for seed in range(25):
        root = shutil.copytree(sound, tmp_path / str(seed) / "set")
        word = change(root, np.random.default_rng([seed, KINDS.index(kind)]))
        try:
            found_problem, found, said = content(root)
        except DataError as error:
            found_problem, found, said = problem, {}, str(error)
        assert found_problem == problem, seed
        assert found == expected or re.search(re.escape(word), said), (seed, said)
        # Whatever is still trained on is right, or is a background that the message names.
        assert all(x == expected[key] or word in said for key, x in found.items()), seed


def test_names_that_differ_in_form_or_spacing_are_one_class(tmp_path):
    forms = ["caf\u00e9 au lait", "cafe\u0301  au lait", " caf\u00e9\u00a0au\tlait"]
    put(
        tmp_path / "voc",
        each("{}.png", count=3) | {f"{n}.xml": voc(x) for n, x in enumerate(forms)},
    )
    put(tmp_path / "folders", {f"{name}/a.png": None for name in (*forms[:2], "tea")})
    assert names(read("centernet", tmp_path / "voc")) == forms[:1]
    assert names(read("classification", tmp_path / "folders")) == [forms[0], "tea"]


def classes_in(*patterns):
    return {
        f"{x.format(name)}/{name}{n}.png": None for x in patterns for name in "ab" for n in range(3)
    }


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            classes_in("training_set/training_set/{}", "test_set/test_set/{}"),
            {"train": 6, "test": 6},
        ),
        (
            classes_in("leaves/train/{}", "leaves/valid/{}") | each("test/test/{}.png"),
            {"train": 6, "val": 6},
        ),
        (classes_in("train/{}") | each("test/unknown/{}.png"), {"train": 6}),
        (classes_in("flowers/{}") | each("test/{}.png"), {"all": 6}),
        (classes_in("{}") | {"LICENSE.txt": "By:\na/a0.png CC-BY by Ann"}, {"all": 6}),
        (
            classes_in("{}") | {"a.csv": "file,split\na/a0.png,train\nb/b0.png,val"},
            {"train": 1, "val": 1},
        ),
        (
            classes_in("train/{}")
            | each("test/{}.png")
            | {"sample_submission.csv": "file,x\n0.png,a"},
            {"train": 6},
        ),
        (
            classes_in("{}")
            | {"train.csv": ",File,Label,ClassName\n0,a/a0.png,0,a\n1,b/b0.png,1,b"},
            {"train": 2},
        ),
        (
            classes_in("train/{}", "val/{}")
            | {"a.csv": "path,label\ntrain/a/a0.png,a\nval/b/b0.png,b"},
            {"train": 1, "val": 1},
        ),
    ],
)
def test_class_folders_as_public_sets_have_them(files, expected, tmp_path):
    problem, dataset = bare(put(tmp_path, files))
    assert (problem, names(dataset), sizes(dataset)) == ("classification", ["a", "b"], expected)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (classes_in("10253/{}", "10254/{}"), "10253, 10254 in .* each hold a, b"),
        (classes_in("{}") | {"a.csv": "file,author\na/a0.png,Ann\nb/b0.png,Ann"}, "`author`"),
        (each("{}.png") | {"a.csv": "file,tags\n0.png,haze\n1.png,haze road"}, "several classes"),
        (each("{}.png") | {"a.csv": "cat,5,6,0.png,60,40\ncat,7,8,1.png,60,40"}, "no header"),
        (
            each("images/{}.png") | each("mask/{}.png", blob()) | each("manual/{}_1.png", blob(3)),
            "manual holds masks too",
        ),
    ],
)
def test_what_could_be_read_in_two_ways_stops_the_run(files, message, tmp_path):
    with pytest.raises(DataError, match=message):
        bare(put(tmp_path, files))


def test_a_splits_own_folder_of_masks_is_no_class(tmp_path):
    for split in ("Training", "Validation"):
        put(tmp_path, each(f"Task1_{split}_Input/{split}{{}}.png"))
        put(tmp_path, each(f"Task1_{split}_GroundTruth/{split}{{}}_segmentation.png", blob()))
    dataset = bare(tmp_path)[1]
    assert (names(dataset), sizes(dataset)) == (
        ["background", "foreground"],
        {"train": 4, "val": 4},
    )
