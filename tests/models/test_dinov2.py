import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from models.backbones import registry
from models.backbones.dinov2 import DinoV2
from models.errors import ModelError
from models.layers.transformer import matmul
from trainers.state import nested

# From transformers' models; each file says on which input.
CASES = [
    pytest.param(f"{family}_small", case, id=f"{family}-{case['size']}")
    for family in ("dinov2", "dinov2_registers")
    for case in json.loads(Path(__file__).with_name(f"{family}_features.json").read_text())["cases"]
]


@pytest.mark.parametrize(("name", "case"), CASES)
def test_features_equal_those_of_transformers(name, case):
    backbone = registry.find(name)
    try:
        weights = backbone.weights.load()
    except ModelError:
        pytest.skip("the model hub is out of reach")
    images = np.random.default_rng(0).standard_normal((1, *case["size"], 3), np.float32)
    tokens = jax.jit(backbone.build(384, tokens=True).apply)({"params": nested(weights)}, images)
    np.testing.assert_allclose(tokens.class_tokens[-1][0, ::32], case["class_token"], atol=2e-3)
    np.testing.assert_allclose(tokens.maps[-1][0, ::5, ::7, ::128], case["patches"], atol=2e-3)


@pytest.mark.parametrize("frozen", [1, 2, 4])
def test_kept_tokens_stand_in_for_the_image_and_get_no_gradient(frozen):
    images = np.random.default_rng(0).standard_normal((2, 36, 52, 3), np.float32)
    whole, split = DinoV2(8, 4), DinoV2(8, 4, frozen)
    variables = jax.jit(whole.init)(jax.random.key(0), images)
    _, kept = jax.jit(lambda x: split.apply(variables, x, mutable=["features"]))(images)
    found = jax.jit(split.apply)(variables | kept, 0 * images)
    assert [x.shape for x in found.maps] == [(2, 3, 4, 8)] * 3
    np.testing.assert_allclose(found.maps, jax.jit(whole.apply)(variables, images).maps, atol=1e-2)
    grads = jax.jit(jax.grad(lambda x: split.apply(x, images).maps[-1][..., 0].sum()))(variables)
    trained = [grads["params"][f"block{n}"]["mlp1"]["kernel"].any() for n in range(4)]
    assert trained == [n >= frozen for n in range(4)]


@pytest.mark.parametrize("batch", [(), (3,)])
def test_bfloat16_matmuls_and_their_gradients_are_near_float32(batch):
    a, b = np.random.default_rng(0).standard_normal((2, *batch, 16, 16), np.float32)
    exact, rounded = (
        jax.value_and_grad(lambda x, f=f: jnp.sin(f(*x) / 4).sum())((a, b))[1]
        for f in (jnp.matmul, lambda *x: matmul(*x, jnp.bfloat16))
    )
    np.testing.assert_allclose(rounded, exact, atol=0.03)
    assert not np.array_equal(rounded, exact)
