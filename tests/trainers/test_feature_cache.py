"""Training on the feature cache, and storing frozen weights once."""

import json
import shutil

import numpy as np
import pytest

import foveal
from tests.support import jobs
from trainers import feature_cache, initialization
from trainers.programs import Programs
from trainers.runs import checkpoint_manager

TASK = "centernet+dinov2"


def drawn(experiment, steps):
    weights = initialization.fresh_state(experiment).weights
    cache = feature_cache.FeatureCache(experiment, Programs(experiment).features, weights)
    return list(cache.batches(map(experiment.stream.batch, cache.source_steps(steps)), steps))


def test_views_are_reused_within_the_budget_and_a_resumed_run_draws_the_same():
    overrides = {"train.steps": 400, "train.view_repeats": 4, "train.cache_mb": 0.05}
    experiment = jobs.experiment(TASK, overrides)
    window, batches = feature_cache.window(experiment), drawn(experiment, range(40))
    assert 1 < window <= 0.05 * 2**20 / feature_cache.batch_bytes(experiment)
    seen = {}
    for step, batch in enumerate(batches):
        for image, tokens in zip(batch["image"], batch["features/backbone/tokens"], strict=True):
            first, kept = seen.setdefault(image.tobytes(), (step, tokens))
            assert step - first < 4 * window
            np.testing.assert_array_equal(tokens, kept)
    assert len(seen) == 40 * 4 / 4
    np.testing.assert_equal(drawn(experiment, range(22, 40)), batches[22:])


def test_the_step_does_not_run_the_frozen_layers():
    steps = (jobs.experiment(TASK, {"train.view_repeats": n}).lower().as_text() for n in (1, 2))
    assert ["chlo.erf " in text for text in steps] == [True, False]  # Only the ViT has a GELU.


def test_frozen_weights_are_stored_once_and_travel_with_a_branch(tiny_run, tmp_path):
    run = tiny_run(TASK)
    [frozen] = (run / "frozen").iterdir()
    arrays = checkpoint_manager.locate(str(run))[1].arrays()
    assert [name for name in arrays if "block0/qkv/kernel" in name] == [
        "weights/params/backbone/block0/qkv/kernel"
    ]
    assert all("block0" not in x.read_text() for x in run.glob("[bc]*/*/arrays/_METADATA"))
    assert "block0" in (frozen / "arrays/_METADATA").read_text()

    source = shutil.copytree(run, tmp_path / "source")
    origin = f"--resume_from={source}/checkpoints/step_9"
    assert jobs.run(*jobs.tiny_flags(TASK), f"--workdir={tmp_path}/branch", origin) == 0
    shutil.rmtree(source / "frozen")
    assert jobs.summary(tmp_path / "branch")["params_sha256"] == jobs.summary(run)["params_sha256"]
    assert foveal.load(tmp_path / "branch/checkpoints/step_9").step == 9
    with pytest.raises(foveal.ConfigError, match="needs the frozen weights"):
        foveal.load(source)
    assert json.loads((run / "config.json").read_text())["format_version"] == 3
