import numpy as np
import optax
import pytest

from trainers.config.config import Config
from trainers.config.recipes import Recipes
from trainers.config.shared_keys import SHARED_KEYS
from trainers.config.values import flatten
from trainers.optim.optimizers import make_optimizer
from trainers.optim.schedules import make_schedule


def config_with(values):
    defaults = {"optimizer.epsilon": 1e-6 if values.get("optimizer.name") == "lamb" else 1e-8}
    return Config(SHARED_KEYS, Recipes(), defaults | values, {})


def descend(params, grads, rates, **options):
    config = config_with(flatten(options, "optimizer.")).optimizer
    state, history = make_optimizer(config, params, 0.0).init(params), []
    for grad, rate in zip(grads, rates, strict=True):
        updates, state = make_optimizer(config, params, rate).update(grad, state, params)
        history.append(params := optax.apply_updates(params, updates))
    return history


def rates(when, rate=1.0, batch=8, base_batch=None, **options):
    values = {"optimizer.learning_rate": rate, "optimizer.base_batch_size": base_batch}
    values |= flatten({"warmup_steps": 0, "steps": 100} | options, "schedule.")
    config = config_with(values | {"train.batch_size": batch})
    return np.array([make_schedule(config)(step) for step in when])


@pytest.mark.reference
@pytest.mark.parametrize("decayed", [0, 1])
def test_adam_matches_mindspore(decayed, reference):
    r = reference("centernet")
    rate, epsilon, decay = r["adam_args"].tolist()
    options = {"epsilon": epsilon, "uncorrected_epsilon": True, "weight_decay": decay * decayed}
    grads = [{"w": grad} for grad in r["adam_grads"]]
    history = descend({"w": r["adam_w0"]}, grads, [rate] * len(grads), name="adam", **options)
    np.testing.assert_allclose([x["w"] for x in history], r["adam_out"][decayed], 1e-4, 1e-5)


@pytest.mark.reference
def test_sgd_matches_mxnet(reference):
    r = reference("fcis")
    names = ["trunk/kernel", "head/kernel"]  # The third row is frozen, which the step sees to.
    history = descend(
        dict(zip(names, r["sgd_init"], strict=False)),
        [dict(zip(names, grads, strict=False)) for grads in r["sgd_grads"]],
        r["sgd_lr"],
        name="sgd",
        rate_in_velocity=True,
        weight_decay=float(r["sgd_weight_decay"]),
        rate_multipliers=(("head", 3),),
    )
    found = [[params[name] for name in names] for params in history]
    np.testing.assert_allclose(found, r["sgd_params"][:, :2], 1e-5, 1e-6)


@pytest.mark.reference
def test_schedules_match_mindspore(reference):
    r = reference("centernet")
    rate, end, warmup, span, power = r["lr_poly_args"].tolist()
    options = {"end_rate": end, "power": power, "steps": int(span), "after_warmup": False}
    found = rates(r["lr_steps"], rate, name="polynomial", warmup_steps=int(warmup), **options)
    np.testing.assert_allclose(found, r["lr_poly"], 1e-4)
    rate, warmup, epoch, factor, *milestones = r["lr_multi_args"].tolist()
    options = {"milestones": [int(m * epoch) for m in milestones], "factor": 1 / factor}
    found = rates(r["lr_steps"], rate, name="multistep", warmup_steps=int(warmup), **options)
    np.testing.assert_allclose(found, r["lr_multi"], 1e-4)


MASK = {"a/kernel": True, "a/bias": False}


@pytest.mark.parametrize(
    ("options", "peer"),
    [
        ({"name": "adamw", "weight_decay": 0.3}, optax.adamw(0.1, weight_decay=0.3, mask=MASK)),
        ({"name": "lamb", "weight_decay": 0.3}, optax.lamb(0.1, weight_decay=0.3, mask=MASK)),
        ({"name": "sgd", "nesterov": True, "momentum": 0.5}, optax.sgd(0.1, 0.5, nesterov=True)),
        (
            {"name": "sgd", "clip_norm": 0.5},
            optax.chain(optax.clip_by_global_norm(0.5), optax.sgd(0.1, 0.9)),
        ),
        ({"name": "lion", "weight_decay": 0.3}, optax.lion(0.1, weight_decay=0.3, mask=MASK)),
        ({"name": "rmsprop", "options": {"decay": 0.5}}, optax.rmsprop(0.1, decay=0.5)),
        ({"name": "contrib.muon"}, optax.contrib.muon(0.1)),
        ({"name": "sgd", "clip_value": 0.5}, optax.chain(optax.clip(0.5), optax.sgd(0.1, 0.9))),
    ],
)
def test_chains_equal_optaxs_own(options, peer):
    rng = np.random.default_rng(0)
    params, *grads = ({name: rng.normal(size=5).astype("f") for name in MASK} for _ in range(4))
    found, state = descend(params, grads, [0.1] * 3, **options)[-1], peer.init(params)
    for grad in grads:
        updates, state = peer.update(grad, state, params)
        params = optax.apply_updates(params, updates)
    for name in params:
        np.testing.assert_allclose(found[name], params[name], 1e-5)


RAMP_THEN_HOLD = [
    {"kind": "ramp", "rate": 0.5, "length": 4},
    {"kind": "hold", "rate": 0.1, "length": 2},
]
COARSE = [
    {"kind": "hold", "rate": 0.5, "length": 4, "every": 2},
    {"kind": "ramp", "rate": 0.1, "length": 4, "every": 2},
]


@pytest.mark.parametrize(
    ("options", "steps", "expected"),
    [
        (
            {"name": "constant", "warmup_steps": 4, "warmup_rate": 0.2},
            [0, 2, 4, 999],
            [0.2, 0.6, 1, 1],
        ),
        ({"name": "constant", "batch": 32, "base_batch": 8}, [0], [4]),
        (
            {"name": "cosine", "warmup_steps": 20, "end_rate": 0.2},
            [10, 20, 60, 100, 150],
            [0.5, 1, 0.6, 0.2, 0.2],
        ),
        ({"name": "polynomial", "warmup_steps": 20, "power": 2}, [20, 60, 100], [1, 0.25, 0]),
        ({"name": "exponential", "every": 10, "factor": 0.5}, [9, 10, 25], [1, 0.5, 0.25]),
        (
            {"name": "phases", "phases": RAMP_THEN_HOLD},
            range(8),
            [1, 0.875, 0.75, 0.625, 0.5, 0.1, 0.1, 0.1],
        ),
        (
            {"name": "phases", "phases": COARSE},
            range(10),
            [1, 1, 0.5, 0.5, 0.5, 0.5, 0.3, 0.3, 0.1, 0.1],
        ),
    ],
)
def test_schedule_values(options, steps, expected):
    np.testing.assert_allclose(rates(steps, **options), expected, atol=1e-6)
