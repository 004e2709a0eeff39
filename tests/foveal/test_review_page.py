"""`review`, and its page in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import foveal
from evaluators.detection import box_overlaps
from evaluators.review.objects import ObjectReview
from foveal.reporting import review_page
from input_pipelines.example import Example, Objects
from input_pipelines.predictions import Detections
from tests.support import folders, jobs
from trainers.inference.batching import Inference

HOSTILE = "</script><img src=x onerror=alert(1)>"
# The page's own policy allows only its own script, so a second page drives it in a frame.
DRIVER = """<iframe src="review.html"></iframe><pre></pre><script>
onload = async () => {
  const page = frames[0].document, seen = {};
  const get = (id) => page.getElementById(id);
  const pause = () => new Promise((done) => setTimeout(done, 50));
  const look = async (name) => {
    while (page.querySelector("canvas:not([data-drawn])")) await pause();
    const files = [...page.querySelectorAll("figcaption b")].map((x) => x.textContent);
    seen[name] = { files, status: get("status").textContent };
  };
  const choose = (id, index) => {
    get(id).selectedIndex = index < 0 ? get(id).length + index : index;
    get(id).dispatchEvent(new Event("change"));
  };
  await look("first");
  const canvas = page.querySelector("canvas");
  const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
  seen.colours = new Set(new Uint32Array(pixels.buffer)).size;
  get("more").click(); await look("more");
  choose("kind", 1); await look("kind");
  choose("class", -1); await look("class");
  choose("class", 0); choose("kind", -1); await look("suspects");
  seen.elements = page.images.length;
  seen.cells = page.querySelectorAll("#confusion td").length;
  document.querySelector("pre").textContent = JSON.stringify(seen);
};
</script>"""


def browse(folder):
    browser = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if browser is None:
        pytest.skip("needs chromium or google-chrome")
    (folder / "driver.html").write_text(DRIVER)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync allow-file-access-from-files dump-dom "
    flags += "virtual-time-budget=600000 " + "no-sandbox " * (os.geteuid() == 0)
    command = [
        browser,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={folder}/profile",
    ]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", (folder / "driver.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search("<pre>(.*)</pre>", dom)[1]))


class Loaded:
    def __init__(self, example):
        self.name, self.load = example.name, lambda: example


def test_a_browser_shows_the_worst_first_and_filters(tmp_path):
    names, records = ["a", HOSTILE], []
    review = ObjectReview(names, 0.5, lambda x, y: box_overlaps(x.objects, y), "ap")
    for number in range(60):
        label, box = int(number == 1), [[5.0, 5, 30, 30]]
        name = HOSTILE if number == 2 else f"{number}.jpg"
        example = Example(name, np.zeros((60, 80, 3), np.uint8), Objects.of(box, [label]))
        missed, extra = number < 2, number == 2
        boxes = np.reshape(box * (not missed) + [[40, 30, 70, 55]] * extra, (-1, 4))
        review.add(example, Detections(boxes, np.full(len(boxes), 0.9), np.zeros(len(boxes), int)))
        records.append(Loaded(example))
    found = review.finish()
    ranked = sorted(zip(records, found.images, strict=True), key=lambda x: -x[1].badness)
    (tmp_path / "review.html").write_text(review_page.page(HOSTILE, "", found, ranked, names))
    seen = browse(tmp_path)
    assert seen["first"]["files"][:3] == [HOSTILE, "0.jpg", "1.jpg"]
    assert seen["suspects"]["files"] == [HOSTILE]  # Missing a label is too weak as evidence.
    assert [len(seen[x]["files"]) for x in ("first", "more")] == [24, 48]
    assert (seen["kind"]["files"], seen["class"]["files"]) == (["0.jpg", "1.jpg"], ["1.jpg"])
    assert (seen["elements"], seen["cells"]) == (0, 9)
    assert seen["colours"] > 3


@pytest.mark.slow
@pytest.mark.parametrize("task", ["centernet", "fcis", "segmentation", "classification", "see"])
def test_every_problem_is_reviewed(task, tiny_run, tmp_path, capsys):
    workdir = shutil.copytree(tiny_run(task), tmp_path / "run")
    capsys.readouterr()
    assert jobs.run("review", f"--workdir={workdir}", "--json") == 0
    result = json.loads(capsys.readouterr().out)
    assert len(result["worst"]) == result["images"] > 0
    assert sum(error["count"] for error in result["errors"].values()) > 0
    scores = [suspect["score"] for suspect in result["suspects"]]
    assert scores == sorted(scores, reverse=True)
    if task in ("centernet", "segmentation"):
        best = jobs.summary(workdir)["best"]
        key = next(iter(result["scores"]))
        assert result["scores"][key] == pytest.approx(best[f"val/{key}"], abs=1e-5)
    if task == "segmentation":
        assert browse(workdir)["first"]["files"] == result["worst"][:24]


@pytest.mark.slow
@pytest.mark.parametrize("task", ["centernet", "fcis", "segmentation", "classification", "see"])
def test_review_reuses_the_predictions_of_training(task, tiny_run, tmp_path, monkeypatch):
    workdir, predicted, start = (
        shutil.copytree(tiny_run(task), tmp_path / "run"),
        [],
        Inference._start,
    )

    def counted(inference, weights, places):
        predicted.extend(places)
        return start(inference, weights, places)

    monkeypatch.setattr(Inference, "_start", counted)
    with_stored = foveal.review(workdir)
    some = len(predicted)
    (workdir / "best_predictions.zip").write_bytes(b"damaged")
    anew = foveal.review(workdir)
    assert some < len(predicted) - some
    assert with_stored["scores"] == pytest.approx(anew["scores"], abs=1e-6)
    assert with_stored["errors"].keys() == anew["errors"].keys()


def test_review_takes_another_folder_and_refuses_grasps(tiny_run, tmp_path):
    workdir = shutil.copytree(tiny_run("centernet"), tmp_path / "run")
    data = folders.write_coco(tmp_path / "data", folders.some_scenes(3))
    assert foveal.review(workdir, overrides={"data.path": data})["images"] == 3
    with pytest.raises(foveal.ConfigError, match="review is for"):
        foveal.review(tiny_run("ggcnn"))
