"""Divergence, data that change under a run, and a lack of memory."""

import jax
import numpy as np
import pytest

from tests.support import folders, jobs
from trainers import memory_advice
from trainers.distributed import backend
from trainers.evaluation import Validator
from trainers.inference.batching import Inference
from trainers.loop import Loop
from trainers.runs import checkpoint_manager


@pytest.mark.parametrize("scored", [True, False])
def test_a_run_that_diverges_fails_and_keeps_what_was_sound(scored, tmp_path, capsys):
    phases = [{"kind": "hold", "rate": x, "length": 11} for x in (0.02, 1e12)]
    overrides = {"schedule.name": "phases", "schedule.phases": phases, "checkpoint.keep": 1}
    jobs.train_toy(tmp_path, overrides | {"eval.enabled": scored}, status=1)
    assert "The run diverged" in capsys.readouterr().err
    assert not (tmp_path / "summary.json").exists()
    assert jobs.steps_in(tmp_path / "checkpoints") == [10]
    weights = checkpoint_manager.locate(str(tmp_path))[1].arrays()
    assert max(np.abs(x).max() for name, x in weights.items() if "params" in name) < 100


def test_a_model_that_gives_nan_is_never_kept(tmp_path, monkeypatch, capsys):
    score = Validator.__call__

    def on_broken_weights(validator, weights, *more):
        return score(validator, jax.tree.map(lambda x: x * np.nan, weights), *more)

    monkeypatch.setattr(Validator, "__call__", on_broken_weights)
    jobs.train_toy(tmp_path, {"eval.every": 10}, status=1)
    assert "most validation losses are not finite" in capsys.readouterr().err
    assert jobs.steps_in(tmp_path / "checkpoints") == [5]
    assert not (tmp_path / "best").exists()


def test_a_run_that_ends_in_skipped_steps_fails(tmp_path):
    overrides = {"data.shuffle": False, "data.poisoned": tuple(range(32, 83)), "train.steps": 8}
    jobs.train_toy(tmp_path, overrides, status=1)


@pytest.mark.parametrize(("fault", "workers"), [("deleted", 1), ("overwritten", 0)])
def test_an_image_that_changes_stops_the_run_with_a_checkpoint(
    fault, workers, tmp_path, monkeypatch, capsys
):
    data = folders.write_coco(tmp_path / "data", folders.some_scenes(4))
    file, other = sorted(data.glob("images/*"))[:2]
    content, train = file.read_bytes(), Loop._train

    def spoil_after_a_step(loop, steps):
        if loop.progress.step == 1:
            file.unlink() if fault == "deleted" else file.write_bytes(other.read_bytes())
        train(loop, steps)

    overrides = {"data.path": data, "data.workers": workers, "eval.enabled": False}
    overrides |= {"checkpoint.every": 12}
    kept = {k: x for k, x in jobs.tiny_overrides("centernet").items() if not k.startswith("eval.")}
    flags = "--config=centernet", *jobs.flags(kept | overrides), f"--workdir={tmp_path}/run"
    with monkeypatch.context() as patch:
        patch.setattr(Loop, "_train", spoil_after_a_step)
        assert jobs.run(*flags) == 1
    [step] = jobs.steps_in(tmp_path / "run/checkpoints")
    said = capsys.readouterr().err
    assert all(x in said for x in (file.name, f"Step {step} is saved"))
    assert "Traceback" not in said
    if not workers:
        file.write_bytes(content)
        assert jobs.run(*flags) == 0


def test_memory_advice_applies_to_the_model_and_to_a_resume(tmp_path):
    with_remat, without = (jobs.experiment(task) for task in ("centernet", "centernet+dinov2"))
    assert "remat" in memory_advice.for_training(with_remat, begun=False)
    advice = memory_advice.for_training(without, begun=True)
    assert "remat" not in advice
    assert advice.index("accumulate=2") < advice.index("--restart") < advice.index("batch_size=2")
    jobs.train_toy(tmp_path, {"train.steps": 5})
    jobs.train_toy(tmp_path, {"train.steps": 6, "train.accumulate": 2})


def test_running_out_of_memory_in_scoring_names_its_batch(toy_run, monkeypatch, capsys):
    def allocate_too_much(*_):
        raise MemoryError

    monkeypatch.setattr(Inference, "_start", allocate_too_much)
    assert jobs.run("eval", f"--workdir={toy_run}") == 1
    assert "--config.eval.batch_size=4" in capsys.readouterr().err


def test_a_warm_up_longer_than_the_run_is_remarked(capsys):
    jobs.experiment("toy", {"schedule.warmup_steps": 500})
    assert "never trains at" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("overrides", "kept"),
    [({}, True), ({"train.remat": True}, False), ({"train.accumulate": 2}, False)],
)
def test_a_run_that_saves_memory_gives_large_buffers_back(overrides, kept, monkeypatch):
    """Or the heap holds the step's halved buffer twice."""
    calls = []
    monkeypatch.setattr(backend, "keep_freed_memory", lambda **options: calls.append(options))
    backend.prepare(jobs.settings("toy", overrides))
    assert calls == [{"large_buffers": kept}]


def test_remat_shrinks_the_compiled_steps_buffers():
    def chain(kernels, x, block):
        for kernel in kernels:
            x = block(lambda k, x: jax.numpy.tanh(jax.numpy.tanh(x @ k) @ k))(kernel, x)
        return x.sum()

    def temporary_bytes(remat):
        options = backend.compiler_options(jobs.settings("toy", {"train.remat": remat}).train)
        step = jax.jit(jax.grad(chain), static_argnums=2, compiler_options=options)
        inputs = [np.ones((8, 8), "f")] * 8, np.ones((999, 8), "f")
        block = jax.checkpoint if remat else lambda function: function
        return step.lower(*inputs, block).compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(remat=True) < 0.7 * temporary_bytes(remat=False)
