"""A released run keeps the split that it began with. `record_splits.py` made the archives."""

import json
import tarfile

import pytest

import foveal
from tests.release import observe, record_splits
from tests.support import jobs

CONFIG = jobs.ROOT / "examples/classify_config.py"


@pytest.fixture(params=[1, 2])
def stopped(request, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(jobs.ROOT / "examples")
    import classify  # noqa: F401

    with tarfile.open(observe.HERE / f"format_{request.param}/unsplit.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def names(workdir):
    saved = json.loads((workdir / "data.json").read_text())
    return {split: [name for name, _ in saved[split]] for split in ("train", "val")}


def resume(root):
    overrides = record_splits.OVERRIDES | {"data.path": root / "data"}
    return foveal.train(CONFIG, root / "run", overrides=overrides)


def test_it_resumes_on_its_own_split(stopped):
    before = names(stopped / "run")
    resume(stopped)
    assert names(stopped / "run") == before
    expected = [pytest.approx(row, rel=1e-3) for row in jobs.log(stopped / "unbroken")]
    rows = [{k: x for k, x in row.items() if k != "epoch"} for row in jobs.log(stopped / "run")]
    assert rows == expected  # Those formats logged no epoch.


def test_it_notices_a_changed_image(stopped):
    (stopped / "data/a/0.png").write_bytes((stopped / "data/a/5.png").read_bytes())
    with pytest.raises(foveal.ConfigError, match=r"1 changed \(a/0.png\)"):
        resume(stopped)


def test_its_weights_are_not_scored_on_its_training_images(stopped):
    def sources(split):
        return {int(name[2:-4]) // 2 for name in names(stopped / "run")[split]}

    foveal.export(stopped / "run", stopped / "weights", format="weights")
    (stopped / "data/a/new.bmp").write_bytes((stopped / "data/a/5.png").read_bytes() + b" ")
    scores = foveal.eval(stopped / "weights", overrides={"data.path": stopped / "data"})
    assert scores["images"] == 2 * len(sources("val") - sources("train")) + 1
