import jax
import numpy as np
import pytest

from models.layers.ops import tuned_layers
from tests.support import jobs
from trainers import initialization
from trainers.optim.loss_scale import LossScale
from trainers.state import by_name


def after(experiment, steps, per_dispatch=1):
    first = initialization.fresh_state(experiment)
    state, program = (
        experiment.mesh.put_state(first),
        experiment.lower([experiment.batch_shapes()] * per_dispatch).compile(),
    )
    for step in range(0, steps, per_dispatch):
        numbers = range(step, step + per_dispatch)
        batches = [experiment.stream.batch(number) for number in numbers]
        state, _ = program(state, batches, list(map(experiment.schedule, numbers)))
    return first, jax.device_get(state)


def assert_close(first, second, tolerance=1e-5):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=tolerance), first, second)


def test_accumulation_equals_the_whole_batch():
    plain = {"model.noisy": False, "optimizer.name": "sgd"}
    _, whole = after(jobs.experiment("toy", plain), 3)
    first, parts = after(jobs.experiment("toy", plain | {"train.accumulate": 4}), 3)
    assert_close(whole, parts)
    assert not np.allclose(first.weights.params["last/kernel"], parts.weights.params["last/kernel"])


def test_accumulation_gives_the_network_one_part_at_a_time(monkeypatch):
    experiment, sizes = jobs.experiment("toy", {"train.accumulate": 4}), []
    shapes, inputs = experiment.state_shapes, experiment.task.inputs
    monkeypatch.setattr(
        experiment.task, "inputs", lambda x: sizes.append(len(x["image"])) or inputs(x)
    )
    jax.eval_shape(experiment.step, shapes, experiment.batch_shapes(), experiment.schedule.shapes)
    assert set(sizes) == {2}


def test_several_steps_per_dispatch_equal_single_ones_without_a_loop():
    experiment = jobs.experiment("toy", {"optimizer.name": "sgd", "model.noisy": False})
    assert_close(after(experiment, 6)[1], after(experiment, 6, per_dispatch=3)[1])
    assert "stablehlo.while" not in experiment.lower([experiment.batch_shapes()] * 3).as_text()


def test_frozen_tensors_have_no_state_no_work_and_no_change():
    experiment = jobs.experiment(
        "toy", {"optimizer.freeze": ("first",), "optimizer.weight_decay": 0.1}
    )
    first, last = map(by_name, after(experiment, 3))
    assert not [name for name in last if name.startswith("optimizer") and "first" in name]
    for name in (name for name in last if name.startswith("weights")):
        assert np.array_equal(first[name], last[name]) == ("first" in name), name
    assert (
        experiment.lower().cost_analysis()["flops"]
        < 0.8 * jobs.experiment("toy").lower().cost_analysis()["flops"]
    )


def test_nonfinite_batch_changes_only_the_step():
    experiment = jobs.experiment("toy", {"data.shuffle": False, "data.poisoned": (17,)})
    before, skipped = by_name(after(experiment, 2)[1]), by_name(after(experiment, 3)[1])
    assert [name for name in before if not np.array_equal(before[name], skipped[name])] == ["step"]


def test_average_follows_the_weights():
    experiment = jobs.experiment("toy", {"schedule.warmup_steps": 0})
    first, last = after(experiment, 1)
    expected = jax.tree.map(lambda old, new: 0.1 * old + 0.9 * new, first.weights, last.weights)
    assert_close(last.average, expected)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_keeps_float32_weights_near_the_full_ones(precision):
    plain = {"optimizer.name": "sgd"}
    _, full = after(jobs.experiment("toy", plain), 3)
    _, half = after(jobs.experiment("toy", plain | {"train.precision": precision}), 3)
    assert all(x.dtype == np.float32 for x in jax.tree.leaves(half.weights))
    assert_close(half.weights, full.weights, 5e-3)
    assert half.weights.sha256() != full.weights.sha256()


def test_loss_scale_grows_after_a_stretch_without_overflow():
    scale = LossScale(np.float32(8), np.int32(998)).adapted(True)
    assert (scale.value, scale.adapted(True).value, scale.adapted(False).value) == (8, 16, 4)


def test_remat_recomputes_and_keeps_the_parameters_names():
    plain, remat = (jobs.experiment("centernet", {"train.remat": flag}) for flag in (False, True))
    assert plain.state_shapes == remat.state_shapes
    with tuned_layers(False):  # The tuned ones turn some convolutions into matmuls.
        counts = [
            experiment.lower().as_text().count("stablehlo.convolution")
            for experiment in (plain, remat)
        ]
    assert counts[1] >= counts[0] + 16  # Two for each of the backbone's eight blocks.


def test_groups_have_their_own_batch_norm():
    overrides = {"optimizer.freeze": ("first",)}
    experiment = jobs.experiment("toy", overrides | {"train.group_size": 4})
    state, batch = initialization.fresh_state(experiment), experiment.stream.batch(0)
    grouped = jax.jit(experiment.step.gradients)(state, batch).batch_stats
    plain = jax.jit(jobs.experiment("toy", overrides).step.gradients)
    halves = [plain(state, {k: x[i : i + 4] for k, x in batch.items()}).batch_stats for i in (0, 4)]
    assert_close(grouped, jax.tree.map(lambda a, b: (a + b) / 2, *halves), 1e-6)
    assert not np.allclose(
        grouped["second/norm/var"], plain(state, batch).batch_stats["second/norm/var"], 1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize("task", [*jobs.default_paths(), "centernet", "segmentation", "detr"])
def test_each_task_traces_as_on_an_accelerator(task):
    """In bfloat16 with the stock layers, and yet with float32 losses."""
    experiment = jobs.experiment(task, {"train.precision": "bfloat16"})
    with tuned_layers(False):
        state, metrics = jax.eval_shape(
            experiment.step,
            experiment.state_shapes,
            experiment.batch_shapes(),
            experiment.schedule.shapes,
        )
    assert {x.dtype.name for x in jax.tree.leaves((metrics.terms, state.weights))} == {"float32"}
