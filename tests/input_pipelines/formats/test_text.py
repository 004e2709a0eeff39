"""Reading transcriptions, and what is checked of them before training."""

import collections
import csv
import json
import struct

import cv2
import numpy as np
import pytest

from input_pipelines.disk import fonts
from input_pipelines.errors import DataError
from input_pipelines.formats.text import fsns, lists, svhn
from input_pipelines.synthetic import text_scenes
from input_pipelines.transforms import tokenizer
from tests.support import folders, jobs
from trainers.errors import ConfigError


def texts(dataset):
    return {name: [record.text for record in split] for name, split in dataset.splits.items()}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "a b.png Café, 1\n\nc.png  Ж\n"),
        ("labels.tsv", "file\ttext\r\na b.png\tCafe\u0301, 1\r\nc.png\tЖ"),
        ("labels.csv", "My set\nid;Text;file;\n1;Café, 1;a b.png;\n;;;\n2;Ж;c.png;\n"),
        ("labels.csv", '\ufefffilename,words\n"a b.png","Café, 1"\nc.png, Ж\n'),
    ],
)
def test_lists(name, content, tmp_path):
    folders.write_lines(tmp_path, ["a b", "c"])
    (tmp_path / name).write_text(content)
    (tmp_path / "readme.txt").write_text("Notes.")
    for path in (tmp_path, tmp_path / name):
        dataset = lists.read(path)
        assert texts(dataset) == {"all": ["Café, 1", "Ж"]}
        assert "".join(category.name for category in dataset.classes) == " ,1CaféЖ"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nonsense", "expected an image"),
        ("a.png,x,y", "too many columns"),
    ],
)
def test_a_bad_line_is_named(line, message, tmp_path):
    folders.write_lines(tmp_path, ["a"])
    (tmp_path / "train.csv").write_text(f"a.png,x\n{line}\n")
    with pytest.raises(DataError, match=f"train.csv, line 2.*{message}"):
        lists.read(tmp_path)


def test_sees_ground_truth_and_curriculum(tmp_path):
    folders.write_lines(tmp_path, ["a", "b"])
    files = {"one.csv": "1\t3\na.png\t5\t0\t0\n", "two.csv": "2\t3\nb.png\t2\t10\t0\t7\t0\t0\n"}
    files["words.csv"] = '23\t1\na.png\t"say ""hi"""\n'
    files["levels.json"] = json.dumps(
        [{"train": x, "validation": x} for x in ("one.csv", "two.csv")]
    )
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert texts(lists.read(tmp_path / "words.csv")) == {"all": ['say "hi"']}
    with pytest.raises(DataError, match=r"data\.char_map"):
        lists.read(tmp_path / "two.csv")
    char_map = {"0": 0x2422} | {str(n): ord(str(n % 10)) for n in range(1, 11)}
    (tmp_path / "svhn_char_map.json").write_text(json.dumps(char_map))
    experiment = jobs.experiment(
        "see", {"data.path": str(tmp_path / "levels.json"), "model.name": "see"}
    )
    assert [texts(level)["train"] for level in experiment.levels] == [["5"], ["20 7"]]
    assert experiment.stream_of(0).batch(0)["labels"].shape == (4, 1, 2)
    assert sorted(experiment.stream.batch(0)["labels"].tolist())[::3] == [
        [[3, 2], [5, 0]],
        [[4, 0], [0, 0]],
    ]


@pytest.mark.parametrize("folder", ["train", "test"])
def test_the_real_svhn_mat_gives_the_csvs_labels(folder, real_data):
    expected = collections.defaultdict(str)
    with open(real_data / "svhn" / folder / "digitStruct.csv") as file:
        for row in csv.DictReader(file, delimiter=";"):
            expected[f"{folder}/{row['name']}"] += row["label"][-1]
    found = {record.name: record.text for record in svhn.read(real_data / "svhn").splits[folder]}
    assert len(found) >= 39
    assert "0" in "".join(found.values())
    assert found.items() <= expected.items()


def write_fsns(path, signs):
    def field(number, data):
        size, length = len(data), b""
        while size > 127:
            length, size = length + bytes([size & 127 | 128]), size >> 7
        return bytes([number << 3 | 2]) + length + bytes([size]) + data

    image = cv2.imencode(".png", np.full((150, 600, 3), 9, np.uint8))[1].tobytes()
    records = []
    for sign in signs:
        features = {b"image/text": sign.encode(), b"image/encoded": image}
        entries = (
            field(1, field(1, k) + field(2, field(1, field(1, x)))) for k, x in features.items()
        )
        data = field(1, b"".join(entries))
        records.append(struct.pack("<QI", len(data), 0) + data + bytes(4))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"".join(records))


def test_fsns_is_parted_into_levels_by_words(tmp_path):
    signs = ["Rue Zola", "Allée des Érables", "Place du Général de Gaulle", "Rue " + "a" * 22]
    for name in ("train", "validation"):
        write_fsns(tmp_path / name / f"{name}-00000-of-00001", signs)
    chosen = jobs.settings("see:fsns", {"data.path": str(tmp_path), "data.val_split": "train"})
    levels = jobs.levels(chosen)
    assert [texts(level)["val"] for level in levels] == [[sign] for sign in signs[:3]]
    assert any("too long: 1" in note for note in levels[-1].notes)
    assert (levels[0].splits["train"][0].load().image == np.full((150, 600, 3), 9)).all()
    shard = tmp_path / "train/train-00000-of-00001"
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(DataError, match="cut short"):
        fsns.read(tmp_path)


def lines(root, words, **overrides):
    folders.write_lines(root, words, listed=True)
    unset = dict.fromkeys(["data.image_size", "model.crop_size", "curriculum.steps"])
    return jobs.experiment(
        "see",
        {"data.path": str(root), "data.val_split": "train"}
        | unset
        | {k.replace("_", ".", 1): x for k, x in overrides.items()},
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data_alphabet": "abc"}, "'z', which is not in the alphabet"),
        ({"data_max_length": 3}, "longer than data.max_length=3"),
        ({"data_image_size": 16}, "needs a width of 20"),
    ],
)
def test_what_cannot_be_learnt_is_refused_before_training(overrides, message, tmp_path):
    with pytest.raises((DataError, ConfigError), match=message):
        lines(tmp_path, ["ab", "abzz"], **overrides)


def test_lines_get_ctc_and_rendered_text_in_their_own_alphabet(tmp_path):
    experiment = lines(tmp_path, ["Привет", "мир 42"])
    assert experiment.config.model.name == "ctc"
    assert any("cropped lines" in note for note in experiment.dataset.notes)
    rendered, real = experiment.levels
    assert experiment.dataset.splits["val"] == real.splits["val"]
    for record in rendered.splits["train"][:20]:
        example = record.load()
        assert set(example.text) <= set("Привет мир 42")
        assert np.ptp(example.image.mean(-1)) > 20


def test_a_script_without_a_font_trains_on_its_real_images(tmp_path):
    experiment = lines(tmp_path, ["東京", "大阪"])
    assert len(experiment.levels) == 1
    assert any("data.fonts" in note for note in experiment.dataset.notes)


def test_a_packed_set_gives_the_very_same_batches(tmp_path):
    folders.write_lines(tmp_path / "set", ["one", "two", "three"], listed=True)
    source = f"--config.data.path={tmp_path}/set"
    assert jobs.run("pack", "--config=see", source, f"--output={tmp_path}/pack") == 0
    common = {"model.crop_size": None, "curriculum.steps": None, "data.rendered": 0}
    experiments = (
        jobs.experiment("see", common | {"data.path": str(tmp_path / x)}) for x in ("set", "pack")
    )
    np.testing.assert_equal(*(experiment.stream.batch(3) for experiment in experiments))


def test_text_that_runs_leftwards_is_labelled_as_it_is_seen():
    code = tokenizer.Tokenizer(tuple("אב12 "), "line", 1, 5)
    assert code.encode("אב 12").tolist() == [[3, 4, 5, 2, 1]]
    assert code.decode([3, 4, 5, 2, 1]) == "אב 12"


def test_generated_numbers():
    examples = [text_scenes.TextScene(0, index, numbers=2).load() for index in range(40)]
    assert {len(number) for example in examples for number in example.text.split()} == {1, 2, 3, 4}
    assert all(e.objects.boxes[0, 3] < e.objects.boxes[1, 1] for e in examples)
    assert all(set("0123456789") <= fonts.characters(file) for file in fonts.shipped())
